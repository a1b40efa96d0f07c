"""An outcome in words. Nothing reads them again."""

from __future__ import annotations

from collections.abc import Mapping
from typing import get_args

from ipy_inductor.bridge.replay.outcome import Counted, Outcome, Refusal
from ipy_inductor.diagnose.locations import Sources
from ipy_inductor.plain import count


def counted(counts: Mapping[Counted, int]) -> str:
    """Such as "2 outputs, 1 gradient"."""
    return ", ".join(count(counts[noun], noun) for noun in get_args(Counted) if counts.get(noun))


def of_refusal(refusal: Refusal) -> str:
    place = Sources().locate(refusal.place) if refusal.place else None
    where = f" at {place['file']}, line {place['line']}" if place else ""
    return f"your code {refusal.what}{where}, which a search may do only with `--allow-effects`"


def why_inconclusive(outcome: Outcome) -> str | None:
    if outcome.refusal:
        return of_refusal(outcome.refusal)
    if outcome.eager_error:
        return f"in a worker it fails in eager ({outcome.eager_error})"
    return outcome.problem


def of_attempt(outcome: Outcome) -> str:
    if reason := why_inconclusive(outcome):
        return f"cannot be tried: {reason}"
    if outcome.symptom:
        return f"{'wrong result' if outcome.differs else 'fails'}: {outcome.symptom.text}"
    if outcome.has_values:
        return "compiles and matches eager"
    return "compiles" if outcome.kernels or outcome.compared or outcome.replayed == "part" else "traces"


def of_next_fault(outcome: Outcome) -> str:
    """To follow "then it"."""
    return f"gives a {of_attempt(outcome)}" if outcome.differs else of_attempt(outcome)


def not_reproduced(outcome: Outcome, made_up: int) -> str:
    """`outcome` is of the subject as it was."""
    how = f"failed in another way ({outcome.symptom.text})" if outcome.symptom else "did not fail"
    if outcome.replayed in ("cell", "script"):
        return f"Run again in a worker, the {outcome.replayed} {how if outcome.symptom else 'did not do the same'}."
    inputs = (
        "made-up inputs, since the real ones are gone" if made_up else "the inputs that it was compiled for"
    )
    return f"Compiled again in a worker, on {inputs}, it {how}."


def steadied(outcome: Outcome) -> str:
    """How values were compared, where they would have hung on chance."""
    if outcome.randomness == "matched":
        return "the same dropout masks on both sides"
    if outcome.randomness == "aten":
        return "ATen's random numbers in place of Inductor's"
    return "ATen's random numbers, and dropout off" if outcome.is_random else "dropout off"


def caveats(outcome: Outcome) -> list[str]:
    """What a comparison that passed did not cover."""
    found = []
    if outcome.randomness != "own" and outcome.has_values:
        start = "It was compiled only" if outcome.lacks_own_random else "Values were compared"
        found.append(f"{start} with {steadied(outcome)}.")
    if outcome.skipped:
        found.append(
            "Where results depend on random numbers or the time, only shapes and dtypes were compared."
        )
    if outcome.no_gradients:
        found.append(f"Gradients were not compared, since eager has none ({outcome.no_gradients}).")
    if outcome.lacks_cuda_graphs:
        found.append("It ran without CUDA graphs.")
    if outcome.has_tied_weights:
        found.append(
            "The GPU had no room for copies of all the weights, so large weights of the same size shared the first"
            " one's values, and no backward was added to your code."
        )
    if outcome.was_cut:
        found.append(
            f"A long loop was stopped, after {count(len(outcome.graphs_after), 'compiled call')} in all."
        )
    if shapes := [one for one in dict.fromkeys(outcome.shapes_compared) if one]:
        found.append(f"What it exports was also compared on inputs of shape {'; '.join(shapes)}.")
    if shapes := list(dict.fromkeys(outcome.shapes_refused)):
        found.append(f"What it exports does not take inputs of shape {'; '.join(shapes)}, which eager does.")
    if outcome.lacks_original:
        found.append(
            "It changes which functions are compiled, so it was compared only with its own cells in eager."
        )
    return found


def share(outcome: Outcome) -> str:
    """Of an outcome that measured it."""
    if outcome.share_compiled is None:
        return ""
    percent = f"{outcome.share_compiled:.0%}"
    is_rounded = 0 < outcome.share_compiled < 1
    amount = {"0%": "Under 1%", "100%": "Nearly all"}.get(percent, percent) if is_rounded else percent
    return (
        f"{amount} of the tensor computation is then compiled, going by the sizes of the operators' outputs."
    )


def measured(outcome: Outcome, made_up: int = 0) -> str:
    """What a proof showed. `made_up` counts a graph's random inputs."""
    if outcome.replayed in ("part", "graph"):
        made = f"With it the part has {count(outcome.kernels, 'generated kernel')}"
        if not outcome.compared:
            return f"{made}; it was compiled, and not run."
        matched = f"matched eager on {'random' if made_up else 'your'} inputs"
    else:
        # A report counts each backward as a graph too.
        graphs = count(outcome.graphs, "forward graph" if outcome.compared.get("gradient") else "graph")
        kernels = count(outcome.kernels, "generated kernel")
        made = f"With it the {outcome.replayed} makes {graphs} with {kernels}"
        matched = f"matched eager on your inputs in {counted(outcome.compared) or 'all that it changes'}"
    if outcome.skipped and not outcome.has_values:
        matched = "ran, but its values could not be compared with eager's"
    return " ".join([f"{made}, and {matched}.", *caveats(outcome)])
