"""Dimensions that did not stay dynamic, and sizes and values that depend on the data."""

from __future__ import annotations

import re

from ipy_inductor.diagnose import messages
from ipy_inductor.diagnose.evidence import Dimension
from ipy_inductor.diagnose.stacks import parse_traceback

from .rule import Cause, Explain, Facts, Rule, at

_SIZE = re.compile(r"(\S+)\.size\(\)\[(\d+)\]")
_FIXED = re.compile(r"^  - You marked (\S+) as dynamic .* a constant \((\d+)\)", re.MULTILINE)
_EQUAL = re.compile(
    r"^  - The values of (\S+) (?:= \S+ )?and (\S+) (?:= \S+ )?must always be equal", re.MULTILINE
)
_RELATED = re.compile(
    r"^  - The values of (\S+) (?:= \S+ )?must always be related to the values of (\S+) .*?by (.+?)\.?$",
    re.MULTILINE,
)
_GUARD = re.compile(r"^  - Not all values of (\S+) .* satisfy the generated guard (.+?)\.?$", re.MULTILINE)
_DATA_DEPENDENT = (
    "A size or a number here depends on a tensor's values (a boolean mask, `nonzero`, `unique`, `item`), so it is "
    "unknown while compiling. Keep the shape fixed with `torch.where`, state what you know with `torch._check`, "
    "or branch with `torch.cond`."
)
_UNKNOWN = "which are unknown while tracing"
_GUARD_ON_DATA = r"GuardOnDataDependentSymNode|data-dependent expression"


def violated_constraint(facts: Facts) -> Cause | None:
    if "Constraints violated" not in facts.text:
        return None
    leave = "use `torch.export.Dim.AUTO`" if facts.is_export else "use `torch._dynamo.maybe_mark_dynamic`"
    fixed, equal, related, guard = (
        pattern.search(facts.text) for pattern in (_FIXED, _EQUAL, _RELATED, _GUARD)
    )
    match = fixed or equal or related or guard
    if match is None:
        return None
    dimension = _dimension(facts, match[1])
    named = _describe(dimension)
    origins = dimension.constrained_at
    if fixed and int(fixed[2]) < 2:
        headline = (
            f"The example has size {fixed[2]} in {named}, and torch specializes sizes 0 and 1 to constants"
        )
        hint = "Trace with an example that has size 2 or more in that dimension."
    elif fixed:
        headline = f"The code specialized {named} to the constant {fixed[2]}, though it is marked as dynamic"
        hint = (
            f"An operation works only for size {fixed[2]}. Write it for any size: `x.shape[0]` or -1 for a number, no "
            f"`len(x)` or `int()` of a size, a slice of a table that has a fixed length. Or {leave}, which lets the "
            "size be fixed."
        )
        origins = origins[:1]
    elif equal:
        headline = f"The code needs {named} to equal {_describe(_dimension(facts, equal[2]))}"
        hint = "Give both dimensions the same `Dim`."
        origins = origins[:1]
    elif related:
        headline = f"The code ties {named} to {_describe(_dimension(facts, related[2]))} by `{related[3]}`"
        hint = "Derive one `Dim` from the other, as in `{0: length + 1}`."
        origins = origins[:1]
    else:
        condition = match[2].replace(dimension.source, "size").replace(" and size <= IntInfinity()", "")
        headline = (
            f"The code needs `{messages.readable(condition)}` for {named}, which its range does not ensure"
        )
        hint = f"Declare a range or a multiple that meets this, rewrite the line for any size, or {leave}."
        is_guess = len({origin.stack for origin in origins}) > 1
        origins = [origin._replace(guess=is_guess) for origin in origins[:3]]
    quoted = parse_traceback(facts.text.partition("User stack:")[2].partition("\n  - ")[0])
    return Cause(
        [headline, f"The code constrains {named} more than its declaration allows"],
        [hint],
        origins or ([at(*quoted)] if quoted else []),
        fixable=not facts.is_export,
    )


def _dimension(facts: Facts, name: str) -> Dimension:
    known = (one for one in facts.evidence.dimensions if name in (one.name, one.source))
    return next(known, Dimension(name, name, []))


def _describe(dimension: Dimension) -> str:
    size = _SIZE.fullmatch(dimension.source)
    if size is None:
        return f"the dimension `{messages.readable(dimension.name)}`"
    alias = f" (`{dimension.name}`)" if dimension.name.isidentifier() else ""
    tensor = messages.readable(size[1])
    # Strict export traces a wrapper that takes the inputs as one list.
    tensor = re.sub(r"^flat_args\[(\d+)\]$", r"input \1", tensor) if "flat_args" in tensor else f"`{tensor}`"
    return f"dimension {size[2]}{alias} of {tensor}"


RULES: tuple[Explain, ...] = (
    violated_constraint,
    Rule(
        _DATA_DEPENDENT,
        _GUARD_ON_DATA,
        lambda facts: facts.stage == "trace",
        headlines=[
            f"The data-dependent condition `$condition` needs a tensor's values, {_UNKNOWN}",
            f"`$statement` needs a data-dependent size or number: it comes from a tensor's values, {_UNKNOWN}",
            f"The code needs a data-dependent size or number: it comes from a tensor's values, {_UNKNOWN}",
        ],
        fixable=True,
    ),
    Rule(_DATA_DEPENDENT, _GUARD_ON_DATA, fixable=True),
    Rule(_DATA_DEPENDENT, breaks=["GB0033", "GB0036", "GB0037", "GB0038", "GB0124"], fixable=True),
    Rule(
        _DATA_DEPENDENT,
        r"Cannot convert symbols to int",
        lambda facts: re.search(r"\bu\d+\b", str(facts.operator)) is not None,
        fixable=True,
    ),
    Rule(
        "The compiled code checks what `torch._check`, or an operator, assumed about a size or a number that "
        "depends on the data. This input breaks that assumption.",
        r"\ARuntimeError: (?:Runtime assertion failed for expression )?(?P<check>[^\n:]*\bu\d+\b.*?)(?: on node .*)?$",
        lambda facts: facts.stage == "run",
        headlines=["A data-dependent size or number failed the check `$check` at run time"],
    ),
    Rule(
        "A dynamic size reached code that needs a plain int. Compile with `dynamic=False`, or fix that dimension "
        "with `torch._dynamo.mark_static`.",
        r"unhashable type: (?:non-nested )?'?SymInt|on tensor with symbolic sizes/strides|expected to contain only "
        r"concrete integers|'SymInt' object",
        fixable=True,
    ),
)
