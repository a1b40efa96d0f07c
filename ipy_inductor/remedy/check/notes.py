"""The words for what `--check` covered, and for the first non-finite value."""

from __future__ import annotations

import dataclasses

from ipy_inductor.bridge.checking.non_finite import NonFinite
from ipy_inductor.bridge.replay.outcome import Counted
from ipy_inductor.plain import count
from ipy_inductor.report.record import Finding, new_finding

from .afterwards import SHAPES_ONLY, matches

_MAX_CALLS_LISTED = 5
_UNDEFINED = (
    "Eager gives the same, so the cause is in the model or its data, not in the compiler. "
    "Look for a zero, a negative or a very large value going into this line."
)
_IN_BACKWARD = (
    "The forward is finite, but its derivative is not, as for `sqrt`, `log` and `acos` at the end of their range. "
    "Add a small number to the argument, or clamp it; a `torch.where` after it does not protect the gradient."
)


@dataclasses.dataclass
class Coverage:
    """Of one graph, in one capture."""

    calls: list[int] = dataclasses.field(default_factory=list)  # those that matched
    compared: dict[Counted, int] = dataclasses.field(default_factory=dict)
    has_values: bool = True  # and not only shapes and dtypes
    backward: str = ""  # a sentence, unless the user's own backward was compared
    caveats: dict[str, None] = dataclasses.field(default_factory=dict)
    skipped: dict[int, str] = dataclasses.field(default_factory=dict)  # by call: why
    verdict: str = ""  # once it has differed

    def note(self, total: int) -> str:
        """`total` is how often the function was called."""
        if self.verdict:
            return self.verdict + (f" It matched on {_calls(self.calls)}." if self.calls else "")
        reason = next(iter(self.skipped.values()), "the call did not finish")
        if not self.calls:
            return f"Not checked: {reason}."
        sentences = [
            matches(self.compared) if self.has_values else SHAPES_ONLY,
            f"Checked on all {total:,} calls."
            if 1 < total == len(self.calls)
            else f"Checked on {_calls(self.calls)} of {total:,}.",
            self.backward,
            *self.caveats,
            f"Not on {_calls(list(self.skipped))}: {reason}." if self.skipped else "",
        ]
        return " ".join(filter(None, sentences))


def _calls(numbers: list[int]) -> str:
    words = [f"{number:,}" for number in numbers]
    if len(words) > _MAX_CALLS_LISTED:
        return f"{count(len(words), 'call')} ({', '.join(words[:3])}, … {words[-1]})"
    return f"calls {', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else f"call {words[0]}"


def non_finite_finding(found: NonFinite, call: int, every: int, is_random: bool) -> Finding:
    source, result = found.source, f"{found.result} is {'NaN' if found.is_nan else 'infinite'}"
    hints = []
    if source is None:
        eager = (
            "Eager, with other random numbers, does not have it" if is_random else "Eager does not have it"
        )
        headline = f"First non-finite value on call {call:,}: {result}. {eager}"
    elif source.origin is None:
        headline = (
            f"First non-finite value on call {call:,}, already in {source.name}: {result}. Eager has it too"
        )
        hints = [
            "It was made before this graph ran: in the data, in code that is not compiled, or in an earlier step."
        ]
    else:
        operator = f"{'the backward of ' if source.backward else ''}{source.origin.target}"
        headline = f"First non-finite value on call {call:,}, from {operator}: {result}. Eager has it too"
        hints = [_UNDEFINED, *([_IN_BACKWARD] if source.backward else [])]
    if every > 1 and call > 1:
        hints.append("The calls in between were not looked at. --check-every 1 finds the very first.")
    finding = new_finding("non_finite", headline)
    finding["hints"], finding["detail"] = hints, f"Made by {source.name}" if source and source.origin else ""
    return finding
