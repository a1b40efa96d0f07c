"""What IPython 8 added and we rely on. Colab pins IPython 7."""

from __future__ import annotations

import contextlib
import linecache
from collections.abc import Iterator

from IPython.core import magic
from IPython.core.interactiveshell import InteractiveShell

# Without it, `;` silences no cell magic.
output_can_be_silenced = getattr(magic, "output_can_be_silenced", lambda function: function)


@contextlib.contextmanager
def numbering_cells(shell: InteractiveShell) -> Iterator[None]:
    """Give the compiler its `_filename_map`, from each cell's file name to its number."""
    compiler = shell.compile
    if hasattr(compiler, "_filename_map"):
        yield
        return
    numbers, cache = _earlier_cells(shell), compiler.cache

    def cache_and_number(transformed_code: str, number: int = 0, raw_code: str | None = None) -> str:
        name: str = cache(transformed_code, number, raw_code)
        numbers[name] = number
        return name

    vars(compiler).update(_filename_map=numbers, cache=cache_and_number)
    try:
        yield
    finally:
        del vars(compiler)["_filename_map"], vars(compiler)["cache"]


def _earlier_cells(shell: InteractiveShell) -> dict[str, int]:
    """A file's name need not hold the number, so its text is looked up in the history."""
    history = shell.history_manager.input_hist_parsed if shell.history_manager else []
    by_text = {text.strip(): number for number, text in enumerate(history)}
    texts = {name: "".join(entry[2]).strip() for name, entry in vars(linecache)["_ipython_cache"].items()}
    return {name: by_text[text] for name, text in texts.items() if text in by_text}
