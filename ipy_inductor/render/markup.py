"""Building blocks of the static report. Parameters named `html` are markup; all others are escaped here."""

from __future__ import annotations

import re
from collections.abc import Sequence
from html import escape

from ipy_inductor.plain import clean, cut_middle, one_line

from .excerpts import Excerpt
from .highlight import Line, highlight

_TONES = {"failed": "#e5484d", "warning": "#bf8700", "ok": "#2da44e", "passed": "#2da44e"}
_GREY = "#8b8b8b"
_CODE_OR_LINK = re.compile(r"(?<!`)``?([^`\n]+)``?|(https://[^\s<>\"'`]*[\w/#=])")
_TINTS = {"failed": "rgba(229,72,77,0.14)", "warning": "rgba(212,167,44,0.2)"}
_DIFF_TINTS = {"+": "rgba(45,164,78,0.16)", "-": "rgba(229,72,77,0.14)"}
# Mid tones, which can be read on white and on black.
_SYNTAX = {
    "keyword": "#a259d9",
    "string": "#2b8a5c",
    "number": "#c0651a",
    "comment": "#7d8590",
    "name": "#3b7ddd",
    "type": "#17899c",
}
_PRE = (
    "margin:4px 0 8px;padding:6px 8px;background-color:rgba(128,128,128,0.08);border-radius:4px;"
    "font-family:monospace;font-size:12px;line-height:1.5;color:inherit;overflow:auto;max-height:420px"
)


def card(html: str, tone: str) -> str:
    border = _TONES.get(tone, _GREY)
    style = f"border-left:3px solid {border};padding:2px 12px;font-size:13px;line-height:1.5"
    # The classes keep MathJax away from dollar signs in messages.
    return f'<div class="ipy-inductor-static tex2jax_ignore mathjax_ignore" style="{style}">{html}</div>'


def toned(html: str, tone: str) -> str:
    weight = ";font-weight:bold" if tone == "failed" else ""
    return f'<span style="color:{_TONES.get(tone, _GREY)}{weight}">{html}</span>'


def paragraph(html: str) -> str:
    return f'<div style="margin:4px 0">{html}</div>'


def summary(html: str) -> str:
    return f'<summary style="cursor:pointer;display:list-item">{html}</summary>'


def folded(title: str, html: str) -> str:
    return f"<details>{summary(escape(title))}{html}</details>" if html else ""


def labelled(label: str, text: str) -> str:
    return paragraph(f"<strong>{prose(one_line(label, 400))}</strong> &ensp;{prose(text)}")


def hint(content: str) -> str:
    return f'<div style="margin:4px 0;white-space:pre-wrap">{prose(content)}</div>'


def prose(content: str) -> str:
    """With `code` and links marked up, as js/src/ui/prose.jsx does it."""
    forms = ("{0}", "<code>{0}</code>", '<a href="{0}" target="_blank" rel="noopener noreferrer">{0}</a>')
    parts = _CODE_OR_LINK.split(content)
    return "".join(forms[index % 3].format(escape(part)) for index, part in enumerate(parts) if part)


def text(content: str, limit: int) -> str:
    if not content.strip():
        return ""
    shown = escape(clean(cut_middle(content.strip("\n"), limit)), quote=False)
    return f'<pre style="{_PRE};white-space:pre-wrap">{shown}</pre>'


def code(source: str) -> str:
    lines = highlight(clean(source.strip("\n")), "python")
    return _code_block("\n".join(map(_line, lines)))


def diff(hunks: str) -> str:
    rows = [
        f'<span style="background-color:{_DIFF_TINTS[line[0]]}">{escape(line)}</span>'
        if line[:1] in _DIFF_TINTS
        else escape(line)
        for line in clean(hunks).split("\n")
    ]
    return _code_block("\n".join(rows))


def table(columns: Sequence[str], rows: Sequence[Sequence[str]], numbers: int) -> str:
    """The first `numbers` columns are aligned to the right."""

    def row(tag: str, cells: Sequence[str]) -> str:
        styles = ["text-align:right;white-space:nowrap"] * numbers + ["text-align:left"] * len(cells)
        return "".join(
            f'<{tag} style="padding:2px 8px;{style}">{escape(cell)}</{tag}>'
            for cell, style in zip(cells, styles, strict=False)
        )

    body = "".join(f"<tr>{row('td', cells)}</tr>" for cells in rows)
    style = "margin:4px 0 8px;font-size:12px;table-layout:auto"
    return (
        body
        and f'<table style="{style}"><thead><tr>{row("th", columns)}</tr></thead><tbody>{body}</tbody></table>'
    )


def excerpt(shown: Excerpt, tone: str = "failed", *, titled: bool = True) -> str:
    lines = highlight(shown["text"], shown["language"])
    width = len(str(shown["start"] + len(lines)))
    rows = []
    for number, line in enumerate(lines, shown["start"]):
        if number != shown["focus"]:
            rows.append(f"{toned(f'  {number:>{width}}', 'idle')}  {_line(line)}")
            continue
        row = f"{toned(f'→ {number:>{width}}', tone)}  {_line(line)}"
        rows.append(f'<span style="background-color:{_TINTS[tone]}">{row}</span>')
        if shown["note"]:
            rows.append(f"  {'':{width}}  {toned('error:', 'failed')} {escape(shown['note'])}")
    return (paragraph(escape(shown["title"])) if titled else "") + _code_block("\n".join(rows))


def _code_block(html: str) -> str:
    return f'<pre style="{_PRE};white-space:pre">{html}</pre>'


def _line(line: Line) -> str:
    return "".join(
        f'<span style="color:{_SYNTAX[style]}">{escape(piece)}</span>' if style else escape(piece)
        for style, piece in line
    )
