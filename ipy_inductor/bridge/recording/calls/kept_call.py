"""A call of compiled code, kept so that a worker can make it again.

It is read from the frame of torch's wrapper while that compiles, so nothing stays on the path of later calls.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ipy_inductor import user_code
from ipy_inductor.bridge.carry import config
from ipy_inductor.bridge.carry.process import TorchModes
from ipy_inductor.bridge.carry.storages import storage_bytes
from ipy_inductor.diagnose.evidence import Place

from .holding import Holding

Target = Callable[..., Any]  # a function or a module, as it was given to `torch.compile`

COMPUTED = "_ipy_inductor_computed"  # on a kept tensor that was no leaf
_MAX_COPIED_BYTES = 64 << 20
_KEPT = "_ipy_inductor_call"  # among the locals of a wrapper's frame


class Arguments(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Calls(NamedTuple):
    """As they are packed for a worker."""

    target: Target
    arguments: list[Arguments]  # of each call, in order
    beside: Any = None  # its copy refers to their copies


@dataclasses.dataclass(frozen=True)
class CompileArguments:
    fullgraph: bool
    dynamic: bool | None
    backend: str | Target
    options: dict[str, Any]  # `mode` comes as the options that it stands for

    @classmethod
    def of(cls, context: torch._dynamo.eval_frame.OptimizeContext) -> CompileArguments:
        backend = context.callback
        while hasattr(backend, "_torchdynamo_orig_backend"):
            backend = backend._torchdynamo_orig_backend
        name, given = getattr(backend, "compiler_name", ""), getattr(backend, "kwargs", {})
        if name == "ipy_inductor":
            backend = torch._TorchCompileInductorWrapper(given.get("mode"), given.get("options"), None)
        if isinstance(backend, torch._TorchCompileInductorWrapper):
            return cls(context.fullgraph, context._dynamic, "inductor", dict(backend.config))
        if name not in torch._dynamo.backends.registry._BACKENDS:
            name = getattr(backend, "compiler_fn", backend)
        return cls(context.fullgraph, context._dynamic, name, given.get("options") or {})

    def wrap(self, target: Target) -> Target:
        compiled: Target = torch.compile(
            target,
            fullgraph=self.fullgraph,
            dynamic=self.dynamic,
            backend=self.backend,
            options=dict(self.options) or None,
        )
        return compiled


@dataclasses.dataclass(eq=False)
class KeptCall:
    compile_arguments: CompileArguments
    modes: TorchModes
    settings: config.Config
    site: tuple[Place, ...]  # the user's frames that made it, outermost first
    wrapper_id: int  # the same for the calls of one compiled function
    holding: Holding[tuple[Target, tuple[Any, ...], dict[str, Any]]]
    namespace: dict[str, Any]  # the caller's globals, which keep a named model alive until it is deleted
    size: int  # of the tensors among its arguments, in bytes
    raised: bool = False  # an exception left Dynamo during it

    @classmethod
    def of(cls, wrapper: types.FrameType, callers: Sequence[tuple[types.FrameType, int]]) -> KeptCall:
        """`callers` are the frames around the wrapper's, outermost first, with their lines."""
        local = wrapper.f_locals
        users = [(frame, line) for frame, line in callers if user_code.is_user(frame.f_code.co_filename)]
        arguments = _kept(Arguments(local["args"], local["kwargs"]))
        return cls(
            CompileArguments.of(local["self"]),
            TorchModes.take(),
            config.take(),
            tuple((frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in users),
            id(local["self"]),
            Holding((as_given(local["fn"]), *arguments)),
            users[-1][0].f_globals if users else {},
            storage_bytes(tree_leaves(arguments, _is_opaque)),
        )

    @functools.cached_property
    def module_count(self) -> int:
        models = (one for one in self.holding.models() if isinstance(one, torch.nn.Module))
        return sum(len(list(one.modules())) for one in models)

    def parts(self) -> tuple[Target, Arguments]:
        """Raises Uncarried if the model is gone."""
        target, args, kwargs = self.holding.get()
        return target, Arguments(args, kwargs)


def is_wrapper(frame: types.FrameType) -> bool:
    code = frame.f_code
    if code.co_name != "compile_wrapper" or not user_code.is_torch(code.co_filename):
        return False
    context = frame.f_locals["self"]
    return callable(context.callback) and not context.export


def new_on_stack(frame: types.FrameType) -> tuple[KeptCall, bool] | None:
    """The outermost compiled call around `frame`, and whether this is the first time that it is asked for."""
    stack = [(frame, frame.f_lineno or 0)]
    while stack[-1][0].f_back:
        stack.append((stack[-1][0].f_back, stack[-1][0].f_back.f_lineno or 0))
    stack.reverse()
    for position, (wrapper, _) in enumerate(stack):
        if is_wrapper(wrapper):
            if is_new := _KEPT not in wrapper.f_locals:
                wrapper.f_locals[_KEPT] = KeptCall.of(wrapper, stack[:position])
            return wrapper.f_locals[_KEPT], is_new
    return None


def as_given(function: Target) -> Target:
    """Torch compiles a module's `__call__`, and puts a frame of its own around what it would otherwise skip."""
    if inspect.isfunction(function) and function.__code__.co_filename.endswith("external_utils.py"):
        function = inspect.getclosurevars(function).nonlocals.get("fn", function)
    is_call = getattr(function, "__name__", None) in ("_wrapped_call_impl", "_call_impl", "__call__")
    owner = getattr(function, "__self__", None)
    return owner if is_call and isinstance(owner, torch.nn.Module) else function


def owner_of(target: Target) -> Any:
    """The object of a method such as `model.forward`. Any other target is its own."""
    return getattr(target, "__self__", target)


def _kept(arguments: Arguments) -> Arguments:
    """Small tensors are copied, since the call may write to them. Larger ones are only cut from their history.

    Keeping a computed tensor itself would keep all that autograd has saved on the way to it.
    """
    tensors = [one for one in tree_leaves(arguments, _is_opaque) if _is_plain(one)]
    is_small, copied, kept = (
        storage_bytes(tensors) <= _MAX_COPIED_BYTES,
        dict[int, Any](),
        dict[int, torch.Tensor](),
    )
    with (
        torch.utils._python_dispatch._disable_current_modes(),
        torch._C.DisableTorchFunction(),
        torch.inference_mode(False),
    ):
        for tensor in tensors:
            if is_small or tensor.grad_fn:
                # With one memo, the copies share storage as the tensors do.
                twin = copy.deepcopy(tensor.detach(), copied) if is_small else tensor.detach()
                vars(twin).update(vars(tensor), **({COMPUTED: True} if tensor.grad_fn else {}))
                kept.setdefault(id(tensor), twin.requires_grad_(tensor.requires_grad))
    replaced: Arguments = tree_map_only(
        torch.Tensor, lambda one: kept.get(id(one), one), arguments, _is_opaque
    )
    return replaced


def _is_opaque(value: Any) -> bool:
    """Taking other containers apart would run the user's code."""
    return type(value) not in (Arguments, list, tuple, dict)


def _is_plain(value: Any) -> bool:
    if type(value) is not torch.Tensor or value.layout != torch.strided or value.is_nested:
        return False
    return not (value._is_zerotensor() or torch._C._functorch.is_functorch_wrapped_tensor(value))
