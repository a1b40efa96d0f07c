import subprocess
import sys

import pytest
from support import cases

import ipy_inductor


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
            if not report.to_dict()["failures"]:
                raise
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
