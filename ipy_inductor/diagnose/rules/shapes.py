"""Dimensions that did not stay dynamic."""

from __future__ import annotations

import re

from ipy_inductor import user_code
from ipy_inductor.diagnose import messages, syntax
from ipy_inductor.diagnose.evidence import Dimension, Evidence, Origin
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
_NUMBER = re.compile(r"\b\d+\b")
_MAX_VIOLATIONS = 3


def violated_constraint(evidence: Evidence) -> Cause:
    """Torch lists all that are violated. The first has the headline, and each has its hint and its line."""
    found = [
        explain(evidence, match)
        for pattern, explain in ((_FIXED, _fixed), (_EQUAL, _equal), (_RELATED, _related), (_GUARD, _guarded))
        for match in list(pattern.finditer(evidence.text))[:_MAX_VIOLATIONS]
    ][:_MAX_VIOLATIONS]
    if not found:
        return Cause()
    first, *others = found
    quoted = parse_traceback(evidence.text.partition("User stack:")[2].partition("\n  - ")[0])
    hints = [*first.hints]
    hints += [f"{one.headlines[0]}. {one.hints[0]}" for one in others if one.hints != first.hints]
    return Cause(
        [*first.headlines, "The code constrains a dimension more than its declaration allows"],
        hints,
        first.origins or ([at(*quoted)] if quoted else []),
        also=[origin for one in others for origin in one.origins[:1]],
        names=first.names,
    )


def _fixed(evidence: Evidence, match: re.Match[str]) -> Cause:
    dimension, size = _dimension(evidence, match[1]), match[2]
    named = _describe(dimension)
    if int(size) < 2:
        return Cause(
            [f"The example has size {size} in {named}, and torch specializes sizes 0 and 1 to constants"],
            ["Trace with an example that has size 2 or more in that dimension."],
            names={"dimension": dimension.name},
        )
    return Cause(
        [f"The code specialized {named} to the constant {size}, though it is marked as dynamic"],
        [
            f"An operation works only for size {size}. Write it for any size: `x.shape[0]` or -1 for a number, no "
            "`len(x)` or `int()` of a size, a slice of a table that has a fixed length. "
            f"Or {_leave_it(evidence)}, which lets the size be fixed."
        ],
        _latest(dimension),
        names={"dimension": dimension.name},
    )


def _equal(evidence: Evidence, match: re.Match[str]) -> Cause:
    one, other = _dimension(evidence, match[1]), _dimension(evidence, match[2])
    headline = f"The code needs {_describe(one)} to equal {_describe(other)}"
    return Cause(
        [headline], ["Give both dimensions the same `Dim`."], _latest(one), names={"dimension": one.name}
    )


def _related(evidence: Evidence, match: re.Match[str]) -> Cause:
    one, other = _dimension(evidence, match[1]), _dimension(evidence, match[2])
    headline = f"The code ties {_describe(one)} to {_describe(other)} by `{match[3]}`"
    hint = "Derive one `Dim` from the other, as in `{0: length + 1}`."
    return Cause([headline], [hint], _latest(one), names={"dimension": one.name})


def _guarded(evidence: Evidence, match: re.Match[str]) -> Cause:
    dimension = _dimension(evidence, match[1])
    named = _describe(dimension)
    condition = match[2].replace(dimension.source, "size").replace(" and size <= IntInfinity()", "")
    origins = _origins_of(condition, dimension)
    headlines = [
        f"The code needs `{messages.readable(condition)}` for {named}, which its range does not ensure"
    ]
    hint = f"Declare a range or a multiple that meets this, rewrite the line for any size, or {_leave_it(evidence)}."
    lines = [place for origin in origins[:1] for place in origin.stack if not user_code.is_runtime(place[0])]
    if lines and not origins[0].guess and (branch := syntax.condition(lines[-1])):
        headlines.insert(
            0, f"The branch on `{branch}` does not go the same way for every size that {named} may have"
        )
        hint = (
            "A graph holds only the side that the example took. Write the code so that it needs no branch, "
            f"or use `torch.cond`, or declare only sizes with `{messages.readable(condition)}`, "
            f"or {_leave_it(evidence)}."
        )
    return Cause(headlines, [hint], origins, names={"dimension": dimension.name})


def _origins_of(condition: str, dimension: Dimension) -> list[Origin]:
    """The lines whose guards have the condition's numbers. If that leaves several, or none, they are guesses."""
    numbers = set(_NUMBER.findall(re.sub(r"^2 <= size and |\.size\(\)\[\d+\]", "", condition)))
    exact = [one for one in dimension.guards if numbers & set(_NUMBER.findall(one.expression)) - {"0"}]
    origins = list({guard.origin.stack: guard.origin for guard in exact or dimension.guards}.values())
    return [origin._replace(guess=len(origins) > 1) for origin in origins[:3]]


def _latest(dimension: Dimension) -> list[Origin]:
    return [guard.origin for guard in dimension.guards[:1]]


def _leave_it(evidence: Evidence) -> str:
    return "use `torch.export.Dim.AUTO`" if evidence.is_export else "use `torch._dynamo.maybe_mark_dynamic`"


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
    ),
)
