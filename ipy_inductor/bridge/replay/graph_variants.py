"""Variants of a captured graph."""

from __future__ import annotations

import copy

import torch
from torch.utils._pytree import tree_leaves


def steps(module: torch.fx.GraphModule) -> list[torch.fx.Node]:
    """The nodes that compute or change a tensor."""
    return [
        node
        for node in module.graph.nodes
        if node.op.startswith("call") and (_has_tensor(node) or _is_statement_on_tensor(node))
    ]


def _has_tensor(node: torch.fx.Node) -> bool:
    return any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(node.meta.get("example_value")))


def _is_statement_on_tensor(node: torch.fx.Node) -> bool:
    return node.meta.get("example_value") is None and any(map(_has_tensor, node.all_input_nodes))


def copy_of(module: torch.fx.GraphModule) -> torch.fx.GraphModule:
    return torch.fx.GraphModule(module, copy.deepcopy(module.graph))


def from_aten(module: torch.fx.GraphModule) -> torch.fx.GraphModule:
    """A graph of AOTAutograd's, with its fake values where Dynamo's graphs have them, and with no None returned."""
    graph = torch.fx.Graph()
    results = graph.graph_copy(module.graph, {})
    for node in graph.nodes:
        node.meta["example_value"] = node.meta.get("val")
    graph.output(tuple(one for one in tree_leaves(results) if isinstance(one, torch.fx.Node)))
    return torch.fx.GraphModule(module, graph)


def prefix(module: torch.fx.GraphModule, count: int) -> torch.fx.GraphModule:
    """The first `count` steps, returning every tensor that the others would read."""
    part = copy_of(module)
    graph = part.graph
    dropped = set(steps(part)[count:])
    for node in graph.nodes:
        if dropped.intersection(node.all_input_nodes) or node.op == "output":
            dropped.add(node)
    live = [
        node
        for node in steps(part)[:count]
        if _has_tensor(node) and (not node.users or dropped.intersection(node.users))
    ]
    for node in reversed(graph.nodes):
        if node in dropped:
            graph.erase_node(node)
    graph.output(tuple(tensor for node in live for tensor in _tensors_of(node)))
    part.recompile()
    return part


def around(module: torch.fx.GraphModule, seeds: set[torch.fx.Node], radius: int) -> torch.fx.GraphModule:
    """The steps within `radius` of the seeds, as a graph whose inputs are the tensors that they read."""
    kept = set(seeds)
    for _ in range(radius):
        near = {one for node in kept for one in (*node.all_input_nodes, *node.users)}
        kept |= {node for node in near if node.op.startswith("call")}
    # Switches of grad mode and autocast, and the symbols in shapes, bear on nodes that do not read them.
    kept |= {node for node in module.graph.nodes if _is_context(node)}
    for node in reversed(module.graph.nodes):
        if node in kept:
            kept |= {one for one in node.all_input_nodes if not _is_tensor(one)}
    graph, copies = torch.fx.Graph(), {}
    for node in module.graph.nodes:
        is_read = node not in kept and kept.intersection(node.users)
        if is_read or (node in kept and node.op == "placeholder"):
            copies[node] = graph.placeholder(node.name)
            copies[node].meta["example_value"] = _as_input(node.meta["example_value"])
    for node in module.graph.nodes:
        if node in kept and node.op != "placeholder":
            copies[node] = graph.node_copy(node, copies.__getitem__)
    live = [
        node for node in steps(module) if node in kept and _has_tensor(node) and not kept >= node.users.keys()
    ]
    graph.output(tuple(tensor for node in live for tensor in _tensors_of(copies[node])))
    return torch.fx.GraphModule(module, graph)


def _is_tensor(node: torch.fx.Node) -> bool:
    return isinstance(node.meta.get("example_value"), torch.Tensor)


def _is_context(node: torch.fx.Node) -> bool:
    if node.op == "placeholder":
        return isinstance(node.meta.get("example_value"), torch.SymInt)
    return _name(node.target) in ("_set_grad_enabled", "_enter_autocast", "_exit_autocast")


def _as_input(example: torch.Tensor | torch.SymInt) -> torch.Tensor | torch.SymInt:
    is_computed = isinstance(example, torch.Tensor) and example.grad_fn is not None
    return example.detach().requires_grad_() if is_computed else example


def _tensors_of(node: torch.fx.Node) -> list[torch.fx.Node]:
    value = node.meta["example_value"]
    if isinstance(value, torch.Tensor):
        return [node]
    whole = torch.fx.Proxy(node)
    return [whole[index].node for index, item in enumerate(value) if isinstance(item, torch.Tensor)]


def _name(target: torch.fx.node.Target) -> str:
    is_torchs = (getattr(target, "__module__", None) or "").partition(".")[0] == "torch"
    return getattr(target, "__name__", "") if is_torchs else ""
