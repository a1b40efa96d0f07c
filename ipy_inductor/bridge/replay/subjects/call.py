"""Calls of one compiled function, as they were kept."""

from __future__ import annotations

import ast
import dataclasses
import itertools
import types
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.recording.calls.kept_call import (
    COMPUTED,
    Arguments,
    Calls,
    CompileArguments,
    owner_of,
)
from ipy_inductor.bridge.replay import inputs, regions
from ipy_inductor.bridge.replay.change import Text
from ipy_inductor.bridge.replay.packing import Loaded, Packed
from ipy_inductor.diagnose.evidence import Place
from ipy_inductor.report.record import Replayed

from .subject import Tangents, modes_restored
from .whole import Whole
from .whole_run import WholeRun


@dataclasses.dataclass
class Call(Whole):
    packed: Packed  # of `Calls`
    compile_arguments: CompileArguments
    made_from: tuple[Place, ...]  # the user's frames around the last call
    count: int = 1  # at least this many calls are made; the kept ones are repeated if there are fewer
    retains_graph: bool = False  # a second backward does

    @property
    def replayed(self) -> Replayed:
        return "call"

    def site(self) -> tuple[Place, ...]:
        return self.made_from

    def apply_change(self) -> None:
        super().apply_change()
        self.files.swap_code()
        if not self.change.reads_names:
            exec(self.change.code, {})

    def load(self, *, compiled: bool = False, wide: bool = False) -> CallRun:
        loaded, change = self.packed.load(), self.change
        self.files.swap_code()
        if change.reads_names:
            _run_among_names(change.code, loaded)
        for tensor in loaded.tensors if change.softens_marks else ():
            torch._dynamo.maybe_mark_dynamic(tensor, list(vars(tensor).pop("_dynamo_dynamic_indices", ())))
            vars(tensor).pop("_dynamo_dynamic_range", None)
        for path, _, name in change.disabled:
            _disable(loaded, path, name, dict(change.sources)[path])
        return CallRun(self, loaded, compiled=compiled, wide=wide)


class CallRun(WholeRun):
    def __init__(self, subject: Call, loaded: Loaded, *, compiled: bool, wide: bool) -> None:
        super().__init__(subject, loaded.tensors, compiled=compiled, wide=wide)
        self.cuts_loops, self._call_subject = False, subject
        calls: Calls = loaded.value
        self.target, self.arguments = calls.target, calls.arguments
        if isinstance(self.target, torch.nn.Module):  # what `Module.compile` did is done anew below
            vars(self.target).pop("_compiled_call_impl", None)
        given = subject.compile_arguments
        fullgraph = given.fullgraph and not subject.change.allows_breaks
        self.function = dataclasses.replace(given, fullgraph=fullgraph).wrap(self.target)
        for pattern in subject.change.regions:
            self.function = self.target
            regions.compile_each(owner_of(self.target), pattern, dataclasses.replace(given, fullgraph=True))

    def execute(self) -> None:
        with self.statement():
            self._make_calls()

    def _make_calls(self) -> None:
        total = max(self._call_subject.count, len(self.arguments))
        for arguments in itertools.islice(itertools.cycle(self.arguments), total):
            args, kwargs = with_history(arguments)
            with modes_restored():
                self.function(*args, **kwargs)

    def variables(self) -> Mapping[str, Any]:
        args, kwargs = self.arguments[-1]
        owner = owner_of(self.target)
        names = {name: one for name, one in getattr(owner, "__globals__", {}).items() if name[:2] != "__"}
        arguments = {f"argument {key}": value for key, value in (*enumerate(args), *kwargs.items())}
        return {"self": owner, **arguments, **names}

    def backward(self, tangents: Tangents | None = None, *, retain_graph: bool = False) -> None:
        super().backward(tangents, retain_graph=retain_graph)
        if self._call_subject.retains_graph and self._compiled:
            results, counts = dict(self.results), self.counts.copy()
            self.execute()
            super().backward(tangents, retain_graph=True)
            self.results, self.counts = results, counts


def _run_among_names(code: str, loaded: Loaded) -> None:
    """If it defines the compiled function again, the new one is called."""
    names, target = vars(loaded.module), loaded.value.target
    bound = [name for name, value in names.items() if value is target]
    source = Text("<ipython-input-workaround>", code)
    source.show_to_torch()
    exec(compile(source.text, source.path, "exec"), names)
    redefined = (names[name] for name in bound if names.get(name, target) is not target)
    loaded.value = loaded.value._replace(target=next(redefined, target))


def with_history(arguments: Arguments) -> Arguments:
    made: dict[int, torch.Tensor] = {}

    def restored(tensor: torch.Tensor) -> torch.Tensor:
        if COMPUTED in vars(tensor) and id(tensor) not in made:
            (made[id(tensor)],) = inputs.with_history([tensor], [0])
            vars(made[id(tensor)]).update(vars(tensor))
        return made.get(id(tensor), tensor)

    mapped: Arguments = tree_map_only(torch.Tensor, restored, arguments)
    return mapped if made else arguments  # mapping makes new containers, and the call may write to the old


def _disable(loaded: Loaded, path: str, name: str, text: str) -> None:
    lines = {
        node.decorator_list[0].lineno
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.FunctionDef) and node.name == name
        if "torch.compiler.disable" in map(ast.unparse, node.decorator_list)
    }
    found = [
        (owner, attribute, value)
        for owner in loaded.owners
        for attribute, value in vars(owner).items()
        if isinstance(value, types.FunctionType)
        and (value.__code__.co_filename, value.__code__.co_name) == (path, name)
        and value.__code__.co_firstlineno in lines
    ]
    if not found:
        raise Uncarried(f"{name} is not reached through a class or a module")
    for owner, attribute, function in found:
        setattr(owner, attribute, torch.compiler.disable(function))
