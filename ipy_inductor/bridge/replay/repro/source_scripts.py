"""The job that writes standalone scripts from the user's own lines, for a failure that has no graph."""

from __future__ import annotations

import ast
import collections
import contextlib
import copy
import dataclasses
import sys
import textwrap
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from ipy_inductor.bridge.recording.calls.kept_call import Arguments
from ipy_inductor.bridge.replay.job import ReplayJob
from ipy_inductor.bridge.replay.outcome import Outcome, Products
from ipy_inductor.bridge.replay.repro.printing import Unprintable
from ipy_inductor.bridge.replay.subjects.call import Call
from ipy_inductor.bridge.replay.variant import Variant
from ipy_inductor.diagnose.evidence import Place

from .spelling import Speller, definition_of

_DEPTHS = (0, 1, 2, 4, 100)  # of the statements that lead up to the one that fails


class Script(NamedTuple):
    text: str
    holds_values: bool


@dataclasses.dataclass
class _Visit:
    """One call of a function, up to the line that Dynamo failed at."""

    code: CodeType
    globals: dict[str, Any]
    variables: dict[int, dict[str, Any]] = dataclasses.field(
        default_factory=dict
    )  # before each line that ran


@dataclasses.dataclass
class SourceScripts(ReplayJob[list[Script]]):
    """Its result is candidates, smallest first: the failing statement, more of its function, its callers, the call."""

    call: Call
    stack: Sequence[Place]  # where it failed, outermost first
    preamble: list[str]  # settings
    contexts: list[str]
    backward: bool
    with_data: bool

    def replay(self) -> list[Script]:
        self.call.prepare(Variant(compiler="dynamo"), Outcome("call"), Products())
        self._eager_works = False
        visits, scripts = self._visits(), []
        for place in (place for place in self.stack[::-1] if place in visits):
            for statements in _slices(visits[place], place[1]):
                with contextlib.suppress(Unprintable, RecursionError):
                    scripts.append(self._of_statements(visits[place], statements))
        with contextlib.suppress(Unprintable, RecursionError):
            scripts.append(self._of_call())
        return list(dict.fromkeys(scripts))

    def _visits(self) -> dict[Place, _Visit]:
        wanted, found = {(path, name): line for path, line, name in self.stack}, dict[Place, _Visit]()

        def on_call(frame: FrameType, *_: Any) -> Any:
            code = frame.f_code
            place = (code.co_filename, wanted.get((code.co_filename, code.co_name), 0), code.co_name)
            visit = _Visit(code, frame.f_globals)

            def on_line(frame: FrameType, event: str, _: Any) -> Any:
                if event == "line" and place not in found:
                    visit.variables[frame.f_lineno] = dict(frame.f_locals)
                    if frame.f_lineno == place[1]:
                        found[place] = visit
                return on_line

            return on_line if place[1] and place not in found else None

        run = self.call.load()
        sys.settrace(on_call)
        try:
            with contextlib.suppress(Exception):  # eager may fail at the same line
                run.forward()
                self._eager_works = True
        finally:
            sys.settrace(None)
        return found

    def _of_statements(self, visit: _Visit, statements: list[ast.stmt]) -> Script:
        values: dict[str, Any] = {}
        assigned: set[str] = set()
        for statement in statements:
            before = visit.variables[
                max(line for line in visit.variables if line in _header_lines(statement))
            ]
            values |= {
                name: before[name]
                for name in _read_by(statement) - assigned - values.keys()
                if name in before
            }
            assigned |= _assigned_by(statement)
        if not any(isinstance(value, (torch.Tensor, torch.nn.Module)) for value in values.values()):
            values["unused"] = torch.ones(1)  # Dynamo skips a frame that has no tensor
        values = dict(sorted(values.items()))
        speller = Speller(self.with_data)
        speller.needs(statements, visit.globals, values)
        call = ", ".join(
            speller.spell_own(one) if name == "self" else speller.spell(one) for name, one in values.items()
        )
        body = [ast.unparse(statement) for statement in statements]
        if isinstance(statements[-1], (ast.Assign, ast.AugAssign)) and (
            results := _assigned_by(statements[-1]) - {"_"}
        ):
            body.append(f"return {', '.join(sorted(results))}")
        speller.definitions.append(_function(f"f({', '.join(values)})", body))
        return self._script(speller, [f"outputs = function({call})"])

    def _of_call(self) -> Script:
        loaded, speller = self.call.load(), Speller(self.with_data)
        speller.bind("f", loaded.target)
        return self._script(speller, [line for one in loaded.arguments for line in _calling(speller, one)])

    def _script(self, speller: Speller, call: list[str]) -> Script:
        if self.contexts:
            call = [f"with {', '.join(self.contexts)}:", textwrap.indent("\n".join(call), "    ")]
        if self.backward:
            call.append("sum(one.sum() for one in torch.utils._pytree.tree_leaves(outputs)).backward()")
        given = self.call.compile_arguments
        options = {
            "fullgraph": given.fullgraph or None,
            "dynamic": given.dynamic,
            "options": given.options or None,
        }
        arguments = "".join(
            f", {name}={speller.spell(value)}" for name, value in options.items() if value is not None
        )
        modules = {
            f"import {line.partition('.config.')[0]}.config" for line in self.preamble if ".config." in line
        }
        imports = sorted(speller.imports | modules, key=lambda line: (line.startswith("from"), line))
        compiled = f"run(torch.compile(f{arguments}))"
        sections = [
            "\n".join([*imports, "", *self.preamble]).rstrip(),
            *speller.definitions,
            _function("run(function)", ["torch.manual_seed(0)", *call, "return outputs"]),
            f"run(f)  # eager works\n{compiled}" if self._eager_works else compiled,
        ]
        return Script("\n\n\n".join(sections) + "\n", speller.holds_values)


def _calling(speller: Speller, arguments: Arguments) -> Iterator[str]:
    spelled = []
    for key, value in (*enumerate(arguments.args), *arguments.kwargs.items()):
        code = speller.spell(value)
        if marked := getattr(value, "_dynamo_dynamic_indices", None):
            yield f"marked_{key} = {code}"
            yield f"torch._dynamo.mark_dynamic(marked_{key}, {sorted(marked)})"
            code = f"marked_{key}"
        spelled.append(code if isinstance(key, int) else f"{key}={code}")
    yield f"outputs = function({', '.join(spelled)})"


def _slices(visit: _Visit, line: int) -> Iterator[list[ast.stmt]]:
    """The statement at `line`, a compound one first without its body, with more and more of what it reads."""
    try:
        function = definition_of(visit.code)
    except Unprintable:
        return
    nodes = (
        [ast.copy_location(ast.Return(function.body), function)]
        if isinstance(function, ast.Lambda)
        else ast.walk(function)
    )
    ran = [
        one
        for one in nodes
        if isinstance(one, ast.stmt)
        and one is not function
        and visit.variables.keys() & set(_header_lines(one))
    ]
    ran.sort(key=lambda statement: statement.lineno)
    for failing in [one for one in ran if line in _header_lines(one)][-1:]:
        earlier = [one for one in ran if one.lineno < failing.lineno and not hasattr(one, "body")]
        for depth in _DEPTHS:
            yield _with_sources(_without_body(failing), earlier, depth)
        yield _with_sources(failing, earlier, 0)


def _with_sources(statement: ast.stmt, earlier: list[ast.stmt], depth: int) -> list[ast.stmt]:
    kept, distance = (
        [statement],
        collections.defaultdict(lambda: sys.maxsize, dict.fromkeys(_read_by(statement), 1)),
    )
    for one in earlier[::-1]:
        if (nearest := min((distance[name] for name in _assigned_by(one)), default=sys.maxsize)) <= depth:
            kept.insert(0, one)
            distance.update(dict.fromkeys(_assigned_by(one), sys.maxsize))
            distance.update({name: min(distance[name], nearest + 1) for name in _read_by(one)})
    return kept


def _without_body(statement: ast.stmt) -> ast.stmt:
    if not isinstance(statement, (ast.If, ast.For, ast.While, ast.With)):
        return statement
    header = copy.copy(statement)
    header.body = [
        ast.copy_location(ast.Break() if isinstance(header, ast.While) else ast.Pass(), header.body[0])
    ]
    if not isinstance(header, ast.With):
        header.orelse = []
    return header


def _header_lines(statement: ast.stmt) -> range:
    body = getattr(statement, "body", None)
    last = max(body[0].lineno - 1, statement.lineno) if body else statement.end_lineno or statement.lineno
    return range(statement.lineno, last + 1)


def _read_by(statement: ast.stmt) -> set[str]:
    names = {
        one.id for one in ast.walk(statement) if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Load)
    }
    return names | (
        _assigned_by(statement)
        if any(isinstance(one, ast.AugAssign) for one in ast.walk(statement))
        else set()
    )


def _assigned_by(statement: ast.stmt) -> set[str]:
    return {
        one.id for one in ast.walk(statement) if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)
    }


def _function(signature: str, body: list[str]) -> str:
    return f"def {signature}:\n" + textwrap.indent("\n".join(body), "    ")
