"""The report as a bug report for PyTorch's issue tracker."""

from __future__ import annotations

import re

from ipy_inductor.plain import clean, count, cut_middle, one_line
from ipy_inductor.report.record import Failure, Record, cell_number, failed_cell
from ipy_inductor.report.redact import redact

from . import excerpts, findings, offers, summary
from .text import excerpt_lines, finding_lines, profile_lines, tuning_lines

MAX_CHARACTERS = 65_536  # of an issue's body on GitHub

_OUR_LINES = re.compile(
    r"(?m)^(?:(?:# )?%%?inductor_|%(?:re)?load_ext ipy_inductor|%config InductorMagics).*\n?"
)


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
        parts += [
            _block(summary.overview(record), limit),
            *_cell(record, record["cell"], "The notebook cell:", limit),
        ]
    parts += _disappointments(record, limit)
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
    faults = [f"{fault['feature']}\n{fault['traceback']}" for fault in record["own_faults"]]
    parts += _folded("Faults in ipy_inductor itself, which wrote this report", "\n".join(faults), limit // 5)
    return "\n\n".join(parts) + "\n"


def _failure(record: Record, failure: Failure, limit: int) -> list[str]:
    brief = summary.summarise(record, failure)
    lines = [brief["headline"], f"stage: {failure['stage']}, {brief['context']}"]
    if brief["source"]:
        lines += ["", *excerpt_lines(brief["source"])]
    parts = [_block("\n".join(lines), limit // 8)]
    if failure["repro"]:
        parts += ["To reproduce:", _block(failure["repro"], limit, "python")]
        if note := summary.repro_note(failure, limit):
            parts.append(_block(note, 300 + limit // 20))
    parts += _needed(record, limit)
    parts += _cell(record, failed_cell(record, failure), "The notebook cell that failed:", limit)
    for offer in offers.of_failure(record, failure, limit // 8)["offers"]:
        parts += _workaround(offer, limit // 4)

    error = failure["traceback"] or f"{failure['exception']}: {failure['message']}"
    parts += ["### Error logs", _block(error, limit // 2)]
    diagnostics = [
        "\n  ".join([f"{each['file']}:{each['line']}: {each['severity']}: {each['message']}", *each["notes"]])
        for each in failure["diagnostics"]
    ]
    parts += _folded("Compiler messages", "\n".join(diagnostics), limit // 8)
    if generated := excerpts.generated_excerpt(record, failure, around=20):
        parts += _folded("Generated code", "\n".join(excerpt_lines(generated)), limit // 5)
    return parts


def _disappointments(record: Record, limit: int) -> list[str]:
    parts = []
    for title, lines in (
        ("Eager against compiled:", profile_lines(record)),
        ("Other ways to compile it:", tuning_lines(record)),
        ("Findings:", finding_lines(record, with_answers=False)),
    ):
        parts += [title, _block("\n".join(lines), limit // 8)] if lines else []
    for _, brief in findings.shown(record, findings.MAX_SHOWN, limit // 16):
        if brief["offered"]["offers"]:
            parts += ["For this finding:", _block(findings.named(brief), limit // 16)]
        for offer in brief["offered"]["offers"]:
            parts += _workaround(offer, limit // 8)
    details = [finding["detail"] for finding in record["findings"][: findings.MAX_SHOWN] if finding["detail"]]
    return parts + _folded("What torch said of the findings", "\n\n".join(details), limit // 8)


def needed_sources_note(record: Record) -> str:
    """Such as "2 earlier cells and 1 file", so that nobody shares them unawares. Empty if there are none."""
    cells = sum(cell_number(name) is not None for name in record["needed_sources"])
    numbers = {"earlier cell": cells, "file": len(record["needed_sources"]) - cells}
    return " and ".join(count(number, noun) for noun, number in numbers.items() if number)


def _needed(record: Record, limit: int) -> list[str]:
    sources = record["needed_sources"]
    if not sources:
        return []
    parts = [f"The failing code needs {needed_sources_note(record)} of mine, **included here**:"]
    shown = list(sources.items())[-(1 + limit // 200) :]
    for name, text in shown:
        kind = "File" if cell_number(name) is None else "Earlier cell"
        body = cut_middle(_plain_torch(text), _share(limit, [len(text) for _, text in shown]))
        parts.append(_block(f"# {kind}: {one_line(name, 200)}\n{body}", limit + 300, "python"))
    if len(shown) < len(sources):
        parts.append(f"{len(sources) - len(shown):,} of them did not fit.")
    return parts


def _share(room: int, sizes: list[int]) -> int:
    """The most that each text may keep: the short ones stay whole, and the long ones split the rest."""
    for index, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - index)):
            return share
        room -= size
    return max(sizes)


def _cell(record: Record, name: str | None, title: str, limit: int) -> list[str]:
    body = _plain_torch(record["sources"].get(name or "", ""))
    return [title, _block(body, limit, "python")] if body.strip() else []


def _plain_torch(source: str) -> str:
    """The reader of the issue does not have this extension."""
    return _OUR_LINES.sub("", source)


def _workaround(offer: offers.Offer, limit: int) -> list[str]:
    lines = [offer["title"], *(f"Differs: {one}" for one in offer["differs"]), offer["cost"]]
    parts = [f"A workaround. {offer['proof']}", _block("\n".join(lines), limit)]
    if offer["code"]:
        parts.append(_block(offer["code"], limit, "python"))
    parts += [_block(diff["text"], limit, "diff") for diff in offer["diffs"]]
    cells = [f"# {step['title']}\n{_plain_torch(step['text'])}" for step in offer["steps"]]
    if cells:
        blocks = [_block(cell, limit, "python") for cell in cells]
        parts += ["<details><summary>The cells that apply it</summary>", *blocks, "</details>"]
    return parts


def _folded(title: str, text: str, limit: int) -> list[str]:
    return [f"<details><summary>{title}</summary>", _block(text, limit), "</details>"] if text else []


def _block(text: str, limit: int, language: str = "text") -> str:
    text = cut_middle(clean(text).strip("\n"), limit)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
