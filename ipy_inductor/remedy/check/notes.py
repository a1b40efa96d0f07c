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
    "Eager gives the same, so Inductor is not the cause. "
    "Look for a zero, a negative or a very large value going into this line."
)
_IN_BACKWARD = (
    "It was made in the backward. That is usual for `sqrt`, `log` and `acos` at the end of their range: "
    "add a small number to the argument, or clamp it; a `torch.where` after it does not protect the gradient."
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
    whole_calls: list[int] = dataclasses.field(default_factory=list)  # that matched the user's own Python
    whole_skipped: dict[int, str] = dataclasses.field(default_factory=dict)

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
            self._of_whole(),
            self.backward,
            *self.caveats,
            f"Not on {_calls(list(self.skipped))}: {reason}." if self.skipped else "",
        ]
        return " ".join(filter(None, sentences))

    def _of_whole(self) -> str:
        reason = next(iter(self.whole_skipped.values()), None)
        if not self.whole_calls:
            return f"Only the graph was compared, not your Python{f', since {reason}' if reason else ''}."
        but = (
            f", but was not compared on {_calls(list(self.whole_skipped))}, since {reason}" if reason else ""
        )
        return f"Your Python in eager gave the same on {_calls(self.whole_calls)}{but}."


def _calls(numbers: list[int]) -> str:
    words = [f"{number:,}" for number in numbers]
    if len(words) > _MAX_CALLS_LISTED:
        return f"{count(len(words), 'call')} ({', '.join(words[:3])}, … {words[-1]})"
    return f"calls {', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else f"call {words[0]}"


def non_finite_finding(found: NonFinite, call: int, is_first: bool, is_random: bool) -> Finding:
    """`is_first` if every earlier call was looked at."""
    start = f"{'First non-finite' if is_first else 'Non-finite'} value on call {call:,}"
    source, result = found.source, f"{found.result} is {'NaN' if found.is_nan else 'infinite'}"
    hints = []
    if source is None:
        eager = (
            "Eager, with other random numbers, does not have it" if is_random else "Eager does not have it"
        )
        headline = f"{start}: {result}. {eager}"
    elif source.origin is None:
        headline = f"{start}, already in {source.name}: {result}. Eager has it too"
        hints = [
            "It was made before this graph ran: in the data, in code that is not compiled, or in an earlier step."
        ]
    else:
        operator = f"{'the backward of ' if source.backward else ''}{source.origin.target}"
        headline = f"{start}, from {operator}: {result}. Eager has it too"
        hints = [_UNDEFINED, *([_IN_BACKWARD] if source.backward else [])]
    if not is_first:
        hints.append(
            "Not every earlier call was looked at, so this may not be the first. --check-every 1 looks at each."
        )
    finding = new_finding("non_finite", headline)
    finding["hints"], finding["detail"] = hints, f"Made by {source.name}" if source and source.origin else ""
    return finding
