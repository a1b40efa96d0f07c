"""A root folder that looks like the real one, but where Linux puts every change into a scratch folder."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shutil
import stat
import struct
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from . import libc
from .folders import is_inside

_BIND, _RECURSIVE, _UNBINDABLE, _PRIVATE = 1 << 12, 1 << 14, 1 << 17, 1 << 18
_MOUNT_SETATTR, _AT_CWD, _AT_RECURSIVE, _READ_ONLY = 442, -100, 0x8000, 1
_NOT_FILES = ("/proc", "/sys", "/dev")


class Overlays:
    """Made inside a new mount namespace. All starts read-only, so what takes no overlay is still safe."""

    def __init__(self, folder: str, shared: Sequence[str]) -> None:
        _mount(None, "/", _RECURSIVE | _PRIVATE)
        self._mounts = _mount_points()
        # The way to the real files once the root has changed. Other threads never get to see them.
        self._real = f"/proc/self/fd/{os.open('/', os.O_RDONLY)}"
        self._folder, self._directory, self._shared = folder, os.getcwd(), shared
        self._roots = self._real + tempfile.mkdtemp(dir=folder)
        _mount("tmpfs", self._roots, kind="tmpfs")
        _mount(None, self._roots, _UNBINDABLE)  # or each root would hold a copy of the one before
        self._root = self._changes = ""
        self._build()
        if os.access(".", os.W_OK):
            tempfile.TemporaryFile(dir=self._root + self._directory).close()
        self._enter()

    def start_over(self) -> None:
        """The old root stays mounted, for the pools of compilers that were forked in it."""
        changes = self._changes
        self._build()
        self._enter()
        shutil.rmtree(changes, ignore_errors=True)

    def _build(self) -> None:
        self._root = tempfile.mkdtemp(dir=self._roots)
        self._changes = tempfile.mkdtemp(dir=self._real + self._folder)
        self._show("/")
        self._cover("/")
        self._cover(os.path.realpath("/dev/shm"))
        _mount(f"{self._real}/proc", f"{self._root}/proc", _BIND | _RECURSIVE)
        for folder in self._shared:
            _mount(self._real + folder, self._root + folder, _BIND | _RECURSIVE)

    def _enter(self) -> None:
        os.chroot(self._root)
        os.chdir(self._directory)

    def _show(self, path: str) -> None:
        """Read-only, with the mounts below it."""
        _mount(self._real + path, self._root + path, _BIND | _RECURSIVE)
        change = struct.pack("=4Q", _READ_ONLY, 0, 0, 0)
        libc.call("syscall", _MOUNT_SETATTR, _AT_CWD, self._root + path, _AT_RECURSIVE, change, len(change))

    def _cover(self, path: str) -> None:
        try:
            mode = os.lstat(self._real + path).st_mode
        except OSError:  # nor can the user's code reach it
            return
        if stat.S_ISSOCK(mode) or stat.S_ISFIFO(mode):  # being read-only does not stop these
            _mount(f"{self._real}/dev/null", self._root + path, _BIND)
        if not stat.S_ISDIR(mode) or path in _NOT_FILES:
            return
        below = self._mounts_below(path)
        if self._overlay(path):
            for mount in below:
                if os.path.exists(self._real + mount):
                    self._show(mount)
                    self._cover(mount)
        elif below:  # in a user namespace, a folder with a mount inside takes no overlay
            with contextlib.suppress(PermissionError):
                below = [os.path.join(path, name) for name in os.listdir(self._real + path)]
            for entry in below:
                self._cover(entry)

    def _mounts_below(self, path: str) -> list[str]:
        below = [mount for mount in self._mounts if mount != path and is_inside(mount, [path])]
        return [mount for mount in below if not is_inside(os.path.dirname(mount), below)]

    def _overlay(self, path: str) -> bool:
        upper, work = tempfile.mkdtemp(dir=self._changes), tempfile.mkdtemp(dir=self._changes)
        try:
            with _opened(self._real + path) as lower, _opened(upper) as above, _opened(work) as beside:
                # Without `volatile`, unmounting waits until all that anyone wrote to that disk is on it.
                options = f"lowerdir={lower},upperdir={above},workdir={beside},userxattr,volatile"
                _mount("overlay", self._root + path, kind="overlay", options=options)
        except OSError:
            return False
        return True


def move_across(original: Callable[..., None], src: str, dst: str, **folders: int | None) -> None:
    """`os.rename`, though an overlay lets nothing be renamed into it, nor a folder that was there before."""
    try:
        original(src, dst, **folders)
    except OSError as error:
        if error.errno != errno.EXDEV or any(folder is not None for folder in folders.values()):
            raise
        is_folder = stat.S_ISDIR(os.lstat(src).st_mode)
        with tempfile.TemporaryDirectory(dir=os.path.dirname(os.path.abspath(os.fsdecode(dst)))) as beside:
            copy = os.path.join(beside, "copy")
            if is_folder:
                shutil.copytree(src, copy, symlinks=True)
            else:
                shutil.copy2(src, copy, follow_symlinks=False)
            original(copy, dst)
        if is_folder:
            shutil.rmtree(src)
        else:
            os.remove(src)


def _mount(
    source: str | None, target: str, flags: int = 0, kind: str | None = None, options: str | None = None
) -> None:
    libc.call("mount", source, target, kind, flags, options)


def _mount_points() -> set[str]:
    points = (line.split(b" ")[4] for line in Path("/proc/thread-self/mountinfo").read_bytes().splitlines())
    return {os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), one)) for one in points}


@contextlib.contextmanager
def _opened(folder: str) -> Iterator[str]:
    """A name for it without commas or colons, which options cannot hold."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)
