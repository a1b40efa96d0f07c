"""Read torch's structured trace: the records that tlparse reads."""

from __future__ import annotations

import dataclasses
import functools
import json
import logging
import sys
import types
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ipy_inductor.bridge import patch_points, patching
from ipy_inductor.bridge.patching import Patch
from ipy_inductor.worker.messages import Event

LOGGER = "torch.__trace"
_log = logging.getLogger("torch.ipy_inductor")  # under torch's, so that it goes to the report
_only_remarks = False

BREAK, RECOMPILE = "dynamo_graph_break_reason", "recompile_reasons"  # the names of Dynamo's remarks
# name in the trace -> (name in the report, role, the graphs that it belongs to)
_ANY = ("forward", "inference", "backward")
ARTIFACTS = {
    "dynamo_output_graph": ("Dynamo graph", "dynamo", _ANY),
    "aot_inference_graph": ("forward graph", "aot", ("inference",)),
    "aot_forward_graph": ("forward graph", "aot", ("forward",)),
    "aot_backward_graph": ("backward graph", "aot", ("backward",)),
    "before_post_grad_graph": ("graph before passes", "aot", _ANY),
    "inductor_post_grad_graph": ("graph after passes", "post_grad", _ANY),
    "fx_graph_runnable": ("torch's own script", "runnable", _ANY),
}


@dataclasses.dataclass
class TraceRecord(Event):
    """A worker's, with file names in place of indices into its own table of them."""

    fields: dict[str, Any]


# AOTInductor's two C++ files: name in the trace -> name in the report
PACKAGED_CODE = {
    "inductor_aot_wrapper_code": "cpp_wrapper_model",
    "inductor_aot_kernel_code": "cpp_wrapper_kernels",
}


def name_of(record: logging.LogRecord) -> str:
    """Some things are a kind of record in one place and a named artifact in another."""
    metadata = vars(record)["metadata"]
    kind = next(iter(metadata))
    named = metadata.get("artifact") or metadata.get("graph_dump")
    return str(named["name"] if named else kind)


def as_text(record: logging.LogRecord) -> str:
    internals = sys.modules["torch._logging._internal"]
    return str(internals.TorchLogsFormatter(trace=True).format(record))


def string_table() -> list[str]:
    """The records for all file names, which torch writes only when a process first meets them."""
    entries = []
    for name, index in list(_structured().INTERN_TABLE.items()):
        fields = {"name": LOGGER, "levelname": "DEBUG", "pathname": _structured().__file__}
        entries.append(
            as_text(logging.makeLogRecord({**fields, "metadata": {"str": [name, index]}, "payload": None}))
        )
    return entries


def portable(record: logging.LogRecord) -> TraceRecord | None:
    if name_of(record) == "str":
        return None
    names = {index: name for name, index in _structured().INTERN_TABLE.items()}
    metadata = json.loads(json.dumps(vars(record)["metadata"], default=repr))
    kept = ("name", "levelno", "levelname", "pathname", "lineno", "created", "msecs", "process", "payload")
    fields = {key: vars(record)[key] for key in kept}
    return TraceRecord({**fields, "metadata": _map_files(metadata, lambda file: names.get(file, file))})


def revive(record: TraceRecord) -> logging.LogRecord:
    metadata = _map_files(
        record.fields["metadata"],
        lambda file: _structured().intern_string(file) if isinstance(file, str) else file,
    )
    return logging.makeLogRecord({**record.fields, "metadata": metadata})


def _structured() -> ModuleType:
    return sys.modules["torch._logging.structured"]


def _map_files(value: Any, convert: Callable[[int | str], int | str]) -> Any:
    if isinstance(value, list):
        return [_map_files(item, convert) for item in value]
    if not isinstance(value, dict):
        return value
    if "filename" in value and "line" in value:
        return {**value, "filename": convert(value["filename"])}
    return {key: _map_files(item, convert) for key, item in value.items()}


def make_only_remarks() -> None:
    """For the rest of this process. The other records would add a tenth to the time of a search."""
    global _only_remarks
    _only_remarks = True


def _shielded(
    original: Callable[..., None], name: str, metadata_fn: Callable[[], Any], **options: Any
) -> None:
    """Torch makes its records only because we listen, so one that cannot be made must not fail a compile."""
    make_payload = options.pop("payload_fn")

    def payload() -> object:
        made = make_payload()
        # Torch hashes it as UTF-8, which a path with other bytes in it is not.
        return made.encode(errors="backslashreplace").decode() if isinstance(made, str) else made

    try:
        if not _only_remarks or (name == "artifact" and metadata_fn()["name"] in (BREAK, RECOMPILE)):
            original(name, metadata_fn, payload_fn=payload, **options)
    except Exception as error:
        _log.warning("Torch could not make its trace record %r: %s: %s", name, type(error).__name__, error)


def _through_hook(
    name: str, metadata_fn: object, *, payload_fn: object, _hook: Callable[..., None], **options: object
) -> None:
    _hook(name, metadata_fn, payload_fn=payload_fn, **options)


class _CodePatch(Patch):
    """Changes the function's code, since dozens of torch's modules have imported it by name."""

    def apply(self) -> Callable[[], None]:
        function = self.point.resolve()[2]
        code, keywords = function.__code__, function.__kwdefaults__
        if code is _through_hook.__code__:
            return lambda: None
        original = types.FunctionType(code, function.__globals__, None, function.__defaults__)
        original.__kwdefaults__ = keywords
        function.__kwdefaults__ = {**keywords, "_hook": functools.partial(self.hook, original)}
        function.__code__ = _through_hook.__code__
        patching.mark(function, original)

        def undo() -> None:
            patching.unmark(function)
            function.__code__ = code
            function.__kwdefaults__ = keywords

        return undo


SHIELD = _CodePatch(patch_points.TRACE_STRUCTURED, _shielded)
