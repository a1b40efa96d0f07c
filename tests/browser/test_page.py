"""The inspector's own behaviour, on the saved page, which needs no server."""

import re

import pytest
from browser.harness import button, region, serious_findings
from playwright.sync_api import expect
from render import samples
from support.marks import slow_except

from ipy_inductor.render.export import save
from ipy_inductor.render.markdown import render_markdown
from ipy_inductor.report.record import new_failure, new_record

pytestmark = pytest.mark.browser


@pytest.fixture
def show(page, tmp_path):
    """Opens a record's page. Any script error, or request beyond the file itself, fails the test."""
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith(("file:", "blob:")) or problems.append(request))

    def show(record, section=None):
        page.goto(save(record, tmp_path / "report.html", force=True).as_uri())
        expect(page.locator(".card")).to_be_visible()
        if section:
            button(page.locator(".tabs"), section).click()

    yield show
    assert problems == []


def each_section(page):
    for tab in page.locator(".tabs button").all():
        tab.click()
        expect(tab).to_have_attribute("aria-expanded", "true")
        yield tab.inner_text()


def marked(page, pane):
    return region(page, pane).locator(".marked")


def test_the_first_screen_has_the_cause_and_no_button_that_needs_a_kernel(page, show):
    show(samples.build_failure())
    expect(page.get_by_text("C++ compile failed")).to_have_count(1)
    expect(page.get_by_role("list", name="Stages").locator(".failed")).to_contain_text("build")
    expect(region(page, "In[3], line 4, in bits").locator(".culprit")).to_contain_text("torch.frexp")
    expect(page.get_by_role("link")).to_have_attribute("href", "https://pytorch.org/docs")
    expect(page.locator(".actions button")).to_have_text(["Copy as bug report", "Save"])
    assert page.locator(".card").bounding_box()["height"] < 500


def test_a_clean_compile_is_one_line_that_opens(page, show):
    show(samples.success())
    assert page.locator(".card").bounding_box()["height"] < 35
    button(page, "Compiled 1 graph").click()
    button(page, "Generated code").click()
    expect(region(page, "Generated code").locator(".t-type").first).to_have_text("int")


def test_the_panes_open_on_the_error_and_follow_the_pointer(page, show):
    show(samples.build_failure(), "Generated code")
    expect(region(page, "Generated code").locator(".culprit + .note")).to_be_in_viewport()
    expect(marked(page, "Source")).to_contain_text("torch.frexp")

    region(page, "Source").get_by_text("values = values.abs()").hover()
    expect(marked(page, "FX graph")).to_contain_text("aten.abs")
    expect(marked(page, "Generated code")).to_contain_text("tmp0.abs()")
    expect(marked(page, "Generated code")).to_be_in_viewport()


def test_a_pane_stays_where_it_was_scrolled_when_the_pointer_leaves(page, show):
    show(samples.build_failure(), "Generated code")
    region(page, "FX graph").get_by_text("aten.abs").click()
    expect(region(page, "Generated code").get_by_text("filler_101")).to_be_in_viewport()
    region(page, "Generated code").get_by_text("filler_101").hover()
    region(page, "Generated code").evaluate("pane => { pane.scrollTop = pane.scrollHeight; }")
    region(page, "Generated code").get_by_text("filler_400").hover()
    page.locator(".headline").hover()
    expect(marked(page, "FX graph")).to_contain_text("aten.abs")
    expect(region(page, "Generated code")).to_contain_text("filler_400")


def test_the_graph_is_compact_until_asked_otherwise(page, show):
    show(samples.build_failure(), "Generated code")
    line = region(page, "FX graph").locator(".text").nth(1)
    assert line.text_content() == ' abs_1: "f64[40]" = aten.abs(arg0_1)'
    page.get_by_label("Compact").uncheck()
    assert line.text_content() == samples.FX.split("\n")[1]


def test_a_click_follows_a_line_into_its_kernel(page, show):
    show(samples.build_failure(), "Generated code")
    page.get_by_label("Kernel or wrapper").select_option("wrapper")
    expect(region(page, "Generated code")).to_contain_text("def call")
    region(page, "FX graph").get_by_text("aten.abs").click()
    expect(page.get_by_label("Kernel or wrapper")).to_have_value("cpp_fused_0")
    expect(marked(page, "Generated code")).to_contain_text("tmp0.abs()")


def test_the_keyboard_reaches_and_links_the_panes(page, show):
    def tab_to(target):
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.evaluate("element => element.matches(':focus')"):
                return
        pytest.fail(f"Tab never reached {target}")

    show(samples.build_failure())
    tab_to(button(page, "Generated code"))
    page.keyboard.press("Enter")
    tab_to(region(page, "Source"))
    page.keyboard.press("ArrowUp")
    expect(marked(page, "Generated code")).to_contain_text("tmp0.abs()")


def test_the_traceback_draws_processes_and_folds_library_frames(page, show):
    show(samples.build_failure(), "Traceback")
    expect(page.locator(".process-name")).to_have_text(["Notebook kernel", "Worker process"])
    expect(page.locator(".raised")).to_have_text("CppCompileError: C++ compile error")
    expect(page.get_by_text("compile_fx", exact=True)).to_have_count(0)
    page.get_by_text("2 library frames").click()
    page.get_by_text("compile_fx", exact=True).click()
    expect(region(page, "Source of compile_fx")).to_contain_text("before_compile_fx()")


def test_graphs_show_each_stage_and_the_failing_node_among_its_neighbours(page, show):
    show(samples.build_failure(), "Graphs")
    expect(page.locator("tbody td")).to_have_text(
        ["0/0 forward", "failed", "miss", "worker", re.compile("."), "1.3 s", "In[3], line 7"]
    )
    expect(page.locator(".picture .name")).to_have_text(["abs_1", "frexp", "output"])
    expect(page.locator(".picture .failed .value")).to_have_text("i32[40]")
    button(page, "Dynamo").click()
    expect(page.locator(".section")).to_contain_text("captured = x.abs()")


def test_logs_collapse_repeats_and_filter(page, show):
    show(samples.build_failure(), "Logs")
    rows = region(page, "Logs").locator(".row")
    expect(rows).to_contain_text([re.compile("\u00d72 .*said twice"), "raw output", "from dynamo"])
    page.get_by_label("Origin").select_option("worker")
    expect(rows).to_have_count(2)
    page.get_by_label("Level").select_option("STDERR")
    expect(rows).to_have_text([re.compile("raw output")])
    page.get_by_label("Filter logs").fill("twice")
    expect(rows).to_have_count(0)


def test_breaks_sit_on_their_lines_and_changes_pair_a_renamed_kernel(page, show):
    show(samples.build_failure(), "Breaks")
    expect(page.locator(".section .row:has(+ .note)")).to_contain_text("return exponent")
    button(page, "Changes").click()
    expect(page.locator(".removed")).to_have_text("-auto tmp1 = tmp0.neg();")
    expect(page.locator(".added")).to_have_text("+auto tmp1 = tmp0.abs();")


@pytest.mark.parametrize(
    ("new", "old", "now"),
    [
        ("helper", "bits", "bits"),
        ("forward", "forward", "forward"),
        ("helper", "torch_dynamo_resume_in_bits_at_4", "torch_dynamo_resume_in_bits_at_6"),
    ],
)
def test_changes_pair_graphs_by_function_when_a_new_one_comes_first(page, show, new, old, now):
    record = samples.build_failure()
    (graph,) = record["graphs"]
    graph["function"] = now
    kernel = {**graph["artifacts"][-1], "name": "cpp_fused_sin_0", "text": "sin();\n"}
    record["graphs"].insert(0, {**graph, "id": "1/0 forward", "function": new, "artifacts": [kernel]})
    code = {"wrapper": "def call(args): ...\n", "cpp_fused_0": samples.KERNEL}
    record["previous"] = [samples.previous(name, text, old) for name, text in code.items()]
    show(record, "Changes")
    expect(page.locator(".section .added")).to_have_text(["+sin();"])
    expect(page.locator(".section .pane-head")).to_contain_text(f"1/0 forward {new} · cpp_fused_sin_0")
    expect(page.locator(".section .pane-head")).not_to_contain_text("0/0")


def test_workarounds_show_their_diffs_and_notes_their_code(page, show):
    show(samples.edited())
    offers = page.locator(".workaround")
    expect(offers.locator(".pane-foot")).to_contain_text(
        ["whole call", "whole call", "only the failing part"]
    )
    expect(offers.first.locator(".added")).to_have_text("+    exponent = values.log2().floor() + 1")
    button(offers.nth(1), "Copy layers.py.diff").click()
    expect(page.get_by_role("status")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()").endswith("+    return x.detach()\n")
    expect(page.locator(".card")).not_to_contain_text("`")
    assert page.locator(".hint", has_text="Suggested fixes").inner_text().count("\n") == 2
    expect(page.get_by_text("KeyError")).to_be_hidden()
    page.get_by_text("A fault in ipy_inductor").click()
    expect(page.get_by_text("KeyError")).to_be_visible()


def test_search_leads_to_the_line(page, show):
    show(samples.build_failure())
    page.get_by_label("Search the report").fill("FILLER_390;")
    button(page, "cpp_fused_0:390").click()
    expect(marked(page, "Generated code")).to_contain_text("filler_390")
    expect(marked(page, "Generated code")).to_be_in_viewport()


def test_another_failure_can_be_chosen(page, show):
    record = samples.build_failure()
    record["failures"].append({**new_failure("trace", "exception", "Earlier"), "handled": "caught"})
    show(record)
    button(page, "Earlier").click()
    expect(page.locator(".headline")).to_have_text("Earlier")
    expect(page.locator(".pipeline")).to_contain_text("caught by the cell")


def test_copy_and_download_give_the_whole_text(page, show):
    record = samples.build_failure()
    show(record, "Generated code")
    with page.expect_download() as download:
        button(page, "Download cpp_fused_0.cpp").click()
    assert download.value.path().read_text() == samples.KERNEL
    button(page, "Copy as bug report").click()
    expect(page.get_by_role("status")).to_contain_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == render_markdown(record)


def test_copying_works_where_the_page_has_no_clipboard_api(page, show):
    show(samples.fixed())
    page.evaluate("window.real = navigator.clipboard; delete Navigator.prototype.clipboard")
    button(page, "Copy repro.py").click()
    expect(page.get_by_role("status")).to_have_text("Copied.")
    assert page.evaluate("real.readText()") == "import torch\nsmallest_case()\n"


def test_markup_stays_text_in_every_section(page, show):
    show(samples.hostile())
    expect(page.locator(".headline").first).to_contain_text("<script>window.pwned=1</script>")
    for name in each_section(page):
        expect(page.locator(".section"), name).to_contain_text("<script>")
        expect(page.locator(".card"), name).not_to_contain_text("[31m")
        expect(page.locator(".card img, .card script"), name).to_have_count(0)
    assert page.evaluate("window.pwned") is None


def test_a_report_with_nothing_in_it_opens(page, show):
    show(new_record())
    button(page, "Nothing was compiled").click()
    assert list(each_section(page)) == ["Environment"]


def test_no_valid_record_makes_a_section_throw(page, show):
    for seed in range(8):
        show(samples.arbitrary(seed))
        page.locator(".card").evaluate("""async (card) => {
            for (const selector of [".one-line[aria-expanded=false]", ".tabs button"]) {
                for (const button of card.querySelectorAll(selector)) {
                    button.click();
                    await new Promise(requestAnimationFrame);
                }
            }
        }""")
        expect(page.locator(".section")).to_contain_text("Versions")


@pytest.mark.parametrize("scheme", slow_except(["light", "dark"], "light"))
def test_axe_finds_nothing_serious(page, show, scheme):
    show(samples.edited())
    page.emulate_media(color_scheme=scheme)
    expect(page.locator(".root")).to_have_attribute("data-theme", scheme)
    assert {name: found for name in each_section(page) if (found := serious_findings(page))} == {}


def test_a_narrow_window_needs_no_sideways_scrolling(page, show):
    page.set_viewport_size({"width": 360, "height": 800})
    show(samples.edited())
    for name in each_section(page):
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, name


def test_styles_leak_neither_in_nor_out(page, show):
    show(samples.build_failure())
    before = page.locator(".card").screenshot()
    page.add_style_tag(content="div, strong, button { color: lime !important; letter-spacing: 3px }")
    assert page.locator(".card").screenshot() == before
    page.evaluate("document.body.insertAdjacentHTML('beforeend', '<p id=outside class=\"button pane\">x')")
    expect(page.locator("#outside")).to_have_css("border-top-width", "0px")


def test_long_lists_draw_only_the_rows_in_view(page, show):
    show(samples.huge(), "Logs")
    logs = region(page, "Logs")
    expect(page.locator(".cut")).to_have_count(0)
    logs.press("End")
    expect(logs.get_by_text("record 19999:")).to_be_in_viewport()
    assert logs.locator(".row").count() < 100


def test_findings_are_on_the_first_screen_and_each_opens(page, show):
    record = {**samples.slow(), "profile": None}
    show(record)
    findings = page.get_by_role("list", name="Findings")
    expect(page.locator(".card.warning")).to_be_visible()
    expect(region(findings, "In[3], line 4, in bits").locator(".culprit")).to_contain_text("torch.frexp")
    expect(findings.locator(".workaround")).to_contain_text("let_it_vary")
    expect(findings.locator(".finding")).to_have_count(5)
    button(findings, "3 more findings").click()
    button(findings, "cause 6").click()
    expect(findings.get_by_text("Take out the print.")).to_have_count(1)

    del record["findings"][0]
    show(record)
    expect(findings.locator(".finding")).to_have_count(5)
    expect(page.locator(".card.ok")).to_be_visible()
    expect(page.locator(".tabs, .finding-body")).to_have_count(0)


@pytest.mark.parametrize("theme", slow_except(["light", "dark"], "dark"))
def test_the_profile_links_kernels_lines_and_generated_code(page, show, theme):
    page.emulate_media(color_scheme=theme)
    show(samples.slow(), "Profile by line")
    kernels = page.get_by_role("list", name="Kernels", exact=True)
    widths = kernels.locator(".meter").evaluate_all(
        "bars => bars.map(bar => parseFloat(getComputedStyle(bar, '::before').width))"
    )
    assert widths[0] == pytest.approx(2 * widths[1], abs=1)
    expect(region(page, "Time by line").locator(".row", has_text="return exponent")).to_contain_text(
        "6.00 ms"
    )
    button(kernels, "cpp_fused_0").hover()
    expect(marked(page, "Time by line")).to_have_count(2)
    region(page, "Time by line").get_by_text("return").hover()
    expect(kernels.locator(".chosen")).to_contain_text("aten.sort")
    assert serious_findings(page) == []

    button(kernels, "cpp_fused_0").click()
    expect(marked(page, "Generated code")).to_contain_text("frexp(tmp1)")
    expect(marked(page, "Source")).to_contain_text("≈1.50 ms")
    button(page.get_by_role("list", name="Slowest kernels"), "aten.sort").click()
    expect(marked(page, "Generated code")).to_contain_text("def call")


def test_the_tuners_plot_has_a_point_for_each_timed_version_and_marks_its_row(page, show):
    show(samples.tuned())
    points = page.get_by_role("img", name="Step time against compile time").locator(".version")
    expect(points).to_have_count(3)
    points.filter(has_text="Freeze").locator("circle").hover(force=True)
    expect(page.get_by_role("table", name="Versions").locator(".chosen")).to_contain_text("3.00×")
    expect(page.get_by_text("Workaround: Freeze")).to_be_visible()
