"""The command line."""

from __future__ import annotations

import argparse
import dataclasses
import os
import sys
from pathlib import Path
from typing import get_args

from ipy_inductor.bridge.recording.program import Program
from ipy_inductor.report.record import Goal

from . import flags
from .ranks import Ranks

PARSER = argparse.ArgumentParser(
    prog="ipy-inductor",
    usage="%(prog)s [options] (SCRIPT | -m MODULE) [args]",
    description="Run a program as python does, with torch.compile's Inductor in a worker process, and explain "
    "a failure to compile in a few lines. The same as `python -m ipy_inductor`.",
    allow_abbrev=False,
)
PARSER.add_argument("-m", dest="is_module", action="store_true", help="run a module, not a file")
PARSER.add_argument(
    "--save",
    metavar="FILE",
    help="write the report as .json, .html, .md (a bug report) or .log (for tlparse)",
)
PARSER.add_argument("--force", action="store_true", help="let --save replace a file")
flags.add_all(PARSER.add_argument)
PARSER.add_argument("--profile", action="store_true", help="time the steady work, eager against compiled")
PARSER.add_argument(
    "--tune",
    nargs="?",
    metavar="GOAL",
    help=f"measure other ways to compile, for {', '.join(get_args(Goal))}",
)
PARSER.add_argument("--lossy", action="store_true", help="let --tune try less precise arithmetic")
PARSER.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


@dataclasses.dataclass(frozen=True)
class Arguments:
    program: Program
    wanted: flags.Wanted
    save: Path | None
    force: bool


def parse(ranks: Ranks) -> Arguments:
    """Exits on a mistake, which is better found now than after hours of training."""
    parsed = PARSER.parse_args(_with_goal(sys.argv[1:]))
    words = parsed.program[1:] if parsed.program[:1] == ["--"] else parsed.program
    if not words:
        PARSER.error("give a script, or -m and a module")
    if parsed.tune not in (None, "", *get_args(Goal)):
        PARSER.error(f"--tune takes one of {', '.join(get_args(Goal))}, not {parsed.tune!r}")
    if parsed.lossy and parsed.tune is None:
        PARSER.error("--lossy needs --tune")
    if not (parsed.is_module or os.path.exists(words[0])):
        PARSER.error(f"can't open file {os.path.abspath(words[0])!r}: No such file or directory")
    if parsed.force and parsed.save is None:
        PARSER.error("--force needs --save")
    try:
        wanted = flags.read(vars(parsed))
    except ValueError as error:
        PARSER.error(f"--{error}")
    wanted = dataclasses.replace(
        wanted,
        profile=parsed.profile,
        tune=parsed.tune is not None,
        goal=parsed.tune or None,
        lossy=parsed.lossy,
    )
    force = parsed.force or ranks.restarted
    save = None if parsed.save is None else _file_to_save(parsed.save, ranks, force)
    return Arguments(Program(words[0], words[1:], parsed.is_module), wanted, save, force)


def _with_goal(words: list[str]) -> list[str]:
    """After a bare `--tune`, argparse would take the script for the goal."""
    if "--tune" not in words:
        return words
    at = words.index("--tune")
    has_goal = any(word in get_args(Goal) for word in words[at + 1 : at + 2])
    if not (has_goal or PARSER.parse_args(words[:at]).program):
        return [*words[:at], "--tune=", *words[at + 1 :]]
    return words


def _file_to_save(name: str, ranks: Ranks, force: bool) -> Path:
    from ipy_inductor.render.export import FORMATS

    path = Path(name).expanduser().absolute()  # the script may change the working directory
    if path.suffix.lower() not in FORMATS:
        PARSER.error(f"cannot save {name!r}: the name must end in one of {', '.join(FORMATS)}")
    path = ranks.own_file(path)
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        PARSER.error(f"cannot save {name!r}: {path.parent} is no folder that you can write to")
    if os.path.lexists(path) and not force:
        PARSER.error(f"{path} exists; use --force to overwrite it")
    return path
