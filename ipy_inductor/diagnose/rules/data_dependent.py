"""Branches, loops, sizes and numbers that depend on a tensor's values."""

from __future__ import annotations

import re

from ipy_inductor import user_code
from ipy_inductor.diagnose import syntax
from ipy_inductor.diagnose.evidence import Evidence

from .rule import Rule, breaks_with

_GUARD = r"GuardOnDataDependentSymNode|data-dependent expression"
_EXPRESSION = re.compile(r"data-dependent expression (.+?) \(unhinted")
_JUMPED_WITH = re.compile(r"attempted to jump with (\w+)")
_UNKNOWN = "which are unknown while tracing"
_DATA_DEPENDENT = (
    "A size or a number here depends on a tensor's values (a boolean mask, `nonzero`, `unique`, `item`), so it is "
    "unknown while compiling. Keep the shape fixed with `torch.where`, state what you know with `torch._check`, "
    "or branch with `torch.cond`."
)


def _is_a_jump(evidence: Evidence) -> bool:
    """Python itself needed the value, to choose a side. Otherwise an operator needed it."""
    if breaks_with(evidence, "GB0170", "GB0035", "GB0034", "GB0002"):
        return True
    if evidence.stage != "trace" or not re.search(_GUARD, evidence.text):
        return False
    if not evidence.stack or user_code.is_runtime(evidence.stack[-1][0]):
        return False
    steps = [step for step in evidence.root().steps if step.is_in("_dynamo/symbolic_convert.py")]
    if steps and steps[-1].function == "inner":  # Dynamo's handler of all conditional jumps
        return True
    # Dynamo adds these words where Python asked, and not an operator. Export runs the Python for real.
    python_asked = evidence.is_export or "Consider annotating your code" in evidence.text
    return python_asked and syntax.has_condition(evidence.stack[-1])


def _is_a_loop(evidence: Evidence) -> bool:
    return evidence.place is not None and syntax.is_while(evidence.place) and _is_a_jump(evidence)


def _what_was_asked(evidence: Evidence) -> dict[str, str]:
    names = {}
    if guard := _EXPRESSION.search(evidence.text):
        names["expression"] = guard[1]
    if jump := _JUMPED_WITH.search(evidence.text):
        names["condition_type"] = "tensor" if jump[1] == "TensorVariable" else "python"
    return names


RULES = (
    Rule(
        "data_dependent_loop",
        "A `while` on a tensor's value can become `torch.while_loop`, or a fixed number of turns in which "
        "`torch.where` keeps what has converged.",
        when=_is_a_loop,
        headlines=[
            "$tracer cannot trace the data-dependent loop `$statement`, which needs a tensor's values",
            "$tracer cannot trace a data-dependent loop, which needs a tensor's values",
        ],
        extract=_what_was_asked,
        asks_for_rewrite=True,
    ),
    Rule(
        "data_dependent_branch",
        "Python branches on a tensor's value, which is unknown while compiling. Use `torch.where` or `torch.cond`, "
        "and `torch._assert_async` for a branch that only raises. If a condition on a size always holds, state it "
        "with `torch._check`.",
        when=_is_a_jump,
        headlines=[
            "$tracer cannot trace the data-dependent branch on `$condition`, which needs a tensor's values",
            "$tracer cannot trace the data-dependent branch in `$statement`, which needs a tensor's values",
            "$tracer cannot trace a data-dependent branch, which needs a tensor's values",
        ],
        extract=_what_was_asked,
        asks_for_rewrite=True,
    ),
    Rule(
        "data_dependent_size",
        _DATA_DEPENDENT,
        _GUARD,
        lambda evidence: evidence.stage == "trace",
        headlines=[
            f"`$statement` needs a data-dependent size or number: it comes from a tensor's values, {_UNKNOWN}",
            f"The code needs a data-dependent size or number: it comes from a tensor's values, {_UNKNOWN}",
        ],
        extract=_what_was_asked,
        asks_for_rewrite=True,
    ),
    Rule(
        "data_dependent_size",
        _DATA_DEPENDENT,
        _GUARD,
        extract=_what_was_asked,
        asks_for_rewrite=True,
    ),
    Rule(
        "data_dependent_size",
        _DATA_DEPENDENT,
        r"Cannot convert symbols to int",
        lambda evidence: re.search(r"\bu\d+\b", str(evidence.operator)) is not None,
        asks_for_rewrite=True,
    ),
    Rule(
        "scalar_output",
        "Keep the value as a tensor, and read it outside the compiled function. Or set "
        "`torch._dynamo.config.capture_scalar_outputs = True`, which keeps `item()` in the graph.",
        breaks=["GB0124", "GB0033"],
        headlines=[
            f"`$statement` takes Python numbers from a tensor's values, {_UNKNOWN}",
            f"The code takes Python numbers from a tensor's values with `item()` or `tolist()`, {_UNKNOWN}",
        ],
        asks_for_rewrite=True,
    ),
    Rule(
        "scalar_output",
        "Keep the values as a tensor, and read them outside the compiled function.",
        breaks=["GB0109"],
        headlines=[
            "Dynamo cannot trace `tolist()` on a non-integer tensor, whose values are unknown while tracing"
        ],
        asks_for_rewrite=True,
    ),
    Rule(
        "dynamic_output_shape",
        _DATA_DEPENDENT,
        breaks=["GB0036", "GB0037", "GB0038"],
        asks_for_rewrite=True,
    ),
    Rule(
        "failed_size_check",
        "The compiled code checks what `torch._check`, or an operator, assumed about a size or a number that "
        "depends on the data. This input breaks that assumption.",
        r"\ARuntimeError: (?:Runtime assertion failed for expression )?(?P<check>[^\n:]*\bu\d+\b.*?)(?: on node .*)?$",
        lambda evidence: evidence.stage == "run",
        headlines=["A data-dependent size or number failed the check `$check` at run time"],
    ),
)
