"""From a failing export to one that works, in a real kernel."""

import pytest
from support import cases, notebooks

HEAD = "import dataclasses, io, torch\nfrom torch.export import Dim, export\ntorch.manual_seed(0)\n"
CLASSES = """\
@dataclasses.dataclass
class Batch:
    x: torch.Tensor

class Box:
    def __init__(self, value):
        self.value, self.count = value, 3

class Model(torch.nn.Linear):
    def forward(self, batch):
        return Box(super().forward(batch.x))

program = export(
    Model(3, 3),
    (Batch(torch.randn(1, 3)),),
    dynamic_shapes={"batch": [{0: Dim("rows")}]},
)
print(program, program.graph_signature, [node.op for node in program.graph.nodes])
torch.export.save(program.run_decompositions(), "model.pt2")
"""
BRANCH = """\
class Model(torch.nn.Module):
    def forward(self, x):
        if x.sum() > 0:
            return x.sin()
        return x.cos()

torch.export.save(export(Model(), (torch.randn(4),)), saved := io.BytesIO())
result = torch.export.load(saved).module()(-torch.ones(4))
"""
# Export takes a dynamic size for more than 1, so its program has only the second side.
WRONG_AT_SIZE_ONE = """\
class Model(torch.nn.Module):
    def forward(self, x):
        return x * 2 if x.shape[0] == 1 else x

export(Model(), (torch.randn(1, 3),), dynamic_shapes=({0: Dim("rows")},))
"""
MULTIPLES = """\
class Model(torch.nn.Module):
    def forward(self, x):
        return x.view(-1, 4).sum(1) if x.shape[0] % 4 == 0 else x

export(Model(), (torch.randn(16),), dynamic_shapes=({0: Dim("length", max=64)},))
"""
CACHE = """\
import transformers
config = transformers.LlamaConfig(
    vocab_size=32, hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2
)
program = export(transformers.LlamaForCausalLM(config).eval(), (torch.randint(32, (2, 5)),))
"""
MINI_LM = """\
import transformers
name = "sentence-transformers/all-MiniLM-L6-v2"
model = transformers.AutoModel.from_pretrained(name).eval()
tokenize = transformers.AutoTokenizer.from_pretrained(name)
example = dict(tokenize(["An example to export with."], return_tensors="pt"))
"""
PACKAGE = """\
batch, length = Dim("batch"), Dim("length")
program = export(model, (), example, dynamic_shapes={key: {0: batch, 1: length} for key in example})
served = torch._inductor.aoti_load_package(torch._inductor.aoti_compile_and_package(program))
"""


def searched(kernel, source, *, before="", budget=300):
    kernel.run(f"%reset -f\n{HEAD}{before}").check()
    assert not kernel.run(f"%%inductor_compile\n{source}").ok
    kernel.run(f"%inductor_fix --budget {budget}", timeout=budget + 60).check()
    failure = kernel.report()["failures"][0]
    assert "--fresh" not in failure["fix_note"]
    return failure


def applied(kernel, failure):
    assert failure["workarounds"], (failure["fix_note"], failure["attempts"])
    notebooks.apply(kernel, failure["workarounds"][0])
    return failure["workarounds"][0]


def reported(name):
    return (cases.DATA / "cases" / "reports" / f"{name}.py").read_text()


def test_an_example_is_widened_and_a_range_is_found(kernel):
    workaround = applied(kernel, searched(kernel, reported("export_limits_unknown")))
    assert "`length` is at most 32" in workaround["cost"] and not workaround["differs"]
    assert "[1, 1, 4]" in workaround["cost"] and "[2, 32, 4]" in workaround["cost"]
    kernel.run(
        "torch.manual_seed(0); eager = Embed()\n"
        "torch.testing.assert_close(result, [eager(torch.ones(b, n, 4)) for b, n in ((1, 5), (3, 20))])"
    ).check()


@pytest.mark.slow
def test_no_range_is_offered_that_leaves_out_a_size_that_the_cell_calls(kernel):
    assert searched(kernel, reported("export_pad_if_needed"))["workarounds"] == []


@pytest.mark.slow
def test_a_program_that_is_never_called_is_still_compared(kernel):
    failure = searched(kernel, WRONG_AT_SIZE_ONE)
    assert failure["workarounds"] == []
    assert "for inputs of shape [1, 3]" in failure["attempts"][0]["outcome"]


@pytest.mark.slow
def test_sizes_that_only_the_program_refuses_are_a_difference(kernel):
    workaround = applied(kernel, searched(kernel, MULTIPLES))
    assert "a multiple of 4" in " ".join(workaround["differs"])


@pytest.mark.slow
def test_a_dimension_that_is_pinned_says_so(kernel):
    source = MULTIPLES.replace("x.view(-1, 4).sum(1) if x.shape[0] % 4 == 0 else x", "x.view(16)")
    assert "it no longer is: it is always 16" in applied(kernel, searched(kernel, source))["differs"][0]


@pytest.mark.slow
def test_classes_of_inputs_and_outputs_are_registered(kernel, tmp_path):
    workaround = applied(
        kernel, searched(kernel, CLASSES.replace('"model.pt2"', repr(str(tmp_path / "model.pt2"))))
    )
    assert workaround["title"].startswith("Register `Batch` and `Box`")
    assert "`count`" not in workaround["cost"]  # it is an output's
    kernel.run("assert program.module()(Batch(torch.ones(7, 3))).value.shape == (7, 3)").check()


@pytest.mark.slow
def test_a_branch_is_edited_as_for_torch_compile(kernel):
    applied(kernel, searched(kernel, BRANCH))
    kernel.run("torch.testing.assert_close(result, (-torch.ones(4)).cos())").check()


@pytest.mark.slow
def test_a_language_models_cache_is_registered(kernel):
    pytest.importorskip("transformers")
    assert "`DynamicCache`" in applied(kernel, searched(kernel, CACHE))["title"]


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_minilm_goes_from_a_failing_export_to_a_package(kernel):
    pytest.importorskip("transformers")
    workaround = applied(kernel, searched(kernel, PACKAGE, before=MINI_LM, budget=900))
    assert "`length` is at most 512" in workaround["cost"]
    kernel.run(
        "for texts in (['One.'], ['A longer one, to be padded to.', 'Two words', 'And a third']):\n"
        "    given = dict(tokenize(texts, return_tensors='pt', padding=True))\n"
        "    got, want = (one(**given).last_hidden_state for one in (served, model))\n"
        "    torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-4)"
    ).check()


@pytest.mark.slow
def test_a_class_that_the_cell_does_not_name_is_registered(kernel):
    before = """\
class Batch:
    def __init__(self, x):
        self.x, self.scale = x, 2.0
class Model(torch.nn.Module):
    def forward(self, batch):
        return batch.x * batch.scale
batch = Batch(torch.ones(3))
"""
    workaround = applied(kernel, searched(kernel, "program = export(Model(), (batch,))", before=before))
    assert "at its example's value: `scale`." in workaround["cost"]
    assert kernel.evaluate("program.module()(Batch(torch.zeros(3))).tolist()") == [0, 0, 0]
