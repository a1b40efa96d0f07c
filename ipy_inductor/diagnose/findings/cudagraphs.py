"""CUDA graphs that were asked for and not used."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Sequence

from ipy_inductor.report.record import Finding, Log, new_finding

from .. import locations
from ..evidence import Origin, Place
from ..locations import Sources
from ..stacks import parse_traceback
from .frames import outside

_SKIPPED = re.compile(r"(?:skipping cudagraphs? (?:due to|for) )+(.+?)(?:\.? Found from.*)?$", re.MULTILINE)
_HINTS = (
    (
        "mutated inputs",
        "A CUDA graph cannot change its inputs. Return the new value, or register the tensor as a buffer.",
    ),
    ("cpu device|multiple devices", "A CUDA graph needs every tensor on one GPU, scalar tensors too."),
    ("incompatible op|symbolic shapes|data.dependent", "Keep this operator outside the compiled function."),
    ("re-recording limit", "Parameters or buffers moved in memory between calls. Change them in place."),
)


def findings(logs: Iterable[Log], sources: Sources) -> list[Finding]:
    """Torch tells of them only in its logs."""
    messages: dict[tuple[str, tuple[Place, ...]], list[str]] = collections.defaultdict(list)
    for log in logs:
        if log["logger"].startswith("torch.") and (skip := _SKIPPED.match(log["message"])):
            places = locations.rank_stack(parse_traceback(log["message"]))
            messages[skip[1].strip(), tuple(places[:2])].append(log["message"])
    found = []
    for (reason, stack), same in messages.items():
        finding = new_finding("cudagraphs_skipped", f"CUDA graphs were skipped: {reason}")
        finding["rule"] = "cudagraphs_skipped"
        finding["count"], finding["detail"] = len(same), same[0]
        finding["locations"] = [sources.locate(place) for place in stack]
        finding["hints"] = [hint for pattern, hint in _HINTS if re.search(pattern, reason)][:1]
        found.append(finding)
    return found


def without_gpu(call_sites: Sequence[Origin], sources: Sources) -> list[Finding]:
    """For graphs on the CPU, which torch passes over without a word."""
    if not call_sites:
        return []
    finding = new_finding("cudagraphs_skipped", "CUDA graphs were skipped: the tensors are on the CPU")
    finding["rule"] = "cudagraphs_on_cpu"
    finding["count"] = len(call_sites)
    finding["locations"] = locations.distinct(
        filter(None, (sources.best(outside(one)) for one in call_sites))
    )
    finding["hints"] = [
        '`mode="reduce-overhead"` does nothing without a GPU. Move the model and its inputs to one.'
    ]
    return [finding]
