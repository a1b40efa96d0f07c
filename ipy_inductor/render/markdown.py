"""The report as a bug report for PyTorch's issue tracker."""

from __future__ import annotations

import re

from ipy_inductor.plain import clean, cut_middle
from ipy_inductor.report.record import Failure, Record
from ipy_inductor.report.redact import redact

from . import summary
from .text import excerpt_lines

MAX_CHARACTERS = 65_536  # of an issue's body on GitHub


def render_markdown(record: Record) -> str:
    """Text from the record appears only in code blocks, where it cannot mention anyone or embed anything."""
    record = redact({**record, "trace": [], "previous": []})
    limit = 40_000
    # GitHub's form counts UTF-16 units, and each line break as two.
    while (
        len((text := _document(record, limit)).encode("utf-16-le")) // 2 + text.count("\n") > MAX_CHARACTERS
    ):
        limit = limit * 3 // 4
    return text


def _document(record: Record, limit: int) -> str:
    """`limit` is the room for the repro. Every other part gets a share of that."""
    parts = ["### 🐛 Describe the bug"]
    if record["failures"]:
        parts += _failure(record, record["failures"][0], limit)
    else:
        parts += [_block(summary.overview(record), limit), *_cell(record, limit)]
    logs = [f"{log['origin']} {log['level']} {log['message']}" for log in record["logs"]]
    logs += [f"{each['origin']} {each['category']}: {each['message']}" for each in record["warnings"]]
    parts += _folded("Logs and warnings", "\n".join(logs), limit // 8)

    environment = record["environment"]
    versions = "\n".join(f"{name}: {value}" for name, value in environment["versions"].items())
    parts += ["### Versions", _block(versions, limit // 10)]
    for title, settings in (
        ("Config that differs from the defaults:", environment["config"]),
        ("Environment variables:", environment["variables"]),
    ):
        if settings:
            parts += [title, _block("\n".join(f"{k} = {v}" for k, v in settings.items()), limit // 10)]
    return "\n\n".join(parts) + "\n"


def _failure(record: Record, failure: Failure, limit: int) -> list[str]:
    brief = summary.summarise(record, failure)
    lines = [brief["headline"], f"stage: {failure['stage']}, {brief['context']}"]
    if brief["source"]:
        lines += ["", *excerpt_lines(brief["source"])]
    parts = [_block("\n".join(lines), limit // 8)]
    if failure["repro"]:
        parts += ["To reproduce:", _block(failure["repro"], limit, "python")]
        if failure["repro_note"]:
            parts.append(_block(failure["repro_note"], limit // 20))
    else:
        parts += _cell(record, limit)
    if failure["workarounds"]:
        first = failure["workarounds"][0]
        parts += ["This works around it:", _block(first["code"], limit // 10, "python")]

    error = failure["traceback"] or f"{failure['exception']}: {failure['message']}"
    parts += ["### Error logs", _block(error, limit // 2)]
    diagnostics = [
        "\n  ".join([f"{each['file']}:{each['line']}: {each['severity']}: {each['message']}", *each["notes"]])
        for each in failure["diagnostics"]
    ]
    parts += _folded("Compiler messages", "\n".join(diagnostics), limit // 8)
    if generated := summary.generated_excerpt(record, failure, around=20):
        parts += _folded("Generated code", "\n".join(excerpt_lines(generated)), limit // 5)
    return parts


def _cell(record: Record, limit: int) -> list[str]:
    source = record["sources"].get(record["cell"] or "", "")
    # The reader of the issue does not have this extension.
    body = re.sub(r"\A\s*%%inductor_compile.*\n", "", source)
    if not body.strip():
        return []
    return ["The notebook cell, which may use names from earlier cells:", _block(body, limit, "python")]


def _folded(title: str, text: str, limit: int) -> list[str]:
    return [f"<details><summary>{title}</summary>", _block(text, limit), "</details>"] if text else []


def _block(text: str, limit: int, language: str = "text") -> str:
    text = cut_middle(clean(text).strip("\n"), limit)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
