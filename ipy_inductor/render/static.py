"""The report as HTML that needs no script, style sheet or kernel.

An untrusted notebook keeps only `<details>` and simple inline styles, so nothing else is used. Colours are
translucent or inherited, so that they suit light and dark pages alike.
"""

from __future__ import annotations

import json
from html import escape

from ipy_inductor.plain import count, cut_middle, more, one_line
from ipy_inductor.report.record import Failure, Finding, Graph, Record

from . import diffs, excerpts, findings, markup, offers, profile, summary, tuning
from .text import MARKS

MAX_BYTES = 80_000  # as stored in a notebook


def render_html(record: Record, only: summary.Search | None = None) -> str:
    """With `only`, what that search has added to the report, and the record's notices."""
    room = 16_000
    while True:
        html = _news(record, only, room) if only else _report(record, room)
        if len(json.dumps(html)) <= MAX_BYTES or not room:
            return html
        room //= 2


def _news(record: Record, search: summary.Search, room: int) -> str:
    failure, parts = summary.first_failure(record), []
    if search == "profile":
        parts += [_profile(record, room), *map(markup.hint, summary.slowdown_hints(record))]
    elif search == "tune":
        parts.append(_tuning(record, room))
    elif failure:
        parts.append(markup.labelled("For", summary.headline(failure)))
        parts += _repro(failure, room) if search == "minimize" else _search(record, failure, room)
    else:
        for finding, brief in findings.shown(record, 0, room // 4 + 100):
            parts.append(markup.labelled("For", findings.named(brief)))
            parts += [*_workarounds(brief["offered"]), _tried(finding, room)]
    parts += [markup.labelled("Note", one_line(one, 1000)) for one in record["notices"][: 1 + room // 1600]]
    return markup.card("".join(parts) + _own_faults(record, room), "idle")


def _search(record: Record, failure: Failure, room: int) -> list[str]:
    return [*_workarounds(offers.of_failure(record, failure, room // 2)), _tried(failure, room)]


def _report(record: Record, room: int) -> str:
    """`room` is the number of characters for a long text. Lists and excerpts shrink in step with it."""
    tone = summary.tone(record)
    failure = summary.first_failure(record)
    news = _profile(record, room) + _tuning(record, room) + _findings(record, room)
    rest = _notes(record, room) + _sections(record, failure, room)
    if failure:
        return markup.card(_failure(record, failure, room) + news + rest, tone)
    line = f"{markup.toned(MARKS[tone], tone)} {markup.prose(summary.overview(record))}"
    checks = "".join(markup.paragraph(markup.prose(check)) for check in summary.answers(record))
    return markup.card(f"<details>{markup.summary(line)}{rest}</details>{checks}{news}", tone)


def _findings(record: Record, room: int) -> str:
    """The worst is open if it is serious, unless a failure has that place. So is one that has a cure."""
    shown = findings.shown(record, min(findings.MAX_SHOWN, 1 + room // 1000), room // 4 + 100)
    parts: list[str] = []
    for finding, brief in shown:
        mark = markup.toned("!", "warning") if brief["serious"] else markup.toned("•", "idle")
        where = markup.toned(escape(brief["where"]), "idle")
        line = f"{mark} <strong>{markup.prose(brief['headline'])}</strong> &ensp;{where}"
        body = [markup.excerpt(brief["source"], "warning", titled=False) if brief["source"] else ""]
        if brief["other_locations"]:
            body.append(markup.paragraph(escape("See also " + "; ".join(brief["other_locations"]))))
        body += [*map(markup.hint, brief["hints"]), *_workarounds(brief["offered"])]
        body += [
            _tried(finding, room),
            markup.folded("What torch said", markup.text(brief["detail"], room // 8)),
        ]
        if brief["searched"] or (brief["serious"] and not (parts or record["failures"])):
            parts.append(markup.paragraph(line) + "".join(body))
        else:
            parts.append(f"<details>{markup.summary(line)}{''.join(body)}</details>")
    hidden = len(record["findings"]) - len(shown)
    return "".join(parts) + (markup.paragraph(more(hidden, "finding")) if hidden else "")


def _tried(subject: Failure | Finding, room: int) -> str:
    attempts = [f"{attempt['title']}: {attempt['outcome']}" for attempt in subject["attempts"]]
    return markup.folded(f"Tried ({len(attempts)})", markup.text("\n".join(attempts), room // 4))


def _profile(record: Record, room: int) -> str:
    if record["profile"] is None:
        return ""
    brief = profile.brief(record["profile"], 1 + room // 1700)
    times = ", ".join(f"{name.lower()} {time}" for name, time, _ in brief["sides"])
    return (
        markup.labelled(brief["headline"], f"{brief['unit']}: {times}.")
        + markup.paragraph(escape(" ".join(brief["facts"])))
        + "".join(map(markup.hint, brief["caveats"]))
        + markup.table(profile.FUNCTION_COLUMNS, profile.function_table(brief), numbers=3)
        + (markup.paragraph(escape(brief["caption"])) if brief["caption"] else "")
        + markup.table(profile.COLUMNS, profile.table(brief), numbers=2)
    )


def _tuning(record: Record, room: int) -> str:
    if (brief := tuning.brief(record, room // 4 + 100)) is None:
        return ""
    headline = markup.paragraph(f"<strong>{markup.prose(brief['headline'])}</strong>")
    table = markup.table(tuning.COLUMNS, tuning.table(brief), numbers=len(tuning.COLUMNS) - 1)
    return "".join([headline, table, *_workarounds(brief["offered"])])


def _failure(record: Record, failure: Failure, room: int) -> str:
    brief = summary.summarise(record, failure, room)
    stages = " &ensp;".join(
        markup.toned(f"{stage}&nbsp;{MARKS[state]}".removesuffix("&nbsp;"), state)
        for stage, state in brief["stages"]
    )
    parts = [
        markup.paragraph(f"{markup.toned('✗', 'failed')} <strong>{markup.prose(brief['headline'])}</strong>"),
        markup.paragraph(f"{stages} &emsp; {escape(brief['context'])}"),
    ]
    if brief["source"]:
        parts.append(markup.excerpt(brief["source"]))
    if brief["other_locations"]:
        parts.append(markup.paragraph(escape("See also " + "; ".join(brief["other_locations"]))))
    if brief["generated"]:
        parts.append(markup.excerpt(brief["generated"]))
    parts += map(markup.hint, brief["hints"])
    if brief["rerun"]:
        parts.append(markup.paragraph(escape(summary.RERUN_ADVICE)))
    return "".join(parts + _search(record, failure, room) + _repro(failure, room))


def _workarounds(offered: offers.Offered) -> list[str]:
    """The cells are folded, since the code and the diffs are the lasting change."""
    parts = []
    for offer in offered["offers"]:
        title = f"<strong>{markup.prose('Workaround: ' + offer['title'])}</strong>"
        differs = [
            markup.toned(f"!&nbsp;Differs: {markup.prose(one)}", "warning") for one in offer["differs"]
        ]
        parts.append(markup.paragraph(" &ensp;".join([title, *differs])))
        parts.append(markup.paragraph(markup.prose(f"{offer['cost']} {offer['proof']}")))
        if offer["code"]:
            parts.append(markup.code(offer["code"]))
        for diff in offer["diffs"]:
            parts += [markup.paragraph(escape(diffs.title(diff))), markup.diff(diffs.hunks(diff))]
        steps = [
            markup.paragraph(escape(step["title"])) + markup.code(step["text"]) for step in offer["steps"]
        ]
        if steps:
            parts.append(markup.folded(offer["how"], "".join(steps)))
        elif offer["how"]:
            parts.append(markup.paragraph(escape(f"{offer['how']}.")))
    return parts + [markup.paragraph(markup.prose(note)) for note in offered["notes"]]


def _repro(failure: Failure, room: int) -> list[str]:
    if not (failure["repro"] or failure["repro_note"]):
        return []
    script = markup.code(cut_middle(failure["repro"], room // 2)) if failure["repro"] else ""
    return [markup.labelled("Repro", summary.repro_note(failure, room // 2)), script]


def _notes(record: Record, room: int) -> str:
    notes = [("Also failed", summary.headline(failure)) for failure in record["failures"][1:]]
    notes += [("Note", notice) for notice in summary.notices(record)]
    shown = notes[: room // 1600]
    if len(shown) < len(notes):
        shown.append(("Cut", f"{count(len(notes) - len(shown), 'more note')}."))
    return "".join(markup.labelled(label, text) for label, text in shown)


def _sections(record: Record, failure: Failure | None, room: int) -> str:
    graph = excerpts.failed_graph(record, failure) if failure else None
    sections = _evidence(record, failure, room) if failure else []
    if not (failure and excerpts.error_site(record, failure)):
        sections.append(("Generated code", _generated(graph or next(iter(record["graphs"]), None), room)))
    remarks = [
        f"{kind}{' at ' + excerpts.place(each['location']) if each['location'] else ''}: {each['reason']}"
        for kind, group in (("Graph break", record["graph_breaks"]), ("Recompile", record["recompiles"]))
        for each in group
    ]
    logs = [f"{log['origin']} {log['level']} {log['message'].rstrip()}" for log in record["logs"]]
    if record["dropped_logs"]:
        logs.append(f"[… {count(record['dropped_logs'], 'more record')} not kept …]")
    warnings = [f"{each['origin']} {each['category']}: {each['message']}" for each in record["warnings"]]
    environment = record["environment"]
    settings = {**environment["versions"], **environment["config"], **environment["variables"]}
    for title, lines, share in (
        (f"Graphs ({len(record['graphs']):,})", _graphs(record, graph), room // 2),
        (f"Graph breaks and recompiles ({len(remarks):,})", remarks, room // 4),
        (f"Logs ({len(record['logs']):,})", logs, room),
        (f"Warnings ({len(warnings):,})", warnings, room // 4),
        ("Environment", [f"{name}: {value}" for name, value in settings.items()], room // 4),
    ):
        sections.append((title, markup.text("\n".join(lines), share)))
    return "".join(markup.folded(title, body) for title, body in sections) + _own_faults(record, room)


def _own_faults(record: Record, room: int) -> str:
    return "".join(
        markup.folded(summary.fault_title(fault), markup.text(fault["traceback"], room // 4))
        for fault in record["own_faults"][: 1 + room // 4000]
    )


def _evidence(record: Record, failure: Failure, room: int) -> list[tuple[str, str]]:
    operator = failure["operator"]
    call = [operator["target"], *operator["arguments"]] if operator else []
    generated = excerpts.generated_excerpt(record, failure, around=room // 800)
    messages = [
        "\n  ".join([f"{each['severity']}: {each['message']}", *each["notes"]])
        for each in failure["diagnostics"]
    ]
    return [
        ("Traceback", markup.text(failure["traceback"] or failure["message"], room)),
        ("Operator and arguments", markup.text("\n".join(call), room // 4)),
        ("Generated code around the error", markup.excerpt(generated) if generated else ""),
        ("Compiler output", markup.text("\n".join(messages), room // 4)),
    ]


def _generated(graph: Graph | None, room: int) -> str:
    if graph is None:
        return ""
    kernels = [artifact for artifact in graph["artifacts"] if artifact["role"] == "kernel"]
    code = kernels or [artifact for artifact in graph["artifacts"] if artifact["role"] == "wrapper"]
    if not code:
        return ""
    title = f"Graph {graph['id']}" + (f", the first of {len(code)} kernels" if len(code) > 1 else "")
    return markup.labelled(title, one_line(code[0]["name"], 200)) + markup.text(code[0]["text"], room // 2)


def _graphs(record: Record, failed: Graph | None) -> list[str]:
    lines = []
    for graph in record["graphs"]:
        where = (
            "from the cache" if graph["cached"] else "in a worker" if graph["isolated"] else "in the kernel"
        )
        facts = [graph["status"], where, graph["reason"], graph["check"]]
        lines.append(one_line(f"{graph['id']}: {', '.join(filter(None, facts))}", 400))
    fx = [a for a in failed["artifacts"] if a["role"] in ("dynamo", "aot", "post_grad")] if failed else []
    return [*lines, "", f"# {fx[-1]['name']}", fx[-1]["text"]] if fx else lines
