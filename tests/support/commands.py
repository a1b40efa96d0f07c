"""Run programs as a user's shell would."""

import os
import subprocess
import sys

COMMAND = ("-m", "ipy_inductor")


def environment(**extra):
    return {**{name: value for name, value in os.environ.items() if "PYTEST" not in name}, **extra}


def python(*arguments, cwd, stdin="", **variables):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment(**variables),
        input=stdin,
        capture_output=True,
        text=True,
    )


def start(*arguments, cwd):
    """In a process group of its own."""
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
