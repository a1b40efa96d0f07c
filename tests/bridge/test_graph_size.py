import pytest
import torch

from ipy_inductor.bridge.replay import graph_size


@pytest.mark.parametrize(
    ("layer", "needs_gradient", "steps"),
    [
        (lambda: torch.nn.GRU(2, 2, 3), False, 7 * 3),
        (lambda: torch.nn.RNN(2, 2, batch_first=True, bidirectional=True), False, 5 * 2),
        (lambda: torch.nn.LSTM(2, 2), True, 7),
        (lambda: torch.nn.LSTM(2, 2), False, 0 if torch.backends.mkldnn.is_available() else 7),
    ],
)
def test_only_the_time_steps_that_will_be_unrolled_count(layer, needs_gradient, steps):
    counted = []

    def backend(traced, inputs):
        counted.append(graph_size.time_steps_in(traced.graph))
        return traced.forward

    torch.compiler.reset()
    with torch._dynamo.config.patch(allow_rnn=True):
        torch.compile(layer(), backend=backend, fullgraph=True)(
            torch.ones(7, 5, 2, requires_grad=needs_gradient)
        )
    assert counted == [steps]
