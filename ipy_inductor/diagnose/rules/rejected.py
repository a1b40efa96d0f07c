"""An operation that raised while Dynamo ran it on fake tensors."""

from __future__ import annotations

import re

from ipy_inductor.diagnose import messages, sentences
from ipy_inductor.diagnose.evidence import Evidence

from .rule import Cause, Rule, breaks_with, fill, names_in

_FAKE_CALL = re.compile(
    r"with fake tensors: call_\w+ (.+?)\(\*\(|^  Developer debug context: TypeError (<.*?>): ", re.M
)


def rejected_arguments(evidence: Evidence) -> Cause | None:
    """An operation raised on fake tensors: most often, as it would on real ones."""
    call = _FAKE_CALL.search(evidence.text)
    is_fake_call = call or breaks_with(evidence, "GB5173")
    eager = evidence.eager
    if evidence.stage != "trace" or not (is_fake_call or (eager and eager.error)):
        return None
    names = names_in(evidence)
    if call:
        names["operation"] = messages.readable(call[1] or call[2])
    if evidence.first() is evidence.root():  # the cause is gone, and only torch's text has its message
        got = re.search(r"\): got \w+\((['\"])(.*)\1\)", evidence.text)
        found = evidence.graph_break()
        said = got[2].replace("\\n", "\n") if got else found and found.explanation
        names |= {"said": sentences.first_sentence(messages.readable(said))} if said else {}
    outcome = "fails while it is traced"
    if eager and eager.error:
        outcome, names["said"] = (
            "fails in eager too",
            sentences.first_sentence(eager.error.partition(": ")[2]),
        )
    subjects = ["The call of $operation", "`$statement`", "An operation"]
    return Cause(
        fill([f"{subject} {outcome}: $said" for subject in subjects], names),
        settles_blame=False,
    )


RULES = (
    Rule(
        "symbolic_flag",
        "Once a size is dynamic, a comparison with it is symbolic too, and `bool()` does not change that. Write "
        "`$switch=True if condition else False`, which makes Dynamo choose, or compile with `dynamic=False`.",
        r"argument '(?P<switch>\w+)'(?: \(position \d+\))? must be bool, not SymBool",
        headlines=[
            "`$switch` must be a plain bool, but it was computed from a dynamic size and is a SymBool"
        ],
    ),
    Rule("rejected_operation", explain=rejected_arguments),
)
