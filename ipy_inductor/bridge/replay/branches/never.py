"""A side that cannot be taken: `torch.rand([]) < p` while `p` is 0, as for LayerDrop that is switched off."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from . import syntax
from .branch import Site
from .draft import Difference, Draft
from .scope import Scope
from .text import Text
from .tracing import mark, trace


def asking_python_first(scope: Scope, site: Site, text: Text) -> Iterator[Draft]:
    """Each draft's code is the whole file."""
    test, statement = site.branch.test, site.replaced[0]
    assignments = [one for one in syntax.walk(site.branch.before) if isinstance(one, ast.Assign)]
    flags = [one.value for one in assignments if set(syntax.assigned([one])) & set(syntax.read([test]))]
    for node in syntax.walk([test, *flags]):
        match node:
            case (
                ast.Compare(left=drawn, ops=[ast.Lt()], comparators=[chance])
                | ast.Compare(left=chance, ops=[ast.Gt()], comparators=[drawn])
            ):
                name = drawn.id if isinstance(drawn, ast.Name) else None
                sources = (
                    [one.value for one in assignments if name in syntax.assigned([one])] if name else [drawn]
                )
                is_kept = name not in syntax.written(site.branch.before)
                if not (sources and is_kept and _is_zero(scope, chance)):
                    continue
                if not all(_is_uniform(scope, one) for one in sources):
                    continue
                guard, above, differences = f"{syntax.operand(chance)} > 0", None, set()
                new = ast.unparse(node)
                if name is None and node is test and not text.is_elif(statement):
                    name = scope.names.fresh("drawn")
                    above, new = (
                        (statement, f"{name} = {ast.unparse(drawn)}"),
                        f"{name} < {syntax.operand(chance)}",
                    )
                elif name is None:
                    differences.add(Difference.DRAW)
                code = f"{guard} and {new}" if node is test else f"({guard} and {new})"
                yield Draft("never", text.with_expression(node, code, above), frozenset(differences))


def _is_zero(scope: Scope, node: ast.expr) -> bool:
    found = trace(scope, mark("it", [syntax.operand(node)]))
    values = list(found["it"].values.values()) if found and not found.has_python_effects else []
    return any(isinstance(value, (int, float)) and value == 0 for value in values)


def _is_uniform(scope: Scope, node: ast.expr) -> bool:
    found = trace(scope, mark("it", [syntax.operand(node)]))
    names = [one.name for one in found["it"].operators if not one.overload.is_view] if found else []
    return names in (["rand"], ["rand", "_local_scalar_dense"])
