"""A kept call holds no model that the user deletes, and keeps one that nothing else holds."""

import contextlib
import copy
import gc
import weakref

import pytest
import torch
from support import cases
from support.marks import slow_except

import ipy_inductor
from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.recording.calls import call_list

SETUP = """
import collections, dataclasses, functools, torch
compile = functools.partial(torch.compile, backend="eager")
x = torch.ones(2, 2)
def new_model():
    return torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
def trained():
    model = new_model()
    opt = torch.optim.Adam(model.parameters())
    model(x).sum().backward()
    opt.step()
    return model, opt
def step(model, opt=None, x=x):
    return model(x)
def closed_over(model):
    return lambda x: model(x)
@dataclasses.dataclass
class Trainer:
    model: object
    def step(self, x):
        return self.model(x)
model, opt = trained()
"""
CALLS = {
    "a bound method": "compile(model.forward)(x)",
    "with its optimizer": "compile(step)(model, opt, x)",
    "a keyword": "compile(step)(model=model)",
    "the optimizer's step": "compile(opt.step)()",
    "a part": "compile(model[0])(x)",
    "a list": "compile(lambda models: models[0](x))([model])",
    "a named dict": "model = {'net': model}\ncompile(lambda models: models['net'](x))(model)",
    "an ordered dict": "compile(lambda models: models['net'](x))(collections.OrderedDict(net=model))",
    "a partial": "compile(functools.partial(step, model))()",
    "a closure": "compile(closed_over(model))(x)",
    "a named closure": "model = closed_over(model)\ncompile(model)(x)",
    "a temporary object": "compile(Trainer(model).step)(x)",
    "a named object": "model = Trainer(model)\ncompile(model.step)(x)",
    "a temporary module": "compile(torch.nn.Sequential(model, torch.nn.Tanh()))(x)",
    "a temporary optimizer": "compile(step)(model, torch.optim.SGD(model.parameters()))",
    "its parameters": "compile(lambda weights: x @ weights[0])(list(model.parameters()))",
    "the wrapper": "model = compile(model)\nmodel(x)",
    "compiled in place": "model.compile(backend='eager')\ncompile(step)(model)",
}
FAILING_BACKEND = """
from torch._inductor import config
def give_up(graph):
    raise ValueError("no")
with config.patch(pre_grad_custom_pass=give_up, force_disable_caches=True):
    torch.compile({})
"""


def run(source, namespace):
    with (
        contextlib.suppress(torch._dynamo.exc.TorchDynamoException),
        ipy_inductor.capture(isolation="off") as report,
    ):
        cases.execute(source, namespace)
    return report


def tensors_of(namespace):
    model, opt = namespace["model"], namespace["opt"]
    state = [one for entry in opt.state.values() for one in entry.values()]
    return [weakref.ref(one) for one in (*model.parameters(), *model.buffers(), model[0].bias.grad, *state)]


def alive(references):
    gc.collect()
    return sum(reference() is not None for reference in references)


@pytest.mark.parametrize("kind", slow_except(CALLS, "a bound method", "with its optimizer", "a closure"))
def test_a_deleted_model_is_freed(kind):
    namespace = cases.execute(SETUP)
    tensors = tensors_of(namespace)
    call = run(CALLS[kind], namespace)._kept.calls[-1]
    target, (args, kwargs) = call.parts()
    target(*args, **kwargs)
    del target, args, kwargs, namespace["model"], namespace["opt"]
    assert alive(tensors) == 0
    with pytest.raises(Uncarried, match="deleted"):
        call.parts()


@pytest.mark.parametrize("call", slow_except(["step)(model, opt", "opt.step)("], "step)(model, opt"))
def test_so_is_one_that_failed(call):
    namespace = cases.execute(SETUP)
    tensors = tensors_of(namespace)
    report = run(FAILING_BACKEND.format(call), namespace)
    assert report.failed
    copy.deepcopy(report._kept.failed_graph.original)
    del namespace["model"], namespace["opt"]
    assert alive(tensors) == 0


@pytest.mark.parametrize(
    "source",
    [
        "compile(step)(model, opt)\ndel model, opt\nlook()",
        pytest.param("compile(step)(model, opt)\nmodel = opt = None\nlook()", marks=pytest.mark.slow),
        "def main():\n    net = globals().pop('model')\n    compile(net.forward)(x)\n"
        "    del net, globals()['opt']\n    look()\nmain()",
    ],
    ids=["global", "set to None", "local"],
)
def test_a_model_is_freed_in_the_cell_that_compiled_it(source):
    namespace, counts = cases.execute(SETUP), []
    tensors = tensors_of(namespace)
    namespace["look"] = lambda: counts.append(alive(tensors))
    run(source, namespace)
    assert counts == [0]


def test_of_many_large_temporaries_only_the_last_is_kept(monkeypatch):
    monkeypatch.setattr(call_list, "_MAX_BYTES", 30)
    source = "for size in (8, 9):\n    compile(lambda m, n=size: m.weight + n)(torch.nn.Linear(size, 2))"
    calls = run(source, cases.execute(SETUP))._kept.calls
    gc.collect()
    assert [call.holding.is_gone for call in calls] == [True, False]


@pytest.mark.parametrize(
    "source",
    ["compile(new_model().forward)(x)", "def main():\n    net = new_model()\n    compile(step)(net)\nmain()"],
    ids=["temporary", "local"],
)
def test_a_model_that_only_the_call_holds_is_kept(source):
    namespace = cases.execute(SETUP)
    call = run(source, namespace)._kept.calls[-1]
    del namespace["model"], namespace["opt"]
    gc.collect()
    target, (args, kwargs) = call.parts()
    assert target(*args, **kwargs).shape == (2, 2)
