"""Give this process mounts and a network of its own, on Linux."""

from __future__ import annotations

import contextlib
import os
import socket
import struct
import sys
import tempfile
import time
import warnings
from collections.abc import Sequence
from pathlib import Path

from . import libc
from .overlays import Overlays

_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_TRIES = 50


def enter(folder: str, shared: Sequence[str]) -> Overlays | None:
    """None if the system does not let us, or if the working directory could not be written in there."""
    if sys.platform != "linux":
        return None
    with contextlib.suppress(OSError):
        # An overlay keeps its notes in attributes. Without them it mounts, and fails later.
        os.setxattr(folder, "user.probe", b"")
        try:
            libc.call("unshare", _NEW_MOUNTS | _NEW_NETWORK)
        except PermissionError:
            if not _works_in_a_fork(folder, shared):
                return None
            _enter_as_user()
        _start_loopback()
        return Overlays(folder, shared)
    return None


def failed_connections() -> int:
    """How often something in this network has found no route or no listener."""
    rows = [line.split() for line in Path("/proc/thread-self/net/snmp").read_text().splitlines()]
    counts = {
        name: count
        for names, row in zip(rows[::2], rows[1::2], strict=True)
        for name, count in zip(names, row, strict=True)
    }
    return sum(int(counts[name]) for name in ("OutNoRoutes", "AttemptFails", "NoPorts"))


def _works_in_a_fork(folder: str, shared: Sequence[str]) -> bool:
    """There is no way out of a user namespace, and Ubuntu lets one be entered in which nothing is allowed."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # that a fork has not got our other threads
        pid = os.fork()
    if not pid:
        try:
            _enter_as_user()
            Overlays(tempfile.mkdtemp(dir=folder), shared)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def _enter_as_user() -> None:
    user, group = os.geteuid(), os.getegid()
    # It takes a process with one thread, and a thread that was joined needs a moment more to be gone.
    for _ in range(_TRIES):
        if len(os.listdir("/proc/self/task")) == 1:
            break
        time.sleep(0.002)
    libc.call("unshare", _NEW_USERS | _NEW_MOUNTS | _NEW_NETWORK)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def _start_loopback() -> None:
    """For `torch.distributed`, which connects to itself even with one rank."""
    with socket.socket() as any_socket:
        libc.call("ioctl", any_socket.fileno(), _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
