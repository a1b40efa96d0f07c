"""What an install outside the checkout gives: from a wheel that was built from the sdist, and from a git URL."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support import cases
from support.commands import environment, python
from support.kernel import Kernel
from support.marks import slow_except

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation"]


def wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT], check=True)
    (built,), (_,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    assert any(name.endswith("fault_handler.cpp") for name in zipfile.ZipFile(built).namelist())
    plan = subprocess.run([*PIP, built, "--dry-run"], check=True, capture_output=True, text=True).stdout
    assert "torch" not in plan.partition("Would install")[2]
    return built


def git_url(folder):
    """Of the last commit."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is no clone")
    return f"git+{ROOT.as_uri()}"


@pytest.fixture(scope="module", params=slow_except([wheel, git_url], wheel))
def installed(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    subprocess.run(
        [*PIP, request.param(folder), "--no-deps", "--target", folder / "site-packages"], check=True
    )
    return folder / "site-packages"


def test_the_command(installed, tmp_path):
    (tmp_path / "train.py").write_text("import sys; print(sys.modules['ipy_inductor'].__file__, sys.path[0])")
    command = [next(installed.glob("*/ipy-inductor*")), "--isolation", "off", "train.py"]
    variables = environment(PYTHONPATH=os.fspath(installed))
    printed = subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)
    assert printed == f"{installed / 'ipy_inductor' / '__init__.py'} {tmp_path}\n"


def test_the_plugin(installed, tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import ipy_inductor\n"
        "def test_one(): pass\n"
        f"def test_two(): assert ipy_inductor.last_report() and ipy_inductor.__file__.startswith({str(installed)!r})"
    )
    ran = python(
        "-m", "pytest", "--inductor-compile", "-Werror", cwd=tmp_path, PYTHONPATH=os.fspath(installed)
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_installing_in_colab_upgrades_nothing(installed):
    metadata = next(installed.glob("*.dist-info/METADATA")).read_text().splitlines()
    needs = [Requirement(line.partition(": ")[2]) for line in metadata if line.startswith("Requires-Dist")]
    pins = dict(
        line.split("==") for line in (ROOT / ".ci" / "colab.txt").read_text().splitlines() if "==" in line
    )
    allowed = {
        one.name: pins[one.name] in one.specifier for one in needs if one.name in pins and not one.marker
    }
    assert allowed == dict.fromkeys(("ipykernel", "ipython", "ipywidgets", "psutil"), True)


def test_the_main_job_and_the_widget(installed, tmp_path):
    with Kernel(env={"PYTHONPATH": os.fspath(installed)}, cwd=tmp_path) as kernel:
        kernel.run("%load_ext ipy_inductor\nimport ipy_inductor").check()
        assert kernel.evaluate("ipy_inductor.__file__").startswith(os.fspath(installed))
        result = kernel.run("%%inductor_compile --isolation require\n" + cases.load("pass_segfault").source)
        assert "SIGSEGV" in result.shown[0]
        assert any(opened["data"]["state"].get("_esm") for opened in result.of("comm_open"))
