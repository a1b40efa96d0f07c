"""Put a report under a cell.

A notebook gets two outputs: the widget, and a static copy that the widget hides for as long as it is there.
JupyterLab does not fall back to HTML in a dead widget's own output, so one output would not do.
"""

from __future__ import annotations

import sys
import threading
import uuid
from collections.abc import Callable, Collection, Mapping
from html import escape
from typing import TYPE_CHECKING, get_args

from ipy_inductor.plain import cut_middle, one_line
from ipy_inductor.render import news
from ipy_inductor.render.brief import brief
from ipy_inductor.render.highlight import load_lexers
from ipy_inductor.render.static import render_html
from ipy_inductor.render.summary import Search, first_failure, progress_line
from ipy_inductor.render.text import render_text
from ipy_inductor.report.notices import Notices, describe
from ipy_inductor.report.record import Progress, Record

from .outputs import Output, in_notebook
from .throttle import Throttle

if TYPE_CHECKING:
    from .widget import Inspector

_MAX_TEXT = 16_000
_PROGRESS_INTERVAL = 0.25
_PROGRESS_STYLE = (
    "border-left:3px solid #3b7ddd;padding:2px 12px;font-size:13px;"
    "white-space:nowrap;overflow:hidden;text-overflow:ellipsis"
)


# In a reopened notebook, the rule hides JupyterLab's "model not found" where the widget was. With ipywidgets 7, a
# live widget's output has the same class.
_COPY = (
    "<style>.jp-OutputArea-child:has(> .jp-OutputArea-output.jupyter-widgets):has(+ * .{name})"
    ':not(:has(.ipy-inductor)){{display:none}}</style><div class="{name}">{html}</div>'
)


def mime_bundle(record: Record, max_lines: int | None = None, only: Search | None = None) -> dict[str, str]:
    text = news.render_items(list(news.items(record, only))) if only else _text(record, max_lines)
    return {"text/plain": cut_middle(text, _MAX_TEXT), "text/html": render_html(record, only)}


def _text(record: Record, max_lines: int | None) -> str:
    return "\n".join(brief(record, None, max_lines)) if max_lines else render_text(record)


class View:
    """The progress line, and then the report, of one capture. Any thread may call it.

    `actions` maps "fix", "minimize", "minimize_with_data" and "check" to what their buttons run. With `only`, the view
    shows what that search adds to a report that is on screen already, with the `old_notices` that it had.
    """

    def __init__(
        self,
        actions: Mapping[str, Callable[[], None]],
        widgets: bool = True,
        only: Search | None = None,
        old_notices: Collection[str] = (),
    ) -> None:
        self._actions, self._only = dict(actions), only
        self._old_notices = set(old_notices)
        self._widgets = widgets
        self._lock = threading.RLock()
        self._static_class = f"ipy-inductor-{uuid.uuid4().hex}"
        self._revision = 0
        self._line, self._live, self._static = Output(), Output(), Output()
        self._inspector: Inspector | None = None
        self._throttle = Throttle(self._draw_progress, _PROGRESS_INTERVAL, self._lock)
        self._shown = self._closed = self._terminal_line = False
        self._latest_line: str | None = None
        self._printed_cause: str | None = None
        self._printed: set[news.Item] = set()

    def progress(self, progress: Progress | None) -> None:
        """None blanks the line: the cell goes on, with nothing to compile for now."""
        with self._lock:
            if self._closed:
                return
            line = progress_line(progress) if progress else ""
            if line != self._latest_line:
                self._latest_line = line
                self._throttle.submit(line)
            if progress and progress["idle"] and in_notebook():
                # These are slow the first time, and better done during the wait than after a failure.
                self._inspector_class()
                load_lexers()

    def show(self, record: Record, max_lines: int | None = None) -> None:
        """May be called again, also in mid-search: the progress line then carries on below the report.

        `max_lines` is for its plain text.
        """
        with self._lock:
            if self._closed:
                return
            self._erase_progress()
            if in_notebook():
                self._show_in_notebook(record, max_lines)
            else:
                self._print(record, max_lines)
            self._shown = True

    def expire(self) -> None:
        """The actions can no longer work: their buttons say so."""
        with self._lock:
            if self._inspector is not None:
                self._inspector.expired = True

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._actions = {}
            self._erase_progress()
            self._close_inspector()

    def _draw_progress(self, line: str) -> None:
        if not line:
            self._line.blank()
        elif self._inspector is not None and self._inspector.running:
            self._inspector.progress = line
        elif in_notebook():
            html = f'<div class="ipy-inductor-progress" style="{_PROGRESS_STYLE}">{escape(line)}</div>'
            self._line.write({"text/plain": line, "text/html": html})
        elif (self._shown or self._only) and sys.stderr.isatty():
            # Only for searches: while a cell runs, its own prints would land in the middle of the line.
            self._terminal_line = True
            print(f"\r\x1b[K{line[:79]}", end="", file=sys.stderr, flush=True)

    def _print(self, record: Record, max_lines: int | None) -> None:
        """A search shows its report more than once, and a terminal cannot take back what it has printed."""
        record = self._with_new_notices(record)
        failure = first_failure(record)
        cause = failure["headline"] if failure else None
        searches = (self._only,) if self._only else get_args(Search)
        items = dict.fromkeys(item for search in searches for item in news.items(record, search))
        if not self._only and (not self._shown or cause != self._printed_cause):
            print(_text(record, max_lines))
        elif text := news.render_items([item for item in items if item not in self._printed]):
            print(text)
        self._printed_cause, self._printed = cause, set(items)

    def _show_in_notebook(self, record: Record, max_lines: int | None) -> None:
        try:
            if self._inspector is not None:
                self._inspector.load(record)
            elif not self._shown and (inspector_class := self._inspector_class()):
                self._inspector = inspector_class(record, self._actions, self._static_class, self._only or "")
                self._live.write(*self._inspector.output())
        except Exception as error:
            self._close_inspector()
            # A copy, since the record may be of a report that is being shown elsewhere too.
            record = {**record, "notices": [*record["notices"]], "own_faults": [*record["own_faults"]]}
            Notices(record).add_fault("Showing the widget", *describe(error))
        shown = self._with_new_notices(record)
        bundle = mime_bundle(shown, max_lines, self._only)
        if self._inspector is not None:
            bundle["text/html"] = _COPY.format(name=self._static_class, html=bundle["text/html"])
        self._revision += 1
        metadata = {"ipy_inductor": {"copy": self._static_class, "revision": self._revision}}
        self._static.write(bundle, metadata)
        if self._inspector is not None:
            if self._only:
                self._inspector.new_notices = [one_line(one, 1000) for one in shown["notices"][:10]]
            self._inspector.keep_copy({"data": bundle, "metadata": metadata}, self._revision)

    def _with_new_notices(self, record: Record) -> Record:
        return {**record, "notices": [one for one in record["notices"] if one not in self._old_notices]}

    def _close_inspector(self) -> None:
        self._live.erase()
        if self._inspector is not None:
            self._inspector.close()
            self._inspector = None

    def _inspector_class(self) -> type[Inspector] | None:
        if self._widgets:
            try:
                from .widget import Inspector
            except Exception:  # missing, or of versions that do not work together
                self._widgets = False
            else:
                return Inspector
        return None

    def _erase_progress(self) -> None:
        self._line.erase()
        self._throttle.reset()
        self._latest_line = None
        if self._terminal_line:
            self._terminal_line = False
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
