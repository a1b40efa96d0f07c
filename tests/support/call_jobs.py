"""A job on a kept call. Workers import it by name."""

import dataclasses

from ipy_inductor.bridge.jobs.base import TorchJob


@dataclasses.dataclass
class CallTwice(TorchJob):
    packed: object

    def perform(self, serializer):
        results = []
        for eager in (True, False):
            loaded = self.packed.load(eager=eager)
            function = loaded.target if eager else self.packed.compile_arguments.wrap(loaded.target)
            args, kwargs = loaded.arguments[-1]
            results.append(function(*args, **kwargs).item())
        return results
