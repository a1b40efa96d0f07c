"""A second search never costs the user a verified script."""

import pytest

from ipy_inductor.remedy.minimize.result import Result, write
from ipy_inductor.render.summary import repro_note
from ipy_inductor.report.record import new_failure

RANDOM = Result("Verified.", "one()\ntwo()\n", True)
WITH_DATA = Result("Verified, with values.", "one()\n", True, "held")
UNVERIFIED = Result("Not verified.", "one()\n")
LONGER = Result("Verified too.", "one()\ntwo()\nthree()\n", True)
NONE = Result("No script.", data="needed")


@pytest.mark.parametrize(
    ("first", "second", "kept"),
    [
        (RANDOM, NONE, RANDOM),
        (RANDOM, UNVERIFIED, RANDOM),
        (RANDOM, LONGER, RANDOM),
        (WITH_DATA, NONE, WITH_DATA),
        (UNVERIFIED, NONE, UNVERIFIED),
        (LONGER, RANDOM, RANDOM),
        (WITH_DATA, RANDOM, RANDOM),
        (RANDOM, WITH_DATA, WITH_DATA),
        (UNVERIFIED, LONGER, LONGER),
        (NONE, WITH_DATA, WITH_DATA),
    ],
)
def test_the_better_script_stays_and_the_note_tells_of_both_searches(first, second, kept):
    failure = new_failure("lowering", "exception", "The cause")
    write(failure, first)
    write(failure, second)
    assert (failure["repro"], failure["repro_note"], failure["repro_data"]) == (
        kept.script,
        kept.note,
        kept.data,
    )
    assert ("A later search left it as it was" in repro_note(failure)) == (kept is first)
