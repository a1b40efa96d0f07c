"""Where there are no overlays: the same idea, as a map from the paths that code names to those that it gets.

What was changed lies in a scratch folder under its whole path, and what was removed has a mark there. All
state is on disk, so a DataLoader's workers share it.
"""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
import sysconfig
from collections.abc import Sequence
from pathlib import Path, PurePath

from .folders import is_inside

_MOST_LINKS = 40
_NOT_FILES = ("/dev", "/proc", "/sys")


class Shadow:
    """Its methods take paths as `resolve` gives them."""

    def __init__(self, folder: str, shared: Sequence[str]) -> None:
        self._home = os.path.join(folder, "shadow")
        self._changed, self._removed = (
            os.path.join(self._home, "changed"),
            os.path.join(self._home, "removed"),
        )
        self._shared = shared
        libraries = (os.path.join(sysconfig.get_path(name), "") for name in ("stdlib", "purelib"))
        self._libraries = {one: self._copy_of(os.path.realpath(one)) for one in libraries}

    def forget(self) -> None:
        shutil.rmtree(self._home, ignore_errors=True)

    def is_as_it_was(self, path: object) -> bool:
        """A quick test of any path, which may miss. One compile looks at the files of libraries thousands of times."""
        for library, copy in self._libraries.items():
            if isinstance(path, str) and path.startswith(library):
                return not os.access(copy, os.F_OK)
        return not os.access(self._home, os.F_OK)

    def is_real(self, path: str) -> bool:
        """Whether it is written where it is."""
        return is_inside(path, self._shared) or (
            is_inside(path, _NOT_FILES) and not path.startswith("/dev/shm/")
        )

    def resolve(self, path: str, *, follow: bool = True) -> str:
        """As `realpath` would if the changes were real. Without `follow`, a link at the end stays."""
        current, *rest = PurePath(self.as_named(os.path.join(os.getcwd(), path))).parts
        links, is_untouched = 0, False  # nothing at or below `current` has changed
        while rest:
            name = rest.pop(0)
            if name == os.pardir:
                current, is_untouched = os.path.dirname(current), False
                continue
            current = os.path.join(current, name)
            found = current if is_untouched else self.to_read(current)
            is_untouched = is_untouched or (
                found == current and not os.access(self._copy_of(current), os.F_OK)
            )
            # The links in /proc lead to what has no path, such as a pipe.
            if (rest or follow) and os.path.islink(found) and not is_inside(current, ["/proc"]):
                if (links := links + 1) > _MOST_LINKS:
                    raise _error(errno.ELOOP, path)
                current, *rest = (*PurePath(os.path.dirname(current), os.readlink(found)).parts, *rest)
                is_untouched = False
        return current

    def as_named(self, path: str) -> str:
        """The path that a scratch path stands for; any other as it is."""
        if not is_inside(path, [self._changed]):
            return path
        rest = path[len(self._changed) :]
        return rest[1:].replace("%", ":", 1) if os.name == "nt" else rest or os.sep

    def to_read(self, path: str) -> str:
        copy = self._copy_of(path)
        if self.is_real(path) or not os.path.lexists(copy):
            return copy if self._is_removed(path) else path
        is_only_a_parent = os.path.isdir(copy) and os.path.isdir(path) and not self._is_removed(path)
        return path if is_only_a_parent else copy

    def to_write(self, path: str, *, keep: bool = True) -> str:
        """Its copy, which is made now if the file exists. That has the contents only with `keep`."""
        if self.is_real(path):
            return path
        copy, found = self._copy_of(path), self.to_read(path)
        if not os.path.isdir(self.to_read(os.path.dirname(path))):
            raise _error(errno.ENOENT, path)
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        if os.path.lexists(found) and not os.path.lexists(copy):
            if _is_folder(found):
                os.mkdir(copy)
            elif keep:
                shutil.copy2(found, copy, follow_symlinks=False)
            else:
                Path(copy).touch()
        return copy

    def entries(self, folder: str) -> dict[str, os.DirEntry[str]]:
        with os.scandir(self.to_read(folder)) as listed:
            found = {one.name: one for one in listed}
        if not self.is_real(folder) and os.path.isdir(copy := self._copy_of(folder)):
            found = {
                name: one for name, one in found.items() if not self._is_removed(os.path.join(folder, name))
            }
            with os.scandir(copy) as listed:
                found.update({one.name: one for one in listed})
        return found

    def remove(self, path: str, *, folder: bool) -> None:
        found = self.to_read(path)
        if not os.path.lexists(found):
            raise _error(errno.ENOENT, path)
        if _is_folder(found) != folder:
            raise _error(errno.ENOTDIR if folder else errno.EISDIR, path)
        if folder and self.entries(path):
            raise _error(errno.ENOTEMPTY, path)
        (os.rmdir if folder else os.remove)(self.to_write(path, keep=False))
        self._mark_removed(path)

    def rename(self, source: str, target: str) -> None:
        moved = self._copy_whole(source)
        if source != target:
            if _is_folder(self.to_read(target)) and self.entries(target):
                raise _error(errno.ENOTEMPTY, target)
            os.replace(moved, self.to_write(target, keep=False))
            self._mark_removed(source)
            self._mark_removed(target)

    def _copy_whole(self, path: str) -> str:
        if not os.path.lexists(self.to_read(path)):
            raise _error(errno.ENOENT, path)
        if _is_folder(self.to_read(path)):
            for name in self.entries(path):
                self._copy_whole(os.path.join(path, name))
        return self.to_write(path)

    def _copy_of(self, path: str) -> str:
        return os.path.join(
            self._changed, (path.replace(":", "%", 1) if os.name == "nt" else path).lstrip(os.sep)
        )

    def _mark_removed(self, path: str) -> None:
        """The real one, with all below it. A copy that is made later still shows."""
        if not self.is_real(path) and os.path.lexists(path):
            os.makedirs(self._removed, exist_ok=True)
            Path(self._mark_of(path)).touch()

    def _is_removed(self, path: str) -> bool:
        if not os.access(self._removed, os.F_OK) or self.is_real(path):
            return False
        return any(os.access(self._mark_of(str(one)), os.F_OK) for one in (path, *PurePath(path).parents))

    def _mark_of(self, path: str) -> str:
        return os.path.join(self._removed, hashlib.sha256(os.fsencode(os.path.normcase(path))).hexdigest())


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)
