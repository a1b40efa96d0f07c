"""What was released keeps working: the reports that 7d1276e wrote, and every name in its reference."""

import json

import pytest
from support import cases
from support.kernel import Kernel

import ipy_inductor

REPORTS = sorted((cases.DATA / "released").glob("*/*.json"))


def holds(new, old):
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("path", REPORTS, ids=lambda path: path.stem)
def test_a_released_report_opens_whole_and_shows(path, tmp_path):
    old, report = json.loads(path.read_text()), ipy_inductor.Report.load(path)
    assert holds(report.to_dict(), old)
    assert report.to_dict()["own_faults"] == []
    assert report.failed == (old["status"] == "failed")
    said = old["failures"][0]["headline"] if report.failed else "Compiled"
    assert said in repr(report)
    assert said in report.save(tmp_path / "bug.md").read_text()
    assert holds(ipy_inductor.Report.load(report.save(tmp_path / "again.json")).to_dict(), report.to_dict())
    assert report.save(tmp_path / "page.html").stat().st_size


def test_a_released_workaround_was_proven_on_a_part():
    (workaround,) = ipy_inductor.Report.load(REPORTS[0].with_name("mismatch.json")).failures[0]["workarounds"]
    assert (workaround["edits"], workaround["proof"]) == ([], "part")


SETTINGS = {
    "isolation": "auto", "timeout": 300.0, "trial": "first", "logs": None, "fresh": False, "check": False,
    "rtol": None, "atol": None, "max_trial_bytes": 1 << 29, "idle_timeout": 600.0, "start_method": "spawn",
    "widgets": False,
}  # fmt: skip
PYTHON = """
import ipy_inductor as ii
options = dict(isolation="auto", timeout=300, trial="first", logs=None, fresh=True, check=False, rtol=None, atol=None)
with ii.capture(**options, max_trial_bytes=1 << 20) as report:
    torch.compile(lambda x: x.sin())(x)
assert ii.last_report() is report and isinstance(report, ii.Report)
report.check(rtol=1e-3, atol=1e-3)
assert report.to_dict()["graphs"][0]["check"].startswith("Matches eager")
assert ii.Report.load(report.save("python.json", force=True)).to_dict()["id"] == report.to_dict()["id"]
for search in (lambda: report.fix(budget=1), lambda: report.minimize(budget=1, with_data=True)):
    try:
        search()
    except ValueError:
        continue
    raise AssertionError("there was nothing to search for")
torch.compile(lambda x: x.sin(), backend="ipy_inductor", mode="default")(x)
torch.compile(lambda x: x.sin(), backend="ipy_inductor", options={"epilogue_fusion": False})(x)
assert ii.last_report() is not report
errors = (ii.CompileCrash, ii.CompileTimeout, ii.ResultMismatch, ii.IsolationError)
assert all(issubclass(error, ii.InductorCompileError) for error in errors)
assert issubclass(ii.InductorCompileError, RuntimeError)
"""


def test_every_name_of_the_first_reference_works(tmp_path):
    with Kernel(cwd=tmp_path) as kernel:
        kernel.run("%load_ext ipy_inductor\nimport torch\nx = torch.ones(8)").check()
        options = "--isolation require --timeout 300 --trial always --logs output_code --fresh --check"
        kernel.run(
            f"%%inductor_compile {options} --rtol 1e-3 --atol 1e-4\ntorch.compile(torch.sin)(x)"
        ).check()
        assert kernel.report()["graphs"][0]["check"].startswith("Matches eager")
        for suffix in ("json", "html", "md", "log"):
            kernel.run(f"%inductor_report --save report.{suffix} --force").check()
            assert (tmp_path / f"report.{suffix}").stat().st_size
        assert kernel.run("%inductor_report --load report.json").check().shown
        assert kernel.run("%inductor_report").check().shown
        kernel.run(PYTHON).check()

        kernel.run("%inductor_compile on --isolation auto --trial off").check()
        assert not kernel.run(cases.load("pass_noisy_then_raises").source).ok
        assert "every cell on" in kernel.run("%inductor_compile status").check().stream("stdout")
        kernel.run("%inductor_compile off").check()
        kernel.run("%inductor_fix --budget 0.1").check()
        kernel.run("%inductor_minimize --budget 0.1 --with-data").check()
        failure = kernel.report()["failures"][0]
        assert "budget" in failure["fix_note"] and "budget" in failure["repro_note"]

        for name, value in SETTINGS.items():
            kernel.run(f"%config InductorMagics.{name} = {value!r}").check()
            assert kernel.evaluate(f"get_ipython().magics_manager.registry['InductorMagics'].{name}") == value
        kernel.run("%inductor_compile restart").check()
        assert "spawn" in kernel.run("%inductor_compile status").check().stream("stdout")
        kernel.run("%unload_ext ipy_inductor").check()
        assert not kernel.run("%inductor_report").ok
