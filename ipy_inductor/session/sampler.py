"""Keeps a file up to date with where a thread is, since SIGKILL leaves no time to say so."""

from __future__ import annotations

import contextlib
import json
import sys
import threading
import traceback
from typing import BinaryIO

import psutil

from ipy_inductor.diagnose.from_journal import Sample

_INTERVAL = 0.5


class Sampler:
    """The file's first line is the latest `Sample`."""

    def __init__(self, file: BinaryIO, thread: int) -> None:
        self._file, self._watched = file, thread
        self._process = psutil.Process()
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="ipy_inductor journal", daemon=True)
        self._thread.start()

    def sample(self) -> None:
        frames = traceback.walk_stack(sys._current_frames().get(self._watched))
        stack = [(frame.f_code.co_filename, line or 0, frame.f_code.co_name) for frame, line in frames]
        # The journal's own writes say so when the disk is full.
        with self._lock, contextlib.suppress(OSError, psutil.Error):
            sample = Sample(stack=stack[::-1], memory=self._process.memory_info().rss)
            self._file.seek(0)
            self._file.write(f"{json.dumps(sample)}\n".encode())

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stopped.wait(_INTERVAL):
            self.sample()
