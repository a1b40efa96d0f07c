"""The catalogue of cures. Each proposal reads a fault, and yields the cures that might get a call past it.

To add a setting, add a row in `settings.py`; to replace a call in the source, a row in `calls.py`. Anything else is a
function in `PROPOSALS`. A proposal need not be sure, since nothing is offered that was not run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ipy_inductor.remedy.workarounds import Cure

from . import branches, calls, settings, statements
from .fault import Fault

# Cheapest first. Those for a graph that fails in Inductor are in `inductor.py`, and the last resort in `breaks.py`.
PROPOSALS: tuple[Callable[[Fault], Iterable[Cure]], ...] = (
    calls.soften_marks,
    calls.replace_calls,
    settings.matching,
    settings.without_onednn,
    settings.for_logging,
    branches.without_branch,
    statements.check_size,
    statements.copy_before_writing,
)


def proposed_for(fault: Fault) -> list[Cure]:
    return [cure for propose in PROPOSALS for cure in propose(fault)]
