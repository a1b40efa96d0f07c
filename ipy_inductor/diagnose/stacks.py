"""Read stacks that exist only as text. These never raise, whatever the text."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Container

from ipy_inductor import user_code

from .evidence import Place, Raised, Step

_FRAME = re.compile(r'^[ \t]*File "([^"\n]*)", line (\d{1,9}),? in (\S+)', re.MULTILINE)
_THREAD = re.compile(r"^(?:Current thread|Thread|Stack) .*$", re.MULTILINE)
_TORCHS = re.compile(r"[\\/]torch[\\/]")  # whoever reads a dump need not have imported torch
_TRACEBACK = "Traceback (most recent call last):"
_EXCEPTION = re.compile(r"^(?:\w+\.)*([A-Z]\w*)(?::[ ]?|$)", re.MULTILINE)
_JOINT = re.compile(r"\n+(?:The above exception was the direct cause|During handling of the above).*\s*\Z")


def parse_traceback(text: str) -> list[Place]:
    return [(file, int(line), function) for file, line, function in _FRAME.findall(text)]


def parse_fault_dump(text: str, is_jobs: Callable[[str], bool], cells: Container[str] = ()) -> list[Place]:
    """From faulthandler's dump, outermost first: the last thread with a job's frames, not a helper's.

    Two threads that abort at once write into each other's lines, and either may end the dump anywhere.
    """
    threads = [
        [place for place in parse_traceback(part)[::-1] if not _is_garbled(place[0], cells)]
        for part in _THREAD.split(text.rpartition("\n")[0])
    ]
    jobs = [frames for frames in threads if frames and not _may_be_a_helpers(frames)]
    return next(
        (frames for frames in jobs[::-1] if any(is_jobs(file) for file, _, _ in frames)),
        jobs[-1] if jobs else [],
    )


def _is_garbled(path: str, cells: Container[str]) -> bool:
    """A name that no file has would pass for the user's."""
    is_plausible = os.path.isabs(path) and path.endswith(".py")
    return not (is_plausible or path in cells or os.path.isfile(path)) and user_code.is_user(path)


def _may_be_a_helpers(frames: list[Place]) -> bool:
    file, _, function = frames[0]
    if file.endswith("threading.py"):
        return True
    # Without its outermost frames, only what a thread was running says whose it is.
    return function not in ("<module>", "_run_module_as_main") and not any(
        _TORCHS.search(path) or user_code.is_user(path) or user_code.generated_key(path)
        for path, _, _ in frames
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
