"""The cell that runs a capture again with the compiler in the kernel."""

from __future__ import annotations

from ipy_inductor.options import OPTIONS, Options, as_flags, flag_of
from ipy_inductor.report.record import Record

_MAGIC = "%%inductor_compile"


def rerun_source(record: Record) -> str | None:
    cell = record["sources"].get(record["cell"] or "")
    if not cell:
        return None
    line, _, body = cell.lstrip("\n").partition("\n")
    if line.split()[:1] != [_MAGIC]:
        line, body = "", cell
    flags, mark, comment = line.partition(" #")
    # An option at its built-in default is kept if the line names it, since it may undo a `%config`.
    named = {word.partition("=")[0].replace("--no-", "--") for word in flags.split()}
    values = {
        name: value
        for name, value in record["options"].items()
        if name in OPTIONS and (value != getattr(Options, name) or flag_of(name) in named)
    }
    values["isolation"] = "off"
    if values.pop("check_every", None) or "check" in values:
        values["check"] = False  # it needs a worker
    values.update(rtol=None, atol=None)
    return f"{_MAGIC} {as_flags(values)}{mark}{comment.rstrip()}\n{body.rstrip()}"
