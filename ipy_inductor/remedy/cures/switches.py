"""Try the switch that a library already has: an argument, or another implementation of a model's part."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from ipy_inductor import user_code
from ipy_inductor.bridge.replay import call_facts
from ipy_inductor.remedy.plans import Cure, Rank

from . import compile_call
from .example import Example
from .situation import Situation
from .source_file import with_keywords

# Words in a library's stack that show which part of the model failed.
_PARTS = {"attn": ("attention", "attn", "mask"), "experts": ("expert", "moe")}


def other_argument(situation: Situation) -> Iterator[Cure]:
    """The rule has found the argument that led to the library's line. Only a flag has other values to try."""
    name, value = situation.names.get("switch"), situation.names.get("switch_value")
    users = [place for place in situation.stack if user_code.is_user(place[0])]
    if not (name and users and value in (None, "None", "True", "False")):
        return
    path, line, _ = users[-1]
    file = situation.file(path)
    calls = [call for call in file.nodes(cst.Call) if line in file.lines(call)] if file else []
    given = [call for call in calls if any(one.keyword and one.keyword.value == name for one in call.args)]
    if bool(given) != bool(value):  # the call computes it, or it was set elsewhere
        return
    for call in given or calls[::-1][:2]:
        for other in ("False", "True"):  # a flag that is off promises less about the inputs
            if file and other != value:
                cure = situation.edit(
                    f"Pass `{name}={other}`",
                    "",
                    file,
                    file.replaced({call: with_keywords(call, {name: other})}),
                )
                differs = f"`{name}={other}` gave the same results on your inputs; it must be right for all of them."
                yield Cure(cure.title, sources=cure.sources, differs=(differs,), rank=Rank.GENERAL)


def other_implementation(situation: Situation) -> Iterator[Cure]:
    where = " ".join(f"{path} {function}" for path, _, function in situation.frames[-3:]).lower()
    lines = " ".join(map(situation.source_at, situation.frames[-3:])).lower()
    parts = [part for part, words in _PARTS.items() if any(word in f"{where} {lines}" for word in words)]
    is_wanted = parts and "transformers" in where and situation.replays_cell
    if not is_wanted or (call := compile_call.find(situation)) is None:
        return
    for model, part, value in situation.visit_call(call.called.name, call_facts.other_implementations) or ():
        if part in parts:
            sources, live = call.preceded_by(model, [f'{{0}}.set_{part}_implementation("{value}")'])
            title = (
                f'Use transformers\' "{value}" implementation of {"attention" if part == "attn" else part}'
            )
            cost = "The model uses it in eager too, and it can be slower or take more memory."
            yield Cure(title, cost, sources=sources, live=live, rank=Rank.GENERAL)


EXAMPLES = (
    Example(other_argument, "def f(x):\n    return x.flip(0)  # <-", None),
    Example(other_argument, "def f(x):\n    return g(x, flag=x.any())  # <-", None, names={"switch": "flag"}),
)
