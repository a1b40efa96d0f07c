"""What a replay was not allowed to do, and the user's line that tried."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import NoReturn

from ipy_inductor import user_code
from ipy_inductor.diagnose.evidence import Place

# Native code often keeps only the text of its errno.
_DENIED = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EOVERFLOW, errno.ENETUNREACH, errno.ECONNREFUSED)
_DENIALS = (*map(os.strerror, _DENIED), "failure in name resolution")
_COMPILER = ("torch._dynamo", "torch._inductor")
_HUB_IS_OFFLINE = ("OfflineModeIsEnabled", "LocalEntryNotFoundError")


class Refused(BaseException):
    """Not an Exception, so that a loop which retries after errors ends too."""

    def __init__(self, what: str, place: Place | None) -> None:
        super().__init__(what, place)
        self.what, self.place = what, place

    def __str__(self) -> str:
        return self.what


class Refusals:
    """Keeps the first in a file, since a DataLoader's worker may be the one that is refused."""

    def __init__(self, folder: str) -> None:
        self._file = Path(folder, "refused")

    def refuse(self, what: str) -> NoReturn:
        refusal = Refused(what, current_place())
        self.note(refusal)
        raise refusal

    def note(self, refusal: Refused) -> None:
        with contextlib.suppress(OSError), self._file.open("x") as file:
            json.dump([refusal.what, refusal.place], file)

    def first(self) -> Refused | None:
        try:
            what, place = json.loads(self._file.read_text())
        except (OSError, ValueError):
            return None
        return Refused(what, tuple(place) if place else None)


def current_place() -> Place | None:
    return _innermost(traceback.walk_stack(sys._getframe()))


def behind(error: BaseException, *, system_denies: bool) -> Refused | None:
    """The refusal that an error stands for, if it is the system's or the offline hub's way to say no."""
    if type(error).__module__.startswith(_COMPILER):  # it writes only where it may, so the fault is real
        return None
    for one in _chain(error):
        if any(base.__name__ in _HUB_IS_OFFLINE for base in type(one).__mro__):
            what = "needs the Hugging Face Hub"
        elif system_denies and any(denial in str(one) for denial in _DENIALS):
            what = f"was stopped by the system ({str(one).strip().splitlines()[0]})"
        else:
            continue
        return Refused(what, _raised_at(one) or _raised_at(error))
    return None


def _raised_at(error: BaseException) -> Place | None:
    return _innermost(reversed(list(traceback.walk_tb(error.__traceback__))))


def _innermost(frames: Iterable[tuple[FrameType, int]]) -> Place | None:
    places = ((frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in frames)
    return next((place for place in places if user_code.is_user(place[0])), None)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
