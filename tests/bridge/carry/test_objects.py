"""A replay's copies act as the originals do, harm nothing, and say so where they cannot stand in."""

import contextlib
import pathlib

import pytest
import torch
from support.cases import captured, execute
from support.copies import result_in_worker
from support.marks import slow_except

import ipy_inductor
from ipy_inductor.bridge.carry import Uncarried

# What to make, and source whose `result` must be the same on the copies as on the originals.
ALIKE = {
    "locks and their like": (
        """
import contextvars, functools, logging, queue, threading, weakref
class Net(nn.Module):
    pass
net, scale = Net(), contextvars.ContextVar("scale")
net.lock, net.event, net.local, net.items = threading.Lock(), threading.Event(), threading.local(), queue.Queue()
net.log, net.me, net.proxy = logging.getLogger("train"), weakref.ref(net), weakref.proxy(net)
net.table, net.local.depth = weakref.WeakValueDictionary(net=net), 3
net.items.put(4), scale.set(5)
@functools.lru_cache
def twice(n):
    return 2 * n
""",
        """
with net.lock:
    net.event.set()
result = [net.event.wait(), net.local.depth, net.items.get(), scale.get(), twice(3)]
result += [net.log is logging.getLogger("train"), net.me() is net, net.table["net"] is net, net.proxy.lock is net.lock]
""",
    ),
    "a progress bar": (
        "import tqdm\nbar = tqdm.tqdm(range(3), mininterval=0)\nbar.update(1)",
        "bar.update(1), bar.set_postfix(loss=1)\nresult = bar.n, list(bar)",
    ),
    "parametrized modules": (
        """
from torch.nn.utils import parametrizations
class Own(nn.Linear):
    pass
wrappers = (parametrizations.weight_norm, parametrizations.spectral_norm, nn.utils.weight_norm, nn.utils.spectral_norm)
model = nn.Sequential(*(wrap(kind(2, 2)) for wrap in wrappers for kind in (nn.Linear, Own)))
model.append(copy.deepcopy(model[0]))
""",
        """
output = model(x)
output.sum().backward()
result = output.detach(), [one.grad for one in model.parameters()], model.state_dict(), isinstance(model[1], Own)
result += (torch.compile(model, backend="eager", fullgraph=True)(x).detach(),)
""",
    ),
    "an optimizer, its scheduler and hooks": (
        """
model, seen = nn.Linear(2, 2), []
opt = torch.optim.AdamW(model.parameters())
scheduler = torch.optim.lr_scheduler.LambdaLR(opt, lambda step: 0.5**step)
opt.register_step_post_hook(lambda *_: seen.append(1))
handle = model.register_forward_hook(lambda module, args, output: output * 3)
model.weight.register_hook(lambda gradient: -gradient)
model.bias.register_post_accumulate_grad_hook(lambda _: seen.append(2))
def step():
    model(x).sum().backward(), opt.step(), scheduler.step()
step()
""",
        """
import warnings
with warnings.catch_warnings():
    warnings.simplefilter("error")
    step(), handle.remove(), step()
result = model.state_dict(), model.weight.grad, seen, scheduler.get_last_lr()
""",
    ),
    "tensor subclasses": (
        """
from torch.testing._internal.two_tensor import TwoTensor
class Tagged(torch.Tensor):
    pass
class Scaled(nn.Parameter):
    pass
tagged, scaled, two = x.as_subclass(Tagged), Scaled(x.clone()), nn.Parameter(TwoTensor(x, x * 2))
tagged.tag, scaled.scale, lazy = 7, 8, nn.LazyLinear(3)
""",
        """
x.add_(1), (two * scaled).sum().backward()
result = [type(tagged + 1) is Tagged, tagged.tag, tagged.tolist(), type(scaled) is Scaled, scaled.scale]
result += [isinstance(two, nn.Parameter), two.grad.b, two.a.detach(), lazy(x).shape]
""",
    ),
    "other layouts": (
        """
rows = [torch.ones(1, 2), torch.ones(3, 2)]
jagged, nested = torch.nested.nested_tensor(rows, layout=torch.jagged), torch.nested.nested_tensor(rows)
doubled, sparse, compressed = jagged * 2, nn.Parameter(x.to_sparse()), x.to_sparse_csr()
quantized = torch.quantize_per_tensor(x, 0.1, 0, torch.qint8)
layer = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(2, 2)))
""",
        """
torch.sparse.mm(sparse, x).sum().backward()
result = [(jagged + doubled).unbind(), nested.unbind(), sparse.grad.to_dense(), compressed @ x]
result += [isinstance(sparse, nn.Parameter), quantized.dequantize(), layer(x)]
""",
    ),
    "a computed tensor": (
        "hidden = nn.Linear(2, 2)(x)",
        "hidden += 1\nresult = hidden.is_leaf, hidden.requires_grad, hidden.detach()",
    ),
    "the limits of a dtype": ("limits = torch.finfo(torch.half)", "result = limits.max"),
    "generators of numbers": (
        "own, default = torch.Generator().manual_seed(3), torch.default_generator\ntorch.rand(1, generator=own)",
        "result = torch.rand(2, generator=own), default is torch.default_generator",
    ),
    "a model compiled in place": (
        """
def doubling(graph, inputs):
    return lambda *values: [one * 2 for one in graph(*values)]
class Net(nn.Module):
    def forward(self, x):
        return x + 1
model = Net()
model.compile(backend=doubling)
""",
        "result = model(x), model.forward(x)",
    ),
    "an exported program": (
        """
model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).eval()
program = torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
unlifted = program.module()
""",
        """
modules = program.module(), unlifted, program.run_decompositions().module()
result = [one(x.repeat(2, 1)).detach() for one in modules]
""",
    ),
    "a scripted module": (
        "model = torch.jit.trace(nn.Linear(2, 2), x)",
        "result = model(x).detach()",
    ),
    "a loader with live workers": (
        """
loader = torch.utils.data.DataLoader(range(4), batch_size=2, num_workers=1, persistent_workers=True)
batches = iter(loader)
""",
        "result = list(loader)",
    ),
    "wav2vec2": (
        """
import transformers
sizes = dict(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8, conv_dim=(4,) * 7)
config = transformers.Wav2Vec2Config(**sizes, num_conv_pos_embeddings=4, num_conv_pos_embedding_groups=2)
model = transformers.Wav2Vec2Model(config).eval()
""",
        "result = model(torch.ones(1, 800)).last_hidden_state.detach()",
    ),
    "a LoRA model": (
        """
import peft, transformers
model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2, vocab_size=9))
model = peft.get_peft_model(model, peft.LoraConfig(init_lora_weights=False, task_type="CAUSAL_LM")).eval()
""",
        "result = model(torch.arange(4)[None]).logits.detach()",
    ),
}
PRELUDE = "import copy, torch\nfrom torch import nn\nx = torch.tensor([[1.0, 2.0], [3.0, 5.0]])\n"
UNCOPIABLE = """
import gzip, io, socket, subprocess, sys, threading
class Fussy:
    def __init__(self):
        self.size = 1
    def __setstate__(self, state):
        raise OSError("no device")
class Net(nn.Module):
    def forward(self, x):
        return x * 2 if self.numbers is not None and self.things[0] else x
net, done = Net(), threading.Event()
net.numbers, net.link, net.fussy = (n for n in range(3)), socket.socket(), Fussy()
net.things, net.send = [threading.Thread(target=done.wait)], net.link.send
net.child = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
net.things[0].start()
net.archive = gzip.open(io.BytesIO(), "wb")
"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "kind",
    slow_except(
        ALIKE, "locks and their like", "parametrized modules", "an optimizer, its scheduler and hooks"
    ),
)
def test_a_copy_acts_as_the_original_does(kind):
    setup, source = ALIKE[kind]
    namespace = execute(PRELUDE + setup)
    found = result_in_worker(source, namespace)
    torch.testing.assert_close(found, execute(source, namespace)["result"])


def test_the_default_device_comes_along():
    with torch.device("meta"):
        assert result_in_worker("import torch\nresult = torch.ones(1).is_meta", {}) is True
    assert result_in_worker("import torch\nresult = torch.ones(1).is_meta", {}) is False


@pytest.fixture(scope="module")
def uncopiable():
    namespace = execute(PRELUDE + UNCOPIABLE)
    yield namespace
    namespace["done"].set()
    namespace["net"].link.close()
    assert namespace["net"].child.poll() is None
    namespace["net"].child.communicate(b"\n")


def test_what_the_code_does_not_use_need_not_be_copied(uncopiable):
    source = "result = net(x), torch.compile(net, backend='eager', fullgraph=True)(x)"
    torch.testing.assert_close(result_in_worker(source, uncopiable), (uncopiable["x"] * 2,) * 2)


USES = {
    "next(net.numbers)": "`numbers`, a generator",
    "torch.compile(lambda x: x + next(net.numbers), backend='eager', fullgraph=True)(x)": "`numbers`, a generator",
    "torch.compile(lambda x: x + net.link.fileno(), backend='eager', fullgraph=True)(x)": "`link`, a socket",
    "net.things[0].join()": "`things`, a Thread",
    "net.child.kill()": "`child`, a Popen",
    "net.fussy.size": "a Fussy .*no device",
    "net.send(b'')": "a socket",
}


@pytest.mark.parametrize("use", slow_except(USES, *list(USES)[:2]))
def test_a_use_of_it_ends_the_job_even_if_the_error_is_caught(uncopiable, use):
    with pytest.raises(Uncarried, match=USES[use]):
        result_in_worker(f"try:\n    {use}\nexcept Exception:\n    pass", uncopiable)


def test_files_are_read_where_they_were_and_never_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("data", "log", "both"):
        pathlib.Path(name).write_text("one\ntwo\n")
    namespace = execute("""
import csv, logging, os, sys
text, binary = open("data"), open("data", "rb")
log, both, closed = open("log", "a"), open("both", "r+b"), open("new", "w")
text.readline(), binary.read(2), log.write("three\\n"), closed.close()
table, handler, out = csv.writer(log), logging.FileHandler("log", "w", delay=True), sys.stdout
""")
    source = """
table.writerow([1]), log.flush(), os.fsync(log.fileno()), both.write(b"x"), both.close()
handler.handle(logging.makeLogRecord({}))
result = text.read(), binary.read(), log.name, log.mode, closed.closed, out is sys.stdout
"""
    with contextlib.ExitStack() as stack:
        for name in ("text", "binary", "log", "both"):
            stack.enter_context(namespace[name])
        assert result_in_worker(source, namespace) == ("two\n", b"e\ntwo\n", "log", "a", True, True)
        with pytest.raises(Uncarried, match="reads 'both'"):
            result_in_worker("both.read()", namespace)
        assert {pathlib.Path(name).read_text() for name in ("data", "log", "both")} == {"one\ntwo\n"}


@pytest.mark.parametrize("holder", ["a replay", "a pass"])
def test_a_copy_is_never_finalized(holder, tmp_path):
    mark = tmp_path / "finalized"
    namespace = execute(f"""
import gc, torch
class Run:
    def __init__(self):
        self.path = {str(mark)!r}
    def __del__(self):
        open(self.path, "w").close()
run = Run()
def look(graph):
    run.path
""")
    if holder == "a replay":
        result_in_worker("del run\ngc.collect()", namespace)
    else:
        source = "with torch._inductor.config.patch(post_grad_custom_post_pass=look):\n"
        source += "    torch.compile(lambda x: x.t())(torch.ones(2, 3))"
        assert captured(source, namespace, isolation="require", trial="off")[1] is None
    assert not mark.exists()


SEARCHED = """
import threading, torch
class Net(torch.nn.Module):
    def forward(self, x):
        print("step")
        return x * self.scale()
net = Net()
net.lock, net.numbers = threading.Lock(), (n for n in range(9))
net.scale = {scale}
net.compile(backend="eager")
net(torch.ones(2))
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_used", [False, True])
def test_a_search_is_stopped_only_by_what_the_code_uses(is_used):
    with ipy_inductor.capture() as report:
        execute(SEARCHED.format(scale="lambda: next(net.numbers)" if is_used else "lambda: 2"))
    report.fix()
    finding = report.findings[0]
    assert (not finding["workarounds"], "`numbers`, a generator" in finding["fix_note"]) == (is_used, is_used)
