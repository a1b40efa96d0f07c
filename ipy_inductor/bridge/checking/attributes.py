"""Dynamo builds some tensors into a graph, such as an optimizer's state. To be compared, they must be inputs."""

from __future__ import annotations

import copy
import dataclasses

import torch

from ipy_inductor.bridge.recording.captured_graph import CapturedGraph


def as_inputs(captured: CapturedGraph) -> tuple[CapturedGraph, list[torch.Tensor]]:
    """A copy that takes them after its other inputs, and those tensors."""
    module, copied = captured.original, captured.without_data()
    held = dict([*module.named_parameters(), *module.named_buffers()])
    if not any(node.target in held for node in module.graph.find_nodes(op="get_attr")):
        return copied, []
    graph = copy.deepcopy(module.graph)
    first = next(node for node in graph.nodes if node.op != "placeholder")
    inputs: dict[str, torch.fx.Node] = {}
    reads = [node for node in graph.find_nodes(op="get_attr") if node.target in held]
    for node in reads:
        if node.target not in inputs:
            with graph.inserting_before(first):
                inputs[node.target] = graph.placeholder(f"l_{node.name}")
            inputs[node.target].meta.update(node.meta)
        node.replace_all_uses_with(inputs[node.target])
    for node in reads:
        graph.erase_node(node)
    lifted, tensors = torch.fx.GraphModule(module, graph), [held[name] for name in inputs]
    copied = dataclasses.replace(copied, module=lifted, original=lifted)
    copied.use([*captured.inputs(), *tensors])
    return copied, tensors
