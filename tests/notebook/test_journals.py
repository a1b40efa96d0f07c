"""What a dying kernel knew outlives it."""

import os
import stat
from datetime import datetime, timezone

import pytest
from support.kernel import Kernel, KernelDied
from support.marks import slow_except

DIES_IN_A_PASS = """%%inductor_compile
import ctypes, logging, torch
def fatal(graph):
    logging.getLogger("mine").warning("last words")
    ctypes.string_at(0)
with torch._inductor.config.patch(pre_grad_custom_pass=fatal):
    torch.compile(lambda x: x.sin())(torch.ones(8))
"""

COMPILED_EARLIER = """import ctypes, os, time, torch
@torch.compiler.disable
def maybe_die(how):
    if how == "crash":
        ctypes.string_at(0)
    if how == "kill":
        time.sleep(3), os.kill(os.getpid(), 9)
@torch.compile(backend="eager")
def step(x, how):
    maybe_die(how[0])
    return x + 1
step(torch.ones(2), ["live"])
"""


@pytest.fixture
def journals(tmp_path):
    return tmp_path / "ipy_inductor" / "journals"


@pytest.fixture
def start(tmp_path):
    def start(name="model.ipynb"):
        (tmp_path / name).touch()
        variables = {"XDG_CACHE_HOME": str(tmp_path), "JPY_SESSION_NAME": str(tmp_path / name)}
        kernel = Kernel(env=variables, cwd=tmp_path)
        load(kernel)
        return kernel

    return start


def load(kernel):
    kernel.run("%load_ext ipy_inductor").check()


def die(kernel, cell="%%inductor_compile\nimport os; os.abort()"):
    with pytest.raises(KernelDied):
        kernel.run(cell)


def recovered(kernel):
    kernel.restart()
    load(kernel)
    kernel.run("%inductor_report").check()
    return kernel.report()


def place(record):
    location = record["failures"][0]["locations"][0]
    return location["file"], location["line"], location["guess"]


def test_the_report_of_a_dead_kernel_is_there_after_the_restart(start, journals, tmp_path):
    with start() as kernel:
        kernel.run(DIES_IN_A_PASS.replace("ctypes.string_at(0)", "raise ValueError"))
        assert list(journals.iterdir()) == []
        began = datetime.now(timezone.utc).isoformat(timespec="seconds")
        die(kernel, DIES_IN_A_PASS)
        ended = datetime.now(timezone.utc).isoformat(timespec="seconds")
        modes = {stat.S_IMODE(path.stat().st_mode) for path in (journals, *journals.iterdir())}
        assert modes == {0o700, 0o600}
        record = recovered(kernel)
        assert record["failures"][0]["headline"] == "The kernel died of SIGSEGV during a graph pass"
        assert place(record) == ("In[3]", 5, False)
        assert [log["message"] for log in record["logs"]] == ["last words"]
        assert began <= record["created"] <= ended
        refused = kernel.run("%inductor_report --save trace.log")
        assert "no trace" in refused.stream("stderr") and "Saved" not in refused.stream("stdout")
        assert not (tmp_path / "trace.log").exists()
        assert kernel.run("%inductor_report").check().shown
        assert list(journals.iterdir()) == []


@pytest.mark.parametrize("how", slow_except(["kill", "crash"], "kill"))
def test_a_death_in_code_that_was_compiled_earlier(start, how):
    with start() as kernel:
        kernel.run(COMPILED_EARLIER).check()
        kernel.run("%inductor_compile on").check()
        die(kernel, f"\nx = torch.ones(2)\nstep(x, [{how!r}])")
        record = recovered(kernel)
    (failure,) = record["failures"]
    assert place(record) == (("In[2]", 7, True) if how == "kill" else ("In[2]", 5, False))
    assert (failure["locations"][-1]["file"], failure["locations"][-1]["line"]) == ("In[4]", 3)
    assert any("out-of-memory" in hint and "GiB" in hint for hint in failure["hints"]) == (how == "kill")
    assert "torch" in record["environment"]["versions"] and len(record["notices"]) == 1
    assert list(record["needed_sources"]) == ["In[2]"]


def test_a_report_that_was_never_shown_outlasts_a_second_restart(start):
    with start() as kernel:
        die(kernel)
        kernel.restart()
        load(kernel)
        assert not kernel.run("%inductor_report --save trace.log").ok
        kernel.client.stop_channels()
        kernel.manager.shutdown_kernel(restart=True)
    with start() as kernel:
        assert "SIGABRT" in kernel.run("%inductor_report").check().shown[0]


@pytest.mark.slow
def test_a_crash_in_a_later_call_points_at_the_call(start):
    cell = """%%inductor_compile
import torch
def pick(table, index):
    return table[index] * 2
fast, table = torch.compile(pick), torch.ones(8, 8)
with torch._inductor.config.patch(assert_indirect_indexing=False):
    fast(table, torch.tensor([1]))
fast(table, torch.tensor([1 << 44]))"""
    with start() as kernel:
        die(kernel, cell)
        assert place(recovered(kernel))[:2] == ("In[2]", 8)


def test_a_renamed_notebook_finds_its_journal_and_another_does_not(start, tmp_path):
    with start() as kernel:
        kernel.run("import os\ndef stop():\n    os.abort()").check()
        die(kernel, "\n%%inductor_compile\nstop()")
    (tmp_path / "model.ipynb").rename(tmp_path / "renamed.ipynb")
    with start("another.ipynb") as kernel:
        assert "no report yet" in kernel.run("%inductor_report").stream("stderr")
    with start("renamed.ipynb") as kernel:
        kernel.run("%inductor_report").check()
        locations = kernel.report()["failures"][0]["locations"]
        assert [(one["file"], one["source"]) for one in locations] == [
            ("In[2]", "os.abort()"),
            ("In[3]", "stop()"),
        ]
        # As Jupyter restarts it after a rename, on a file system that has no inodes.
        die(kernel)
        kernel.manager._launch_args["env"]["JPY_SESSION_NAME"] = "elsewhere.ipynb"
        assert recovered(kernel)["failures"][0]["signal"] == "SIGABRT"
        assert kernel.evaluate("__import__('os').environ['JPY_SESSION_NAME']") == "elsewhere.ipynb"


@pytest.mark.parametrize("since", ["a newer report", "a week"])
def test_an_old_journal_is_not_shown(start, journals, since):
    with start() as kernel:
        die(kernel)
        if since == "a week":
            for path in journals.iterdir():
                os.utime(path, (0, 0))
        kernel.restart()
        load(kernel)
        if since == "a newer report":
            kernel.run("%%inductor_compile\n1").check()
        assert list(journals.iterdir()) == []
