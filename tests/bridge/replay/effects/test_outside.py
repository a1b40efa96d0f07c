"""Connections, signals and processes."""

import socket
import subprocess
import sys
import tempfile

import pytest
from support.confined import LAYERS, OVERLAYS, SYSTEMS, results, run
from support.marks import slow_except
from support.processes import gone

from ipy_inductor.bridge.replay.effects import landlock, programs

BOTH = slow_except(LAYERS, "overlays", "python")
KINDS = {
    "tcp": (socket.AF_INET, socket.SOCK_STREAM),
    "udp": (socket.AF_INET, socket.SOCK_DGRAM),
    "unix": (socket.AF_UNIX, socket.SOCK_STREAM),
}
LANDLOCK_SINCE = {"tcp": 4, "unix": 9, "udp": 10}


@pytest.fixture(params=KINDS)
def server(request):
    """Each test also shows that nothing has reached it."""
    with socket.socket(*KINDS[request.param]) as listener, tempfile.TemporaryDirectory() as folder:
        listener.bind(f"{folder}/socket" if request.param == "unix" else ("127.0.0.1", 0))
        if request.param != "udp":
            listener.listen()
        listener.setblocking(False)
        yield request.param, listener.getsockname()
        with pytest.raises(BlockingIOError):
            listener.recv(1) if request.param == "udp" else listener.accept()


@pytest.fixture
def bystander():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        yield process.pid
        process.communicate(b"\n")
    assert process.returncode == 0


@pytest.mark.parametrize("layer", slow_except(LAYERS, "python"))
def test_a_connection_is_refused_even_if_that_is_swallowed(layer, server, tmp_path):
    source = """
        import socket
        try:
            client = socket.socket(*kind)
            client.sendto(b"loss", address) if kind[1] == socket.SOCK_DGRAM else client.connect(address)
        except BaseException:
            pass
    """
    kind, address = server
    ran = run(layer, tmp_path, source, kind=KINDS[kind], address=address)
    assert ran.error is None
    assert ran.refused.what == f"connects to {address if kind == 'unix' else f'127.0.0.1:{address[1]}'}"
    assert ran.refused.place == (str(tmp_path / "cell.py"), 5, "<module>")


@pytest.mark.parametrize("layer", slow_except(SYSTEMS, "overlays"))
def test_native_code_reaches_no_server(layer, server, tmp_path):
    source = """
        import ctypes, socket, struct
        if kind[0] == socket.AF_UNIX:
            packed = struct.pack("H108s", kind[0], address.encode())
        else:
            packed = struct.pack("H", kind[0]) + struct.pack("!H4s8x", address[1], socket.inet_aton(address[0]))
        libc, client = ctypes.CDLL(None), socket.socket(*kind)
        if libc.connect(client.fileno(), packed, len(packed)) == 0:
            client.send(b"loss")
    """
    kind, address = server
    if layer == "landlock" and landlock.version() < LANDLOCK_SINCE[kind]:
        pytest.skip("this Landlock is too old")
    assert run(layer, tmp_path, source, kind=KINDS[kind], address=address).results == [None]


@pytest.mark.parametrize("layer", BOTH)
@pytest.mark.parametrize("server", ["tcp"], indirect=True)
def test_a_command_that_connects_is_reported(layer, server, tmp_path):
    source = """
        import subprocess, sys
        subprocess.run([sys.executable, "-c", f"import socket; socket.create_connection({address})"])
    """
    refused = run(layer, tmp_path, source, address=server[1]).refused
    assert "create_connection" in refused.what
    assert refused.place[1] == 3


@pytest.mark.parametrize("layer", slow_except(LAYERS, "python"))
def test_ipythons_shell_commands(layer, tmp_path):
    source = """
        from IPython.utils.process import system
        assert system("ls") == 0
        result = system("mkdir made && ls made")
    """
    ran = run(layer, tmp_path, source)
    if layer in OVERLAYS:
        assert (ran.results, ran.refused) == ([0], None)
    else:
        assert (ran.refused.what, ran.refused.place[1]) == ("runs `mkdir made && ls made`", 4)
    assert not list(tmp_path.iterdir())


def test_a_name_is_not_looked_up(tmp_path):
    # With this flag, the resolver would ask nobody even if the call got through.
    source = "import socket; socket.getaddrinfo('tracker.invalid', 443, flags=socket.AI_NUMERICHOST)"
    assert run("python", tmp_path, source).refused.what == "connects to tracker.invalid:443"


@pytest.mark.parametrize("layer", BOTH)
def test_signals_reach_only_the_replays_own_processes(layer, bystander, tmp_path):
    source = """
        import os, signal, subprocess
        child = subprocess.Popen(["sleep", "600"])
        child.terminate()
        assert child.wait() == -signal.SIGTERM
        os.kill(pid, signal.SIGTERM)
    """
    refused = run(layer, tmp_path, source, pid=bystander).refused
    assert (refused.what, refused.place[1]) == (f"sends a signal to process {bystander}", 6)


@pytest.mark.skipif(landlock.version() < 6, reason="needs Landlock's scopes")
@pytest.mark.parametrize("layer", slow_except(SYSTEMS, "overlays"))
def test_native_code_signals_nobody(layer, bystander, tmp_path):
    assert results(
        layer, tmp_path, "import ctypes; result = ctypes.CDLL(None).kill(pid, 15)", pid=bystander
    ) == [-1]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux marks processes")
@pytest.mark.parametrize("layer", slow_except(LAYERS, "python"))
def test_a_daemon_ends_with_the_replay(layer, tmp_path):
    source = """
        import os, time
        reader, writer = os.pipe()
        if not os.fork():
            os.setsid()
            if not os.fork():
                os.write(writer, b"%d" % os.getpid())
                time.sleep(60)
            os._exit(0)
        os.wait()
        result = int(os.read(reader, 20))
    """
    [pid] = results(layer, tmp_path, source)
    assert gone(pid)


@pytest.mark.parametrize("layer", BOTH)
def test_a_data_loaders_workers_run_and_are_confined(layer, tmp_path):
    source = """
        import torch
        def collate(rows):
            open("seen", "a").write("x")
            return torch.tensor(rows)
        loader = torch.utils.data.DataLoader(
            range(4), batch_size=2, num_workers=1, collate_fn=collate, multiprocessing_context="fork"
        )
        result = [batch.tolist() for batch in loader], open("seen").read()
    """
    assert results(layer, tmp_path, source, times=2) == [([[0, 1], [2, 3]], "xx")] * 2
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("layer", LAYERS)
def test_a_spawned_process_is_confined(layer, tmp_path):
    source = """
        import multiprocessing, os
        process = multiprocessing.get_context("spawn").Process(target=os.mkdir, args=["made"])
        process.start()
        process.join()
        result = os.listdir()
    """
    assert results(layer, tmp_path, source) == [["made"]]
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("layer", OVERLAYS)
def test_a_process_group_of_one_works(layer, tmp_path):
    source = """
        import torch, torch.distributed as distributed
        distributed.init_process_group("gloo", "tcp://127.0.0.1:29511", rank=0, world_size=1)
        result = distributed.get_world_size()
    """
    assert results(layer, tmp_path, source) == [1]


@pytest.mark.slow
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("server", ["tcp"], indirect=True)
def test_a_cached_model_loads_without_the_hub(layer, server, tmp_path):
    transformers = pytest.importorskip("transformers")
    repository, commit = tmp_path / "models--someone--tiny", "0" * 40
    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=8)
    transformers.GPT2Model(config).save_pretrained(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    source = """
        import os
        os.environ.pop("HF_HUB_OFFLINE")
        os.environ["HF_ENDPOINT"] = "http://%s:%d" % address
        from transformers import AutoModel
        assert AutoModel.from_pretrained("someone/tiny", cache_dir=".").config.n_embd == 8
        AutoModel.from_pretrained("someone/other", cache_dir=".")
    """
    refused = run(layer, tmp_path, source, address=server[1]).refused
    assert (refused.what, refused.place[1]) == ("needs the Hugging Face Hub", 7)


@pytest.mark.parametrize(
    ("command", "reads"),
    [
        (["/bin/sh", "-c", "ls -l data | wc -l && nvidia-smi -L"], True),
        (["git", "rev-parse", "--short", "HEAD"], True),
        (["git", "commit", "-a"], False),
        ("ls > list", False),
        ("ls\nrm list", False),
        ("echo $(rm list)", False),
        ("ls;rm list", False),
        ("ls 'unclosed", False),
    ],
)
def test_which_commands_only_read(command, reads):
    assert programs.only_reads(programs.words_of(command)) == reads
