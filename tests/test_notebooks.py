"""The notebooks run, and each cell that is tagged as failing does fail, with a report."""

import importlib.util
import os
from pathlib import Path

import nbformat
import pytest
from support import cases
from support.kernel import Kernel

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


@pytest.mark.skipif(cases.TORCH != (2, 13), reason="the notebooks show faults of torch 2.13")
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("name", "needs"),
    [
        pytest.param("tour", "torch", marks=pytest.mark.slow),
        ("gallery", "triton"),
        pytest.param("real_model", "transformers", marks=pytest.mark.slow),
    ],
)
def test_notebook(name, needs, tmp_path):
    import torch

    if importlib.util.find_spec(needs) is None:
        pytest.skip(f"needs {needs}")
    backend = (
        {} if torch.cuda.is_available() else {"PYTHONPATH": os.fspath(cases.DATA / "triton_without_gpu")}
    )
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
    nbformat.validate(notebook)
    with Kernel(env=backend if name == "gallery" else {}, cwd=tmp_path) as kernel:
        for cell in notebook.cells:
            if cell.cell_type == "code":
                result = kernel.run(cell.source, cell.id, timeout=900)
                if "raises-exception" in cell.metadata.get("tags", ()):
                    assert not result.ok, cell.source
                    assert kernel.report()["failures"][0]["headline"] in "".join(result.shown)
                else:
                    result.check()
                if cell.source.startswith(("%inductor_fix", "%%inductor_try")):
                    assert kernel.report()["failures"][0]["workarounds"]
                if cell.source.startswith("%inductor_minimize"):
                    assert kernel.report()["failures"][0]["repro"]
