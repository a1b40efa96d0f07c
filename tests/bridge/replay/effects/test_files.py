import os
import sqlite3
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
import torch
from support.confined import LAYERS, OVERLAYS, SYSTEMS, results, run, snapshot
from support.marks import slow_except

from ipy_inductor.bridge.carry.storages import SharedCopies
from ipy_inductor.bridge.replay import effects

BOTH = slow_except(LAYERS, "overlays", "python")

EVERYDAY = """
    import glob, logging, os, pathlib, shutil, tarfile, tempfile
    result = [sorted(os.listdir()), open("notes.txt").read()]
    os.mkdir("run")
    os.makedirs("run/a/b", exist_ok=True)
    with open("notes.txt", "a") as file:
        file.write(" and more")
        result.append(file.name)
    pathlib.Path("link").write_text("through a link")
    pathlib.Path("../elsewhere/data.txt").write_text("by another path")
    result += [open("old/one.txt").read(), open("outside/data.txt").read()]
    with tempfile.NamedTemporaryFile(dir="run") as file:
        file.write(b"gone")
    for folder in (".", None):
        descriptor, aside = tempfile.mkstemp(dir=folder)
        os.write(descriptor, b"checkpoint")
        os.close(descriptor)
        os.replace(aside, "best.pt")
    os.chmod("notes.txt", 0o600)
    os.utime("notes.txt", (1, 2))
    os.truncate("notes.txt", 7)
    result += [os.stat("notes.txt").st_mode, os.path.getsize("notes.txt"), open("best.pt").read()]
    shutil.copytree("old", "run/copy")
    os.rename("old", "older")
    result += [os.path.exists("old/one.txt"), sorted(glob.glob("**/*.txt", recursive=True))]
    shutil.rmtree("older")
    os.mkdir("old")
    os.symlink("../notes.txt", "run/latest")
    os.link("notes.txt", "run/hard")
    with tarfile.open("run.tar", "w") as archive:
        archive.add("run")
    result += [os.listdir("old"), open("run/latest").read(), tarfile.open("run.tar").getnames()]
    handler = logging.FileHandler("run/log")
    handler.emit(logging.makeLogRecord({"msg": "step 1"}))
    handler.close()
    os.chdir("run/a")
    result += [os.path.basename(os.getcwd()), open("../log").read()]
    os.chdir("../..")
    for mistake in (lambda: os.mkdir("run"), lambda: os.rmdir("run"), lambda: open("no/file", "w"),
                    lambda: os.remove("older"), lambda: open("notes.txt", "x"), lambda: os.listdir("older")):
        try:
            mistake()
        except OSError as error:
            result.append(error.errno)
    result += [sorted((folder, sorted(files)) for folder, _, files in os.walk("."))]
"""


def fill(root):
    folder = root / "project"
    (folder / "old" / "deep").mkdir(parents=True)
    (root / "elsewhere").mkdir()
    for name in ("notes.txt", "best.pt", "old/one.txt", "old/deep/two.txt", "../elsewhere/data.txt"):
        (folder / name).write_text(f"the real {name}")
    (folder / "link").symlink_to("old/one.txt")
    (folder / "outside").symlink_to(root / "elsewhere")
    return folder


@pytest.fixture
def folder(tmp_path):
    """Each test also shows that nothing in or beside it has changed."""
    project = fill(tmp_path)
    with sqlite3.connect(project / "runs.db") as database:
        database.execute("create table runs as select 1 as number")
    database.close()
    before = snapshot(tmp_path)
    yield project
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("layer", LAYERS)
def test_everyday_file_work_sees_what_it_would_really_see_in_every_run(layer, folder, tmp_path_factory):
    twin = fill(tmp_path_factory.mktemp("twin"))
    (twin / "runs.db").touch()
    script = f"{textwrap.dedent(EVERYDAY)}\nprint(result)"
    real = subprocess.run(
        [sys.executable, "-c", script], cwd=twin, capture_output=True, text=True, check=True
    )
    assert [f"{one}\n" for one in results(layer, folder, EVERYDAY, times=2)] == [real.stdout] * 2


@pytest.mark.parametrize("layer", BOTH)
def test_native_writers_are_diverted(layer, folder):
    source = """
        import sqlite3, numpy, torch
        torch.save(torch.ones(2), "best.pt")
        result = [torch.load("best.pt").tolist(), torch.load("best.pt", mmap=True).tolist()]
        numpy.memmap("notes.txt", mode="r+")[:3] = list(b"THE")
        torch.from_file("old/one.txt", shared=True, size=1, dtype=torch.uint8).fill_(ord("T"))
        result += [open("notes.txt").read(), open("old/one.txt").read()]
        for name, uri in (("runs.db", False), ("file:runs.db?mode=rw", True)):
            with sqlite3.connect(name, uri=uri) as database:
                database.execute("insert into runs values (2)")
        result += database.execute("select count(*) from runs")
        database.close()
    """
    expected = [[1, 1], [1, 1], "THE real notes.txt", "The real old/one.txt", (3,)]
    assert results(layer, folder, source, times=2) == [expected] * 2


@pytest.mark.slow
@pytest.mark.parametrize("layer", LAYERS)
def test_a_pretrained_model_is_saved_and_loaded(layer, folder):
    pytest.importorskip("transformers")
    source = """
        import tokenizers, transformers
        model = transformers.GPT2Model(transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=8))
        model.save_pretrained("old")
        tokenizers.Tokenizer(tokenizers.models.BPE()).save("notes.txt")
        loaded = transformers.GPT2Model.from_pretrained("old")
        result = loaded.wte.weight.equal(model.wte.weight) and "BPE" in open("notes.txt").read()
    """
    assert results(layer, folder, source) == [True]


C_LIBRARY = """
    import ctypes, os
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.truncate(b"notes.txt", ctypes.c_long(3)) or libc.unlink(b"best.pt"):
        raise RuntimeError("cannot write: " + os.strerror(ctypes.get_errno()))
    result = open("notes.txt").read(), os.path.exists("best.pt")
"""


@pytest.mark.parametrize("layer", SYSTEMS)
def test_any_c_library_is_diverted_or_stopped(layer, folder):
    ran = run(layer, folder, C_LIBRARY)
    if layer in OVERLAYS:
        assert (ran.results, ran.refused) == ([("the", False)], None)
    else:
        assert "cannot write: Permission denied" in ran.refused.what
        assert ran.refused.place == (str(folder / "cell.py"), 5, "<module>")


@pytest.mark.parametrize("layer", BOTH)
def test_a_command_that_writes_is_diverted_or_refused(layer, folder):
    source = """
        import subprocess
        result = [subprocess.check_output("ls old | head -1", shell=True)]
        subprocess.run("echo new > notes.txt; touch best.pt; chmod 0 link; rm -r old", shell=True, check=True)
        result.append(open("notes.txt").read())
    """
    ran = run(layer, folder, source)
    if layer in OVERLAYS:
        assert (ran.results, ran.refused) == ([[b"deep\n", "new\n"]], None)
    else:
        assert ran.refused.what.startswith("runs `echo new > notes.txt")
        assert ran.refused.place[1] == 4


@pytest.mark.parametrize("layer", BOTH)
def test_each_run_starts_in_the_same_folder_with_the_users_temporary_files(layer, folder):
    source = """
        import os, tempfile
        os.chdir("old")
        result = open(os.path.join(tempfile.gettempdir(), name)).read()
        os.mkdir(os.path.join(tempfile.gettempdir(), name + ".d"))
    """
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(b"theirs")
        assert results(layer, folder, source, times=2, name=os.path.basename(file.name)) == ["theirs"] * 2
        assert not os.path.exists(f"{file.name}.d")


@pytest.mark.parametrize("layer", BOTH)
def test_dynamo_sees_the_same_graphs(layer, folder):
    source = """
        import os, torch
        def step(x):
            x = x.sin()
            os.makedirs(os.curdir, exist_ok=True)
            x = x.cos() + id(x) * 0
            open(os.devnull, "w").close()
            return x.exp()
        result = []
        torch.compile(step, backend=lambda graph, _: result.append(len(graph.graph.nodes)) or graph)(torch.ones(2))
        result = result, torch._dynamo.utils.counters["frames"]["total"]
    """
    plain = {}
    torch._dynamo.utils.counters.clear()
    exec(textwrap.dedent(source), plain)
    [(graphs, frames)] = results(layer, folder, source)
    assert graphs == plain["result"][0]
    assert frames <= plain["result"][1]


def test_what_python_cannot_divert_is_refused(folder):
    refused = run("python", folder, "import io\nio.FileIO('notes.txt', 'w')").refused
    assert (refused.what, refused.place[1]) == ("changes notes.txt", 2)


@pytest.mark.parametrize("layer", BOTH)
def test_destructors_and_threads_stay_confined(layer, folder):
    source = """
        import os, shutil, threading
        class Log:
            def __del__(self):
                shutil.rmtree("old")
        log = Log()
        thread = threading.Thread(target=os.remove, args=["best.pt"])
        thread.start()
        thread.join()
        result = os.path.exists("old"), os.path.exists("best.pt")
    """
    assert results(layer, folder, source, times=2) == [(True, False)] * 2


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="needs a second mount")
@pytest.mark.parametrize("layer", slow_except(LAYERS, "overlays"))
def test_another_mount_is_covered(layer, folder):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        assert results(layer, folder, "result = open(path, 'w').write('new')", path=f"{other}/file") == [3]
        assert not os.listdir(other)


@pytest.mark.parametrize("layer", slow_except(LAYERS, "unprivileged", "landlock"))
def test_the_kernels_tensors_can_be_mapped_in_every_run(layer, folder):
    tensor, copies = torch.arange(1 << 20), SharedCopies()
    mapping, start, _ = copies.reduce(tensor.untyped_storage())[1]
    source = """
        from ipy_inductor.bridge.carry import storages
        result = storages._map(path, True)[start + 8]
    """
    assert results(layer, folder, source, times=2, path=mapping._path, start=start) == [1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("layer", LAYERS)
def test_inductor_builds_into_its_real_cache(layer, folder):
    source = """
        import torch
        from torch._inductor.codecache import PyCodeCache
        def step(x):
            x = (x * scale).sin()
            with open("notes.txt", "w") as file:
                file.write("between two graphs")
            return x.cos()
        x = torch.ones(8)
        torch.testing.assert_close(torch.compile(step)(x), step(x))
        result = [module.__file__ for module in PyCodeCache.modules]
    """
    [files] = results(layer, folder, source, scale=LAYERS.index(layer) + 2)
    assert files
    assert all(map(os.path.exists, files))


@pytest.mark.parametrize("layer", slow_except(OVERLAYS, "overlays"))
def test_a_pool_that_was_forked_in_one_run_still_writes_the_cache_in_the_next(layer, folder):
    source = """
        import concurrent.futures, multiprocessing, os, tempfile
        from torch._inductor.codecache import cache_dir
        if not hasattr(os, "pool"):
            os.pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        result = os.pool.submit(tempfile.mkdtemp, dir=cache_dir()).result()
    """
    assert all(map(os.path.isdir, results(layer, folder, source, times=2)))


@pytest.mark.cuda
@pytest.mark.parametrize("layer", LAYERS)
def test_cuda_and_triton_work(layer, folder):
    source = """
        import torch
        torch._dynamo.reset()
        scaled = torch.compile(lambda x: x * scale)(torch.ones(2, device="cuda"))
        torch.save(scaled, "best.pt")
        result = torch.load("best.pt").tolist()
    """
    scale = LAYERS.index(layer) + 2
    assert results(layer, folder, source, times=2, scale=scale) == [[scale, scale]] * 2


def test_a_script_in_a_new_process(folder, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    Path(scratch, "script.py").write_text(
        "open('notes.txt', 'w').write('new'); print(open('notes.txt').read())"
    )
    command = effects.script_command(str(scratch / "script.py"), str(scratch))
    assert subprocess.check_output(command, cwd=folder, text=True) == "new\n"
