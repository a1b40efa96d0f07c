"""The view in a real kernel, judged by the outputs that a notebook ends up with."""

import queue
import subprocess
import sys
import threading
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from render import samples

from ipy_inductor.render.live.throttle import Throttle
from ipy_inductor.render.live.view import View

WIDGET = "application/vnd.jupyter.widget-view+json"
SETUP = f"""
import gc, sys, time, weakref
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from render import samples
from ipy_inductor.render.live.view import View
step = dict(activity="0/0 forward", stage="lowering", seconds=1.0, message="<b>latest</b>", idle=True)
"""
CELLS = {
    "no_widgets_installed": """
sys.modules["anywidget"] = None
View({}).show(samples.build_failure())
del sys.modules["anywidget"]
""",
    "widgets_off": "View({}, widgets=False).show(samples.build_failure())",
    "widget_fails": """
from unittest import mock
with mock.patch("ipy_inductor.render.payload.preview", side_effect=RuntimeError("a bug")):
    with mock.patch.dict("os.environ", IPY_INDUCTOR_STRICT="0"):
        View({}).show(samples.build_failure())
""",
    "running": "view = View({}); view.progress(step)",
    "abandoned": "view = View({}); view.progress(step); view.progress(step); view.close(); time.sleep(0.5)",
    "finished": "view = View({}); view.progress(step); print('own'); view.show(samples.build_failure())",
    "updated": "old = View({}); old.show(samples.build_failure())",
    "search": "old.progress(step); old.show(samples.fixed())",
    "mid_search": """
view = View({})
view.progress(step)
view.show(samples.fixed())
view.progress({**step, "message": "proving it on the whole call"})
""",
    "closed": """
from support.widgets import instances
before = set(instances)
def action(): pass
view, alive = View({"fix": action}), weakref.ref(action)
view.show(samples.build_failure())
opened = len(set(instances) - before)
view.close()
del action
gc.collect()
print(opened > 0, set(instances) == before, alive())
""",
}


@pytest.fixture(scope="module")
def outputs():
    cells = [nbformat.v4.new_code_cell(source) for source in (SETUP, *CELLS.values())]
    notebook = NotebookClient(nbformat.v4.new_notebook(cells=cells), kernel_name="python3").execute()
    nbformat.validate(notebook)
    return {
        name: [shown for output in cell.outputs if (shown := output.get("data") or output.get("text"))]
        for name, cell in zip(CELLS, notebook.cells[1:], strict=True)
    }


@pytest.mark.parametrize("name", ["no_widgets_installed", "widgets_off"])
def test_without_widgets_the_static_report_stands_alone(outputs, name):
    (static,) = outputs[name]
    assert set(static) == {"text/plain", "text/html"}
    assert "no match for operator=" in static["text/html"]


def test_a_fault_in_the_widget_costs_only_the_widget(outputs):
    (static,) = outputs["widget_fails"]
    assert "no match for operator=" in static["text/html"]
    assert "Showing the widget failed: RuntimeError: a bug" in static["text/plain"]
    assert "in _show_in_notebook" in static["text/html"]


def test_progress_is_one_line_of_text(outputs):
    (line,) = outputs["running"]
    assert "0/0 forward · lowering · 1 s · &lt;b&gt;latest" in line["text/html"]


def test_closing_before_a_report_leaves_nothing(outputs):
    assert outputs["abandoned"] == []


def test_the_report_replaces_progress_and_follows_the_cells_prints(outputs):
    printed, live, static = outputs["finished"]
    assert printed == "own\n"
    assert WIDGET in live
    assert live["text/plain"] == ""
    assert static["text/plain"].startswith("✗ C++ compile failed")


def test_a_search_in_a_later_cell_updates_the_report_in_place(outputs):
    _, static = outputs["updated"]
    assert "Narrower vectors" in static["text/html"]
    assert outputs["search"] == []


def test_progress_carries_on_below_a_first_offer(outputs):
    _, static, line = outputs["mid_search"]
    assert "Narrower vectors" in static["text/html"]
    assert "proving it on the whole call" in line["text/html"]


def test_a_terminal_gets_the_report_once_and_then_what_a_search_adds(capsys):
    view = View({})
    for record in (samples.fixed(), samples.fixed(), samples.edited()):
        view.show(record)
    printed = capsys.readouterr().out
    assert [printed.count(text) for text in ("C++ compile failed", "Narrower", "logarithm")] == [2, 1, 1]


def test_a_view_of_one_search_has_its_notices_and_no_older_one(capsys):
    record = samples.fixed()
    record["notices"] = ["An old notice.", "A file has changed."]
    View({}, only="fix", old_notices=record["notices"][:1]).show(record)
    printed = capsys.readouterr().out
    assert "Narrower" in printed and "A file has changed." in printed and "old notice" not in printed


def test_closing_frees_the_widget_and_leaves_the_static_copy(outputs):
    static, printed = outputs["closed"]
    assert "text/html" in static
    assert printed == "True True None\n"


def test_of_a_burst_of_progress_only_the_first_and_the_last_are_drawn():
    drawn, lock = queue.Queue(), threading.RLock()
    throttle = Throttle(drawn.put, 0.01, lock)
    with lock:
        for step in range(1000):
            throttle.submit(step)
    assert [drawn.get(timeout=60), drawn.get(timeout=60)] == [0, 999]


def test_a_terminal_gets_only_the_text(capsys):
    view = View({})
    view.progress({"activity": "0/0", "stage": "aot", "seconds": 0, "message": "", "idle": False})
    view.show(samples.success())
    assert capsys.readouterr() == ("✓ Compiled 1 graph in 1.4 s · in a worker\n", "")


def test_importing_the_views_loads_neither_widgets_nor_torch():
    code = "import sys, ipy_inductor.render.live.view, ipy_inductor.render.export; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"anywidget", "ipywidgets", "torch"} & set(modules.split())
