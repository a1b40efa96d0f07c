"""An error in torch's own code that no other rule knows: say what the call uses that is out of the ordinary."""

from __future__ import annotations

from ipy_inductor import user_code
from ipy_inductor.diagnose.evidence import Evidence

from .rule import Cause, Rule


def feature_in_use(evidence: Evidence) -> Cause | None:
    steps = evidence.first().steps
    if evidence.kind != "exception" or not (steps and user_code.is_torch(steps[-1].file)):
        return None
    if not evidence.features or evidence.inner_user_steps or evidence.eager_fails:
        return None
    # One on the line that failed says more than one elsewhere in the graph.
    at_line = [one for one in evidence.features if evidence.place in one.origin.stack]
    if evidence.stack and evidence.stage != "trace" and not at_line:
        return None
    feature = (at_line or evidence.features)[0]
    origin = feature.origin._replace(guess=True)
    return Cause(
        hints=[
            f"The call uses {feature.name}, which the compiler supports only in part. That this is the cause is a "
            "guess: to test it, move that code out of the compiled function."
        ],
        origins=[] if evidence.stack else [origin],
        also=[origin],
        detail=f"in code that uses {feature.name}",
        settles_blame=False,
        names={"feature": feature.name},
    )


RULES = (Rule("feature_in_use", explain=feature_in_use),)
