"""Send Python's file operations through a `Shadow`."""

from __future__ import annotations

import contextlib
import functools
import gc
import inspect
import io
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .shadow import Shadow
from .wrapping import Function, wrap_everywhere

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

# Functions of `os` whose first argument is the one path, and whether they follow a link at its end.
_READERS = {
    "stat": True, "access": True, "chdir": True, "statvfs": True, "listxattr": True, "getxattr": True,
    "lstat": False, "readlink": False,
}  # fmt: skip
_WRITERS = {
    "chmod": True, "chown": True, "chflags": True, "utime": True, "truncate": True, "setxattr": True,
    "removexattr": True, "mkdir": False, "mkfifo": False, "mknod": False, "lchmod": False, "lchown": False,
}  # fmt: skip
_TESTS = {"exists": True, "isdir": True, "isfile": True, "lexists": False, "islink": False}


class _Thread(threading.local):
    is_diverting = False  # so its paths are the real ones


class Diversion:
    def __init__(self, folder: str, shared: Sequence[str]) -> None:
        self._shadow = Shadow(folder, shared)
        self._thread = _Thread()
        self._directory = os.getcwd()
        self._opened: dict[int, str] = {}  # the path of each descriptor

    def install(self) -> None:
        hooks: dict[str, Function] = {
            **{name: functools.partial(self._with_path, False, follow) for name, follow in _READERS.items()},
            **{name: functools.partial(self._with_path, True, follow) for name, follow in _WRITERS.items()},
            **dict.fromkeys(("remove", "unlink"), functools.partial(self._remove, False)),
            **dict.fromkeys(("rename", "replace"), self._rename),
            "rmdir": functools.partial(self._remove, True),
            "open": self._open_descriptor,
            "link": self._link,
            "symlink": self._symlink,
            "listdir": self._listdir,
            "scandir": self._scandir,
            "getcwd": lambda original: self._shadow.as_named(original()),
        }
        found = {getattr(os, name): hook for name, hook in hooks.items() if hasattr(os, name)}
        found[io.open] = self._open
        if sys.platform == "win32":  # from Python 3.12, these go round `os.stat` and `open`
            vars(sys.modules["_winapi"]).pop("CopyFile2", None)
            for name, follow in _TESTS.items():
                if inspect.isbuiltin(test := getattr(os.path, name)):
                    found[test] = functools.partial(self._with_path, False, follow)
        wrap_everywhere({original: functools.partial(self._call, hook) for original, hook in found.items()})

    def start_over(self) -> None:
        with self._diverting():
            os.chdir(self._directory)
            self._shadow.forget()

    def place_of(self, path: Any, *, write: bool) -> Any:
        """The path to give to native code. Anything but a path stays as it is."""
        if not isinstance(path, (str, bytes, os.PathLike)) or "://" in os.fsdecode(path):
            return path
        with self._diverting():
            resolved = self._resolve(path)
            return self._shadow.to_write(resolved) if write else self._shadow.to_read(resolved)

    def is_harmless(self, path: Any, folder: int | None = None) -> bool:
        """Whether a change that is about to be made there leaves the user's files alone."""
        if self._thread.is_diverting:
            return True
        with self._diverting():
            if isinstance(path, int):
                place = self._path_of(path)
                return place is None or self._shadow.is_real(place)
            start = "" if folder in (None, -1) else self._path_of(folder) or os.readlink(f"/dev/fd/{folder}")
            return self._shadow.is_real(os.path.realpath(os.path.join(start, os.fsdecode(path))))

    def _path_of(self, descriptor: Any) -> str | None:
        """If we opened it. Its number may have been given to something else since."""
        with contextlib.suppress(KeyError, OSError):
            if os.path.samestat(os.fstat(descriptor), os.stat(place := self._opened[descriptor])):
                return place
        return None

    @contextlib.contextmanager
    def _diverting(self, value: bool = True) -> Iterator[None]:
        # A collection in here could run a `__del__` of the user's, whose paths would be taken for real ones.
        collects = gc.isenabled()
        gc.disable()
        before, self._thread.is_diverting = self._thread.is_diverting, value
        try:
            yield
        finally:
            self._thread.is_diverting = before
            if collects:
                gc.enable()

    def _call(self, hook: Function, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if self._thread.is_diverting:
            return original(*args, **kwargs)
        with self._diverting():
            try:
                return hook(original, *args, **kwargs)
            except OSError as error:
                if isinstance(error.filename, str):
                    error.filename = self._shadow.as_named(error.filename)
                raise

    def _resolve(self, path: Any, folder: int | None = None, follow: bool = True) -> str:
        if isinstance(path, int):
            return self._shadow.as_named(self._path_of(path) or os.readlink(f"/dev/fd/{path}"))
        if not (named := os.fsdecode(path)):
            os.stat(named)  # raises
        start = "" if folder is None else self._resolve(folder)
        return self._shadow.resolve(os.path.join(start, named), follow=follow)

    def _with_path(
        self, write: bool, follow: bool, original: Function, path: Any, *args: Any, **kwargs: Any
    ) -> Any:
        is_ready = isinstance(path, int) and not (write and self._path_of(path))
        if is_ready or (not write and self._shadow.is_as_it_was(path)):
            return original(path, *args, **kwargs)
        resolved = self._resolve(path, kwargs.pop("dir_fd", None), kwargs.get("follow_symlinks", follow))
        place = self._shadow.to_write(resolved) if write else self._shadow.to_read(resolved)
        return original(os.fsencode(place) if isinstance(path, bytes) else place, *args, **kwargs)

    def _open_descriptor(
        self, original: Function, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None
    ) -> int:
        resolved = self._resolve(path, dir_fd, not flags & (getattr(os, "O_NOFOLLOW", 0) | os.O_EXCL))
        if flags & WRITING:
            place = self._shadow.to_write(resolved, keep=not flags & (os.O_TRUNC | os.O_EXCL))
        else:
            place = self._shadow.to_read(resolved)
        descriptor: int = original(place, flags, mode)
        self._opened[descriptor] = place
        return descriptor

    def _open(
        self, original: Function, file: Any, *args: Any, opener: Function | None = None, **kwargs: Any
    ) -> Any:
        """Through an opener, so that the file keeps its name."""

        def open_descriptor(path: Any, flags: int) -> int:
            if opener is None:
                return self._open_descriptor(os.open, path, flags, 0o666)
            with self._diverting(False):
                descriptor: int = opener(path, flags)
            return descriptor

        return original(file, *args, opener=open_descriptor, **kwargs)

    def _remove(self, folder: bool, original: Function, path: Any, *, dir_fd: int | None = None) -> None:
        self._shadow.remove(self._resolve(path, dir_fd, follow=False), folder=folder)

    def _rename(
        self,
        original: Function,
        src: Any,
        dst: Any,
        *,
        src_dir_fd: int | None = None,
        dst_dir_fd: int | None = None,
    ) -> None:
        self._shadow.rename(self._resolve(src, src_dir_fd, False), self._resolve(dst, dst_dir_fd, False))

    def _link(self, original: Function, src: Any, dst: Any, **options: Any) -> None:
        source = self._resolve(src, options.pop("src_dir_fd", None), options.get("follow_symlinks", True))
        target = self._resolve(dst, options.pop("dst_dir_fd", None), follow=False)
        original(self._shadow.to_write(source), self._shadow.to_write(target, keep=False), **options)

    def _symlink(self, original: Function, src: Any, dst: Any, *args: Any, **options: Any) -> None:
        link = self._resolve(dst, options.pop("dir_fd", None), follow=False)
        original(src, self._shadow.to_write(link, keep=False), *args, **options)

    def _listdir(self, original: Function, path: Any = None) -> Any:
        if self._shadow.is_as_it_was(path):
            return original(path)
        return [entry.name for entry in self._entries(path)]

    def _scandir(self, original: Function, path: Any = None) -> Any:
        return original(path) if self._shadow.is_as_it_was(path) else _Listing(self._entries(path))

    def _entries(self, path: Any) -> list[_Entry]:
        path = os.curdir if path is None else path
        folder = "" if isinstance(path, int) else os.fspath(path)
        return [_Entry(folder, one) for one in self._shadow.entries(self._resolve(path)).values()]


class _Entry:
    """A `DirEntry`, under the name of the folder that was asked for."""

    def __init__(self, folder: Any, found: os.DirEntry[str]) -> None:
        self.name = os.fsencode(found.name) if isinstance(folder, bytes) else found.name
        self.path = os.path.join(folder, self.name)
        self._found = found

    def __fspath__(self) -> Any:
        return self.path

    def __getattr__(self, name: str) -> Any:
        return getattr(self._found, name)


class _Listing(contextlib.AbstractContextManager["_Listing"]):
    def __init__(self, entries: Iterable[_Entry]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> _Listing:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
