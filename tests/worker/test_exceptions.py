import pickle
import threading
import traceback

import pytest

from ipy_inductor.worker.exceptions import pack, unpack


class Picky(Exception):
    def __init__(self, left, right):
        super().__init__(f"{left} and {right}")
        self.left, self.lock = left, threading.Lock()


def round_trip(error):
    return unpack(pickle.loads(pickle.dumps(pack(error, pickle.dumps))), pickle.loads)


@pytest.mark.parametrize(
    "error",
    [
        KeyError("k"),
        Picky(1, 2),
        OSError(2, "gone", "file.txt"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        SystemExit(4),
    ],
)
def test_type_and_text_survive(error):
    arrived = round_trip(error)
    assert (type(arrived), str(arrived)) == (type(error), str(error))


def test_what_cannot_be_pickled_costs_only_itself():
    assert (round_trip(Picky(1, 2)).left, round_trip(Picky(1, 2)).lock) == (1, None)

    class Local(LookupError):
        pass

    arrived = round_trip(Local(threading.Lock()))
    assert isinstance(arrived, LookupError)
    assert (type(arrived).__name__, "lock" in str(arrived)) == ("Local", True)


def test_the_chain_and_the_frames_survive():
    def inner():
        raise KeyError("first")

    try:
        try:
            inner()
        except KeyError as cause:
            raise ValueError("second") from cause
    except ValueError as error:
        error.__cause__.__context__ = error  # a cycle
        arrived = round_trip(error)
    assert arrived.__cause__.__context__ is arrived
    last = traceback.extract_tb(arrived.__cause__.__traceback__)[-1]
    assert (last.name, last.line) == ("inner", 'raise KeyError("first")')
