"""Which names a cell or a file binds, changes and reads, judged by its source alone."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import importlib.util
import re
import warnings

_PYTHON_MAGICS = re.compile(r"(?m)^(?:%%(?:inductor_compile|time|capture|prun)\b.*|%time +)")
# Methods and decorators that change what they are called on.
_CHANGES = re.compile(
    r"[a-z]_$|^(?:set|register|load|add|enable|disable|use|allow)_"
    r"|^(?:eval|train|to|cuda|cpu|half|float|double|bfloat16|apply|append|extend|insert|update|setdefault"
    r"|custom_op|triton_op|impl|define)$"
)
_EVALUATED_FIRST = ("value", "iter", "generators")


@dataclasses.dataclass
class Names:
    binds: set[str] = dataclasses.field(default_factory=set)
    changes: set[str] = dataclasses.field(default_factory=set)
    reads: set[str] = dataclasses.field(default_factory=set)  # before binding them itself
    reads_later: set[str] = dataclasses.field(default_factory=set)  # in functions, when those are called
    imported: dict[str, str] = dataclasses.field(default_factory=dict)  # the module that each name is from
    modules: set[str] = dataclasses.field(default_factory=set)  # all that it may import


@functools.lru_cache(maxsize=1024)  # every failure reads all the cells again
def names_used(source: str, package: str = "") -> Names:
    """`package` is for relative imports. Text that is not Python uses no names."""
    scope = _Scope(package)
    with contextlib.suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the user saw them when the code ran
        scope.visit(_parse(_PYTHON_MAGICS.sub("", source)))
    return scope.names


def _parse(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except SyntaxError:
        from IPython.core.inputtransformer2 import TransformerManager

        return ast.parse(TransformerManager().transform_cell(source))


class _Scope:
    def __init__(self, package: str) -> None:
        self._package = package
        self.names = Names()

    def visit(self, node: ast.AST) -> None:
        match node:
            case ast.Name(id=name, ctx=ast.Store()):
                self.names.binds.add(name)
            case ast.Name(id=name):
                self._read({name})
            case ast.arg(arg=name) | ast.ExceptHandler(name=str(name)):
                self.names.binds.add(name)
                self._children(node)
            case ast.Import() | ast.ImportFrom():
                self._import(node)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.Lambda():
                self._definition(node)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                inner = self._inner(node)
                self._read(inner.reads - inner.binds)
                self.names.reads_later |= inner.reads_later - inner.binds
            case _:
                self._note_change(node)
                self._children(node)

    def _children(self, node: ast.AST) -> None:
        for _, field in sorted(ast.iter_fields(node), key=lambda field: field[0] not in _EVALUATED_FIRST):
            for child in field if isinstance(field, list) else [field]:
                if isinstance(child, ast.AST):
                    self.visit(child)

    def _inner(self, node: ast.AST) -> Names:
        scope = _Scope(self._package)
        scope._children(node)
        self.names.modules |= scope.names.modules
        return scope.names

    def _read(self, names: set[str]) -> None:
        self.names.reads |= names - self.names.binds

    def _definition(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda) -> None:
        inner = self._inner(node)
        if isinstance(node, ast.ClassDef):
            self._read(inner.reads)
            self.names.reads_later |= inner.reads_later
        else:
            self.names.reads_later |= (inner.reads | inner.reads_later) - inner.binds
        if not isinstance(node, ast.Lambda):
            self.names.binds.add(node.name)
            for decorator in node.decorator_list:
                self._note_call(decorator.func if isinstance(decorator, ast.Call) else decorator)

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            module = alias.name
            if isinstance(node, ast.ImportFrom):
                relative = "." * node.level + ".".join(filter(None, [node.module, alias.name]))
                with contextlib.suppress(ImportError):
                    module = importlib.util.resolve_name(relative, self._package)
            name = alias.asname or alias.name.partition(".")[0]
            self.names.binds.add(name)
            self.names.imported[name] = module
            parts = module.split(".")
            self.names.modules.update(".".join(parts[:end]) for end in range(1, len(parts) + 1))

    def _note_change(self, node: ast.AST) -> None:
        match node:
            case ast.AugAssign(target=ast.Name(id=name)):
                self._read({name})
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
                self._change(node)
            case ast.Expr(value=ast.Call(func=called)):
                self._note_call(called)

    def _note_call(self, called: ast.expr) -> None:
        match called:
            case ast.Attribute(attr=name) | ast.Name(id=name) if _CHANGES.search(name):
                self._change(called)

    def _change(self, node: ast.expr) -> None:
        while isinstance(node, (ast.Attribute, ast.Subscript)):
            node = node.value
        if isinstance(node, ast.Name):
            self.names.changes.add(node.id)
