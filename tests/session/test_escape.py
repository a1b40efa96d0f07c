import pickle
import sys

import pytest
from support import cases
from support.commands import python

CASE = cases.load("dynamo_branch_on_value")


@pytest.fixture
def error(monkeypatch):
    monkeypatch.setattr(sys, "excepthook", sys.__excepthook__)
    return lambda: cases.captured(CASE.source, isolation="off")[1]


def test_python_prints_the_report(error, capsys):
    raised = error()
    sys.excepthook(type(raised), raised, raised.__traceback__)
    printed = capsys.readouterr().err
    assert len(printed.splitlines()) <= 30
    assert f"line {CASE.marked[0]}" in printed
    assert "torch.where" in printed
    sys.excepthook(KeyError, KeyError("another"), None)
    assert capsys.readouterr().err == "KeyError: 'another'\n"


def test_the_users_own_hook_stays(error):
    hook = sys.excepthook = lambda *_: None
    error()
    assert sys.excepthook is hook


def test_a_librarys_hook_still_hears_of_it(error):
    heard = {}
    sys.excepthook = type("Tracker", (), {"__call__": lambda _, kind, raised, tb: heard.update(it=raised)})()
    raised = error()
    sys.excepthook(type(raised), raised, None)
    assert heard["it"] is raised


def test_what_it_adds_to_the_exception_can_be_pickled(error):
    render = error()._render_traceback_
    assert pickle.loads(pickle.dumps(render))() == render()


@pytest.mark.slow
@pytest.mark.parametrize("runner", [[], ["-m", "IPython"]])
def test_in_a_real_script(tmp_path, runner):
    (tmp_path / "model.py").write_text(cases.load(cases.sample("cpp_frexp_double")).source)
    (tmp_path / "train.py").write_text("import ipy_inductor\nwith ipy_inductor.capture():\n    import model")
    ran = python(*runner, "train.py", cwd=tmp_path)
    printed = ran.stdout + ran.stderr
    assert (ran.returncode, len(printed.splitlines()) <= 30) == (1, True), printed
    assert "model.py, line" in printed
    assert "`report.fix()`" in printed
