"""The one job of a replay: run a subject in eager, then compiled with a change, and compare the two."""

from __future__ import annotations

import contextlib
import dataclasses

import torch
from torch._inductor import config, metrics

from ipy_inductor.bridge import devices
from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.jobs import gpu
from ipy_inductor.bridge.recording import incidents
from ipy_inductor.worker import link

from . import effects, flags
from .job import ReplayJob, keep_out_of_caches
from .matched_dropout import MatchedDropout
from .outcome import Outcome, Products, Refusal, Symptom
from .reference import Reference, started
from .subjects.subject import Run, Subject
from .subjects.whole import Whole
from .variant import Variant


@dataclasses.dataclass
class Experiment(ReplayJob[Products]):
    """It sends its outcome as an event, so that a crash loses nothing."""

    subject: Subject
    variant: Variant

    @property
    def leaves_worker_clean(self) -> bool:
        return self.subject.leaves_worker_clean

    def replay(self) -> Products:
        variant, products = self.variant, Products()
        outcome = self._outcome = Outcome(self.subject.replayed, randomness=variant.randomness)
        if variant.caches != "share" and not self.subject.leaves_worker_clean:
            keep_out_of_caches(read=variant.caches == "read")
        self.subject.prepare(variant, outcome, products)
        try:
            reference = self._reference() if variant.reference else None
            if variant.randomness == "matched":
                reference = self._matched(reference)
            if not outcome.refusal:
                self._compiled(reference)
        except Uncarried:
            raise
        except (Exception, SystemExit, effects.Refused) as error:
            if cause := self._its_own(error):
                outcome.evidence = outcome.evidence or incidents.evidence_of(cause, live=False)
                if early := outcome.while_tracing:
                    outcome.evidence.features = outcome.evidence.features or early.features
                    outcome.evidence.unknown_from = outcome.evidence.unknown_from or early.unknown_from
                else:  # the graph was finished, and its guards or its code failed
                    outcome.evidence.features = outcome.evidence.features or outcome.features
                outcome.symptom = Symptom.of_exception(outcome.evidence.root())
        self._note_refusal(None)  # the code may have caught it
        link.emit(outcome)
        return products

    def _reference(self) -> Reference | None:
        try:
            return Reference(self.subject, self.variant, self._outcome)
        except Uncarried:
            raise
        except (Exception, SystemExit, effects.Refused) as error:
            if cause := self._its_own(error):
                self._outcome.eager_error = Symptom.of(cause).text
            return None

    def _matched(self, plain: Reference | None) -> Reference | None:
        """One whose dropout has Inductor's masks, if that is all the chance there is. Else ATen's numbers must do."""
        subject = self.subject
        if plain and plain.run.is_random and isinstance(subject, Whole) and not torch.cuda.is_initialized():
            dropout = subject.dropout = MatchedDropout()
            with contextlib.suppress(Exception):  # code may refuse to run under a mode
                matched = Reference(subject, self.variant, self._outcome)
                if dropout.is_all:
                    return matched
            subject.dropout = None
        self._outcome.randomness = "aten"
        return plain

    def _its_own(self, error: BaseException) -> BaseException | None:
        """The error, unless it is due to the replay: a refused effect, or a worker's share of the memory."""
        if devices.is_out_of_memory(error):
            raise Uncarried(devices.OUT_OF_MEMORY) from None
        if self._note_refusal(error):
            return None
        return gpu.cause_of(error) if isinstance(error, Exception) else error

    def _note_refusal(self, error: BaseException | None) -> bool:
        if refused := effects.refused(error):
            self._outcome.refusal, self._outcome.symptom = Refusal(refused.what, refused.place), None
        return refused is not None

    def _compiled(self, reference: Reference | None) -> None:
        variant, outcome = self.variant, self._outcome
        outcome.begin("forward")
        self.subject.apply_change()
        if outcome.randomness in ("aten", "steady") and (reference is None or reference.run.is_random):
            config.fallback_random = True
        elif outcome.randomness == "aten":
            outcome.randomness = "own"  # there is nothing to draw
        metrics.reset()
        if variant.list_flags:
            flags.note_reads(outcome)
        run = started(self.subject, compiled=True)
        run.forward()
        gpu.synchronize()
        outcome.kernels = metrics.generated_kernel_count
        if variant.compiler == "dynamo":
            return
        is_early = self.subject.has_separate_runs  # so that a backward that crashes does not hide the forward
        if reference and is_early and not self._agrees(reference, run, gradients=False):
            return
        if reference.has_backward if reference else variant.backward and run.has_backward:
            outcome.begin("backward")
            if not run.has_backward and reference and run.calls == reference.run.calls:
                text = "no output requires grad, where one of eager's does"
                outcome.symptom = Symptom("mismatch", "type", text=text)
                return
            if run.has_backward:
                run.backward()
                gpu.synchronize()
            outcome.kernels = metrics.generated_kernel_count
        if reference and (is_early or self._agrees(reference, run, gradients=False)):
            self._agrees(reference, run, gradients=True)

    def _agrees(self, reference: Reference, run: Run, *, gradients: bool) -> bool:
        outcome = self._outcome
        outcome.symptom = reference.judge(run, gradients=gradients)
        if outcome.symptom:
            outcome.phase = "backward" if gradients else "forward"
            return False
        outcome.compared = +run.counts
        return True
