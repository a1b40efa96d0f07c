"""Fix, profile and tune on a GPU, each in a real kernel."""

import json

import pytest
from support import commands, notebooks

pytestmark = pytest.mark.cuda

GATED = """\
import torch
class Gated(torch.nn.Module):
    def __init__(self, width, depth):
        super().__init__()
        self.layers = torch.nn.Sequential(*[torch.nn.Linear(width, width, device="cuda") for _ in range(depth)])
    def forward(self, x):
        x = self.layers(x).tanh()
        if x.norm() > 1:
            x = x * 0.5
        return x
"""
FILLING = f"""{GATED}
width = 16384
model = Gated(width, int(torch.cuda.mem_get_info()[0] * 0.6) // (4 * width * width))
x = torch.randn(4, width, device="cuda")
"""
INFERENCE = "with torch.no_grad():\n    y = torch.compile(model, fullgraph=True)(x)"


def fixed(kernel, setup, cell):
    kernel.run(setup).check()
    assert not kernel.run(f"%%inductor_compile\n{cell}").ok
    kernel.run("%inductor_fix --budget 280").check()
    failure = kernel.report()["failures"][0]
    assert failure["workarounds"], (failure["fix_note"], failure["attempts"])
    return failure["workarounds"][0]


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_branch_edit_is_proven_in_the_users_mode(mode):
    setup = f"{GATED}model, x = Gated(1024, 2), torch.randn(4, 1024, device='cuda')"
    cell = f"""\
fast = torch.compile(model, fullgraph=True, mode={mode!r})
for _ in range(4):
    model.zero_grad()
    fast(x).sum().backward()"""
    with notebooks.fresh_kernel() as kernel:
        workaround = fixed(kernel, setup, cell)
        assert "torch.where" in workaround["title"] and workaround["replayed"] == "cell"
        assert "4 gradients" in workaround["cost"] and "without CUDA graphs" not in workaround["cost"]
        notebooks.apply(kernel, workaround)
        assert kernel.report()["graph_breaks"] == []


LAYER = """\
import torch
model = torch.nn.TransformerEncoderLayer(256, 4, 1024, dropout=0.0, batch_first=True, device="cuda")
x = torch.randn(8, 64, 256, device="cuda")
"""


def test_the_profile_has_the_triton_kernels_and_the_peak_memory():
    cell = "%%inductor_compile\nfast = torch.compile(model)\nfor _ in range(4):\n    fast(x).sum().backward()"
    with notebooks.fresh_kernel() as kernel:
        kernel.run(LAYER).check()
        kernel.run(cell).check()
        shown = kernel.run("%inductor_profile --budget 280").check().shown[-1]
        profile = kernel.report()["profile"]
    print(shown)
    assert profile and profile["cell"]["eager_seconds"] > 0 < profile["cell"]["compiled_seconds"], shown
    assert any(one["name"].startswith("triton_") and one["seconds"] > 0 for one in profile["kernels"])
    assert "memory" in shown


def test_the_tuner_offers_cuda_graphs_for_many_small_kernels():
    setup = """\
import torch
layers = [torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh()) for _ in range(20)]
model, x = torch.nn.Sequential(*layers).cuda(), torch.randn(8, 64, device="cuda")
"""
    cell = "%%inductor_compile\nfast = torch.compile(model)\nwith torch.no_grad():\n    y = fast(x)"
    with notebooks.fresh_kernel() as kernel:
        kernel.run(setup).check()
        kernel.run(cell).check()
        shown = kernel.run("%inductor_tune --budget 200").check().shown[-1]
        tuning = kernel.report()["tuning"]
        print(shown)
        assert any("CUDA graphs" in row["title"] and row["seconds"] for row in tuning["rows"]), shown
        notebooks.apply(kernel, tuning["workarounds"][0])
        assert kernel.evaluate("torch.allclose(y, model(x), atol=1e-3)")


@pytest.mark.whole_gpu
def test_a_model_that_fills_most_of_the_gpu_gets_its_workaround():
    with notebooks.fresh_kernel() as kernel:
        workaround = fixed(kernel, FILLING, INFERENCE)
        assert "torch.where" in workaround["title"] and "no room for copies" in workaround["cost"]
        notebooks.apply(kernel, workaround)
        assert kernel.evaluate("torch.allclose(y, model(x), atol=1e-4)")


@pytest.mark.whole_gpu
def test_the_command_searches_such_a_model_with_its_own_weights(tmp_path):
    (tmp_path / "large.py").write_text(FILLING + INFERENCE)
    result = commands.python(*commands.COMMAND, "--fix", "--save", "out.json", "large.py", cwd=tmp_path)
    failure = json.loads((tmp_path / "out.json").read_text())["failures"][0]
    assert failure["workarounds"], result.stderr
    assert failure["workarounds"][0]["replayed"] == "script"
    assert "no room" not in failure["workarounds"][0]["cost"]
