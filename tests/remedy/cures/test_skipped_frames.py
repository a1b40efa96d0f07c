import pytest
from support import cases
from support.situations import rewritten, situation_in

from ipy_inductor.remedy.cures.skipped_frames import loop_out_of_dynamo

NESTED = """\
def f(values):
    total = 0
    for value in values:
        import math
        while value > 1:  # <-
            value, last = value / 2, math.floor(value)
            total += 1
    else:
        total += 100
    return total, last
"""


def cure_for(marked):
    situation, source = situation_in(marked.replace("  # <-", cases.MARK))
    cure = loop_out_of_dynamo(situation, situation.stack[-1])
    return cure and rewritten(source, cure)


def test_the_outermost_loop_becomes_a_function_that_shares_its_variables():
    edited = cure_for(NESTED)
    assert "    def loop():\n        nonlocal " in edited and "\n        for value in values:" in edited
    before, after = (cases.execute(f"import torch\n{source}\n")["f"] for source in (NESTED, edited))
    assert after([8, 3]) == before([8, 3])
    with pytest.raises(NameError, match="last"):
        after([])


@pytest.mark.parametrize(
    "marked",
    [
        "def f(x):\n    while x > 0:  # <-\n        return x",
        "def f(x):\n    while x > 0:  # <-\n        yield x",
        "def f(x):\n    while x > 0:  # <-\n        x = super().f(x)",
        "def f(x):\n    global y\n    while x > 0:  # <-\n        y = x",
        "def f(x):\n    for n in x: pass\n    return x.item()  # <-",
    ],
)
def test_what_would_mean_something_else_in_a_function_is_left(marked):
    assert cure_for(marked) is None
