"""Save a report in the format that a file's extension names. All of them are redacted."""

from __future__ import annotations

import base64
import os
from collections.abc import Callable
from html import escape
from pathlib import Path

from ipy_inductor.report.files import dumps, write_atomic
from ipy_inductor.report.record import Record
from ipy_inductor.report.redact import redact

from . import payload, summary
from .markdown import render_markdown
from .static import render_html

_PAGE = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'unsafe-inline' blob:; style-src 'unsafe-inline'">
<title>{title}</title>
</head>
<body style="max-width:1400px;margin:24px auto;padding:0 16px;font-family:system-ui,sans-serif">
<main id="report">{static}</main>
<script type="module">
const source = Uint8Array.from(atob("{module}"), (c) => c.charCodeAt(0));
const {{ openPage }} = await import(URL.createObjectURL(new Blob([source], {{ type: "text/javascript" }})));
await openPage(document.getElementById("report"), "{preview}", "{standalone}");
</script>
</body>
</html>
"""


def save(record: Record, path: str | os.PathLike[str], force: bool = False) -> Path:
    target = Path(path).expanduser()
    render = FORMATS.get(target.suffix.lower())
    if render is None:
        raise ValueError(f"cannot save {target.name!r}: the name must end in one of {', '.join(FORMATS)}")
    write_atomic(target, render(record), force)
    return target


def render_page(record: Record) -> str:
    """The whole inspector in one file. Where scripts are off, the static report shows."""
    record = redact({**record, "trace": []})
    failure = summary.first_failure(record)
    return _PAGE.format(
        title=escape(summary.headline(failure) if failure else summary.overview(record)),
        static=render_html(record),
        # As base64, no text in these can end the script element.
        module=base64.b64encode(payload.bundle().encode()).decode(),
        preview=base64.b64encode(payload.preview(record)).decode(),
        standalone=base64.b64encode(payload.standalone(record, render_markdown(record))).decode(),
    )


def render_trace(record: Record) -> str:
    if not record["trace"]:
        raise ValueError(
            "this report has no trace of torch's for a .log file; save it as .json, .html or .md"
        )
    return "".join(f"{entry}\n" for entry in redact(record)["trace"])


FORMATS: dict[str, Callable[[Record], str]] = {
    ".json": dumps,
    ".html": render_page,
    ".md": render_markdown,
    ".log": render_trace,
}
