"""Dimensions that did not stay dynamic."""

from __future__ import annotations

import re

from ipy_inductor.diagnose import messages
from ipy_inductor.diagnose.evidence import Dimension, Evidence
from ipy_inductor.diagnose.stacks import parse_traceback

from .rule import Cause, Rule, at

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


def violated_constraint(evidence: Evidence) -> Cause | None:
    leave = "use `torch.export.Dim.AUTO`" if evidence.is_export else "use `torch._dynamo.maybe_mark_dynamic`"
    fixed, equal, related, guard = (
        pattern.search(evidence.text) for pattern in (_FIXED, _EQUAL, _RELATED, _GUARD)
    )
    match = fixed or equal or related or guard
    if match is None:
        return Cause()
    dimension = _dimension(evidence, match[1])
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
        headline = f"The code needs {named} to equal {_describe(_dimension(evidence, equal[2]))}"
        hint = "Give both dimensions the same `Dim`."
        origins = origins[:1]
    elif related:
        headline = f"The code ties {named} to {_describe(_dimension(evidence, related[2]))} by `{related[3]}`"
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
    quoted = parse_traceback(evidence.text.partition("User stack:")[2].partition("\n  - ")[0])
    return Cause(
        [headline, f"The code constrains {named} more than its declaration allows"],
        [hint],
        origins or ([at(*quoted)] if quoted else []),
        fixable=not evidence.is_export,
    )


def _dimension(evidence: Evidence, name: str) -> Dimension:
    known = (one for one in evidence.dimensions if name in (one.name, one.source))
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


RULES = (
    Rule(
        "export_constraints",
        pattern="Constraints violated",
        when=lambda evidence: evidence.is_export,
        explain=violated_constraint,
    ),
    Rule("marked_dimension_fixed", pattern="Constraints violated", explain=violated_constraint),
    Rule(
        "symbolic_size",
        "A dynamic size reached code that needs a plain int. Compile with `dynamic=False`, or fix that dimension "
        "with `torch._dynamo.mark_static`.",
        r"unhashable type: (?:non-nested )?'?SymInt|on tensor with symbolic sizes/strides|expected to contain only "
        r"concrete integers|'SymInt' object",
        fixable=True,
    ),
)
