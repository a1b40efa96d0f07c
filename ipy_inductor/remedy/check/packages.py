"""`--check` for AOTInductor: calls of a loaded package are compared with its model in eager, in a worker."""

from __future__ import annotations

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.checking import package_origins
from ipy_inductor.bridge.patching import Patch, Patches
from ipy_inductor.bridge.recording import incidents
from ipy_inductor.bridge.recording import recorder as recorders
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.errors import ResultMismatch
from ipy_inductor.worker.outcomes import Interrupted

if TYPE_CHECKING:
    from ipy_inductor.bridge.recording.calls.kept_call import Arguments
    from ipy_inductor.bridge.replay.outcome import Outcome

    from .mismatch import Mismatch

_MAX_LAYOUTS = 4  # the first call with each is checked
_UNKNOWN = "the package was not made in a captured cell"
_GONE = "the model and its exported program are gone, or have other weights than the package"
_BY_EXPORT = (
    "The package matches its exported program. So export recorded other work than the model does on this input, "
    "or the model has changed since."
)
_BY_INDUCTOR = "It disagrees with its exported program too, so the difference comes from AOTInductor."


@dataclasses.dataclass
class _Seen:
    calls: int = 0
    layouts: set[Hashable] = dataclasses.field(default_factory=set)
    matched: int = 0
    has_differed: bool = False
    notice: str = ""  # the latest


@contextlib.contextmanager
def checking(recorder: Recorder) -> Iterator[None]:
    checks = _PackageChecks(recorder)
    with (
        package_origins.kept_alive(),
        Patches(Patch(patch_points.CALL_PACKAGED_MODEL, checks.call)).applied(),
    ):
        yield


class _PackageChecks:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._options = recorder, recorder.options
        self._seen: weakref.WeakKeyDictionary[Any, _Seen] = weakref.WeakKeyDictionary()

    def call(self, original: Callable[..., Any], package: Any, /, *args: Any, **kwargs: Any) -> Any:
        given, seen, mismatch = None, self._seen.setdefault(package, _Seen()), None
        is_first = package_origins.is_first_call(package)
        if recorders.current() is self._recorder:
            with self._recorder.shield("--check"):
                given = self._copy_if_due(seen, args, kwargs)
        returned = original(package, *args, **kwargs)
        if given is not None:
            with self._noting_why_not(package, seen):
                mismatch = self._judge(package, seen, given, returned, is_first)
        if mismatch:
            seen.has_differed = True
            self._note(package, f"The package disagrees with eager on call {seen.calls:,}.")
            error = ResultMismatch(mismatch.message)
            evidence = incidents.evidence_of(error)
            mismatch.amend(evidence)
            self._recorder.incidents.add(error, evidence)
            raise error
        return returned

    def _copy_if_due(self, seen: _Seen, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments | None:
        """The package may write to its inputs."""
        import torch
        from torch.utils._pytree import tree_leaves, tree_map

        from ipy_inductor.bridge.recording.calls.kept_call import Arguments
        from ipy_inductor.bridge.replay.results import snapshot

        seen.calls += 1
        layout = tuple(
            (one.shape, one.stride()) for one in tree_leaves((args, kwargs)) if torch.is_tensor(one)
        )
        every = self._options.check_every
        if layout not in seen.layouts and len(seen.layouts) < _MAX_LAYOUTS:
            seen.layouts.add(layout)
        elif not (seen.has_differed or (every and seen.calls % every == 0)):
            return None
        return Arguments(*tree_map(snapshot, (args, kwargs)))

    def _judge(
        self, package: Any, seen: _Seen, given: Arguments, returned: Any, is_first: bool
    ) -> Mismatch | None:
        import torch

        from . import afterwards
        from .mismatch import Mismatch

        origin = package_origins.of(package)
        if not (references := origin.references() if origin else []):
            raise Uncarried(_GONE if origin else _UNKNOWN)
        outcome = self._compare(references[0], given, returned, is_first)
        if outcome.symptom:
            mismatch = Mismatch(outcome.symptom, seen.calls, outcome.is_rounding)
            for program in references[1:] if not outcome.is_rounding else ():
                with contextlib.suppress(Uncarried):
                    is_same = self._compare(program, given, returned, is_first).passed
                    mismatch.hints = [_BY_EXPORT if is_same else _BY_INDUCTOR]
            return mismatch
        seen.matched += 1
        sentences = [
            afterwards.matches(outcome.compared) if outcome.has_values else afterwards.SHAPES_ONLY,
            f"Checked on {seen.matched:,} of the package's first {seen.calls:,} calls."
            if seen.calls > 1
            else "",
            "" if isinstance(references[0], torch.nn.Module) else "The exported program stood for the model.",
        ]
        self._note(package, " ".join(filter(None, sentences)))
        return None

    def _compare(self, reference: Any, given: Arguments, returned: Any, is_first: bool) -> Outcome:
        from ipy_inductor.bridge.checking import package_call
        from ipy_inductor.bridge.isolation.replayer import Conditions

        from . import afterwards

        conditions = Conditions(self._waiting, self._options.timeout, self._options.allow_effects)
        replayer = package_call.replayer_of(reference, given, returned, conditions, is_first=is_first)
        variant = dataclasses.replace(
            afterwards.variant_for(self._options), backward=False, weighs_rounding=True
        )
        outcome = replayer.attempt(variant)
        if problem := afterwards.why_not_compared(outcome):
            raise Uncarried(problem)
        return outcome

    def _waiting(self) -> None:
        if self._recorder.interrupted:
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def _noting_why_not(self, package: Any, seen: _Seen) -> Iterator[None]:
        from ipy_inductor.bridge.isolation import remote

        try:
            yield
        except Exception as error:
            reason = remote.reason_for(self._recorder, "--check", error)
            if seen.matched:
                self._recorder.notices.add(f"A later call of a package was not checked: {reason}.")
            else:
                self._note(package, f"Not checked: {reason}.")
        except Interrupted:
            raise KeyboardInterrupt from None

    def _note(self, package: Any, text: str) -> None:
        """On its graph, if this capture has built it."""
        origin = package_origins.of(package)
        graph = origin.graph() if origin and origin.graph else None
        if graph and graph in self._recorder.graphs:
            graph.entry["check"] = text
            return
        seen, notices = self._seen[package], self._recorder.record["notices"]
        notices[:] = [one for one in notices if one != seen.notice]
        seen.notice = f"A loaded package: {text}"
        self._recorder.notices.add(seen.notice)
