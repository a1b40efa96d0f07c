"""`%run` in a captured cell."""

import pytest
from support import cases

CASE = cases.load("dynamo_branch_on_value")


def printed(result):
    """All but the report."""
    return "\n".join([result.traceback, result.stream("stdout"), result.stream("stderr")])


@pytest.mark.parametrize("how", ["%run train.py", "%run -m train", "%run train.ipy"])
def test_a_failure_is_short(kernel, tmp_path, how):
    (tmp_path / ("train.ipy" if "ipy" in how else "train.py")).write_text(CASE.source)
    kernel.run(f"%cd -q {tmp_path}\nimport importlib; importlib.invalidate_caches()").check()
    result = kernel.run(f"%%inductor_compile\n{how}")
    assert len(printed(result).splitlines()) <= 10, printed(result)
    (failure,) = kernel.report()["failures"]
    assert (failure["handled"], failure["locations"][0]["line"]) == (None, CASE.marked[0])
    (text,) = result.shown
    assert failure["headline"] in text
    assert len(text.splitlines()) <= 24 and len(result.traceback.splitlines()) <= 6


def test_the_rest_of_the_cell_is_captured_too(kernel, tmp_path):
    (tmp_path / "train.py").write_text(CASE.source)
    result = kernel.run(f"%%inductor_compile\n%run {tmp_path}/train.py\n{CASE.source}")
    assert len(result.shown) == 2
    assert kernel.report()["failures"][0]["locations"][0]["line"] == CASE.marked[0] + 2


def test_an_ordinary_exception_keeps_its_traceback(kernel, tmp_path):
    (tmp_path / "train.py").write_text("def load():\n    raise OSError('no data')\nload()")
    assert "raise OSError" in kernel.run(f"%%inductor_compile\n%run {tmp_path}/train.py").traceback


def test_a_failure_that_leaves_capture(kernel):
    result = kernel.run(f"import ipy_inductor\nwith ipy_inductor.capture():\n    exec({CASE.source!r})")
    assert len(printed(result).splitlines()) <= 10
    assert len(kernel.run("%tb").traceback.splitlines()) > 30
