"""Send kept calls to workers, from any number of threads."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import torch

from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.carry.storages import SharedCopies
from ipy_inductor.bridge.jobs.base import TorchJob
from ipy_inductor.bridge.recording.kept_call import KeptCall
from ipy_inductor.bridge.replay.call.packing import ListOperators, PackedCalls
from ipy_inductor.worker.messages import Listener, Result

from . import remote, repeatable


class CallReplayer:
    """Takes one copy of the calls, as their objects are now. Raises Uncarried if they cannot be carried.

    They are calls of one compiled function, in order, and all run under the modes and settings of the last.
    """

    def __init__(self, calls: Sequence[KeptCall], on_event: Listener) -> None:
        now = State.take()
        process = dataclasses.replace(now.process, modes=calls[-1].modes)
        self.state = dataclasses.replace(now, process=process, config=calls[-1].settings)
        self.uses_gpu = torch.cuda.is_initialized()
        self._copies = SharedCopies()  # the workers map its file
        builtin = remote.run(remote.Request(ListOperators(), now.for_running(), self.uses_gpu), on_event)[0]
        with repeatable.outside_modes():
            self.packed = PackedCalls.of(calls, builtin, self._copies)

    def run(self, job: TorchJob[Result], on_event: Listener, timeout: float | None = None) -> Result:
        """`job` has `packed` among its fields. Raises Uncarried and the worker's outcomes."""
        return remote.run(remote.Request(job, self.state, self.uses_gpu, timeout), on_event)[0]
