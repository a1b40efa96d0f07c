from unittest import mock
import torch
from torch._inductor import decomposition, lowering

def faulty(x):
    raise ValueError("the planted decomposition gave up")  # <- culprit

def slope(angle):
    angle = angle * 0.11
    return angle.tan()  # <- culprit

tan, angle = torch.ops.aten.tan.default, torch.linspace(0, 1, 8)
# A workaround that leaves the operator to ATen takes the fault away, as it would a real one.
with mock.patch.dict(decomposition.decompositions, {} if tan in lowering.fallbacks else {tan: faulty}):
    decomposition.fast_random_decomps.cache_clear()
    try:
        torch.compile(slope)(angle)
    finally:
        decomposition.fast_random_decomps.cache_clear()
