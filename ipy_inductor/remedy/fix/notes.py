"""How a search ended, in words."""

from __future__ import annotations

from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.remedy import words
from ipy_inductor.remedy.wholes import Wholes

from .goals import Goal
from .offers import Offers

SHARED = "Found with the one above."
OWN, EARLIER_OWN = "Your own fix", "An earlier fix of yours"
NOTHING_KEPT = "No search was possible: neither the call nor its graph was kept."
OWN_COST = (
    "It was compared on your inputs only, so a side of a branch that they do not take was not tested."
    " Tensors were compared, and not what it prints or keeps in other Python objects."
)
_NO_PROOF = "So no workaround could be proven."


def of_search(goal: Goal, offers: Offers, furthest: Outcome | None, is_customised: bool) -> str:
    if offers.found:
        sentences = [f"Found in {offers.tried}.", *([_of_order(offers)] if offers.found[1:] else [])]
    elif not offers.attempts:
        sentences = ["The catalogue has no cure for this cause."]
    else:
        sentences = [f"No workaround was found in {offers.tried}."]
        if furthest:
            sentences.append(f"The first fault can be cured, and then it {words.of_next_fault(furthest)}.")
        if is_customised:
            sentences.append(
                "Passes or lowerings of your own take part in this compile; try it without them."
            )
    sentences += _passed_over(goal.wholes)
    if goal.wholes and not offers.found:
        sentences.append("If you have a fix of your own, `%%inductor_try` proves it.")
    if offers.found and not (goal.wholes or goal.wholes.passed_over):
        sentences.append("The whole call was not tried, since it was not kept.")
    return " ".join(sentences)


def _of_order(offers: Offers) -> str:
    first, *others = (one.screened.share_compiled or 1 for one in offers.found)
    if max(others) < 2 * first:
        return "The best is listed first."
    return "A later one compiles much more of the work than the first, but has graph breaks or other costs."


def of_own_fix(goal: Goal, offers: Offers, outcome: str) -> str:
    verdict = (
        "Your fix is proven."
        if offers.proven
        else f"Your fix is not proven. What came of it: {outcome.rstrip('.')}."
    )
    return " ".join([verdict, *_passed_over(goal.wholes)])


def without_subject(wholes: Wholes) -> str:
    *_, last = wholes.passed_over
    if last.outcome is None or last.outcome.problem or last.outcome.refusal:
        return " ".join([f"No search was possible: {last.reason}.", *_passed_over(wholes, but=last.replayed)])
    return " ".join([not_reproduced(last.outcome, 0), *_passed_over(wholes, but=last.replayed)])


def of_finding_without_subject(wholes: Wholes) -> str:
    passed = [one.outcome for one in wholes.passed_over if one.outcome and one.outcome.passed]
    if not passed:
        return without_subject(wholes) if wholes.passed_over else NOTHING_KEPT
    ran = passed[0].replayed
    larger = _passed_over(wholes, but=ran) if ran == "call" else []
    return " ".join([f"Run again in a worker, the {ran} did not do the same. {_NO_PROOF}", *larger])


def not_reproduced(outcome: Outcome, made_up: int) -> str:
    if outcome.eager_error and outcome.replayed in ("cell", "script"):
        return f"Run again in eager, the {outcome.replayed} fails too ({outcome.eager_error}). {_NO_PROOF}"
    if outcome.eager_error:
        inputs = "random inputs (the real ones are gone)" if made_up else "your inputs"
        verdict = "so no change to the compiler can give a right result"
        return f"Eager fails on {inputs} too ({outcome.eager_error}), {verdict}."
    if reason := words.why_inconclusive(outcome):
        return f"No search was possible: {reason}."
    return f"{words.not_reproduced(outcome, made_up)} {_NO_PROOF}"


def _passed_over(wholes: Wholes, but: str | None = None) -> list[str]:
    """Each kind of subject once, unless one of that kind did run."""
    ran = wholes.replayed if wholes else but
    reasons = {one.replayed: one.reason for one in wholes.passed_over if one.replayed != ran}
    return [f"The whole {replayed} was not tried, since {reason}." for replayed, reason in reasons.items()]
