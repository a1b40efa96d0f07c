"""Reducers for operators. One that the worker lacks is defined there again, from what the kernel has."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import NoReturn

import torch
from torch._higher_order_ops import effects
from torch._library.custom_ops import OPDEFS, CustomOpDef
from torch._library.simple_registry import singleton as fake_registry

from ipy_inductor import user_code
from ipy_inductor.worker import link

from . import Uncarried
from .reducing import Reduced, made_by

_DEFINED_LATE = ("inductor", "prims", "rngprims")

Function = Callable[..., object]
# Calls an operator on fake tensors in the kernel.
AskKernel = Callable[[torch._ops.OpOverload, tuple[object, ...], dict[str, object]], object]


@dataclasses.dataclass
class _ThisWorker:
    # Each operator that we defined lasts as long as its owner.
    owners: dict[str, CustomOpDef | torch.library.Library] = dataclasses.field(default_factory=dict)
    ask_kernel: AskKernel | None = None


_worker = _ThisWorker()


@contextlib.contextmanager
def asking_kernel(function: AskKernel) -> Iterator[None]:
    """For the length of a job: how to reach the fake implementations that only the kernel has."""
    _worker.ask_kernel = function
    try:
        yield
    finally:
        _worker.ask_kernel = None


@dataclasses.dataclass
class _Definition:
    name: str  # "namespace::name" or "namespace::name.overload"
    schema: str
    tags: list[str]
    is_custom_op: bool
    home: str | None  # an installed module that may define it
    shared_libraries: list[str]


@dataclasses.dataclass
class _Implementation:
    fake: Function | None
    effect: effects.EffectType | None
    runnable: bool
    kernels: dict[str | None, Function] | None = None  # by device type
    backward: Function | None = None
    setup_context: Function | None = None


def find(name: str) -> torch._ops.OpOverload:
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


def reduce_overload(op: torch._ops.OpOverload, builtin: frozenset[str] | None, runnable: bool) -> Reduced:
    """With `runnable`, its real kernels and its derivative go too."""
    name = op.name()
    if builtin is None or name in builtin or not torch._C._dispatch_has_kernel(name):
        return made_by(find, name)
    opdef = OPDEFS.get(name)
    registered = fake_registry.find(name).fake_impl.kernel
    fake = opdef._abstract_fn if opdef else registered.func if registered else None
    definition = _Definition(
        name,
        str(op._schema).partition("::")[2],
        [tag.name for tag in op.tags],
        opdef is not None,
        _installed_module(opdef._init_fn if opdef else fake),
        sorted(torch.ops.loaded_libraries),
    )
    parts = _Implementation(fake, effects._get_effect(op), runnable)
    if opdef and runnable:
        parts.kernels = {device: _users_kernel(kernel) for device, kernel in opdef._backend_fns.items()}
        parts.backward, parts.setup_context = opdef._backward_fn, opdef._setup_context_fn
    # The functions come second, since they can mention the operator.
    return made_by(_define, definition).then(_implement, parts)


def reduce_packet(packet: torch._ops.OpOverloadPacket, builtin: frozenset[str] | None) -> Reduced:
    overloads = [getattr(packet, name) for name in packet.overloads()]
    missing = [op for op in overloads if builtin is not None and op.name() not in builtin]
    return made_by(_packet, packet._qualified_op_name, missing)


def reduce_higher_order(op: torch._ops.HigherOrderOperator) -> Reduced:
    # Torch gives the instances a module name that cannot be imported; their methods know the real one.
    home = inspect.unwrap(type(op).__call__).__module__
    if not home.startswith("torch."):
        raise Uncarried(f"the higher-order operator {op.name()} is defined outside torch")
    return made_by(_higher_order, home, op.name())


def reduce_custom_op(opdef: CustomOpDef) -> Reduced:
    return made_by(_custom_op, opdef._opoverload)


def reduce_namespace(namespace: torch._ops._OpNamespace | torch._ops._Ops) -> Reduced:
    return (
        made_by(_all_operators) if namespace is torch.ops else Reduced(getattr, (torch.ops, namespace.name))
    )


def is_collective(target: torch.fx.node.Target) -> bool:
    namespace = str(getattr(target, "namespace", ""))
    return "c10d" in namespace or namespace == "symm_mem"


def is_custom(op: torch._ops.OpOverload, builtin: frozenset[str]) -> bool:
    """Whether it is not torch's own. `builtin` lacks those that torch defines only when they are first used."""
    if op.name() in builtin or not _exists(op.name()):
        return False
    opdef = OPDEFS.get(op.name())
    home = str(getattr(opdef._init_fn, "__module__", "")) if opdef else ""
    return not (home.startswith("torch.") or op.namespace in _DEFINED_LATE)


def has_effects(op: torch._ops.OpOverload) -> bool:
    """It says so, or it neither returns nor changes anything and so can only be called for an effect."""
    return effects._get_effect(op) is not None or not (op._schema.returns or op._schema.is_mutable)


def _installed_module(function: Function | None) -> str | None:
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    file = getattr(module, "__file__", None)
    return module.__name__ if module and file and not user_code.is_user(file) else None


def _users_kernel(wrapper: Function) -> Function:
    return inspect.getclosurevars(inspect.unwrap(wrapper)).nonlocals["fn"]  # type: ignore[no-any-return]


def _exists(name: str) -> bool:
    return bool(torch._C._dispatch_has_kernel(name))


def _define(definition: _Definition) -> torch._ops.OpOverload:
    link.retire()
    name = definition.name
    if definition.home and not _exists(name):
        importlib.import_module(definition.home)
    for path in definition.shared_libraries:
        if not _exists(name):
            torch.ops.load_library(path)
    if not _exists(name):
        namespace, _, short_name = name.partition("::")
        tags = [getattr(torch.Tag, tag) for tag in definition.tags]
        if definition.is_custom_op:
            schema = definition.schema.removeprefix(short_name)
            _worker.owners[name] = CustomOpDef(namespace, short_name, schema, _no_kernel, tags)
        else:
            _worker.owners[name] = torch.library.Library(namespace, "FRAGMENT")
            _worker.owners[name].define(definition.schema, tags=tags)
    return find(name)


def _implement(op: torch._ops.OpOverload, parts: _Implementation) -> None:
    name = op.name()
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    if parts.effect is not None and effects._get_effect(op) is None:
        effects._register_effectful_op(op, parts.effect)
    if opdef := OPDEFS.get(name):
        if parts.fake:
            opdef.register_fake(parts.fake)
        if name in _worker.owners:
            for device, kernel in (parts.kernels or {None: _no_kernel}).items():
                opdef.register_kernel(device, kernel)
            if parts.backward:
                opdef.register_autograd(parts.backward, setup_context=parts.setup_context)
        return
    if not (has_kernel(name, "Meta") or has_kernel(name, "CompositeImplicitAutograd")):
        # A kernel registered with `Library.impl` is out of Python's reach, so the kernel process calls it.
        torch.library.register_fake(
            name, parts.fake or (lambda *args, **kwargs: _fake_in_kernel(op, args, kwargs))
        )
    if name in _worker.owners:
        if parts.runnable:
            raise Uncarried(f"the custom operator {name} can only run in the kernel")
        if not has_kernel(name, "CompositeExplicitAutograd"):
            _worker.owners[name].impl(op, _no_kernel, "CompositeExplicitAutograd")


def _fake_in_kernel(op: torch._ops.OpOverload, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    assert _worker.ask_kernel, "no job is running"
    return _worker.ask_kernel(op, args, kwargs)


def _no_kernel(*args: object, **kwargs: object) -> NoReturn:
    raise Uncarried("the compiler ran a custom operator on real tensors")


def _packet(name: str, defined_first: list[torch._ops.OpOverload]) -> torch._ops.OpOverloadPacket:
    namespace, _, packet = name.partition("::")
    return getattr(getattr(torch.ops, namespace), packet)


def _higher_order(home: str, name: str) -> torch._ops.HigherOrderOperator:
    importlib.import_module(home)
    return torch._ops._higher_order_ops[name]


def _custom_op(op: torch._ops.OpOverload) -> CustomOpDef:
    return OPDEFS[op.name()]


def _all_operators() -> torch._ops._Ops:
    return torch.ops
