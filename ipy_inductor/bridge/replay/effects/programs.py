"""What can be told about a command from its words."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable
from typing import Any

_SHELLS = {"sh", "bash", "dash", "zsh"}
_SEPARATORS = set("|&;()")
_SIGNALLERS = {"kill", "pkill", "killall"}
_READERS = {
    "cat", "df", "dir", "du", "echo", "file", "free", "grep", "head", "id", "ls", "lscpu", "nproc", "printenv", "ps",
    "pwd", "sleep", "stat", "tail", "true", "uname", "wc", "which", "whoami",
}  # fmt: skip
# Those that only read if each argument begins in one of these ways.
_QUERIES = {
    "nvidia-smi": ("-L", "-q", "--query", "--format", "--list-gpus"),
    "ldconfig": ("-p",),
    "git": ("rev-parse", "version", "HEAD", "--short", "--abbrev-ref", "--show-toplevel"),
}


def words_of(command: Any) -> list[str]:
    """Of a line for the shell, or of a list of arguments. A shell gives way to the line that it runs."""
    if isinstance(command, (str, bytes)):
        lexer = shlex.shlex(
            os.fsdecode(command).strip().replace("\n", " ; "), posix=True, punctuation_chars=True
        )
        lexer.whitespace_split, lexer.commenters = True, ""
        try:
            return list(lexer)
        except ValueError:
            return [os.fsdecode(command)]
    words = [os.fsdecode(word) for word in command]
    is_shell = len(words) == 3 and os.path.basename(words[0]) in _SHELLS and words[1] == "-c"
    return words_of(words[2]) if is_shell else words


def only_reads(words: list[str]) -> bool:
    has_more = any(mark in word for word in words for mark in (">", "`", "$", "<("))
    return not has_more and all(
        name in _READERS
        or arguments == ["--version"]
        or (name in _QUERIES and all(one.startswith(_QUERIES[name]) for one in arguments))
        for name, arguments in _commands(words)
    )


def sends_signals(words: list[str]) -> bool:
    return any(name in _SIGNALLERS for name, _ in _commands(words))


def _commands(words: list[str]) -> Iterable[tuple[str, list[str]]]:
    commands: list[list[str]] = [[]]
    for word in words:
        if word and set(word) <= _SEPARATORS:
            commands.append([])
        else:
            commands[-1].append(word)
    return [(os.path.basename(command[0]), command[1:]) for command in commands if command]
