"""The trial of a packaged model: load it and call it once."""

from __future__ import annotations

import dataclasses
import os

import torch
from torch.utils._pytree import PyTree

from ipy_inductor.bridge import devices
from ipy_inductor.bridge.carry.pickling import Serializer
from ipy_inductor.worker import exceptions, link

from . import gpu
from .base import TorchJob


@dataclasses.dataclass
class RunPackage(TorchJob[str | None]):
    """Its result is the message of what the model raised, if anything."""

    contents = "an input"

    path: str
    name: str
    args: tuple[PyTree, ...]
    kwargs: dict[str, PyTree]
    check_inputs: bool
    threads: int

    def perform(self, serializer: Serializer) -> str | None:
        link.retire()  # the library stays loaded, and reads the variable only once
        if self.check_inputs:
            os.environ["AOTI_RUNTIME_CHECK_INPUTS"] = "1"
        torch.set_num_threads(self.threads)
        try:
            from torch._inductor.package import load_package

            load_package(self.path, self.name)(*self.args, **self.kwargs)
            gpu.synchronize()
        except Exception as error:
            if devices.is_out_of_memory(error):
                raise
            return exceptions.text_of(gpu.cause_of(error))
        return None
