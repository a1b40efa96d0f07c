"""Jobs for a pool of workers that know nothing of torch."""

import ctypes
import dataclasses
import logging
import os
import signal
import subprocess
import sys
import threading
import time
import warnings

import psutil

from ipy_inductor.worker import link
from ipy_inductor.worker.messages import Event, Job, Preparation

WAYS = {
    "segfault": lambda: ctypes.string_at(0),
    "abort": os.abort,
    "exit": lambda: os._exit(3),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
}


@dataclasses.dataclass
class Call(Job):
    name: str
    argument: object

    def run(self):
        return globals()[self.name](self.argument)


@dataclasses.dataclass
class ChildStarted(Event):
    pid: int


def die(way):
    WAYS[way]()


class DiesOnLoad:
    def __init__(self, way):
        self.way = way

    def __reduce__(self):
        return die, (self.way,)


class DiesOnDump(DiesOnLoad):
    def __reduce__(self):
        die(self.way)


def preload(scratch):
    if os.environ.get("PRELOAD_FAILS"):
        raise ImportError("no such luck")


def warm_up():
    if os.environ.get("WARM_UP_STARVES"):
        time.sleep(600)


@dataclasses.dataclass
class Mark(Preparation):
    text: str

    def covers(self, other):
        return other == self

    def perform(self):
        os.environ["MARK"] = f"{self.text} in {os.getpid()}"
        if self.text == "crash":
            os.abort()
        if self.text == "thread":
            threading.Thread(target=time.sleep, args=(600,), daemon=True).start()

    def suits_a_fork(self):
        return self.text != "unsuited"


def mark(_):
    return os.environ.get("MARK")


def pid(_):
    return os.getpid()


def echo(value):
    return value


def oom_score(_):
    with open("/proc/self/oom_score_adj") as file:
        return int(file.read())


def start_child():
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    link.emit(ChildStarted(child.pid))


def die_at(argument):
    way, moment = argument
    logging.getLogger("job").warning("before dying")
    os.write(2, b"unfinished line")
    if moment == "result":
        return DiesOnDump(way)
    if moment == "with a child":
        start_child()
    if moment == "with a fork holding the socket" and not os.fork():
        time.sleep(600)
    if moment == "half a message":
        link._state.channel._socket.sendall(b"\0\0\0")
    die(way)


def hang(how):
    start_child()
    if how == "holding the GIL":
        ctypes.PyDLL(None).sleep(600)
    while True:
        if how == "flooding":
            os.write(1, b"x" * 100 + b"\n")
        time.sleep(0.001)


def kill_supervisor(_):
    start_child()
    psutil.Process().parent().kill()
    time.sleep(600)


def chatter(_):
    os.write(1, b"one\n")
    logging.getLogger("any.logger").warning("two")
    subprocess.run([sys.executable, "-c", "import sys; print('three', file=sys.stderr)"], check=True)
    warnings.warn("four", stacklevel=1)
    ctypes.CDLL(None).puts(b"five")
