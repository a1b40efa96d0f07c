import types

import pytest
import torch

from ipy_inductor.bridge.carry import device_copies
from ipy_inductor.bridge.carry.storages import SharedCopies
from ipy_inductor.bridge.isolation.gpu_turns import turn
from ipy_inductor.bridge.jobs import gpu


def give_up():
    raise TimeoutError


def test_a_job_waits_while_the_gpu_has_no_room_for_one_more(monkeypatch):
    monkeypatch.setattr(gpu, "in_use", lambda: [1])
    monkeypatch.setattr(device_copies, "share", lambda storage: None)
    monkeypatch.setattr(device_copies, "free_bytes", lambda index, wanted: 8 << 30)
    weights = types.SimpleNamespace(
        _cdata=0, device=torch.device("cuda", 1), nbytes=lambda: 1 << 30, data_ptr=lambda: 64
    )
    copies = SharedCopies()
    copies.reduce(weights)
    with turn(give_up), turn(give_up):
        with pytest.raises(TimeoutError), turn(give_up):
            pass
        del copies
        with turn(give_up):
            pass
