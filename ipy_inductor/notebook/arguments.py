"""The options of `%%inductor_compile`, and parsing that fails with one line."""

from __future__ import annotations

import argparse
import functools
import inspect
import os
import re
import shlex
from typing import Any, NoReturn

from IPython.core.error import UsageError

from ipy_inductor.bridge.recording import logs
from ipy_inductor.flags import add_flags, with_flags
from ipy_inductor.options import OPTIONS, Options


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str) -> None:
        super().__init__(prog=prog, add_help=False, allow_abbrev=False)
        # Python 3.14 colours help, and IPython shows it in a pager.
        self.color = False

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog}?")

    def parse_line(self, line: str) -> argparse.Namespace:
        lexer = shlex.shlex(line, posix=True)
        lexer.whitespace_split = True
        lexer.commenters = ""
        if os.name == "nt":
            lexer.escape = ""  # backslashes are in paths
        try:
            words = list(lexer)
        except ValueError as error:
            self.error(str(error).lower())
        comment = next((index for index, word in enumerate(words) if word.startswith("#")), len(words))
        return self.parse_args(words[:comment])

    def document(self, magic: Any) -> Any:
        """Append the options to a magic's docstring, for `?`."""
        options = self.format_help().partition("\n\n")[2]
        magic.__doc__ = f"{inspect.cleandoc(magic.__doc__)}\n\n{options}"
        return magic


COMPILE = Parser("%%inductor_compile")
add_flags(COMPILE.add_argument, [name for name, option in OPTIONS.items() if option.has_flag])


@functools.lru_cache(maxsize=1)  # `%inductor_compile on` asks for every cell
def parse_options(line: str, defaults: Options) -> Options:
    # TORCH_LOGS has a syntax for quietening, "-dynamo", which argparse would take for an option.
    line = re.sub(r"(^|\s)--logs\s+(?=-\w)", r"\1--logs=", line)
    parsed = vars(COMPILE.parse_line(line))
    try:
        options = with_flags(defaults, parsed)
        if options.logs:
            logs.parse_spec(options.logs)
    except ValueError as error:
        COMPILE.error(f"--{error}")
    return options
