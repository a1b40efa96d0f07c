"""When the kernel compiles a graph after a worker has, what the passes print must show only once."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any, TextIO

from ipy_inductor.worker.messages import Event, Listener, Printed, Stream


class ShownPrints:
    def __init__(self) -> None:
        self._parts: dict[Stream, list[str]] = {}

    def noting(self, listener: Listener) -> Listener:
        def listen(event: Event) -> None:
            if isinstance(event, Printed):
                self._parts.setdefault(event.stream, []).append(event.text)
            listener(event)

        return listen

    @contextlib.contextmanager
    def not_repeated(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for name, parts in self._parts.items():
                redirect = contextlib.redirect_stdout if name == "stdout" else contextlib.redirect_stderr
                stack.enter_context(redirect(_Skipping(getattr(sys, name), parts)))
            yield


class _Skipping:
    """Drops the writes that repeat the worker's, in their order."""

    def __init__(self, stream: TextIO, shown: list[str]) -> None:
        self._stream, self._shown = stream, shown[::-1]

    def write(self, text: str) -> int:
        if self._shown and self._shown[-1] == text:
            return len(self._shown.pop())
        self._shown.clear()
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
