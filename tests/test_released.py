"""What was released keeps working: the reports that released commits wrote, and every name in their manuals."""

import json
import re
import shlex
from importlib import metadata

import pytest
from render.samples import holds
from support import cases, commands
from support.kernel import Kernel

import ipy_inductor

REPORTS = sorted((cases.DATA / "released").glob("*/*.json"))


@pytest.mark.parametrize("path", REPORTS, ids=lambda path: f"{path.parent.name}-{path.stem}")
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


def released(name):
    return ipy_inductor.Report.load(cases.DATA / "released" / "e8ff5af" / f"{name}.json")


def test_a_released_edit_finding_and_profile_still_say_what_they_said():
    (workaround,) = released("edit").failures[0]["workarounds"]
    assert (workaround["cells"], workaround["replayed"], workaround["differs"]) == ([], None, [])
    for name, expected in {
        "edit": ["Proven on the whole call.", "Change In[2]", "- if size > 1:", "Verified: it fails"],
        "findings": ["Run `print` after the graph", "reorderable_logging_functions.add(print)"],
        "profile": ["slower than eager: 15.9 ms a call against 13.5 ms"],
    }.items():
        text = " ".join(repr(released(name)).split())
        assert [words for words in expected if words not in text] == []


def test_what_an_earlier_release_said_only_in_words_gets_its_keys(tmp_path):
    old = json.loads((cases.DATA / "released" / "e8ff5af" / "profile.json").read_text())
    old["graphs"][0]["id"], old["notices"] = "compiled earlier", ["Other.", "Not profiled: no time."]
    (tmp_path / "old.json").write_text(json.dumps(old))
    record = ipy_inductor.Report.load(tmp_path / "old.json").to_dict()
    assert (record["graphs"][0]["earlier"], record["not_profiled"]) == (True, "Not profiled: no time.")


SETTINGS = {
    "isolation": "auto", "timeout": 300.0, "trial": "first", "logs": None, "fresh": False, "check": False,
    "rtol": None, "atol": None, "max_trial_bytes": 1 << 29, "idle_timeout": 600.0, "start_method": "spawn",
    "widgets": False, "check_every": None, "trial_custom_ops": True,
}  # fmt: skip
PYTHON = """
import ipy_inductor as ii
options = dict(isolation="auto", timeout=300, trial="first", logs=None, fresh=True, check=False, rtol=None, atol=None)
with ii.capture(**options, max_trial_bytes=1 << 20, check_every=None, trial_custom_ops=True) as report:
    torch.compile(lambda x: x.sin())(x)
assert ii.last_report() is report and isinstance(report, ii.Report)
report.check(rtol=1e-3, atol=1e-3)
assert report.to_dict()["graphs"][0]["check"].startswith("Matches eager")
assert (report.failed, report.failures, report.findings) == (False, [], [])
report.profile(budget=0.1)
assert "budget" in report.to_dict()["notices"][-1]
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


def test_every_name_of_the_reference_works(tmp_path):
    with Kernel(cwd=tmp_path) as kernel:
        kernel.run("%load_ext ipy_inductor\nimport torch\nx = torch.ones(8)").check()
        options = "--isolation require --timeout 300 --trial always --logs output_code --fresh --check --check-every 2"
        kernel.run(
            f"%%inductor_compile {options} --rtol 1e-3 --atol 1e-4\ntorch.compile(torch.sin)(x)"
        ).check()
        assert kernel.report()["graphs"][0]["check"].startswith("Matches eager")
        assert "budget" in kernel.run("%inductor_profile --budget 0.1").check().shown[-1]
        for suffix in ("json", "html", "md", "log"):
            kernel.run(f"%inductor_report --save report.{suffix} --force").check()
            assert (tmp_path / f"report.{suffix}").stat().st_size
        assert kernel.run("%inductor_report --load report.json").check().shown
        assert kernel.run("%inductor_report").check().shown
        kernel.run("%%inductor_compile --no-check --no-fresh\n1").check()
        assert [kernel.report()["options"][name] for name in ("check", "fresh")] == [False, False]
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


FLAGS = shlex.split(
    "--isolation=auto --timeout=300 --trial=always --logs=recompiles --fresh --check --check-every=2 --rtol=0.1 "
    "--atol=0.1 --max-trial-bytes=1000 --trial-custom-ops --fix --minimize --with-data --budget=1"
)


def test_every_flag_of_the_command_and_the_plugin_is_taken(tmp_path):
    (tmp_path / "program.py").write_text("import sys\nprint(sys.argv[1:])")
    for program in (["program.py"], ["-m", "program"]):
        flags = [*FLAGS, "--save", "report.json", "--force"]
        ran = commands.python(*commands.COMMAND, *flags, *program, "--epochs", cwd=tmp_path)
        assert (ran.returncode, ran.stdout) == (0, "['--epochs']\n"), ran.stderr
    options = ipy_inductor.Report.load(tmp_path / "report.json").to_dict()["options"]
    assert (options["trial"], options["check_every"], options["max_trial_bytes"]) == ("always", 2, 1000)

    (tmp_path / "test_one.py").write_text("def test_one():\n    pass")
    prefixed = [re.sub("^--", "--inductor-", flag) for flag in FLAGS]
    ran = commands.python("-m", "pytest", "--inductor-compile", *prefixed, cwd=tmp_path)
    assert "1 passed" in ran.stdout, ran.stdout + ran.stderr


def test_the_command_is_installed_under_its_name():
    (script,) = metadata.entry_points(group="console_scripts", name="ipy-inductor")
    assert callable(script.load())
