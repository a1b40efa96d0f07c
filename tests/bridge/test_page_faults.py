"""The heap in which a worker's steps are timed."""

import subprocess
import sys

import pytest

from ipy_inductor.bridge.profiling import page_faults

# Prints how many of 100 new blocks land in a hole of 200.
IN_A_HOLE = """
import ctypes
from ipy_inductor.bridge.profiling import page_faults

library = ctypes.CDLL(None)
library.malloc.restype, library.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
*freed, kept = [library.malloc(125_000) for _ in range(201)]
for block in freed:
    library.free(block)
{}
print(sum(library.malloc(125_000) < kept for _ in range(100)))
"""


@pytest.mark.skipif(not page_faults.can_be_steered(), reason="needs glibc")
@pytest.mark.parametrize(("statement", "in_hole"), [("", 100), ("page_faults.fill_holes()", 0)])
def test_no_tensor_lands_in_the_holes_that_a_compile_has_left(statement, in_hole):
    command = [sys.executable, "-c", IN_A_HOLE.format(statement)]
    assert int(subprocess.run(command, capture_output=True, check=True).stdout) == in_hole
