"""Whether a compile that failed in a worker would have failed in the kernel."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable

from torch._inductor.output_code import CompiledFxGraph

from ipy_inductor import user_code
from ipy_inductor.bridge import devices
from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.recording import incidents
from ipy_inductor.bridge.recording import recorder as recorders
from ipy_inductor.bridge.recording.observer import Observer
from ipy_inductor.bridge.recording.recorder import Recorder
from ipy_inductor.diagnose.evidence import Evidence

# What this code works on was rebuilt in the worker, and it keeps state of the process that was not.
_FAKE_TENSORS = (f"{os.sep}_subclasses{os.sep}", "symbolic_shapes.py", "sym_node.py")


def workers_own(evidence: Evidence) -> str | None:
    """Why a failure may be due only to the worker. The kernel then shows what really happens."""
    for raised in evidence.chain:
        if Uncarried.__name__ in raised.bases:
            return raised.message
    root, files = evidence.root(), _files(evidence)
    text = summary(evidence)
    # The worker has only those of the notebook's names, modules and operators that the code mentions.
    lacks_a_name = ({"NameError", "ImportError"} & set(root.bases) and _in_users_code(files)) or (
        "AttributeError" in root.bases and ("_OpNamespace" in text or "'__main__'" in text)
    )
    is_ours = bool(files) and user_code.is_ours(files[-1]) and "RecursionError" not in root.bases
    if lacks_a_name or is_ours or devices.is_workers_own(text):
        return f"it failed in the worker for a cause that the kernel may not have ({text})"
    return None


def needs_confirming(evidence: Evidence) -> bool:
    """Whether torch's own Python raised it, so that state which we lost could be the cause."""
    root, files = evidence.root(), _files(evidence)
    if evidence.stage == "build" or any(map(user_code.is_foreign, files)):
        return False
    # The kernel must not run out of memory, or lose its device, to prove a point.
    is_harmful = {"MemoryError", "OutOfMemoryError"} & set(root.bases) or devices.says_out_of_memory(
        root.message
    )
    return not is_harmful and "Exception" in root.bases and not devices.is_device_error(root.message)


def is_in_fake_tensors(evidence: Evidence) -> bool:
    """There our transport is a likely cause, which is worth running the user's passes twice."""
    return any(part in file for file in _files(evidence)[-1:] for part in _FAKE_TENSORS)


def differs_in_kernel(
    recorder: Recorder, evidence: Evidence, compile_here: Callable[[], CompiledFxGraph]
) -> CompiledFxGraph | Exception | None:
    """Compile in the kernel, off the record. Gives what came of it, unless that is the same failure."""
    observer = Observer()
    with recorders.recording(Recorder(dataclasses.replace(recorder.options, timeout=None), observer)):
        try:
            return compile_here()
        except Exception as error:
            return None if _place(incidents.evidence_of(error, live=False)) == _place(evidence) else error


def summary(evidence: Evidence) -> str:
    root = evidence.root()
    return f"{root.type}: {root.message[:300]}".partition("\n")[0]


def _place(evidence: Evidence) -> tuple[str, list[tuple[str, int]]]:
    root = evidence.root()
    steps = [] if "RecursionError" in root.bases else root.steps[-1:]
    return root.type, [(step.file, step.line) for step in steps]


def _files(evidence: Evidence) -> list[str]:
    return [step.file for raised in evidence.up_to_root() for step in raised.steps]


def _in_users_code(files: list[str]) -> bool:
    return any(map(user_code.is_user, files)) and not any(map(user_code.generated_key, files))
