"""Retake docs/images/inspector.png in JupyterLab: `cd tests; python -m browser.screenshot`."""

import tempfile
from pathlib import Path

from browser.harness import TESTS, Notebook, button, launch, region, serve
from playwright.sync_api import expect, sync_playwright

CELL = """\
%%inductor_compile
def bits_needed(values):
    _, exponent = torch.frexp(values.abs())
    return exponent + 1

torch.compile(bits_needed)(torch.rand(40, dtype=torch.float64))"""


def main() -> None:
    expect.set_options(timeout=60_000)
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(Path(folder)) as server,
        sync_playwright() as playwright,
    ):
        page = launch(playwright).new_page(viewport={"width": 1440, "height": 1600}, device_scale_factor=1.5)
        notebook = Notebook(page, server, server.write(["%load_ext ipy_inductor\nimport torch", CELL]))
        notebook.run("%load_ext")
        cell = notebook.run("%%inductor_compile")
        button(cell, "Generated code").click()
        expect(region(cell, "Generated code").locator(".t-keyword").first).to_be_visible()
        page.mouse.move(0, 0)
        source = cell.locator(".jp-InputArea-editor").bounding_box()
        report = cell.locator(".ipy-inductor").bounding_box()
        height = report["y"] + report["height"] - source["y"]
        clip = {
            "x": source["x"] - 4,
            "y": source["y"] - 4,
            "width": source["width"] + 8,
            "height": height + 4,
        }
        page.screenshot(path=TESTS.parent / "docs" / "images" / "inspector.png", clip=clip)


if __name__ == "__main__":
    main()
