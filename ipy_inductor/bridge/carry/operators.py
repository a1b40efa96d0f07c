"""Reducers for operators. One that the worker lacks is defined there again, from what the kernel has."""

from __future__ import annotations

import dataclasses
import importlib
import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch._higher_order_ops import effects
from torch._library.custom_ops import OPDEFS, CustomOpDef
from torch._library.simple_registry import singleton as fake_registry

from ipy_inductor import user_code
from ipy_inductor.worker import link

from . import Uncarried

# Set by the job: calls an operator on fake tensors in the kernel.
call_in_kernel: Any = None
# The operators that we defined; each lasts as long as its owner.
_owners: dict[str, Any] = {}


@dataclasses.dataclass
class _Definition:
    name: str  # "namespace::name" or "namespace::name.overload"
    schema: str
    tags: list[str]
    is_custom_op: bool
    home: str | None  # an installed module that may define it
    shared_libraries: list[str]


def find(name: str) -> torch._ops.OpOverload:
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


def reduce_overload(
    op: torch._ops.OpOverload, builtin: frozenset[str] | None, runnable: bool
) -> tuple[Any, ...]:
    """With `runnable`, its real kernels and its derivative go too."""
    name = op.name()
    if builtin is None or name in builtin or not torch._C._dispatch_has_kernel(name):
        return find, (name,)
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
    parts = {"fake": fake, "effect": effects._get_effect(op), "runnable": runnable}
    if opdef and runnable:
        parts["kernels"] = {device: _users_kernel(kernel) for device, kernel in opdef._backend_fns.items()}
        parts["autograd"] = (opdef._backward_fn, opdef._setup_context_fn)
    # The functions come second, since they can mention the operator.
    return _define, (definition,), parts, None, None, _implement


def reduce_packet(packet: torch._ops.OpOverloadPacket, builtin: frozenset[str] | None) -> tuple[Any, ...]:
    overloads = [getattr(packet, name) for name in packet.overloads()]
    missing = [op for op in overloads if builtin is not None and op.name() not in builtin]
    return _packet, (packet._qualified_op_name, missing)


def reduce_higher_order(op: torch._ops.HigherOrderOperator) -> tuple[Any, ...]:
    # Torch gives the instances a module name that cannot be imported; their methods know the real one.
    home = inspect.unwrap(type(op).__call__).__module__
    if not home.startswith("torch."):
        raise Uncarried(f"the higher-order operator {op.name()} is defined outside torch")
    return _higher_order, (home, op.name())


def reduce_custom_op(opdef: CustomOpDef) -> tuple[Any, ...]:
    return _custom_op, (opdef._opoverload,)


def reduce_namespace(namespace: Any) -> tuple[Any, ...]:
    return (_all_operators, ()) if namespace is torch.ops else (getattr, (torch.ops, namespace.name))


def is_collective(target: Any) -> bool:
    namespace = str(getattr(target, "namespace", ""))
    return "c10d" in namespace or namespace == "symm_mem"


def has_effects(op: torch._ops.OpOverload) -> bool:
    """It says so, or it neither returns nor changes anything and so can only be called for an effect."""
    return effects._get_effect(op) is not None or not (op._schema.returns or op._schema.is_mutable)


def _installed_module(function: Any) -> str | None:
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    file = getattr(module, "__file__", None)
    return module.__name__ if module and file and not user_code.is_user(file) else None


def _users_kernel(wrapper: Callable[..., Any]) -> Callable[..., Any]:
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
            _owners[name] = CustomOpDef(namespace, short_name, schema, _no_kernel, tags)
        else:
            _owners[name] = torch.library.Library(namespace, "FRAGMENT")
            _owners[name].define(definition.schema, tags=tags)
    return find(name)


def _implement(op: torch._ops.OpOverload, parts: dict[str, Any]) -> None:
    name = op.name()
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    if parts["effect"] is not None and effects._get_effect(op) is None:
        effects._register_effectful_op(op, parts["effect"])
    if opdef := OPDEFS.get(name):
        if parts["fake"]:
            opdef.register_fake(parts["fake"])
        if name in _owners:
            for device, kernel in parts.get("kernels", {None: _no_kernel}).items():
                opdef.register_kernel(device, kernel)
            backward, setup_context = parts.get("autograd", (None, None))
            if backward:
                opdef.register_autograd(backward, setup_context=setup_context)
        return
    if not (has_kernel(name, "Meta") or has_kernel(name, "CompositeImplicitAutograd")):
        # A kernel registered with `Library.impl` is out of Python's reach, so the kernel process calls it.
        torch.library.register_fake(
            name, parts["fake"] or (lambda *args, **kwargs: call_in_kernel(op, args, kwargs))
        )
    if name in _owners:
        if parts["runnable"]:
            raise Uncarried(f"the custom operator {name} can only run in the kernel")
        if not has_kernel(name, "CompositeExplicitAutograd"):
            _owners[name].impl(op, _no_kernel, "CompositeExplicitAutograd")


def _no_kernel(*args: Any, **kwargs: Any) -> Any:
    raise Uncarried("the compiler ran a custom operator on real tensors")


def _packet(name: str, defined_first: list[Any]) -> torch._ops.OpOverloadPacket:
    namespace, _, packet = name.partition("::")
    return getattr(getattr(torch.ops, namespace), packet)


def _higher_order(home: str, name: str) -> torch._ops.HigherOrderOperator:
    importlib.import_module(home)
    return torch._ops._higher_order_ops[name]


def _custom_op(op: torch._ops.OpOverload) -> CustomOpDef:
    return OPDEFS[op.name()]


def _all_operators() -> Any:
    return torch.ops
