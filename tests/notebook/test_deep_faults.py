"""Faults planted deep in a model of a few hundred operators that is defined over several cells."""

import pytest
from support import cases

BLOCKS = """
import torch, torch.nn.functional as F
from torch import nn
class Block(nn.Module):
    def __init__(self, attn):
        super().__init__()
        self.linear, self.attn = nn.Linear(8, 8), attn
    def forward(self, x):
        y = self.linear(x).tanh()
        y = y * y.sigmoid() + x.abs().sqrt()
        return self.attn(y - y.cos() / 3).sin() + x
"""
MODEL = """
class Encoder(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.layers = nn.ModuleList(Block(fault if n == 13 else nn.Identity()) for n in range(20))
    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x
class Model(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.encoder = Encoder(fault)
    def forward(self, x):
        return self.encoder(x).square().mean()
"""
FAULT = "\nclass Fault(nn.Module):\n    def forward(self, x):\n        x = x * 2\n{}\n        return x + 1\n"

# the case that each is a sample of -> its lines, of which the first is at fault
FAULTS = {
    "lower_pool_after_mask": ["y = F.adaptive_avg_pool1d(x[x > 0].unsqueeze(0), 2)", "x = x + y.sum()"],
    "backward_avg_pool_short_kernel": ["y = F.avg_pool2d(x[None], kernel_size=[2])", "x = x + y.sum()"],
    "cpp_frexp_double": ["y = torch.frexp(x.double()).exponent + 1", "x = x + y"],
    "internal_bool_prod": ["y = (x > 0).prod(dim=1, dtype=torch.bool)", "x = x + y[:, None]"],
    "crash_sigabrt_bad_token": [
        "y = x.repeat(1, 32)[torch.arange(4096) % 65 + x.sum().isnan()]",
        "x = x + y.tanh().sum(0)[:8]",
    ],
    "dynamo_fake_shape_mismatch": ["x = x @ x"],
}
STAGES = {name: cases.EXPECTED[name]["stages"] for name in FAULTS}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            name,
            marks=[
                cases.needs_bug(name),
                *[pytest.mark.slow] * name.startswith(("backward", "lower", "cpp")),
            ],
        )
        for name in FAULTS
    ],
)
def test_the_line_and_the_module_are_found(kernel, name):
    kernel.run(BLOCKS).check()
    planted = kernel.run(FAULT.format("\n".join(f"        {line}" for line in FAULTS[name]))).check()
    kernel.run(MODEL).check()
    training = name.startswith("backward")
    kernel.run(
        f"%%inductor_compile\ntorch._dynamo.reset()\nwith torch.set_grad_enabled({training}):\n"
        "    loss = torch.compile(Model(Fault()), fullgraph=True)(torch.randn(64, 8))\nloss.backward()"
    )
    failure = kernel.report()["failures"][0]
    first = failure["locations"][0]
    assert failure["stage"] in STAGES[name]
    assert (first["file"], first["line"], first["guess"]) == (f"In[{planted.count}]", 5, False)
    assert (first["source"], first["module"]) == (FAULTS[name][0], "encoder.layers.13.attn")


@cases.needs_bug("backward_avg_pool_short_kernel")
def test_a_fault_in_library_code_shows_the_users_call_first_and_then_the_library(kernel, tmp_path):
    installed = tmp_path / "site-packages"
    installed.mkdir()
    (installed / "pooling.py").write_text(
        "import torch\ndef pool(x):\n    return torch.nn.functional.avg_pool2d(x, [2])\n"
    )
    kernel.run(f"import sys, torch\nsys.path.append({str(installed)!r})\nfrom pooling import pool").check()
    defined = kernel.run("\n\ndef f(x):\n    return pool(x).sum()").check()
    kernel.run("%%inductor_compile\ntorch.compile(f)(torch.ones(1, 4, 4, requires_grad=True)).backward()")
    places = [(one["file"], one["line"]) for one in kernel.report()["failures"][0]["locations"]]
    assert places[:2] == [(f"In[{defined.count}]", 4), (str(installed / "pooling.py"), 3)]
