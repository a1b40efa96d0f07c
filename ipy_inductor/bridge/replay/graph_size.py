"""How much there is to compile in one of Dynamo's graphs."""

from __future__ import annotations

import torch

_RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)


def operators_in(graph: torch.fx.Graph) -> int:
    return sum(node.op.startswith("call") for node in graph.nodes)


def time_steps_in(graph: torch.fx.Graph) -> int:
    """Of the recurrent layers that AOTAutograd will unroll."""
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
            value = sequence.meta["example_value"]
            if node.target is torch.lstm and _goes_to_onednn(value):
                return 0
            length = value.shape[int(batch_first)]
            known = length.node.hint if isinstance(length, torch.SymInt) else length
            return int(known or 0) * layers * (1 + both_ways)
    return 0


def _goes_to_onednn(sequence: torch.Tensor) -> bool:
    """Which runs a whole layer as one operator."""
    is_on = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    is_its_dtype = sequence.dtype in (torch.float32, torch.bfloat16)
    return bool(is_on and is_its_dtype and sequence.is_cpu and not sequence.requires_grad)
