"""The job that writes a captured graph as lines of Python, each with a recipe for a value like its own."""

from __future__ import annotations

import builtins
import contextlib
import dataclasses
import itertools
import keyword
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ipy_inductor.bridge.recording import provenance
from ipy_inductor.bridge.replay import chance, inputs
from ipy_inductor.bridge.replay.job import ReplayJob
from ipy_inductor.bridge.replay.subjects.graph import Graph
from ipy_inductor.diagnose.evidence import Origin

from . import recipes
from .printing import Printer, Unprintable

# What the script around the lines defines.
_RESERVED = {"torch", "operator", "math", "f", "run", "function", "outputs", "losses"}


@dataclasses.dataclass
class Line:
    name: str
    code: str | None  # None for an input, and for what cannot be written
    reads: list[str]
    origin: Origin
    stand_in: recipes.Recipe | None  # for the lines that read it, if it is left out itself
    is_operator: bool = False
    has_tensors: bool = False
    is_random: bool = False
    is_returned: bool = False
    obstacle: str | None = None  # why it cannot be written


Listing = list[Line]


class _Observer(torch.fx.Interpreter):
    def __init__(self, module: torch.fx.GraphModule, with_data: bool) -> None:
        super().__init__(module)
        self.recipes: dict[torch.fx.Node, recipes.Recipe | None] = {}
        self.random: set[torch.fx.Node] = set()
        self._with_data = with_data

    def run_node(self, node: torch.fx.Node) -> Any:
        before = chance.torchs_state()
        value = super().run_node(node)
        if chance.torchs_state() != before:
            self.random.add(node)
        self.recipes[node] = recipes.recipe_for(value, node.meta.get("example_value"), self._with_data)
        return value


@dataclasses.dataclass
class ListGraph(ReplayJob[Listing]):
    graph: Graph
    with_data: bool

    def replay(self) -> Listing:
        self.graph.complete()
        return _listing(self.graph, self.with_data)


def _listing(graph: Graph, with_data: bool) -> Listing:
    module = graph.module
    observer = _Observer(module, with_data)
    with contextlib.suppress(Exception):  # what eager does not reach then has no stand-in
        graph.run_with(observer.run).forward()
    names = _names(module, set(_RESERVED))
    lines = []
    for node, name in names.items():
        reads = [names[one] for one in node.all_input_nodes]
        line = Line(name, None, reads, provenance.origin_of(node), observer.recipes.get(node))
        line.is_operator, line.is_random = node.op.startswith("call"), node in observer.random
        line.has_tensors = any(map(torch.is_tensor, tree_leaves(node.meta.get("example_value"))))
        line.is_returned = any(user.op == "output" for user in node.users)
        try:
            if line.is_operator:
                line.code = Printer(names).statement(node)
            elif definition := _definition(module, node, name):
                line.stand_in = recipes.Recipe(definition, is_statement=True)
        except Unprintable as reason:
            line.obstacle = str(reason)
        lines.append(line)
    return lines


def _definition(module: torch.fx.GraphModule, node: torch.fx.Node, name: str) -> str | None:
    """A `def` for a nested graph, such as a branch of `torch.cond`."""
    nested = dict(module.named_modules()).get(node.target) if node.op == "get_attr" else None
    if not isinstance(nested, torch.fx.GraphModule):
        return None
    names = _names(nested, {*_RESERVED, name})
    printer, body = Printer(names), []
    for one in nested.graph.nodes:
        if one.op == "output":
            body.append(f"return {printer.value(one.args[0])}")
        elif one.op != "placeholder":
            body += (_definition(nested, one, names[one]) or printer.statement(one)).split("\n")
    parameters = ", ".join(names[one] for one in nested.graph.find_nodes(op="placeholder"))
    return "\n    ".join([f"def {name}({parameters}):", *body])


def _names(module: torch.fx.GraphModule, taken: set[str]) -> dict[torch.fx.Node, str]:
    names = {}
    for node in module.graph.nodes:
        if node.op != "output":
            base = node.name if node.op.startswith("call") else inputs.short_name(node.name)
            base = base if base.isidentifier() else f"x_{base}"
            choices = itertools.chain([base], (f"{base}_{number}" for number in itertools.count(1)))
            names[node] = next(
                one
                for one in choices
                if not (one in taken or keyword.iskeyword(one) or hasattr(builtins, one))
            )
            taken.add(names[node])
    return names
