"""Copies on the device, with a stand-in for CUDA's driver and the CPU's tensors for the GPU's."""

import contextlib
import ctypes
import importlib.util
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from support.cases import DATA

from ipy_inductor.bridge.carry import device_copies
from ipy_inductor.bridge.carry.storages import SharedCopies

TRITON = importlib.util.find_spec("triton")
pytestmark = pytest.mark.skipif(
    not TRITON or sys.platform != "linux", reason="CUDA's header comes with Triton"
)


@pytest.fixture
def driver(tmp_path, monkeypatch):
    headers = Path(TRITON.origin).parent / "backends" / "nvidia" / "include"
    library = str(tmp_path / "driver.so")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-I", headers, DATA / "pretend_gpu/driver.c", "-o", library], check=True
    )
    monkeypatch.setattr(device_copies, "LIBRARY", library)
    monkeypatch.setattr(device_copies, "_given_up", threading.Event())
    monkeypatch.setattr(device_copies, "is_on_cuda", lambda storage: True)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    return lambda name: ctypes.c_int.in_dll(ctypes.CDLL(library), name)


def send(tensor, copies=None):
    """How it goes, and a function that receives it."""
    function, arguments = (copies or SharedCopies.for_call([tensor])).reduce(tensor.untyped_storage())[:2]
    message = pickle.dumps((function, arguments), protocol=5)

    def receive():
        function, arguments = pickle.loads(message)
        return torch.empty(0, dtype=tensor.dtype).set_(function(*arguments))

    return b"Shared" in message and len(message) < 1000, receive


def test_a_large_input_goes_as_a_handle_and_is_closed_again(driver):
    tensor = torch.from_numpy(torch.randn(1 << 19).numpy()[3:])
    as_handle, receive = send(tensor)
    copy = receive()
    assert (as_handle, torch.equal(copy, tensor), driver("opened").value) == (True, True, 0)
    assert copy.data_ptr() != tensor.data_ptr()
    assert copy.data_ptr() % 64 == tensor.data_ptr() % 64 == 12


@pytest.mark.parametrize("why", ["small", "no handle", "no driver", "given up", "sent again later"])
def test_what_goes_through_the_host(driver, monkeypatch, why):
    tensor = torch.randn(8 if why == "small" else 1 << 19)
    driver("refuses_handles").value = why == "no handle"
    if why == "no driver":
        monkeypatch.setattr(device_copies, "LIBRARY", "nowhere.so")
    if why == "given up":
        device_copies.give_up()
    copies = SharedCopies() if why == "sent again later" else SharedCopies.for_call([tensor])
    as_handle, receive = send(tensor, copies)
    assert (as_handle, torch.equal(receive(), tensor)) == (False, True)


def test_a_handle_that_does_not_open(driver):
    driver("refuses_opening").value = True
    with pytest.raises(device_copies.NotOpened, match="error 801"):
        send(torch.randn(1 << 19))[1]()
