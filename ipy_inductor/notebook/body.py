"""Run a magic's body when IPython will not: under another cell magic, or from `run_cell_magic`."""

from __future__ import annotations

import ast
from typing import Any

from IPython.core.interactiveshell import InteractiveShell


class Body:
    def __init__(self, shell: InteractiveShell, first_line: str, text: str, number: int) -> None:
        self._shell = shell
        # The magic's own line is line 1, and IPython drops blank lines at the start.
        blank = len(text) - len(text.lstrip("\n"))
        self._source = f"# {first_line}\n" + "\n" * blank + shell.transform_cell(text.lstrip("\n"))
        self.file: str = shell.compile.cache(self._source, number, raw_code=f"{first_line}\n{text}")

    def run(self) -> Any:
        """The value of the last expression, if there is one."""
        shell: Any = self._shell
        tree = shell.transform_ast(shell.compile.ast_parse(self._source, filename=self.file))
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(shell.compile(tree, self.file, "exec"), shell.user_global_ns, shell.user_ns)
        if last is None:
            return None
        return eval(
            shell.compile(ast.Expression(last.value), self.file, "eval"), shell.user_global_ns, shell.user_ns
        )
