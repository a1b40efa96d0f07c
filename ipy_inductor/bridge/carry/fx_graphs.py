"""Reducers for FX graphs, which keep their metadata and leave the user's model behind.

Plain pickle traces a GraphModule's code again, which loses metadata and fails on higher-order operators
(https://github.com/pytorch/pytorch/pull/182088). Torch's GraphPickler refuses custom operators
(https://github.com/pytorch/pytorch/issues/151904).
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.graph import CodeGen
from torch.fx.node import Argument, Target, map_aggregate, map_arg
from torch.utils._pytree import tree_map_only

from .reducing import Reduced, made_by

# Dynamo's links to live inputs and to its own bookkeeping. Inductor reads none of them.
_DROPPED_META = {"grapharg", "tensor_dict", "creation_timestamp", "dynamo_compile_id"}
_DROPPED_FIELDS = {"_graph", "_code", "_lineno_map", "_param_name_to_source", "_source_to_user_stacks"}
_MODULE_STACKS = ("nn_module_stack", "fwd_nn_module_stack")
_SOURCE_STACKS = ("source_fn_stack", "fwd_source_fn_stack")


@dataclasses.dataclass(frozen=True)
class _Ref:
    name: str


class _Row(NamedTuple):
    """A node, with a `_Ref` in place of each node among its arguments."""

    op: str
    target: Target
    args: Argument
    kwargs: Argument
    name: str
    users: list[str]


def reduce_module(module: torch.fx.GraphModule) -> Reduced:
    fields = {name: value for name, value in vars(module).items() if name not in _DROPPED_FIELDS}
    fields["meta"] = {key: value for key, value in module.meta.items() if key not in _DROPPED_META}
    empty = made_by(_empty_module, isinstance(module, _LazyGraphModule), type(module).__name__)
    return empty.then(_fill_module, (fields, module.graph))


def reduce_graph(
    graph: torch.fx.Graph, name_only: Callable[[object], object], *, with_owner: bool
) -> Reduced:
    """`name_only` gives a stand-in for a class or function that metadata merely mentions."""

    def refer(value: Argument) -> Argument:
        return map_arg(value, lambda node: _Ref(node.name))

    rows = [
        _Row(
            node.op,
            node.target,
            refer(node.args),
            refer(node.kwargs),
            node.name,
            [user.name for user in node.users],
        )
        for node in graph.nodes
    ]
    metas = [_meta(node, name_only) for node in graph.nodes]
    types = [node.type for node in graph.nodes]
    names = graph._graph_namespace
    bare = made_by(_graph, rows, graph._codegen, set(names._used_names), dict(names._base_count))
    # Metadata comes second, since it can point at nodes.
    return bare.then(_fill_graph, (metas, types, graph.owning_module if with_owner else None))


def reduce_node(node: torch.fx.Node) -> Reduced:
    return made_by(_node, node.graph, node.name)


def _meta(node: torch.fx.Node, name_only: Callable[[object], object]) -> dict[str, Any]:
    meta = {key: value for key, value in node.meta.items() if key not in _DROPPED_META}
    if "example_value" in meta:
        meta["example_value"] = tree_map_only(torch.Tensor, _unwrapped, meta["example_value"])
    for key in _MODULE_STACKS:
        if meta.get(key):
            meta[key] = {name: (path, name_only(kind)) for name, (path, kind) in meta[key].items()}
    for key in _SOURCE_STACKS:
        if meta.get(key):
            meta[key] = [(name, name_only(function)) for name, function in meta[key]]
    return meta


def _unwrapped(example: torch.Tensor) -> torch.Tensor:
    """Under `vmap` or `grad`, Dynamo's example is a wrapper that has no storage to describe."""
    while torch._C._functorch.is_functorch_wrapped_tensor(example):
        example = torch._C._functorch.get_unwrapped(example)
    return example


def _empty_module(lazy: bool, name: str) -> torch.fx.GraphModule:
    kind = _LazyGraphModule if lazy else torch.fx.GraphModule
    module = kind.__new__(kind)
    type(module).__name__ = name
    return module


def _fill_module(module: torch.fx.GraphModule, state: tuple[dict[str, object], torch.fx.Graph]) -> None:
    fields, graph = state
    vars(module).update(fields)
    module.graph = graph  # also generates `forward`


def _graph(
    rows: list[_Row], codegen: CodeGen, used_names: set[str], name_counts: dict[str, int]
) -> torch.fx.Graph:
    graph = torch.fx.Graph()
    nodes: dict[str, torch.fx.Node] = {}

    def resolve(value: Argument) -> Argument:
        return map_aggregate(value, lambda item: nodes[item.name] if isinstance(item, _Ref) else item)

    for op, target, args, kwargs, name, _ in rows:
        nodes[name] = graph.create_node(op, target, resolve(args), resolve(kwargs), name)
        nodes[name].name = name
    # The order of users and the names already taken both show in generated code.
    for *_, name, users in rows:
        for user in users:
            if user in nodes:
                nodes[name].users[nodes[user]] = nodes[name].users.pop(nodes[user], None)
    graph._graph_namespace._used_names.update(used_names)
    graph._graph_namespace._base_count.update(name_counts)
    graph._codegen = codegen
    return graph


def _fill_graph(
    graph: torch.fx.Graph,
    state: tuple[list[dict[str, object]], list[type | None], torch.fx.GraphModule | None],
) -> None:
    metas, annotations, owner = state
    for node, meta, annotation in zip(graph.nodes, metas, annotations, strict=True):
        node.meta, node.type = meta, annotation
    if owner is not None:
        graph.owning_module = owner


def _node(graph: torch.fx.Graph, name: str) -> torch.fx.Node | None:
    return next((node for node in graph.nodes if node.name == name), None)


def all_nodes(module: torch.fx.GraphModule) -> list[torch.fx.Node]:
    """Those of nested graphs too."""
    graphs = (part.graph for part in module.modules() if isinstance(part, torch.fx.GraphModule))
    return [node for graph in graphs for node in graph.nodes]
