import ast
import copy
import re
from pathlib import Path

import pytest
from render import samples

import ipy_inductor
from ipy_inductor.cli import arguments, command, pytest_hooks
from ipy_inductor.render.brief import brief
from ipy_inductor.report.record import Attempt, new_failure, new_record
from ipy_inductor.session import escape

FRONT_ENDS = (command.TERMS, pytest_hooks.TERMS, escape.TERMS)
MAGIC = re.compile(r"%%?inductor_|%debug|%config|%tb|InductorMagics")


@pytest.mark.parametrize(
    "texts",
    [
        ("`%inductor_fix` looks", "`--fix` looks", "`--inductor-fix` looks", "`report.fix()` looks"),
        ("`--trial always`", "`--trial always`", "`--inductor-trial always`", "`trial='always'`"),
        ("use %%inductor_compile --fresh.", "use --fresh.", "use --inductor-fresh.", "use fresh=True."),
        (
            "`%config InductorMagics.trial_custom_ops = True`",
            "`--trial-custom-ops`",
            "`--inductor-trial-custom-ops`",
            "`trial_custom_ops=True`",
        ),
        ("Run the cell again", "Run the script again", "Run the test again", "Run the block again"),
        ("`f(the cell, %debug)` and `xcode-select --install`, a C++ kernel",) * 4,
    ],
)
def test_each_front_end_has_its_words(texts):
    assert tuple(terms.say(texts[0]) for terms in FRONT_ENDS) == texts[1:]


def advice_in_the_source():
    root = Path(ipy_inductor.__file__).parent
    for path in (
        path for part in ("bridge", "diagnose", "remedy", "session") for path in (root / part).rglob("*.py")
    ):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            is_text = (
                isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in docstrings
            )
            if is_text and MAGIC.search(node.value):
                yield node.value


def test_all_advice_names_only_flags_that_the_command_has():
    said = [command.TERMS.say(text) for text in advice_in_the_source()]
    assert len(said) > 3
    assert [text for text in said if MAGIC.search(text)] == []
    assert set(re.findall(r"(?<![\w-])--[a-z-]+", " ".join(said))) <= set(
        arguments.PARSER.format_help().split()
    )


def test_a_long_report_keeps_its_cause_and_its_first_workaround():
    record, failure = new_record(), new_failure("lowering", "exception", "The cause")
    failure["hints"] = [f"Hint {number}: try `%inductor_fix`. " * 9 for number in range(5)]
    failure["attempts"] = [Attempt(title="one", outcome="fails")] * 30
    failure["workarounds"] = [samples.workaround(name, f"{name}()\n" * 14, cost="") for name in "abc"]
    record["failures"], record["notices"] = [failure] * 9, ["A notice"] * 9
    before = copy.deepcopy(record)
    lines = brief(record, command.TERMS, 30)
    assert (len(lines) <= 30, lines[0], sum("a()" in line for line in lines)) == (True, "✗ The cause", 14)
    assert "2 more workarounds" in "".join(lines)
    assert len(brief(record, command.TERMS, 8)) == 8
    assert record == before
