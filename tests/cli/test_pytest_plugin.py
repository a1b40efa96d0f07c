import importlib.metadata
import re
import subprocess
import textwrap
import xml.etree.ElementTree as xml

import pytest
from support import cases
from support.commands import python
from support.marks import slow_except

PLUGIN = "ipy_inductor.cli.pytest_plugin"
INSTALLED = PLUGIN in {one.value for one in importlib.metadata.entry_points(group="pytest11")}

SUITE = cases.parse("""
import unittest, pytest, torch

def branch(x):
    return x + 1 if x.sum() > 0 else x  # <- culprit
def cannot_trace():
    torch.compile(branch, fullgraph=True)(torch.ones(2))

def test_crash():
    torch.set_num_threads(2)
    def embed(table, tokens):
        return table[tokens].tanh()  # <- culprit
    torch.compile(embed)(torch.randn(100, 256), torch.arange(4096) % 101)

def test_after_the_crash():
    with pytest.raises(torch._dynamo.exc.Unsupported):
        cannot_trace()

@pytest.fixture
def warmed():
    cannot_trace()
def test_fixture(warmed):
    pass

class Old(unittest.TestCase):
    def test_unittest(self):
        cannot_trace()

@pytest.mark.xfail(raises=torch._dynamo.exc.Unsupported, strict=True)
def test_expected():
    cannot_trace()

def test_ordinary():
    assert 1 + 1 == 3
""")


def run_pytest(folder, source, *options):
    (folder / "test_model.py").write_text(source)
    return python("-m", "pytest", *([] if INSTALLED else ["-p", PLUGIN]), *options, cwd=folder)


@pytest.mark.parametrize("processes", slow_except(["1", "0"], "1"))
def test_a_suite(tmp_path, processes):
    ran = run_pytest(tmp_path, SUITE.source, "--inductor-compile", "-n", processes, "--junitxml=out.xml")
    assert re.search("3 failed, 1 passed, 1 xfailed.* 1 error", ran.stdout), ran.stdout + ran.stderr
    said = {
        one.get("name"): one[0].text for one in xml.parse(tmp_path / "out.xml").iter("testcase") if len(one)
    }
    branch, crash = SUITE.marked
    for name, line in (("test_crash", crash), ("test_fixture", branch), ("test_unittest", branch)):
        assert f"test_model.py, line {line}" in said[name]
        assert len(said[name].splitlines()) <= 40
    assert "FAILED test_model.py::test_crash - " in ran.stdout
    assert "assert (1 + 1) == 3" in said["test_ordinary"]
    assert "%inductor" not in ran.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", cases.failing("cpp_frexp_double", "dynamo_fake_shape_mismatch", "internal_bool_prod")
)
def test_the_whole_run_of_one_test_is_short(tmp_path, name):
    case = cases.load(name)
    source = "def test_it():\n" + textwrap.indent(case.source, "    ")
    ran = run_pytest(tmp_path, source, "--inductor-compile", "--inductor-fix", "-vv")
    assert len((ran.stdout + ran.stderr).splitlines()) <= 80, ran.stdout
    assert any(f"test_model.py, line {line + 1}," in ran.stdout for line in case.marked), ran.stdout
    assert ("Workaround" in ran.stdout) == ("mismatch" not in name)


@pytest.mark.slow
def test_a_crash_while_a_module_is_imported(tmp_path):
    ran = run_pytest(tmp_path, SUITE.source + "test_crash()", "--inductor-compile")
    assert (ran.returncode, len(ran.stdout.splitlines()) <= 80) == (pytest.ExitCode.INTERRUPTED, True)
    assert f"test_model.py, line {SUITE.marked[1]}" in ran.stdout


def test_without_its_flag_it_loads_next_to_nothing(tmp_path):
    source = "import sys\ndef test_it():\n    assert not {'torch', 'ipy_inductor.session'} & set(sys.modules)"
    assert run_pytest(tmp_path, source).returncode == 0


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ("--inductor-fix", "--inductor-fix needs --inductor-compile"),
        ("--inductor-compile --inductor-rtol 1", "--inductor-rtol and --inductor-atol need --inductor-check"),
    ],
)
def test_a_mistake_in_the_flags(tmp_path, options, says):
    ran = run_pytest(tmp_path, "", *options.split())
    assert (ran.returncode, says in ran.stderr) == (pytest.ExitCode.USAGE_ERROR, True)


PARAMETRIZED = """import pytest, torch

def branch(x):
    if x.sum() > 0:
        return x + 1
    return x - 1

@pytest.fixture
def data(tmp_path):
    torch.save(torch.ones(2), tmp_path / "data.pt")
    return torch.load(tmp_path / "data.pt")

@pytest.mark.timeout(5)
@pytest.mark.parametrize("fullgraph", [False, True])
def test_it(data, fullgraph):
    torch._dynamo.reset()
    assert torch.compile(branch, fullgraph=fullgraph, backend="eager")(data).sum() == 4

torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))  # the first trace imports much
"""


@pytest.mark.slow
@pytest.mark.parametrize("processes", ["0", "1"])
def test_a_search_runs_the_one_test_outside_its_time_limit(tmp_path, processes):
    flags = ("--inductor-compile", "--inductor-fix", "--inductor-isolation", "off", "-n", processes)
    ran = run_pytest(tmp_path, PARAMETRIZED, *flags, "--inductor-budget", "400")
    assert re.search("1 failed, 1 passed", ran.stdout), ran.stdout + ran.stderr
    assert "Proven by running the test with it." in " ".join(ran.stdout.split()), ran.stdout
    subprocess.run(["git", "apply"], input=ran.stdout, text=True, cwd=tmp_path, check=True)
    assert python("-m", "pytest", cwd=tmp_path).returncode == 0
