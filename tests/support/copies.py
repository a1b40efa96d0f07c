"""Run source in a worker, on copies of a namespace's objects. Workers import this module by name."""

import dataclasses
import gc
import re

from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.carry.storages import SharedCopies
from ipy_inductor.bridge.isolation import remote, repeatable
from ipy_inductor.bridge.jobs.base import TorchJob
from ipy_inductor.bridge.replay.packing import ListOperators, Packed
from ipy_inductor.worker import link


@dataclasses.dataclass
class _Evaluate(TorchJob):
    packed: Packed
    source: str

    def perform(self, serializer):
        link.retire()
        self.packed.load()  # a search has several copies, and drops them
        gc.collect()
        loaded = self.packed.load()
        exec(self.source, vars(loaded.module))
        return vars(loaded.module).get("result")


def result_in_worker(source, namespace):
    """What `source` assigns to `result`. It gets all the names in the namespace, whether it uses them or not."""
    state, copies = State.take(), SharedCopies()
    builtin = remote.run(remote.Request(ListOperators(), state), lambda event: None)[0]
    names = [name for name in namespace if not name.startswith("_")]
    with repeatable.outside_modes():
        words = re.findall(r"\w+", source)
        packed = Packed.of(None, builtin, copies, namespace=namespace, names=names, mentioned=words)
    return remote.run(remote.Request(_Evaluate(packed, source), state), lambda event: None)[0]
