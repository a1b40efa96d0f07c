"""Let an interrupt stop a compile on one of autograd's own threads, where every backward on a GPU runs.

The main thread waits for those in C++, so Python's signal handlers do not run. The wakeup descriptor is still
written to.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType

from ipy_inductor.bridge.recording import recorder as recorders

_WAITS_FOR_AUTOGRAD = "_engine_run_backward"
_END = b"\0"  # no signal has this number
_POLL_SECONDS = 0.05


@functools.cache
def _sockets(pid: int) -> tuple[socket.socket, socket.socket]:
    """Never closed: an event loop may have noted our descriptor, to put it back later."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    return reader, writer


@contextlib.contextmanager
def heard_in_backward() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    pid = os.getpid()
    reader, writer = _sockets(pid)
    previous = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
    # An outer capture listens already. On Windows, an event loop's descriptor is a socket that we cannot write to.
    if previous == writer.fileno() or (previous != -1 and sys.platform == "win32"):
        signal.set_wakeup_fd(previous)
        yield
        return
    listener = threading.Thread(
        target=_listen, args=(reader, previous), daemon=True, name="ipy_inductor signals"
    )
    listener.start()
    try:
        yield
    finally:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and (current := signal.set_wakeup_fd(previous)) != writer.fileno():
            signal.set_wakeup_fd(current)  # the code has put its own in
        if os.getpid() == pid:
            writer.send(_END)
            listener.join()


def _listen(reader: socket.socket, previous: int) -> None:
    while (number := reader.recv(1)) != _END:
        if previous != -1:
            with contextlib.suppress(OSError):
                os.write(previous, number)
        # Another handler means that the program wants to decide for itself.
        if number[0] == signal.SIGINT and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            _interrupt_autograd()


def _interrupt_autograd() -> None:
    """At once or, if it is between two graphs, as soon as it compiles again."""
    waiting = _main_frame()
    if waiting is None or waiting.f_code.co_name != _WAITS_FOR_AUTOGRAD:
        return
    interrupted: set[int] = set()
    while _main_frame() is waiting:
        for thread in _compiling_threads_of_autograd() - interrupted:
            interrupted.add(thread)
            _raise_in(thread, ctypes.py_object(KeyboardInterrupt))
        time.sleep(_POLL_SECONDS)
    for thread in interrupted:
        _raise_in(thread, None)  # if it had just left Python, its next backward would get the exception


def _main_frame() -> FrameType | None:
    return sys._current_frames().get(threading.main_thread().ident or 0)


def _compiling_threads_of_autograd() -> set[int]:
    recorder = recorders.current()
    pythons = {thread.ident for thread in threading.enumerate() if not thread.name.startswith("Dummy-")}
    return {thread for thread in recorder.timeline.threads() if thread not in pythons} if recorder else set()


def _raise_in(thread: int, error: ctypes.py_object[type[BaseException]] | None) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), error)
