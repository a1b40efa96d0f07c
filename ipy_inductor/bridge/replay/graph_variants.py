"""Variants of a captured graph."""

from __future__ import annotations

import copy

import torch
from torch.utils._pytree import tree_leaves

# Where each function takes its probability: the position, and the keyword.
_DROPOUTS = {
    **{f"{kind}dropout": (1, "p") for kind in ("", "alpha_", "feature_", "feature_alpha_")},
    **{f"dropout{rank}d": (1, "p") for rank in (1, 2, 3)},
    "scaled_dot_product_attention": (4, "dropout_p"),
    "multi_head_attention_forward": (10, "dropout_p"),
}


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


def _tensors_of(node: torch.fx.Node) -> list[torch.fx.Node]:
    value = node.meta["example_value"]
    if isinstance(value, torch.Tensor):
        return [node]
    whole = torch.fx.Proxy(node)
    return [whole[index].node for index, item in enumerate(value) if isinstance(item, torch.Tensor)]


def switch_off_dropout(module: torch.fx.GraphModule) -> None:
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            for node in part.graph.nodes:
                if node.op == "call_function" and (place := _DROPOUTS.get(_name(node.target).rstrip("_"))):
                    if len(node.args) > place[0]:
                        node.update_arg(place[0], 0.0)
                    else:
                        node.update_kwarg(place[1], 0.0)
            part.recompile()


def _name(target: torch.fx.node.Target) -> str:
    is_torchs = (getattr(target, "__module__", None) or "").partition(".")[0] == "torch"
    return getattr(target, "__name__", "") if is_torchs else ""
