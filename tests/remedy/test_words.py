"""What a search says of its measurements."""

import pytest

from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.remedy import words


@pytest.mark.parametrize(
    ("in_graphs", "amount"), [(0, "0%"), (1, "Under 1%"), (120, "12%"), (999, "Nearly all"), (1000, "100%")]
)
def test_a_share_is_not_rounded_to_all_or_nothing(in_graphs, amount):
    assert words.share(Outcome("cell", work=1000, work_in_graphs=in_graphs)).startswith(f"{amount} of")


@pytest.mark.parametrize(("compared", "made"), [("output", "1 graph"), ("gradient", "1 forward graph")])
def test_a_count_of_graphs_says_that_it_leaves_out_the_backward(compared, made):
    assert f"makes {made} with" in words.measured(Outcome("cell", graphs=1, compared={compared: 1}))
