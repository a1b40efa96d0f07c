"""The widget and its static copy in real JupyterLab and Notebook 7."""

import re

import ipykernel
import nbformat
import pytest
from browser.harness import TESTS, Notebook, button, region, serious_findings, serve
from nbclient import NotebookClient
from nbconvert import HTMLExporter
from playwright.sync_api import expect
from render import samples
from support import cases
from support.marks import slow_except

from ipy_inductor.report.files import load

pytestmark = pytest.mark.browser


HEADLINE = "C++ compile failed"
SHOW = """\
import time
from render import samples
from ipy_inductor.render.live.view import View

def fix():
    view.show(samples.fixed())

def minimize():
    while True:
        view.progress(dict(activity="minimize", stage=None, seconds=1, message="3 operators left", idle=True))
        time.sleep(0.05)

view = View({"fix": fix, "minimize": minimize})
view.show(samples.build_failure())"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("jupyter")) as server:
        yield server


@pytest.fixture
def open_notebook(page, server):
    yield lambda cells, app="lab": Notebook(page, server, server.write(cells), app)
    server.stop_kernels()


def visible_reports(scope):
    return scope.locator(".ipy-inductor:visible, .ipy-inductor-static:visible")


def expect_the_static_report(page):
    expect(visible_reports(page)).to_have_class([re.compile("ipy-inductor-static")])
    static = visible_reports(page)
    expect(static.get_by_text(HEADLINE)).to_be_visible()
    expect(static.get_by_text("torch.frexp(values)")).to_be_visible()
    for section, text in [
        ("Traceback", "CppCompileError"),
        ("Generated code", "filler_290"),
        ("Logs", "raw"),
    ]:
        details = static.locator("details", has=page.locator("summary", has_text=section))
        details.locator("summary").click()
        expect(details.locator("pre", has_text=text)).to_be_visible()


@pytest.mark.parametrize("name", cases.failing("lower_pool_after_mask"))
def test_a_real_failure_opens_and_a_rerun_closes_its_old_widget(page, open_notebook, name):
    count = "from support.widgets import instances; print(len(instances), 'alive')"
    again = "%%inductor_compile  # again\ntorch.compile(lambda x: x + 1, backend='eager')(torch.ones(1))"
    notebook = open_notebook(
        ["%load_ext ipy_inductor", f"%%inductor_compile\n{cases.load(name).source}", count, again]
    )
    notebook.run("%load_ext")
    widget = notebook.run("%%inductor_compile").locator(".ipy-inductor")
    expect(widget.locator(".headline")).to_contain_text("Lowering failed")
    expect(widget.locator(".culprit")).to_contain_text("F.adaptive_avg_pool1d")
    button(widget, "Traceback").click()
    expect(widget.locator(".process-name")).to_contain_text(["Notebook kernel", "Worker process"])
    button(widget, "Operator").click()
    expect(widget.locator(".picture .failed")).to_contain_text("_adaptive_avg_pool2d")

    alive = notebook.run("instances").locator(".jp-OutputArea-output").inner_text()
    notebook.run("%%inductor_compile")
    expect(widget.locator(".headline")).to_be_visible()
    expect(visible_reports(page)).to_have_count(1)
    expect(page.locator(".ipy-inductor-progress")).to_have_count(0)
    expect(notebook.run("instances").locator(".jp-OutputArea-output")).to_have_text(alive)
    expect(button(widget, "Rerun with --isolation off")).to_be_visible()

    expect(button(widget, "Find a workaround")).to_be_enabled()
    notebook.run("# again")
    expect(button(widget, "Find a workaround")).to_be_disabled()


@pytest.mark.parametrize("app", slow_except(["lab", "notebook"], "lab"))
def test_from_a_live_report_to_a_fix_and_to_the_next_day(page, server, open_notebook, app):
    notebook = open_notebook([SHOW, "untouched = 1"], app)
    outside = []
    page.on("request", lambda r: r.url.startswith((server.url, "blob:", "data:")) or outside.append(r.url))
    widget = notebook.run("import samples").locator(".ipy-inductor")
    expect(widget).to_contain_text(HEADLINE)
    expect(visible_reports(page)).to_have_count(1)

    # As shortcuts, these keys would delete the cell and add others.
    widget.get_by_label("Search the report").press_sequentially("ddab")
    expect(widget).to_contain_text("0 matching lines")
    button(widget, "Generated code").click()
    expect(region(widget, "Generated code").locator(".t-type").first).to_have_text("int")

    button(widget, "Minimize").click()
    expect(widget.locator(".running")).to_contain_text("3 operators left")
    button(widget, "Stop").click()
    expect(widget.get_by_role("alert")).to_have_text("Interrupted.")

    button(widget, "Find a workaround").click()
    expect(page.locator(".ipy-inductor-static")).to_contain_text("Narrower vectors")
    button(widget, "Put in a new cell").click()
    expect(notebook.cell("ran_workaround")).to_be_attached()
    button(widget, "Rerun with --isolation off").click()
    expect(notebook.cell("--isolation off")).to_be_attached()
    workaround, shown, rerun, untouched = notebook.save().cells
    assert workaround.source == "import torch\nif True:\n    ran_workaround = (1,)"
    assert rerun.source.startswith("%%inductor_compile --isolation off --fresh\ndef bits")
    assert (shown.source, untouched.source) == (SHOW, "untouched = 1")
    assert workaround.execution_count is rerun.execution_count is None
    assert outside == []

    server.stop_kernels()
    notebook.open()
    expect(page.get_by_text("model not found")).to_be_attached()
    expect(page.get_by_text("model not found")).to_be_hidden()
    expect(page.get_by_text("Workaround: Narrower vectors")).to_be_visible()
    expect_the_static_report(page)


OFFER = """\
from render import samples
from ipy_inductor.render.live.view import View
record = samples.with_cells()
failure = record["failures"][0]
failure["repro"] = "".join(f"step_{hash((n, 1))} = {n}\\n" for n in range(20_000))
failure["repro_data"] = "needed"

def with_data():
    failure["repro_note"] = "It holds values of your tensors."
    view.show(record)

view = View({"fix": print, "minimize": print, "minimize_with_data": with_data})
view.show(record)"""


@pytest.mark.parametrize("windowing", slow_except(["full", "contentVisibility"], "full"))
def test_a_later_cells_report_puts_its_cells_in_place_of_the_one_that_failed(
    server, open_notebook, windowing
):
    failed, between = samples.CELL.rstrip(), ["between = 1" + "\n#" * 40] * 4
    with server.setting("@jupyterlab/notebook-extension:tracker", {"windowingMode": windowing}):
        notebook = open_notebook(["first = 1", failed, *between, f"{OFFER}\ninput('searching')"])
        notebook.cell("first").locator(".jp-InputPrompt").click()
        for _ in range(6):
            notebook.page.keyboard.press("ArrowDown")
        cell = notebook.cell("import samples")
        notebook.start(cell)
        # The kernel is still busy, as it is when a search shows its first offer.
        offers = cell.locator(".workaround")
        expect(offers).to_have_count(3)
        expect(offers.first.locator(".title").first).to_contain_text("Differs: Zero gives")
        expect(offers.nth(1).get_by_role("button")).to_have_count(2)  # a file: only copy and download
        button(offers.first, "Put in the notebook").dblclick()
        expect(cell.get_by_role("status")).to_contain_text("Added 1 cell above In[3]. Replaced the text")
        button(offers.first, "Put in the notebook").click()
        expect(cell.get_by_role("status")).to_contain_text("in the notebook already")
        sources = [cell.source for cell in notebook.save().cells]
    assert sources[:-1] == [
        "first = 1",
        *samples.with_cells()["failures"][0]["workarounds"][0]["cells"],
        *between,
    ]


def test_a_replaced_cell_comes_back_with_undo_and_an_edited_one_is_left_alone(page, open_notebook):
    notebook = open_notebook([samples.CELL, OFFER])
    widget = notebook.run("import samples").locator(".ipy-inductor")
    button(widget, "Put in the notebook").click()
    notebook.cell("x.float()").locator(".cm-line").last.click()
    page.keyboard.press("ControlOrMeta+z")
    assert [cell.source for cell in notebook.save().cells] == [samples.PATCH, samples.CELL, OFFER]

    notebook.cell("def bits").locator(".cm-line").last.click()
    page.keyboard.type("# mine")
    button(widget, "Put in the notebook").click()
    expect(widget.get_by_role("status")).to_contain_text("remove the old one before Run All")
    mine, offer, patch, last = (cell.source for cell in notebook.save().cells[1:])
    assert (mine, offer, patch, "x.float()" in last) == (samples.CELL + "# mine", OFFER, samples.PATCH, True)


WITHOUT_A_NOTEBOOK_MODEL = """\
from ipy_inductor.render.live.widget import Inspector
Inspector._esm = str(Inspector._esm).replace(".widget_manager", ".absent")
"""


@pytest.mark.slow
def test_a_front_end_that_cannot_add_cells_offers_them_to_copy(page, open_notebook):
    widget = open_notebook([WITHOUT_A_NOTEBOOK_MODEL + OFFER]).run("import samples").locator(".ipy-inductor")
    expect(widget.get_by_role("button", name="Put in")).to_have_count(0)
    for name, text in [("Copy cell_1.py", samples.PATCH), ("Copy as a cell", "ran_workaround")]:
        button(widget, name).click()
        expect(widget.get_by_role("status")).to_contain_text("Paste it" if "as a" in name else "Copied.")
        assert text in page.evaluate("navigator.clipboard.readText()")


def test_what_is_found_after_a_reload_is_saved_with_the_notebook(page, open_notebook):
    later = "View({}, only='fix').show(samples.with_cells())"
    notebook = open_notebook([SHOW, later])
    expect(notebook.run("import samples").locator(".ipy-inductor")).to_contain_text(HEADLINE)
    notebook.save()
    notebook.open()
    button(notebook.cell("import samples"), "Find a workaround").click()
    expect(page.locator(".ipy-inductor-static")).to_contain_text("Narrower vectors")
    expect(visible_reports(page)).to_have_count(1)
    assert "Narrower vectors" in notebook.save().cells[0].outputs[-1].data["text/plain"]

    news = notebook.run("only=").locator(".ipy-inductor")
    expect(news).to_contain_text(f"For {HEADLINE}")
    expect(news.locator(".workaround")).to_have_count(3)
    expect(news.locator(".pipeline")).to_have_count(0)
    assert serious_findings(page) == []
    button(news, "Show the whole report").click()
    expect(news.locator(".pipeline")).to_be_visible()


def test_long_scripts_keys_and_buttons_that_can_no_longer_work(page, open_notebook):
    notebook = open_notebook([OFFER, "view.expire()"])
    cell = notebook.run("import samples")
    widget = cell.locator(".ipy-inductor")
    region(widget, "Script that reproduces it").press("End")
    expect(region(widget, "Script that reproduces it")).to_contain_text("cut")
    with page.expect_download() as download:
        button(widget, "Download repro.py").click()
    assert download.value.path().read_text().count("\n") == 20_000

    button(widget, "Minimize with my data").click()
    expect(widget).to_contain_text("It holds values of your tensors.")
    button(widget, "Copy repro.py").click()
    expect(widget.get_by_role("status")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()") == download.value.path().read_text()

    search = widget.get_by_label("Search the report")
    search.fill("frexp")
    with page.expect_response(lambda r: r.request.method == "PUT" and notebook.path.name in r.url):
        search.press("ControlOrMeta+s")
    search.press("Escape")
    expect(search).to_have_value("")
    search.press("Escape")
    expect(cell).to_be_focused()

    notebook.run("view.expire()")
    expect(button(widget, "Find a workaround")).to_be_disabled()
    expect(widget).to_contain_text("Run In[3] again to use them")
    expect(button(widget, "Copy as bug report")).to_be_enabled()
    page.locator('[data-command="notebook:restart-kernel"]:visible').click()
    with page.expect_response(lambda r: "/restart" in r.url):
        page.get_by_role("button", name="Confirm Kernel Restart").click()
    expect(widget).to_contain_text("The kernel that made this report has stopped")
    expect(button(widget, "Copy as bug report")).to_be_disabled()


@pytest.mark.slow
def test_an_action_can_be_stopped_when_clicks_go_to_a_subshell(server, open_notebook):
    with server.setting("@jupyterlab/apputils-extension:kernels-settings", {"commsOverSubshells": "perComm"}):
        widget = open_notebook([SHOW]).run("import samples").locator(".ipy-inductor")
        button(widget, "Minimize").click()
        expect(widget.locator(".running")).to_contain_text("3 operators left")
        # Only a subshell could highlight code while the action runs, and ipykernel 6 has none.
        if ipykernel.version_info >= (7,):
            button(widget, "Generated code").click()
            expect(region(widget, "Generated code").locator(".t-type").first).to_have_text("int")
        button(widget, "Stop").click()
        expect(widget.get_by_role("alert")).to_have_text("Interrupted.")


def test_a_big_report_comes_from_the_kernel_and_follows_the_theme(page, server, open_notebook, tmp_path):
    source = SHOW.replace("build_failure", "huge")
    notebook = open_notebook([source, "input('busy')", "view.close()"])
    widget = notebook.run("import samples").locator(".ipy-inductor")
    notebook.save()
    assert notebook.path.stat().st_size < 300_000

    notebook.start(notebook.cell("busy"))
    expect(page.locator(".jp-Stdin-input")).to_be_visible()
    button(widget, "Generated code").click()
    expect(widget.locator(".cut")).to_be_visible()
    expect(region(widget, "Generated code").locator(".culprit")).to_contain_text("the_line_that_fails")
    page.locator(".jp-Stdin-input").press("Enter")
    expect(widget.locator(".cut")).to_have_count(0)
    region(widget, "Generated code").press("End")
    expect(region(widget, "Generated code")).to_contain_text("the_last_line")

    button(widget, "Save").click()
    with page.expect_download() as download:
        button(widget, ".json").click()
    assert len(load(download.value.path())["logs"]) == 20_000

    assert serious_findings(page) == []
    notebook.set_theme("Dark")
    expect(widget.locator(".root")).to_have_attribute("data-theme", "dark")
    assert serious_findings(page) == []

    notebook.run("view.close()")
    expect(visible_reports(page)).to_have_class([re.compile("ipy-inductor-static")])


@pytest.fixture(scope="module")
def executed():
    """A notebook that was run elsewhere, and so is untrusted here. It has its widget state."""
    sources = [f"import sys; sys.path.insert(0, {str(TESTS)!r})", SHOW]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return NotebookClient(notebook).execute()


def test_an_untrusted_notebook_shows_the_static_report(page, server, executed):
    nbformat.write(executed, server.root / "untrusted.ipynb")
    Notebook(page, server, server.root / "untrusted.ipynb")
    expect(page.locator(".jp-RenderedHTML:not(.jp-mod-trusted) .ipy-inductor-static")).to_be_visible()
    expect_the_static_report(page)
    server.stop_kernels()


def test_nbconverts_page_shows_the_static_report_offline(page, executed, tmp_path):
    path = tmp_path / "notebook.html"
    path.write_text(HTMLExporter().from_notebook_node(executed)[0], encoding="utf-8")
    page.route(re.compile("^https?:"), lambda route: route.abort())
    page.goto(path.as_uri())
    expect_the_static_report(page)


@pytest.mark.slow
def test_a_finding_shows_and_the_profile_button_times_the_call(page, open_notebook):
    source = "%%inductor_compile\n" + cases.load("one_break_in_nested_calls").source
    notebook = open_notebook(["%load_ext ipy_inductor", source])
    notebook.run("%load_ext")
    report = notebook.run("%%inductor_compile").locator(".ipy-inductor")
    expect(report.get_by_role("list", name="Findings")).to_contain_text("print")
    button(report, "1 graph break").click()
    button(report, "Profile").click()
    # What `print` does to a tensor takes longer than any generated kernel here.
    expect(report.get_by_role("list", name="Slowest kernels")).to_contain_text("in eager", timeout=300_000)
    button(report, "Profile by line").click()
    button(report.get_by_role("list", name="Kernels", exact=True), "cpp_fused").click()
    expect(region(report, "Generated code").locator(".marked").first).to_be_visible()
