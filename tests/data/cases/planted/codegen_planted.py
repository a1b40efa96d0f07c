from unittest import mock
import torch
from torch._inductor import lowering

# The C++ backend has no inline assembly.
faulty = lowering.make_pointwise(lambda x: lowering.ops.inline_asm_elementwise(x, asm="nop"))

def slope(angle):
    angle = angle * 0.14
    return angle.tan()  # <- culprit

tan, angle = torch.ops.aten.tan.default, torch.linspace(0, 1, 8)
# A workaround that leaves the operator to ATen takes the fault away, as it would a real one.
with mock.patch.dict(lowering.lowerings, {} if tan in lowering.fallbacks else {tan: faulty}):
    torch.compile(slope)(angle)
