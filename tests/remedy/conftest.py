import subprocess
import sys

import pytest
from support import cases
from support.edits import edited

import ipy_inductor

# After a script: that Inductor compiled it, and into how many graphs.
_COUNT_GRAPHS = """
counters = torch._dynamo.utils.counters
assert any(name.startswith("fxgraph_cache") for name in counters["inductor"])
print("graphs:", counters["stats"]["unique_graphs"])
"""


@pytest.fixture
def report_of():
    """The live report of running source, whose variables stay alive as a notebook's would."""
    namespaces = []

    def run(source, **options):
        namespaces.append({"__name__": "__main__"})
        try:
            with ipy_inductor.capture(**options) as report:
                cases.execute(source, namespaces[-1])
        except Exception:
            if not report.failures:
                raise
        report.namespace = namespaces[-1]
        return report

    return run


@pytest.fixture
def run_fresh(tmp_path):
    """Run source in a new process that has torch's caches, as this one left them, and not the extension."""

    def run(source):
        script = tmp_path / "script.py"
        script.write_text(f"import sys; sys.modules['ipy_inductor'] = None\n{source}")
        return subprocess.run([sys.executable, script], capture_output=True, text=True, cwd=tmp_path)

    return run


@pytest.fixture
def cured(run_fresh):
    """Run a cell with a workaround on plain torch. Gives what it printed, which ends with the number of graphs."""

    def run(source, workaround, after=""):
        result = run_fresh(f"{workaround['code']}\n{edited(source, workaround)}\n{after}\n{_COUNT_GRAPHS}")
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run
