"""Reducers for symbolic shapes, and the way back for the guards that lowering adds."""

from __future__ import annotations

import dataclasses
import itertools

import sympy
import torch
from torch._subclasses.fake_tensor import FakeTensorMode, _DispatchCacheKey
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from . import Uncarried
from .reducing import Reduced, made_by

# These refer to the user's live tensors, and serve only Dynamo's own guards.
_STAYS_BEHIND = ("tracked_fakes", "fake_tensor_cache")


def reduce_shape_env(shape_env: ShapeEnv) -> Reduced:
    if shape_env._translation_validation_enabled:
        raise Uncarried("translation validation keeps a solver's state in the kernel")
    state = {name: value for name, value in vars(shape_env).items() if name not in _STAYS_BEHIND}
    return Reduced(ShapeEnv, (), state)


def reduce_fake_mode(mode: FakeTensorMode) -> Reduced:
    return made_by(
        _fake_mode,
        mode.shape_env,
        {name: value for name, value in vars(mode).items() if type(value) in (bool, int)},
    )


CacheEntries = list[tuple[tuple[object, ...], object]]


def decisive_cache_entries(nodes: list[torch.fx.Node]) -> CacheEntries:
    """The graph's part of the cache that all fake modes share, if a hit can give something else than a miss.

    Computing with a fake ZeroTensor leaks a meta tensor, which fails the next operator unless that is a hit.
    """
    targets = {node.target for node in nodes if isinstance(node.target, torch._ops.OpOverload)}
    if torch.ops.aten._efficientzerotensor.default not in targets:
        return []
    return [(key.key, entry) for key, entry in list(FakeTensorMode.cache.items()) if key.key[0] in targets]


def add_cache_entries(entries: CacheEntries) -> None:
    FakeTensorMode.cache.update({_DispatchCacheKey(key): entry for key, entry in entries})


def reduce_symbol(value: torch.SymInt | torch.SymFloat | torch.SymBool) -> Reduced:
    node = value.node
    if not isinstance(node, SymNode):
        raise Uncarried("the graph has a nested tensor's size")
    return made_by(_symbol, type(value), node._expr, node.shape_env, node.pytype, node._hint, node.constant)


def reduce_counter(counter: itertools.count[int]) -> Reduced:
    # Python 3.14 no longer pickles these.
    return Reduced(itertools.count, (int(repr(counter)[len("count(") : -1]),))


def _fake_mode(shape_env: ShapeEnv | None, flags: dict[str, bool | int]) -> FakeTensorMode:
    mode = FakeTensorMode(shape_env=shape_env)
    vars(mode).update(flags)
    return mode


def _symbol(
    kind: type,
    expr: sympy.Basic,
    shape_env: ShapeEnv,
    pytype: type,
    hint: float | None,
    constant: float | None,
) -> object:
    return kind(SymNode(expr, shape_env, pytype, hint, constant))


@dataclasses.dataclass
class AddedGuards:
    guards: list[sympy.Basic] = dataclasses.field(default_factory=list)
    # The backward graph's new symbols are numbered on from these.
    counters: dict[str, int | itertools.count[int]] = dataclasses.field(default_factory=dict)


class GuardWatch:
    """Collects, in the worker, what a compile adds to a shape environment."""

    def __init__(self, shape_env: ShapeEnv | None) -> None:
        self._shape_env = shape_env
        self._known = len(shape_env.guards) if shape_env else 0

    def added(self) -> AddedGuards:
        if self._shape_env is None:
            return AddedGuards()
        counters = {
            name: value
            for name, value in vars(self._shape_env).items()
            if name.startswith("unbacked_sym") and name.endswith("_counter")
        }
        return AddedGuards([guard.expr for guard in self._shape_env.guards[self._known :]], counters)


def add_guards(shape_env: ShapeEnv | None, added: AddedGuards) -> None:
    """Evaluating a guard records it, with all that follows from it, as a cache hit does."""
    if shape_env is None:
        return
    for guard in added.guards:
        if guard.free_symbols <= shape_env.var_to_range.keys():
            shape_env.evaluate_expr(guard)
    vars(shape_env).update(added.counters)
