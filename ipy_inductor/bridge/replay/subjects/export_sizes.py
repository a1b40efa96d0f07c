"""Call each exported program at the end of a run, on its example and at other sizes, whatever the code called.

Only the compiled run knows which sizes its programs take. So the eager run before it makes these calls afterwards.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import torch

from ipy_inductor.bridge import devices
from ipy_inductor.bridge.replay import chance
from ipy_inductor.bridge.replay.exporting import probes
from ipy_inductor.bridge.replay.exporting.probes import Probe
from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.bridge.replay.results import Key, Results, snapshot, values_in

from .export_stand_ins import Call
from .exports import Exported
from .subject import Run
from .wrappers import Wrappers


class OtherSizes:
    def __init__(self, wrappers: Wrappers, outcome: Outcome, *, is_steady: bool) -> None:
        self._wrappers, self._outcome, self._is_steady = wrappers, outcome, is_steady
        self._reference: tuple[Run, Sequence[Exported]] | None = None
        self._matched: list[tuple[int, Probe]] = []  # with the position of its program

    def after_eager(self, run: Run, made: Sequence[Exported], *, wide: bool) -> None:
        self._reference = self._reference or ((run, made) if made else None)
        for position, probe in self._matched:
            if position < len(made):
                one = made[position]
                run.results |= self._results(run, one.package or one.module(), position, probe, wide) or {}

    def after_compiled(self, run: Run, made: Sequence[Exported]) -> None:
        reference, originals = self._reference or (run, ())
        if [one.name for one in made] != [one.name for one in originals]:
            return
        for position, (exported, original) in enumerate(zip(made, originals, strict=True)):
            if exported.program is None or exported.program.example_inputs is None:
                continue
            module, eager = exported.module(), original.package or original.module()
            for probe in probes.of(exported.program):
                if (expected := self._results(reference, eager, position, probe)) is None:
                    continue
                # A package does not check its inputs, so it gets only those that its program takes.
                guard = getattr(module, "_guards_fn", None)
                is_taken = not (guard and exported.package) or _passes(guard, probe)
                found = self._results(run, exported.package or module, position, probe) if is_taken else None
                if found is None and not probe.shapes:  # no output for its own example is a wrong result
                    found = {}
                if found is None:
                    self._outcome.shapes_refused.append(probe.shapes)
                    continue
                reference.results |= expected
                run.results |= found
                run.counts["output"] += sum(one is not None for one in found.values())
                self._matched.append((position, probe))
                self._outcome.shapes_compared.append(probe.shapes)

    def _results(
        self, run: Run, call: Call, position: int, probe: Probe, wide: bool = False
    ) -> Results | None:
        """None if it raises."""
        args, kwargs = probe.arguments(wide=wide)
        chance.seed(0)
        before = chance.torchs_state()
        steady = chance.NoDropout() if self._is_steady else contextlib.nullcontext()
        try:
            with torch.no_grad(), steady, self._wrappers.inside():
                result = call(*args, **kwargs)
        except Exception as error:
            if devices.is_out_of_memory(error):
                raise
            return None
        run.is_random |= chance.torchs_state() != before
        inputs = f"inputs of shape {probe.shapes}" if probe.shapes else "its example"
        which = f"of export {position + 1}, for {inputs},"
        return {
            Key("output", f"{name} {which}"): snapshot(one) for name, one in values_in(result, "the output")
        }


def _passes(guard: Call, probe: Probe) -> bool:
    try:
        guard(*probe.leaves)
    except AssertionError:
        return False
    return True
