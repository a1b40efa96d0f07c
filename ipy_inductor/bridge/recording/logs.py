"""Divert torch's logs and warnings in the kernel to the recorder, and turn logs on for one capture."""

from __future__ import annotations

import contextlib
import importlib
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from ipy_inductor import user_code
from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.patching import Patch, Patches
from ipy_inductor.worker.messages import Logged, WarningShown

from . import recorder as recorders
from . import trace

if TYPE_CHECKING:
    from torch._logging._internal import LogState


def _call_handlers(original: Callable[..., None], logger: logging.Logger, record: logging.LogRecord) -> None:
    recorder = recorders.current()
    is_torchs = record.name.partition(".")[0] in ("torch", "functorch", "triton")
    if recorder is None or not (is_torchs or recorder.timeline.activity):
        return original(logger, record)
    with recorder.shield("Capturing logs"):
        recorder.logbook.take_record(record)
    complains = is_torchs and recorder.timeline.activity and record.levelno >= logging.WARNING
    if not (recorder.divert == "all" or (recorder.divert == "complaints" and complains)):
        return original(logger, record)
    # Files and the like still get it.
    current: logging.Logger | None = logger
    while current:
        for handler in list(current.handlers):
            if record.levelno >= handler.level and not _prints(handler):
                handler.handle(record)
        current = current.parent if current.propagate else None
    return None


def _prints(handler: logging.Handler) -> bool:
    stream = getattr(handler, "stream", None)
    consoles = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    is_torchs = (
        type(handler) is logging.StreamHandler and type(handler.formatter).__name__ == "TorchLogsFormatter"
    )
    return is_torchs or (stream is not None and any(stream is console for console in consoles))


def _show_warning(original: Callable[..., None], warning: warnings.WarningMessage) -> None:
    recorder = recorders.current()
    if recorder is None or not (recorder.timeline.activity or user_code.is_torch(warning.filename)):
        return original(warning)
    origin = getattr(warning, "origin", "kernel")
    with recorder.shield("Capturing warnings"):
        recorder.logbook.warn(
            origin, warning.category.__name__, str(warning.message), warning.filename, warning.lineno
        )
    # `catch_warnings(record=True)` and `pytest.warns` collect them in a list.
    collecting = isinstance(getattr(vars(warnings).get("_showwarnmsg_impl"), "__self__", None), list)
    return original(warning) if collecting or recorder.divert != "all" else None


PATCHES = Patches(
    Patch(patch_points.CALL_HANDLERS, _call_handlers),
    Patch(patch_points.SHOW_WARNING, _show_warning),
    trace.SHIELD,
)


@contextlib.contextmanager
def captured() -> Iterator[None]:
    # Torch makes trace records only for a logger that has a handler.
    logger, handler = logging.getLogger(trace.LOGGER), logging.NullHandler()
    logger.addHandler(handler)
    try:
        with PATCHES.applied():
            yield
    finally:
        logger.removeHandler(handler)


def replay_record(logged: Logged) -> None:
    """Treat a worker's record as if it had been logged here."""
    record = logging.makeLogRecord({**logged.fields, "ipy_inductor_origin": "worker"})
    logging.getLogger(record.name).callHandlers(record)


def replay_warning(shown: WarningShown) -> None:
    lineage = shown.lineage
    bases = (getattr(sys.modules.get(module), name, None) for module, name in lineage)
    category = next(base for base in bases if isinstance(base, type) and issubclass(base, Warning))
    if category.__name__ != lineage[0][1]:
        category = type(lineage[0][1], (category,), {})
    message = category.__new__(category)
    message.args = (shown.text,)
    warning = warnings.WarningMessage(message, category, shown.file, shown.line)
    vars(warning)["origin"] = "worker"
    vars(warnings)["_showwarnmsg"](warning)


def parse_spec(spec: str) -> LogState:
    """Raises ValueError, with one line, for what is not TORCH_LOGS syntax."""
    internals = importlib.import_module("torch._logging._internal")
    try:
        # The function under the cache: its result must not be shared with torch.
        return getattr(internals._parse_log_settings, "__wrapped__", internals._parse_log_settings)(spec)
    except (ValueError, ImportError) as error:
        raise ValueError(
            f"logs {spec!r} is not a TORCH_LOGS setting; try +inductor or output_code,graph_breaks"
        ) from error


@contextlib.contextmanager
def enabled(spec: str | None) -> Iterator[None]:
    """By hand, because `set_logs` does nothing when TORCH_LOGS is set, and forgets the user's settings."""
    if not spec:
        yield
        return
    wanted, internals = parse_spec(spec), sys.modules["torch._logging._internal"]
    levels = dict(wanted.get_log_level_pairs())
    added = set(wanted.artifact_names) - set(internals.log_state.artifact_names)

    def artifact_loggers() -> list[logging.Logger]:
        loggers = map(logging.getLogger, internals.log_registry.get_artifact_log_qnames())
        return [logger for logger in loggers if getattr(logger, "artifact_name", None) in added]

    before = {name: logging.getLogger(name).level for name in levels}
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)
    internals.log_state.artifact_names.update(added)
    for logger in artifact_loggers():
        internals.configure_artifact_log(logger)
    try:
        yield
    finally:
        internals.log_state.artifact_names.difference_update(added)
        for logger in artifact_loggers():  # some were only made during the capture
            logger.setLevel(logging.NOTSET)
            internals.configure_artifact_log(logger)
        for name, level in before.items():
            logging.getLogger(name).setLevel(level)
