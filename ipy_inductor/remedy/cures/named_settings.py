"""Any setting that torch names in a message, a hint or a failed guard is worth a try, with no entry of ours."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator

from ipy_inductor.bridge.replay import settings
from ipy_inductor.remedy.plans import Cure, Rank

from .example import Example
from .settings import Setting
from .situation import Situation

# With its value, if that is given; also as an environment variable.
_NAME = re.compile(r"(?:TORCH[A-Z]*_)?(\w+_\w+|config\.\w+)`? *(?:(?:=|to) *`?(True|False|\d+)\b)?")
# These hide a failure or only say more about it, and a higher limit is a cure of its own.
# `dynamic_shapes` is export's argument; Dynamo's setting of that name does nothing.
_NO_CURE = re.compile(
    r"suppress_errors|verbose|debug|^disable$|^(error|fail|raise)_|_limit$|^log_|disable_caches|^dynamic_shapes$"
)


def named_by_torch(situation: Situation) -> Iterator[Cure]:
    tried = {line for cure in situation.plan.cures for line in cure.statements}
    values = {}
    for name, given in _NAME.findall(situation.text):
        key = name.removeprefix("config.").lower()
        for module, default in settings.switches_named(key) if not _NO_CURE.search(key) else ():
            if given:
                values[module, key] = type(default)(given == "True" if given.isalpha() else int(given))
            elif isinstance(default, bool):
                values.setdefault((module, key), not default)
    for (module, key), value in values.items():
        setting = Setting(
            module, key, value, "Use the setting that torch names", "See torch's notes on that setting"
        )
        cures = (cure for cure in setting(situation) if tried.isdisjoint(cure.statements))
        yield from (dataclasses.replace(cure, rank=Rank.GENERAL) for cure in cures)


EXAMPLES = (
    Example(
        named_by_torch,
        "pass  # <-",
        "torch._dynamo.config.capture_scalar_outputs = True",
        text="Set `torch._dynamo.config.capture_scalar_outputs = True` or `TORCHDYNAMO_CAPTURE_SCALAR_OUTPUTS=1`",
    ),
    Example(
        named_by_torch,
        "pass  # <-",
        "_functorch.config.donated_buffer = False",
        text="set donated_buffer=False",
    ),
    Example(
        named_by_torch,
        "pass  # <-",
        None,
        text="Set torch._dynamo.config.suppress_errors = True, or no_such_key",
    ),
    Example(
        named_by_torch, "pass  # <-", None, text="Set TORCHDYNAMO_VERBOSE=1 for the internal stack trace"
    ),
)
