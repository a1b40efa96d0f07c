"""Copies on the device, with a stand-in for CUDA's driver and the CPU's tensors for the GPU's."""

import contextlib
import ctypes
import importlib.util
import pickle
import subprocess
import sys
import types
from pathlib import Path

import pytest
import torch
from support.cases import DATA

from ipy_inductor.bridge.carry import Uncarried, device_copies
from ipy_inductor.bridge.carry.pickling import Packer, Unpacker
from ipy_inductor.bridge.carry.storages import SharedCopies
from ipy_inductor.worker import link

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
    monkeypatch.setattr(device_copies, "is_on_gpu", lambda storage: True)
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


@pytest.mark.parametrize("why", ["no handle", "no driver", "the handle does not open"])
def test_what_comes_through_the_host_comes_in_pieces(driver, monkeypatch, why):
    tensor, asked = torch.randn((1 << 19) + 5), []
    driver("refuses_handles").value = why == "no handle"
    driver("refuses_opening").value = why == "the handle does not open"
    if why == "no driver":
        monkeypatch.setattr(device_copies, "LIBRARY", "nowhere.so")
    monkeypatch.setattr(device_copies, "PIECE_BYTES", 1 << 20)
    monkeypatch.setattr(link, "ask", lambda piece: asked.append(piece.stop - piece.start) or piece.read())
    is_reference, receive = send(tensor)
    assert (is_reference, torch.equal(receive(), tensor), asked) == (True, True, [1 << 20, 1 << 20, 20])


def test_a_small_input_goes_in_the_message(driver):
    tensor = torch.randn(8)
    is_reference, receive = send(tensor)
    assert (is_reference, torch.equal(receive(), tensor)) == (False, True)


def test_each_load_of_a_search_gets_a_copy_of_its_own(driver):
    copies = SharedCopies()
    is_reference, receive = send(torch.ones(1 << 19), copies)  # only `copies` keeps it alive
    receive().zero_()
    assert (is_reference, bool(receive().all())) == (True, True)


def test_copies_are_refused_where_they_have_no_room(monkeypatch):
    def on_gpu(key):
        device = torch.device("cuda", 1)
        return types.SimpleNamespace(_cdata=key, device=device, nbytes=lambda: 1 << 30, data_ptr=lambda: 64)

    free = [1 << 30]
    monkeypatch.setattr(device_copies, "share", lambda storage: None)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda index: (free[-1], 40 << 30))
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: free.append(8 << 30))
    copies = SharedCopies()
    copies.reduce(on_gpu(0))
    for key in range(7):
        copies.reduce(on_gpu(key))
    with pytest.raises(Uncarried, match="at least 8960 MiB of GPU memory, and 8192 MiB is free"):
        copies.reduce(on_gpu(7))


def test_tied_weights_arrive_on_one_copy_as_storages_of_their_own():
    copies = SharedCopies()
    copies.tie_weights()
    weights = [torch.nn.Parameter(torch.randn(1 << 18)) for _ in range(2)]
    packer = Packer(frozenset(), copies=copies)
    packer.add([*weights, torch.randn(1 << 18)], "the weights")
    first, second, other = Unpacker(packer.pickled(), []).load()
    assert first.data_ptr() == second.data_ptr() != other.data_ptr() and torch.equal(second, weights[0])
    assert first.untyped_storage()._cdata != second.untyped_storage()._cdata
