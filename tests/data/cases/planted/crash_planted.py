from unittest import mock
import torch
from torch._inductor import lowering

def faulty(x):
    # Reads a terabyte past its input.
    far = lambda index: lowering.ops.load(x.get_name(), index[0] + (1 << 38))
    x.realize()
    return lowering.Pointwise.create(device=x.get_device(), dtype=x.get_dtype(), inner_fn=far, ranges=x.get_size())

def slope(angle):
    return angle.tan() * 0.19  # <- culprit

tan, angle = torch.ops.aten.tan.default, torch.linspace(0, 1, 8)
# A workaround that leaves the operator to ATen takes the fault away, as it would a real one.
with mock.patch.dict(lowering.lowerings, {} if tan in lowering.fallbacks else {tan: faulty}):
    torch.compile(slope)(angle)
