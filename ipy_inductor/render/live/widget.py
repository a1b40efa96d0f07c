"""The kernel's half of the live inspector. `js/src/widget.js` is the other."""

from __future__ import annotations

import functools
import json
import threading
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import anywidget
import traitlets
from IPython.core.getipython import get_ipython

from ipy_inductor.plain import one_line
from ipy_inductor.render import payload
from ipy_inductor.render.export import FORMATS
from ipy_inductor.render.highlight import highlight
from ipy_inductor.report.record import Record


class Inspector(anywidget.AnyWidget):
    """Its state, which a notebook may save, holds only a preview. The rest is sent when asked for."""

    _esm = payload.bundle()

    preview = traitlets.Bytes().tag(sync=True)
    static_class = traitlets.Unicode().tag(sync=True)
    revision = traitlets.Int().tag(sync=True)  # of the static copy
    only = traitlets.Unicode().tag(sync=True)  # the search whose result is all that it starts with
    new_notices = traitlets.List(traitlets.Unicode()).tag(sync=True)  # of that search
    actions = traitlets.List(traitlets.Unicode()).tag(sync=True)
    expired = traitlets.Bool().tag(sync=True)
    running = traitlets.Unicode().tag(sync=True)
    progress = traitlets.Unicode().tag(sync=True)
    error = traitlets.Unicode().tag(sync=True)

    def __init__(
        self, record: Record, actions: Mapping[str, Callable[[], None]], static_class: str, only: str
    ) -> None:
        self._callbacks = dict(actions)
        self._copy = b""
        self._packed = _pack(record)
        super().__init__(
            preview=payload.preview(record), actions=list(actions), static_class=static_class, only=only
        )
        self.on_msg(self._receive)

    def load(self, record: Record) -> None:
        self._packed = _pack(record)
        self.preview = payload.preview(record)

    def keep_copy(self, output: dict[str, Any], revision: int) -> None:
        """A page that was reloaded ignores updates of the static copy, so the widget asks for it and puts it there."""
        self._copy = zlib.compress(json.dumps(output).encode(), 1)
        self.revision = revision

    def output(self) -> tuple[dict[str, Any], dict[str, Any]]:
        data, metadata = self._repr_mimebundle_() or ({}, {})
        # Where widgets do not work, the static copy is the report, and this output should not show.
        return {**data, "text/plain": ""}, metadata

    def close(self) -> None:
        if self.comm is not None:
            self.layout.close()
        super().close()
        self.on_msg(self._receive, remove=True)
        self._callbacks, self._packed, self._copy, self.preview = {}, b"", b"", b""

    def _receive(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        if message["type"] == "act":
            _on_main_thread(functools.partial(self._act, message["action"], message["id"]))
            return
        try:
            answer = self._answer(message)
        except (Exception, KeyboardInterrupt) as error:
            self.send({"id": message["id"], "error": _describe(error)})
        else:
            self.send({"id": message["id"]}, [answer])

    def _answer(self, request: dict[str, Any]) -> bytes:
        if request["type"] == "highlight":
            return json.dumps(highlight(request["text"], request["language"])).encode()
        if request["type"] == "copy":
            return zlib.decompress(self._copy)
        record = json.loads(zlib.decompress(self._packed))
        if request["type"] == "whole":
            return payload.whole(record)
        return FORMATS[request["extension"]](record).encode(errors="replace")

    def _act(self, action: str, request_id: str) -> None:
        with self.hold_sync():
            self.running, self.progress, self.error = action, "", ""
        try:
            self._callbacks[action]()
        except (Exception, KeyboardInterrupt) as error:
            self.error = _describe(error)
        finally:
            self.running = ""
            self.send({"id": request_id})


def _pack(record: Record) -> bytes:
    return zlib.compress(json.dumps(record).encode(), 1)


def _describe(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted."
    return one_line(f"{type(error).__name__}: {error}", 1000)


def _on_main_thread(call: Callable[[], None]) -> None:
    """Some front ends send clicks to a subshell, where no interrupt arrives and a cell may run meanwhile."""
    kernel = getattr(get_ipython(), "kernel", None)
    if kernel is None or threading.current_thread() is threading.main_thread():
        call()
        return

    def interruptible() -> None:
        kernel.pre_handler_hook()
        try:
            call()
        finally:
            kernel.post_handler_hook()

    kernel.io_loop.add_callback(interruptible)
