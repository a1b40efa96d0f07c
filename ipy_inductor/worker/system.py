"""What differs between operating systems in starting and ending processes."""

from __future__ import annotations

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import psutil

# macOS has fork, but its system libraries are not safe to use after one.
CAN_FORK = sys.platform == "linux"
_PR_SET_PDEATHSIG = 1
_RLIMIT_LOCKS = 10
_PID_BITS = 22
_KILL_ROUNDS = 10


def launch(role: str, settings: str, **options: Any) -> subprocess.Popen[bytes]:
    """Start our entry point, out of reach of the interrupts that Jupyter sends to the kernel's group."""
    if sys.platform == "win32":
        options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
    else:
        options["start_new_session"] = True
    entry = Path(__file__).parent / "entry" / "main.py"
    process = subprocess.Popen([sys.executable, "-u", str(entry), role], stdin=subprocess.PIPE, **options)
    assert process.stdin is not None
    # The settings hold a secret, and a command line is visible to every user.
    with contextlib.suppress(OSError), process.stdin:
        process.stdin.write(settings.encode())
    return process


def kill_tree(pid: int) -> None:
    """Kill a process that leads its own group, with all that it started."""
    doomed = []
    with contextlib.suppress(psutil.Error):
        leader = psutil.Process(pid)
        doomed = [leader, *leader.children(recursive=True)]
    if sys.platform != "win32":
        # The group still holds the children of a leader that is already dead.
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    for process in doomed:
        with contextlib.suppress(psutil.Error):
            process.kill()
    kill_marked(pid)


def mark_descendants() -> None:
    """Let `kill_tree` find even those that leave the session and lose their parent, on Linux.

    The mark is the limit on file locks, which every process inherits and which Linux no longer applies.
    """
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(_RLIMIT_LOCKS, (_mark_of(os.getpid()),) * 2)


def is_marked(pid: int, leader: int) -> bool:
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(OSError):
            return resource.prlimit(pid, _RLIMIT_LOCKS)[1] == _mark_of(leader)
    return False


def _mark_of(leader: int) -> int:
    """A process in a container may have the same pid."""
    return os.stat("/proc/self/ns/pid").st_ino << _PID_BITS | leader


def kill_marked(leader: int) -> None:
    for _ in range(_KILL_ROUNDS):  # one of them may fork before it is killed
        found = False
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error):
                if pid != leader and is_marked(pid, leader) and is_alive(process := psutil.Process(pid)):
                    process.kill()
                    found = True
        if not found:
            return


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def remove_folder(folder: str) -> None:
    """Also the folders in it that their owner may not enter, as a replay's overlays leave."""
    for parent, inner, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in inner):
            if not os.path.islink(path):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


def become_expendable() -> None:
    """Die with the parent, and be the out-of-memory killer's first choice."""
    die_with_parent()
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
    # A core dump of this size delays the report by seconds and litters the user's folder.
    dump_no_core()


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def dump_no_core() -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))


def yield_cpu() -> None:
    psutil.Process().nice(psutil.IDLE_PRIORITY_CLASS if sys.platform == "win32" else 19)  # type: ignore[attr-defined,unused-ignore]
    # Desktop Linux shares the CPU between sessions first, and this process leads one.
    with contextlib.suppress(OSError), open("/proc/self/autogroup", "r+") as file:
        file.write("19")


def usable_cpus() -> set[int]:
    return os.sched_getaffinity(0) if sys.platform == "linux" else set(range(os.cpu_count() or 1))


def signal_name(returncode: int | None) -> str | None:
    if returncode is None:
        return None
    if sys.platform == "win32":
        return {0xC0000005: "SIGSEGV", 0xC0000094: "SIGFPE", 0xC0000409: "SIGABRT"}.get(returncode)
    try:
        return signal.Signals(-returncode).name if returncode < 0 else None
    except ValueError:
        return f"signal {-returncode}"
