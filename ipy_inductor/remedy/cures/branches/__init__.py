"""Cures for a Python branch on a tensor's value, which a worker drafts from the live frame."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from ipy_inductor.bridge.replay.branches import Difference, Draft, Form, Rewriter, has_branch
from ipy_inductor.remedy.cures.example import Example
from ipy_inductor.remedy.cures.situation import Situation
from ipy_inductor.remedy.plans import Cure

from .examples import SOURCES

_ARRIVALS = 3  # the same line may serve several modules

_NEW_TENSOR = "Its result is a new tensor, even where the branch left one as it was."
_OTHER_ERROR = "In compiled code, a failed check raises a RuntimeError with a fixed message."
_WORDS: dict[Form, tuple[str, str]] = {
    "where": ("Write the branch with `torch.where`", f"Both sides of the branch are computed. {_NEW_TENSOR}"),
    "cond": ("Write the branch with `torch.cond`", f"Nothing is fused across the branch. {_NEW_TENSOR}"),
    "check": (
        "Write the check as an assert that can be traced",
        "On a GPU, the check waits for the device.",
    ),
    "never": (
        "Ask first whether the probability is above 0",
        "With a probability above 0, the branch is on a tensor's value again.",
    ),
}


def without_branch(situation: Situation) -> Iterator[Cure]:
    where = situation.line()
    if where is None or not has_branch(where[0].text, where[1]):
        return
    file, line = where
    compiled = frozenset((path, function) for path, _, function in situation.stack)
    answers = situation.visit((file.path, line), Rewriter(file.text, line, compiled), _ARRIVALS)
    for draft in _agreed([answer for answer in answers if answer is not None]):
        # It would train another model, which is too much to pay for one graph break less.
        if Difference.PARAMETERS in draft.differences and not situation.is_fatal:
            continue
        title, cost = _WORDS[draft.form]
        if draft.limits:
            holds = " and ".join(dict.fromkeys(limit.holds for limit in draft.limits))
            cost += f" Where `{holds}` does not hold, your own branch runs, and Dynamo stops there as before."
        differs = tuple(one.value for one in Difference if one in draft.differences)
        cure = situation.edit(title, cost, file, draft.code, differs)
        # It still raises for the same inputs, so this difference alone does not lower its rank.
        yield dataclasses.replace(cure, differs=(_OTHER_ERROR, *differs)) if draft.form == "check" else cure


def _agreed(answers: list[list[Draft]]) -> Iterator[Draft]:
    """The forms that suit every arrival. The longest code is the most careful, and all differences count."""
    for first in answers[0] if answers else ():
        drafts = [draft for answer in answers for draft in answer if draft.form == first.form]
        if len(drafts) == len(answers):
            longest = max(drafts, key=lambda draft: len(draft.code))
            yield longest._replace(differences=frozenset().union(*(draft.differences for draft in drafts)))


EXAMPLES = tuple(Example(without_branch, source, gives) for source, gives in SOURCES)
