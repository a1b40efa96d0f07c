"""How much there is to compile in one of Dynamo's graphs."""

from __future__ import annotations

import torch

_RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)


def operators_in(graph: torch.fx.Graph) -> int:
    return sum(node.op.startswith("call") for node in graph.nodes)


def time_steps_in(graph: torch.fx.Graph) -> int:
    """Of all its recurrent layers, which AOTAutograd unrolls."""
    return sum(
        _time_steps(node) for op in _RECURRENT for node in graph.find_nodes(op="call_function", target=op)
    )


def _time_steps(node: torch.fx.Node) -> int:
    match node.args:
        case (
            torch.fx.Node() as sequence,
            _,
            _,
            bool(),
            int(layers),
            _,
            _,
            bool(both_ways),
            bool(batch_first),
        ):
            length = sequence.meta["example_value"].shape[int(batch_first)]
            known = length.node.hint if isinstance(length, torch.SymInt) else length
            return int(known or 0) * layers * (1 + both_ways)
    return 0
