"""A worker builds each C++ kernel while it generates the next."""

import os
from pathlib import Path

import torch

import ipy_inductor


def test_each_kernel_is_built_once_and_the_first_before_the_graph_is_written():
    def two_kernels(x):
        return ((x * 8101.25) @ x).relu() * 8101.25

    x = torch.eye(4)
    with torch._inductor.config.patch(compile_threads=2):
        with ipy_inductor.capture(isolation="require"):
            torch.compile(lambda x: x.tan() + 8101.75)(x)  # so that the header is there
        with ipy_inductor.capture(isolation="require"):
            result = torch.compile(two_kernels)(x)
    torch.testing.assert_close(result, two_kernels(x))

    def written(pattern):
        files = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"]).glob(pattern)
        return sorted(file.stat().st_mtime_ns for file in files if b"8101.25" in file.read_bytes())

    kernels, [graph] = written("??/*.cpp"), written("??/*.py")
    assert len(kernels) == 2
    assert kernels[0] < graph
