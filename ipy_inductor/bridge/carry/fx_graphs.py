"""Reducers for FX graphs, which keep their metadata and leave the user's model behind."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.node import map_aggregate, map_arg
from torch.utils._pytree import tree_map_only

# Dynamo's links to live inputs and to its own bookkeeping. Inductor reads none of them.
_DROPPED_META = {"grapharg", "tensor_dict", "creation_timestamp", "dynamo_compile_id"}
_DROPPED_FIELDS = {"_graph", "_code", "_lineno_map", "_param_name_to_source", "_source_to_user_stacks"}
_MODULE_STACKS = ("nn_module_stack", "fwd_nn_module_stack")
_SOURCE_STACKS = ("source_fn_stack", "fwd_source_fn_stack")


@dataclasses.dataclass(frozen=True)
class _Ref:
    name: str


def reduce_module(module: torch.fx.GraphModule) -> tuple[Any, ...]:
    fields = {name: value for name, value in vars(module).items() if name not in _DROPPED_FIELDS}
    fields["meta"] = {key: value for key, value in module.meta.items() if key not in _DROPPED_META}
    arguments = (isinstance(module, _LazyGraphModule), type(module).__name__)
    return _empty_module, arguments, (fields, module.graph), None, None, _fill_module


def reduce_graph(graph: torch.fx.Graph, name_only: Callable[[Any], Any]) -> tuple[Any, ...]:
    """`name_only` gives a stand-in for a class or function that metadata merely mentions."""

    def refer(value: Any) -> Any:
        return map_arg(value, lambda node: _Ref(node.name))

    rows = [
        (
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
    arguments = (rows, graph._codegen, set(names._used_names), dict(names._base_count))
    # Metadata comes second, since it can point at nodes.
    return _graph, arguments, (metas, types), None, None, _fill_graph


def reduce_node(node: torch.fx.Node) -> tuple[Any, ...]:
    return _node, (node.graph, node.name)


def _meta(node: torch.fx.Node, name_only: Callable[[Any], Any]) -> dict[str, Any]:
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


def _fill_module(module: torch.fx.GraphModule, state: tuple[dict[str, Any], torch.fx.Graph]) -> None:
    fields, graph = state
    vars(module).update(fields)
    module.graph = graph  # also generates `forward`


def _graph(
    rows: list[Any], codegen: Any, used_names: set[str], name_counts: dict[str, int]
) -> torch.fx.Graph:
    graph = torch.fx.Graph()
    nodes: dict[str, torch.fx.Node] = {}

    def resolve(value: Any) -> Any:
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


def _fill_graph(graph: torch.fx.Graph, state: tuple[list[dict[str, Any]], list[Any]]) -> None:
    for node, meta, annotation in zip(graph.nodes, *state, strict=True):
        node.meta, node.type = meta, annotation


def _node(graph: torch.fx.Graph, name: str) -> torch.fx.Node | None:
    return next((node for node in graph.nodes if node.name == name), None)


def all_nodes(module: torch.fx.GraphModule) -> list[torch.fx.Node]:
    """Those of nested graphs too."""
    graphs = (part.graph for part in module.modules() if isinstance(part, torch.fx.GraphModule))
    return [node for graph in graphs for node in graph.nodes]
