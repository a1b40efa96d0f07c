"""Write some of a graph's lines as a standalone script."""

from __future__ import annotations

import dataclasses
import re
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ipy_inductor.bridge.replay.repro.listing import Line, Listing
    from ipy_inductor.bridge.replay.repro.recipes import Recipe

# Features of a draft that are not statements of their own.
GRADIENTS, BACKWARD, DYNAMIC = "gradients", "backward", "dynamic"


@dataclasses.dataclass(frozen=True)
class Draft:
    names: tuple[str, ...]  # of the lines that are kept, in order
    features: tuple[str, ...]  # the three above, and which of the writer's statements and contexts


@dataclasses.dataclass
class Writer:
    listing: Listing
    statements: list[str]
    contexts: list[str]
    tolerance: str | None  # keyword arguments; with them, the script compares its results
    eager_works: bool

    def __post_init__(self) -> None:
        self.lines = {line.name: line for line in self.listing}

    def runnable(self, names: Iterable[str]) -> tuple[str, ...]:
        """Without the lines that read something which is neither kept nor has a stand-in."""
        wanted = set(names)
        kept: dict[str, None] = {}
        for line in self.listing:
            usable = line.code and not (line.is_random and self.tolerance)
            if (
                line.name in wanted
                and usable
                and all(one in kept or self.lines[one].stand_in for one in line.reads)
            ):
                kept[line.name] = None
        return tuple(kept)

    def stand_ins(self, draft: Draft) -> dict[str, Recipe]:
        read = {one for name in draft.names for one in self.lines[name].reads} - set(draft.names)
        return {line.name: line.stand_in for line in self.listing if line.name in read and line.stand_in}

    def write(self, draft: Draft) -> str:
        stand_ins = self.stand_ins(draft)
        tensors = {name: recipe for name, recipe in stand_ins.items() if recipe.is_tensor}
        lines = [self.lines[name] for name in draft.names]
        body = [
            _definition(name, recipe, tensors if DYNAMIC in draft.features else {})
            for name, recipe in stand_ins.items()
            if not recipe.is_tensor
        ]
        body += [*(line.code or "" for line in lines), f"return {', '.join(_results(lines))}".rstrip()]
        statements = [one for one in self.statements if one in draft.features]
        modules = {
            name for name in ("math", "operator") if re.search(rf"(?<![\w.]){name}\.", "\n".join(body))
        }
        modules.update(re.findall(r"^torch\._\w+\.config", "\n".join(statements), re.MULTILINE), ["torch"])
        sections = [
            "\n".join(
                [*(f"import {name}" for name in sorted(modules)), *([""] if statements else []), *statements]
            ),
            _function(f"f({', '.join(tensors)})", body),
            _function("run(function)", self._call(draft, tensors)),
            self._ending(),
        ]
        return "\n\n\n".join(sections) + "\n"

    def _call(self, draft: Draft, tensors: dict[str, Recipe]) -> list[str]:
        leaves = [
            name for name, recipe in tensors.items() if recipe.requires_grad and GRADIENTS in draft.features
        ]
        lines = ["torch.manual_seed(0)"]
        for name, recipe in tensors.items():
            lines.append(
                f"{name} = {recipe.code}.requires_grad_()" if name in leaves else f"{name} = {recipe.code}"
            )
            if recipe.symbols and DYNAMIC in draft.features:
                lines.append(f"torch._dynamo.maybe_mark_dynamic({name}, {list(recipe.symbols)})")
        call = f"outputs = function({', '.join(tensors)})"
        contexts = [one for one in self.contexts if one in draft.features]
        lines.append(f"with {', '.join(contexts)}:\n    {call}" if contexts else call)
        compared = ["outputs", *tensors]
        if leaves and BACKWARD in draft.features:
            lines += [
                "losses = [one for one in torch.utils._pytree.tree_leaves(outputs) if one.requires_grad]",
                "torch.autograd.backward(losses, [torch.randn(one.shape).to(one) for one in losses])",
            ]
            compared += [f"{name}.grad" for name in leaves]
        return [*lines, f"return {', '.join(compared) if self.tolerance else 'outputs'}"]

    def _ending(self) -> str:
        compiled = "run(torch.compile(f, fullgraph=True))"
        if self.tolerance:
            return (
                f"eager = run(f)\ncompiled = {compiled}\n"
                f"torch.testing.assert_close(compiled, eager, {self.tolerance}, equal_nan=True)"
            )
        return f"run(f)  # eager works\n{compiled}" if self.eager_works else compiled


def _results(lines: list[Line]) -> list[str]:
    read = {name for line in lines if line.has_tensors for name in line.reads}
    return [line.name for line in lines if line.has_tensors and (line.is_returned or line.name not in read)]


def _definition(name: str, recipe: Recipe, dynamic: dict[str, Recipe]) -> str:
    sizes = (
        f"{owner}.size({dim})"
        for owner, tensor in dynamic.items()
        for dim, symbol in tensor.symbols.items()
        if symbol == recipe.symbol
    )
    return recipe.code if recipe.is_statement else f"{name} = {next(sizes, recipe.code)}"


def _function(signature: str, body: list[str]) -> str:
    return f"def {signature}:\n" + textwrap.indent("\n".join(body), "    ")
