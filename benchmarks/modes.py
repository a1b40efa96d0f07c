"""The three ways to compile that are compared, each in a kernel of its own."""

from __future__ import annotations

import contextlib
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tests.support.kernel import Kernel

MODES = ("plain", "subprocess", "ours")
Row = tuple[str, str]  # what was measured, and the result


class Session:
    def __init__(self, kernel: Any, mode: str) -> None:
        self.kernel, self.mode = kernel, mode

    def run(self, code: str) -> None:
        self.kernel.run(code, timeout=3600).check()

    def time(self, code: str, options: str = "") -> float:
        """Seconds from sending the cell to its end, as the user waits for it."""
        start = time.perf_counter()
        self.run(f"%%inductor_compile {options}\n{code}" if self.mode == "ours" else code)
        return time.perf_counter() - start


@contextlib.contextmanager
def folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        yield Path(name)


@contextlib.contextmanager
def session(mode: str, cache: Path, headers: Path | None = None, **variables: str) -> Iterator[Session]:
    """Torch keeps precompiled headers under the temporary folder, apart from the rest of its cache."""
    variables |= {"TORCHINDUCTOR_CACHE_DIR": str(cache / "inductor"), "TMPDIR": str(headers or cache)}
    if mode == "subprocess":
        variables["TORCHINDUCTOR_FX_COMPILE_MODE"] = "subprocess"
    with Kernel(env=variables) as kernel:
        started = Session(kernel, mode)
        started.run("%load_ext ipy_inductor\nimport torch" if mode == "ours" else "import torch")
        yield started


def alternating(rounds: int, modes: Sequence[str] = MODES) -> Iterator[str]:
    for number in range(rounds):
        yield from modes[:: -1 if number % 2 else 1]


def compared(samples: dict[str, list[float]], show: Callable[[float], str] = "{:.2f} s".format) -> str:
    """Each mode's median, its range, and its ratio to plain torch's."""
    parts = []
    for mode, values in samples.items():
        median = statistics.median(values)
        ratio = "" if mode == "plain" else f", {median / statistics.median(samples['plain']):.2f}x"
        parts.append(f"{mode} {show(median)} ({show(min(values))} to {show(max(values))}){ratio}")
    return "; ".join(parts)
