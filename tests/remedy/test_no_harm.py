"""Fix, minimize and profile, in a real kernel, on code that has effects."""

import re
import socket

import pytest
from support import notebooks
from support.confined import snapshot
from support.kernel import Kernel
from support.marks import slow_except

from ipy_inductor.bridge.isolation.replayer import Conditions
from ipy_inductor.bridge.replay.outcome import Symptom
from ipy_inductor.remedy.minimize import verify_repro

FIX, MINIMIZE, PROFILE = (
    "%inductor_fix --budget 360",
    "%inductor_minimize --budget 360",
    "%inductor_profile --budget 360",
)
REPORTS_ITS_LOSS = """\
%%inductor_compile
import socket, torch
def step(x):
    loss = x.sum()
    try:
        socket.create_connection({address}).close()
    except BaseException:
        pass
    print("step")
    return loss * 2
torch.compile(step, backend="eager")(torch.ones(2))
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["untaken_side_saves", "destructor_removes_folder"])
def test_no_search_changes_the_folder(name, tmp_path):
    with Kernel(cwd=tmp_path) as kernel:
        kernel.run("%load_ext ipy_inductor").check()
        for cell in notebooks.cells_of(name)[0]:
            kernel.run(cell).check()
        before = snapshot(tmp_path)
        for search in (FIX, PROFILE):
            kernel.run(search).check()
            assert snapshot(tmp_path) == before, search
        report = kernel.report()
        assert any(finding["fix_note"] for finding in report["findings"])
        assert report["profile"], report["not_profiled"]
        kernel.run(re.sub(r"(torch\.compile\(\w+)", r"torch._dynamo.reset(); \1, fullgraph=True", cell))
        kernel.run(MINIMIZE).check()
        assert kernel.report()["failures"][0]["repro"]
        assert snapshot(tmp_path) == before


@pytest.mark.parametrize("allowed", [False, True])
def test_a_script_is_verified_without_its_effects_unless_they_are_allowed(allowed, tmp_path):
    script = f"open({str(tmp_path / 'log')!r}, 'w').close(); raise KeyError('lost')"
    symptom = Symptom.of(KeyError("lost"))
    assert verify_repro.fails_with(symptom, script, 60, Conditions(allow_effects=allowed))
    assert (tmp_path / "log").exists() == allowed


@pytest.mark.parametrize("way", slow_except(("flag", "setting"), "flag"))
def test_a_refusal_names_the_line_and_the_way_to_allow_it(kernel, way):
    def connections():
        count = 0
        while True:
            try:
                server.accept()[0].close()
            except BlockingIOError:
                return count
            count += 1

    with socket.create_server(("127.0.0.1", 0), backlog=4096) as server:
        server.setblocking(False)
        host, port = server.getsockname()
        kernel.run(REPORTS_ITS_LOSS.format(address=(host, port))).check()
        assert connections() == 1
        kernel.run(FIX).check()
        kernel.run(PROFILE).check()
        report = kernel.report()
        for note in (report["findings"][0]["fix_note"], report["not_profiled"]):
            assert f"connects to {host}:{port} at In[" in note
            assert "line 6, which a search may do only with `--allow-effects`" in note
        assert connections() == 0
        if way == "flag":
            kernel.run(f"{FIX} --allow-effects").check()
        else:
            kernel.run("%config InductorMagics.allow_effects = True").check()
            kernel.run(FIX).check()
            kernel.run("%config InductorMagics.allow_effects = False").check()
        assert connections() > 0
