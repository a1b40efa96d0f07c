"""Torch makes its trace records only because we listen, so one that cannot be made must not fail a compile."""

from __future__ import annotations

import functools
import logging
import types
from collections.abc import Callable
from typing import Any

from ipy_inductor.bridge import patch_points, patching
from ipy_inductor.bridge.patching import Patch

_log = logging.getLogger("torch.ipy_inductor")  # under torch's, so that it goes to the report


def _shielded(
    original: Callable[..., None], name: str, metadata_fn: Callable[[], object], **options: Any
) -> None:
    make_payload = options.pop("payload_fn")

    def payload() -> object:
        made = make_payload()
        # Torch hashes it as UTF-8, which a path with other bytes in it is not.
        return made.encode(errors="backslashreplace").decode() if isinstance(made, str) else made

    try:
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


PATCH = _CodePatch(patch_points.TRACE_STRUCTURED, _shielded)
