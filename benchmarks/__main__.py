"""Print the figures of docs/benchmarks.md as a table."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable

from . import compiling, gpu, overheads, paint, profile, remedies, report_files, scaling, tune
from .modes import Row


def main() -> None:
    sections: dict[str, Callable[[], Iterable[Row]]] = {
        "load": lambda: overheads.loading(arguments.rounds),
        "first": lambda: compiling.first(arguments.rounds),
        "later": lambda: compiling.later(arguments.rounds, arguments.models),
        "gpu": lambda: gpu.compiles(arguments.rounds),
        "run": lambda: overheads.running(arguments.rounds),
        "profile": lambda: profile.cells(arguments.rounds),
        "calls": lambda: profile.ratios(arguments.rounds),
        "tune": tune.offers,
        "check": lambda: profile.between_checks(arguments.rounds),
        "fail": lambda: overheads.failing(arguments.rounds),
        "interrupt": lambda: overheads.interrupting(arguments.rounds),
        "memory": lambda: overheads.memory(500),
        "fix": remedies.fixing,
        "zoo": remedies.first_candidates,
        "scale": scaling.scaling,
        "files": report_files.loading,
        "paint": lambda: [(name, f"{value:.3g}") for name, value in paint.measure().items()],
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=sections, default=[name for name in sections if name != "gpu"]
    )
    parser.add_argument("--models", nargs="+", choices=compiling.MODELS, default=list(compiling.MODELS))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print("| Measure | Result |\n|---|---|")
    for name in arguments.only:
        for measure, result in sections[name]():
            print(f"| {measure} | {result} |", flush=True)


if __name__ == "__main__":
    main()
