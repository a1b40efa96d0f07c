"""The main job, from a wheel that was built from the sdist and installed outside the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

from support import cases
from support.kernel import Kernel

ROOT = Path(__file__).parents[1]


def test_the_built_package_does_the_main_job(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT], check=True)
    (wheel,), (_,) = tmp_path.glob("*.whl"), tmp_path.glob("*.tar.gz")
    assert any(name.endswith("fault_handler.cpp") for name in zipfile.ZipFile(wheel).namelist())
    installed = tmp_path / "site-packages"
    pip = [sys.executable, "-m", "pip", "install", "--no-index", wheel]
    subprocess.run([*pip, "--no-deps", "--target", installed], check=True)
    plan = subprocess.run([*pip, "--dry-run"], check=True, capture_output=True, text=True).stdout
    assert "torch" not in plan.partition("Would install")[2]

    with Kernel(env={"PYTHONPATH": os.fspath(installed)}, cwd=tmp_path) as kernel:
        kernel.run("%load_ext ipy_inductor\nimport ipy_inductor").check()
        assert kernel.evaluate("ipy_inductor.__file__").startswith(os.fspath(installed))
        result = kernel.run("%%inductor_compile --isolation require\n" + cases.load("pass_segfault").source)
        assert "SIGSEGV" in result.shown[0]
        assert any(opened["data"]["state"].get("_esm") for opened in result.of("comm_open"))
