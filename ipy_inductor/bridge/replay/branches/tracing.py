"""Find the ATen operators of some statements, on fake tensors, without running them.

Dynamo reads the statements, and our backend ends the compile before any of its effects is applied.
"""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import logging
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch._dynamo
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables.base import AttributeMutationExisting, ValueMutationExisting
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from . import syntax
from .operators import Operator, tensors_in
from .scope import Scope, storage_of

NUMPY = "numpy"  # stands for an array or a scalar of NumPy's, which Dynamo traces as a tensor
_SETTINGS = {
    "disable": False,
    "suppress_errors": False,
    "specialize_float": True,
    "capture_scalar_outputs": True,
    "capture_dynamic_output_shape_ops": True,
    # A side that logs has an effect, even if an earlier cure has told Dynamo to overlook it.
    "reorderable_logging_functions": set(),
    "ignore_logging_functions": set(),
    "ignore_logger_methods": set(),
}


class Part(NamedTuple):
    """From one mark to the next."""

    values: dict[str, Any]  # by their code
    operators: list[Operator]

    @property
    def writes(self) -> list[torch.Tensor]:
        """To tensors that it did not make."""
        made: set[int] = set()
        found = []
        for operator in self.operators:
            found += [one for one in operator.written if storage_of(one) not in made]
            given = [] if operator.name == "lift_fresh" else operator.inputs
            made |= set(map(storage_of, operator.results)) - set(map(storage_of, given))
        return found

    @property
    def is_random(self) -> bool:
        return any(one.is_random for one in self.operators)

    @property
    def can_raise(self) -> bool:
        return any(one.can_raise for one in self.operators)

    @property
    def keeps_zero_gradients(self) -> bool:
        return all(one.keeps_zero_gradients for one in self.operators)


@dataclasses.dataclass
class Trace:
    parts: dict[str, Part]
    inputs: list[tuple[torch.Tensor, torch.Tensor]]  # each fake tensor, and the live one that it stands for
    has_python_effects: bool

    def __getitem__(self, label: str) -> Part:
        return self.parts[label]


def mark(label: str, values: Sequence[str] = ()) -> str:
    """The statement that ends a part, and notes these values. A string stands for all but tensors, numbers and None."""
    return f"_mark_({label!r}, {tuple(values)!r}, [{', '.join(values)}])"


def trace(
    scope: Scope, text: str, changed: Mapping[str, Any] | None = None, *, symbolic: bool = False
) -> Trace | None:
    """None if the statements raise, or Dynamo cannot follow them. Every float tensor has a gradient."""
    body = scope.parse(text)
    names = [name for name in syntax.read(body) if name in scope.values]
    arguments = [{**scope.values, **(changed or {})}[name] for name in names]
    found: list[Trace] = []
    settings = {key: value for key, value in _SETTINGS.items() if hasattr(torch._dynamo.config, key)}
    with (
        _quietly(),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch._dynamo.config.patch(settings),
        torch.compiler.set_stance("default"),
    ):
        stand_ins = [
            _stand_in(one, symbolic and scope.is_data(name))
            for name, one in zip(names, arguments, strict=True)
        ]
        live = {id(one): scope.values[name] for name, one in zip(names, stand_ins, strict=True)}
        backend = functools.partial(_record, found, live)
        try:
            function = _function(body, names, scope.class_name)
            torch._dynamo.optimize(backend, nopython=True, dynamic=False)(function)(*stand_ins)
        except Exception:
            return found[0] if found else None
    return None


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Many traces are meant to fail, and torch logs a traceback for each."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def _function(body: syntax.Block, names: list[str], class_name: str) -> Callable[..., Any]:
    """In a class of this name, so that private attributes are spelled as they are in the user's."""
    plain = {name: name.replace(".", "_dot_") for name in [*names, *syntax.assigned(body)]}
    (function,) = syntax.parse(
        f"def traced({', '.join(plain[name] for name in names)}):\n    _only_traced_(_torch_)"
    )
    assert isinstance(function, ast.FunctionDef)
    function.body += [syntax.renamed(statement, plain) for statement in body]
    namespace: dict[str, Any] = {
        "torch": torch,
        "_torch_": torch,
        "_mark_": _mark,
        "_only_traced_": _only_traced,
    }
    source = f"class {class_name}:\n{textwrap.indent(syntax.code([function]), '    ')}"
    exec(compile(source, "<a branch>", "exec"), namespace)
    traced: Callable[..., Any] = namespace.pop(class_name).traced
    return traced


def _only_traced(module: Any) -> None:
    """It is given torch since Dynamo skips a function that has no tensors and does not name it."""
    if not module.compiler.is_dynamo_compiling():
        raise RuntimeError("Dynamo is switched off, and a side must never run")


def _mark(label: str, codes: tuple[str, ...], values: list[Any]) -> None:
    _marked(label, codes, [_plain(one) for one in values])


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, (torch.Tensor, int, float)):
        return value
    return NUMPY if type(value).__module__ == "numpy" else "other"


@torch.compiler.allow_in_graph
def _marked(label: str, codes: tuple[str, ...], values: list[Any]) -> torch.Tensor:
    return torch.empty(0)


def _stand_in(value: Any, symbolic: bool) -> Any:
    if type(value) not in (torch.Tensor, torch.nn.Parameter) or value.layout != torch.strided:
        return value
    tensor = torch.empty_like(value)
    if tensor.is_floating_point() or tensor.is_complex():
        tensor = tensor.requires_grad_().clone()  # a leaf could not be written to
    for dimension in range(tensor.dim()) if symbolic else ():
        torch._dynamo.maybe_mark_dynamic(tensor, dimension)
    return tensor


def _record(found: list[Trace], live: dict[int, Any], graph: torch.fx.GraphModule, given: list[Any]) -> None:
    output = InstructionTranslator.current_tx().output
    changed = [one.mutation_type for one in output.side_effects._get_modified_vars()]
    mutates = any(isinstance(one, (AttributeMutationExisting, ValueMutationExisting)) for one in changed)
    fakes = [node.meta["example_value"] for node in graph.graph.find_nodes(op="placeholder")]
    recorder = _Recorder()
    # A backend is given a fake mode of its own, to which these do not belong.
    mode = next((one.fake_mode for one in tensors_in(fakes)), output.fake_mode)
    with mode, mode.shape_env.ignore_fresh_unbacked_symbols(), enable_python_dispatcher(), recorder:
        fakes = [_afresh(one, real) for one, real in zip(fakes, given, strict=True)]
        recorder.operators = []
        _Interpreter(graph, recorder).run(*fakes)
    pairs = zip(fakes, given, strict=True)
    inputs = [(fake, live.get(id(real), real)) for fake, real in pairs if isinstance(fake, torch.Tensor)]
    has_effects = mutates or bool(output.random_calls or output.side_effects.tensor_hooks)
    found.append(Trace(recorder.parts, inputs, has_effects))
    raise InterruptedError


def _afresh(fake: Any, real: Any) -> Any:
    """Without the history that Dynamo's own pass has given it."""
    if not isinstance(fake, torch.Tensor):
        return fake
    return fake.detach().requires_grad_(getattr(real, "requires_grad", False)).clone()


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.parts: dict[str, Part] = {}
        self.operators: list[Operator] = []

    def __torch_dispatch__(self, overload: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = overload(*args, **(kwargs or {}))
        is_question = overload.namespace == "prim" or overload.__name__.startswith(("sym_", "is_contiguous"))
        if not is_question:
            names = [one.name for one in overload._schema.arguments]
            arguments = {**dict(zip(names, args, strict=False)), **(kwargs or {})}
            self.operators.append(Operator(overload, arguments, tensors_in(result)))
            if self.operators[-1].picks_from_nothing:
                raise IndexError("a real tensor would have raised")
        return result


class _Interpreter(torch.fx.Interpreter):
    def __init__(self, graph: torch.fx.GraphModule, recorder: _Recorder) -> None:
        super().__init__(graph)
        self._recorder = recorder

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is _marked:
            label, codes, values = args
            self._recorder.parts[label] = Part(
                dict(zip(codes, values, strict=True)), self._recorder.operators
            )
            self._recorder.operators = []
            return None
        if target is torch.ops.higher_order.cond:  # either side may run
            condition, *sides, operands = args
            one, other = (_Interpreter(side, self._recorder).run(*operands) for side in sides)
            return pytree.tree_map(functools.partial(torch.where, torch.as_tensor(condition)), one, other)
        return super().call_function(target, args, kwargs)
