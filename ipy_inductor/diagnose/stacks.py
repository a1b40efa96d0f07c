"""Read stacks that exist only as text. These never raise, whatever the text."""

from __future__ import annotations

import re
from collections.abc import Callable

from .evidence import Place, Raised, Step

_FRAME = re.compile(r'^[ \t]*File "([^"\n]*)", line (\d{1,9}),? in (\S+)', re.MULTILINE)
_THREAD = re.compile(r"^(?:Current thread|Thread|Stack) .*$", re.MULTILINE)
_TRACEBACK = "Traceback (most recent call last):"
_EXCEPTION = re.compile(r"^(?:\w+\.)*([A-Z]\w*)(?::[ ]?|$)", re.MULTILINE)
_JOINT = re.compile(r"\n+(?:The above exception was the direct cause|During handling of the above).*\s*\Z")


def parse_traceback(text: str) -> list[Place]:
    return [(file, int(line), function) for file, line, function in _FRAME.findall(text)]


def parse_fault_dump(text: str, is_jobs: Callable[[str], bool]) -> list[Place]:
    """From faulthandler's dump, outermost first: the last thread with a job's frames, not a helper's."""
    threads = [parse_traceback(part)[::-1] for part in _THREAD.split(text)]
    threads = [frames for frames in threads if frames]
    jobs = [frames for frames in threads if not frames[0][0].endswith("threading.py")]
    return next(
        (frames for frames in jobs[::-1] if any(is_jobs(file) for file, _, _ in frames)),
        jobs[-1] if jobs else [],
    )


def parse_remote(text: str, process: str) -> list[Raised]:
    """The exceptions in a printed traceback, outermost first."""
    found = []
    for part in text.split(_TRACEBACK)[1:]:
        frames = list(_FRAME.finditer(part))
        if frames and (start := _EXCEPTION.search(part, frames[-1].end() + 1)):
            steps = [Step(*place, process) for place in parse_traceback(part)]
            found.append(Raised(start[1], _JOINT.sub("", part[start.end() :]).rstrip(), steps, "cause"))
    if found:
        found[-1].link = "wrapped"
    return found[::-1]
