"""A real Jupyter server, and a notebook on it driven through Chromium."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
import urllib.request
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import nbformat
import psutil
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import Browser, Locator, Page, Playwright, expect

TESTS = Path(__file__).parents[1]

_SETTINGS = {
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/docmanager-extension:plugin": {"autosave": False},
}


def launch(playwright: Playwright) -> Browser:
    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    return playwright.chromium.launch(executable_path=path)


@dataclass
class Server:
    url: str
    token: str
    root: Path

    def request(self, method: str, path: str) -> bytes:
        headers = {"Authorization": f"token {self.token}"}
        request = urllib.request.Request(self.url + path, method=method, headers=headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return bytes(response.read())

    def stop_kernels(self) -> None:
        for session in json.loads(self.request("GET", "api/sessions")):
            self.request("DELETE", f"api/sessions/{session['id']}")

    @contextlib.contextmanager
    def setting(self, plugin: str, values: dict[str, object]) -> Iterator[None]:
        path = _write_setting(self.root.parent / "settings", plugin, values)
        try:
            yield
        finally:
            path.unlink()

    def write(self, cells: list[str]) -> Path:
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in cells])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        path = self.root / f"{uuid.uuid4().hex[:8]}.ipynb"
        nbformat.write(notebook, path)
        return path


@contextlib.contextmanager
def serve(folder: Path) -> Iterator[Server]:
    """One server gives both JupyterLab and Notebook 7. It sees none of the developer's own settings."""
    root, runtime, settings = folder / "root", folder / "runtime", folder / "settings"
    root.mkdir(parents=True)
    for plugin, values in _SETTINGS.items():
        _write_setting(settings, plugin, values)
    token = secrets.token_hex()
    environment = {
        **os.environ,
        "IPYTHONDIR": str(folder / "ipython"),
        "JUPYTER_CONFIG_DIR": str(folder / "config"),
        "JUPYTER_DATA_DIR": str(folder / "data"),
        "JUPYTER_RUNTIME_DIR": str(runtime),
        "JUPYTER_TOKEN": token,
        "JUPYTERLAB_SETTINGS_DIR": str(settings),
        "JUPYTERLAB_WORKSPACES_DIR": str(folder / "workspaces"),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")])),
    }
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
    ]
    command += ["--LabApp.extension_manager=readonly", f"--ServerApp.root_dir={root}"]
    log = folder / "server.log"
    with log.open("w") as output:
        process = psutil.Popen(command, env=environment, stdout=output, stderr=subprocess.STDOUT)
    try:
        yield Server(_wait_for_url(process, runtime, log), token, root)
    finally:
        family = [process, *process.children(recursive=True)] if process.poll() is None else []
        for member in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


def _write_setting(folder: Path, plugin: str, values: dict[str, object]) -> Path:
    path = folder / f"{plugin.replace(':', '/')}.jupyterlab-settings"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(values))
    return path


def _wait_for_url(process: psutil.Popen, runtime: Path, log: Path) -> str:
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        for info in runtime.glob("jpserver-*.json"):
            with contextlib.suppress(json.JSONDecodeError):
                return str(json.loads(info.read_text())["url"])
        time.sleep(0.1)
    raise RuntimeError(f"Jupyter did not start:\n{log.read_text()}")


class Notebook:
    """`app` is "lab" for JupyterLab or "notebook" for Notebook 7."""

    def __init__(self, page: Page, server: Server, path: Path, app: str = "lab") -> None:
        self.page, self.server, self.path, self.app = page, server, path, app
        self.cells = page.locator(".jp-Notebook .jp-CodeCell")
        self.open()

    def open(self) -> None:
        route = f"lab/workspaces/{uuid.uuid4().hex}/tree" if self.app == "lab" else "notebooks"
        self.page.goto(f"{self.server.url}{route}/{self.path.name}?token={self.server.token}")
        expect(self.cells.first).to_be_visible()
        # The indicator also says "idle" before there is a kernel.
        expect(self.page.locator(".jp-Toolbar-kernelName")).to_contain_text("Python 3")
        expect(self.page.locator('.jp-Notebook-ExecutionIndicator[data-status="idle"]')).to_be_attached()

    def cell(self, containing: str) -> Locator:
        return self.cells.filter(has=self.page.locator(".cm-content", has_text=containing)).first

    def start(self, cell: Locator) -> None:
        cell.locator(".cm-line").first.click(position={"x": 1, "y": 5})
        self.page.keyboard.press("Control+Enter")

    def run(self, containing: str) -> Locator:
        """Run the first cell whose source has this text, and wait for it to finish."""
        cell = self.cell(containing)
        prompt = cell.locator(".jp-InputPrompt")
        before = prompt.inner_text()
        self.start(cell)
        expect(prompt).not_to_have_text(before)
        expect(prompt).not_to_contain_text("*", timeout=300_000)
        return cell

    def save(self) -> nbformat.NotebookNode:
        with self.page.expect_response(lambda r: r.request.method == "PUT" and self.path.name in r.url):
            self.page.locator('[data-command="docmanager:save"]:visible').first.click()
        return nbformat.read(self.path, as_version=4)

    def set_theme(self, name: str) -> None:
        self.page.get_by_role("menuitem", name="Settings", exact=True).click()
        self.page.locator(".lm-Menu-itemLabel", has_text="Theme").first.click()
        self.page.locator(".lm-Menu-itemLabel").get_by_text(f"JupyterLab {name}", exact=True).click()
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {name}")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)


def button(scope: Locator | Page, name: str) -> Locator:
    return scope.get_by_role("button", name=name).first


def region(scope: Locator | Page, name: str) -> Locator:
    return scope.get_by_role("region", name=name, exact=True)


def serious_findings(page: Page) -> list[str]:
    """What axe-core holds against the inspectors on the page."""
    violations = Axe().run(page, context=".ipy-inductor").response["violations"]
    return [
        f"{violation['id']}: {node['html']}"
        for violation in violations
        if violation["impact"] in ("serious", "critical")
        for node in violation["nodes"]
    ]
