"""Promise 1 in real kernels: a captured cell prints what it prints in a kernel without the extension."""

import pytest
from support import cases
from support.kernel import Kernel

SLOW = ("compiler_tables", "op_doubled", "op_with_handle", "pass_modules", "pass_process", "patches")
CASES = [
    pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * (path.stem in SLOW))
    for path in sorted((cases.DATA / "cases" / "same").glob("*.ipy"))
]


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    # Neither may be served the other's graphs.
    variables = {"TORCHINDUCTOR_FX_GRAPH_CACHE": "0", "TORCHINDUCTOR_AUTOGRAD_CACHE": "0"}
    with (
        Kernel(variables, tmp_path_factory.mktemp("plain")) as plain,
        Kernel(variables, tmp_path_factory.mktemp("ours")) as ours,
    ):
        ours.run("%load_ext ipy_inductor").check()
        yield plain, ours


@pytest.mark.parametrize("path", CASES)
def test_it_prints_what_plain_torch_prints(kernels, path):
    plain, ours = kernels
    for cell in path.read_text().split("# %%\n")[1:]:
        is_captured = cell.startswith("%%")
        expected = plain.run(cell.partition("\n")[2] if is_captured else cell).check().stream("stdout")
        assert ours.run(cell).check().stream("stdout") == expected, cell
        if is_captured:
            assert expected
            reasons = [graph["reason"] for graph in ours.report()["graphs"] if not graph["isolated"]]
            assert bool(reasons) == ("# in the kernel" in cell), (cell, reasons)
            assert all(reasons)
