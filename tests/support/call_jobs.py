"""A job on a kept call. Workers import it by name."""

import dataclasses

from ipy_inductor.bridge.replay.job import ReplayJob


@dataclasses.dataclass
class CallTwice(ReplayJob):
    call: object

    def replay(self):
        results = []
        for compiled in (False, True):
            target, calls, _ = self.call.packed.load().value
            function = self.call.compile_arguments.wrap(target) if compiled else target
            results.append(function(*calls[-1].args, **calls[-1].kwargs).item())
        return results
