"""How fast the inspector paints and scrolls a report with 200 graphs, 50,000 lines and 100,000 log records."""

from __future__ import annotations

import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from ipy_inductor.render import payload
from ipy_inductor.render.export import save
from ipy_inductor.render.live.view import mime_bundle
from ipy_inductor.report.record import Artifact, Link, Log, Record, Span, new_failure, new_graph, new_record
from tests.browser.harness import launch

# Resolves, in milliseconds since navigation, after the frame in which the inspector first appears.
_FIRST_PAINT = """
window.painted = new Promise(function wait(done) {
  const drawn = document.querySelector(".ipy-inductor")?.shadowRoot.querySelector(".headline");
  requestAnimationFrame(() => drawn ? done(performance.now()) : wait(done));
});
"""
_OPEN = """async (tab) => {
  const start = performance.now();
  tab.click();
  do await new Promise(requestAnimationFrame);
  while (tab.getRootNode().querySelector(".cut"));
  await new Promise(requestAnimationFrame);
  return performance.now() - start;
}"""
_SCROLL = """async (pane) => {
  pane.scrollIntoView();
  const frames = [];
  let last = await new Promise(requestAnimationFrame);
  for (let frame = 0; frame < 120; frame++) {
    pane.scrollTop += 120;
    const now = await new Promise(requestAnimationFrame);
    frames.push(now - last);
    last = now;
  }
  return frames;
}"""


def big_record() -> Record:
    record = new_record()
    for index in range(200):
        graph = new_graph(f"{index}/0 forward")
        lines = range(1, 50_001 if index == 0 else 101)
        graph["spans"] = [Span(stage="build", start=index, end=index + 1, process="worker")]
        graph["artifacts"] = [
            Artifact(
                name="cpp_fused_0",
                language="cpp",
                text="".join(f"auto tmp{n} = tmp{n - 1} * static_cast<float>({n}.0);\n" for n in lines),
                role="kernel",
                links=[Link(line=n, node=None, file="In[1]", file_line=n % 50 + 1) for n in lines],
            )
        ]
        record["graphs"].append(graph)
    record["logs"] = [
        Log(origin="worker", level="DEBUG", message=f"buf{n} fused", logger="torch", time=n / 500, rank=None)
        for n in range(100_000)
    ]
    record["sources"] = {"In[1]": "x = x * 2\n" * 50}
    record["status"] = "failed"
    record["failures"] = [new_failure("build", "exception", "C++ compile failed")]
    return record


def measure() -> dict[str, float]:
    """Seconds. The browser's share is measured on a saved page, which runs the same code as the widget."""
    record = big_record()
    start = time.perf_counter()
    mime_bundle(record)
    payload.preview(record)
    results = {"kernel_first_screen": time.perf_counter() - start}
    start = time.perf_counter()
    payload.whole(record)
    results["kernel_whole_report"] = time.perf_counter() - start

    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        path = save(record, Path(folder) / "report.html")
        with launch(playwright) as browser:
            page = browser.new_page(viewport={"width": 1300, "height": 1000})
            page.add_init_script(_FIRST_PAINT)
            page.goto(path.as_uri())
            results["first_paint"] = page.evaluate("painted") / 1000
            results["open_first_section"] = _open(page, "Graphs")
            for name, section in (("code", "Generated code"), ("logs", "Logs")):
                results[f"open_{name}"] = _open(page, section)
                frames = page.get_by_role("region", name=section).evaluate(_SCROLL)
                results[f"scroll_{name}_frame_p95"] = statistics.quantiles(frames, n=20)[-1] / 1000
    return results


def _open(page: Page, section: str) -> float:
    return float(page.locator(".tabs button", has_text=section).evaluate(_OPEN)) / 1000
