"""Run cells of tests/data/cases, and keep what the rules read of them in tests/data/evidence.json.

    python tests/diagnose/record_evidence.py [CELL ...]

With no name, all that the file has are recorded again. Read the diff: the file also has what the rules then said.
"""

import copy
import dataclasses
import json
import re
import sys
from pathlib import Path
from unittest import mock

import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import cases, recorded

from ipy_inductor.diagnose.evidence import Evidence
from ipy_inductor.diagnose.failure import diagnose, recognise, recognise_break
from ipy_inductor.diagnose.locations import Sources
from ipy_inductor.session import conclude

REQUIRED = ("kind", "stage", "chain")
MAX_ITEMS_TRIED = 200


def record(name):
    source = cases.load(name).source
    options = {"timeout": 3} if cases.KINDS.get(name, {}).get("kind") == "timeout" else {}
    torch._dynamo.reset()
    with mock.patch.object(conclude, "diagnose", wraps=diagnose) as spy:
        cases.captured(source, **options)
    entry = {}
    if spy.call_args_list:
        evidence = smallest(spy.call_args_list[0].args[0])
        cause, blank = recognise(evidence), Evidence("exception", None, [])
        fields = (one.name for one in dataclasses.fields(evidence))
        kept = [key for key in fields if key in REQUIRED or getattr(evidence, key) != getattr(blank, key)]
        entry["failure"] = {
            "rule": cause and cause.rule,
            "names": extracted(cause),
            "evidence": {key: portable(name, repr(getattr(evidence, key))) for key in kept},
        }
    if "fullgraph=True" in source:
        torch._dynamo.reset()
        report, _ = cases.captured(source.replace("fullgraph=True", "backend='eager'"), isolation="off")
        for remark in report["graph_breaks"][:1]:
            # Without the frames of this script.
            text = re.sub(r'(?s)(User code traceback:\n).*?(?=  File "<ipython)', r"\1", remark["detail"])
            cause = recognise_break(text)
            entry["break"] = {"rule": cause.rule, "names": extracted(cause), "text": portable(name, text)}
    return entry


def extracted(cause):
    """Without those that every rule has."""
    common = {"tracer", "error", "said", "subject", "call", "statement", "condition", "inside"}
    return {key: text for key, text in cause.names.items() if key not in common} if cause else {}


def smallest(whole):
    """Without the fields and the frames that make no difference to what is said."""

    def said(evidence):
        failure = diagnose(evidence, Sources())
        return failure["rule"], failure["headline"], failure["stage"], extracted(recognise(evidence))

    evidence, wanted, blank = copy.deepcopy(whole), said(whole), Evidence("exception", None, [])
    for field in dataclasses.fields(evidence):
        if field.name not in REQUIRED:
            smaller = dataclasses.replace(evidence, **{field.name: getattr(blank, field.name)})
            evidence = smaller if said(smaller) == wanted else evidence
    of_graph = [evidence.graph[key] for key in ("artifacts", "nodes", "spans")] if evidence.graph else []
    for items in (evidence.callers, evidence.nodes, *of_graph, *(raised.steps for raised in evidence.chain)):
        while len(items) > MAX_ITEMS_TRIED:
            del items[len(items) // 2 :]
        for index in reversed(range(len(items))):
            item = items.pop(index)
            if said(evidence) != wanted:
                items.insert(index, item)
    return evidence


def portable(name, text):
    for mark, folder in recorded.FOLDERS.items():
        text = text.replace(folder, mark)
    text = re.sub(r"<ipython-input-0-\w+>", recorded.cell_file(name), text)
    # Inductor's cache, and any other folder of this machine.
    return re.sub(r"(?:(?<=\\n)|(?<![\w}:/.>)\]]))/(?:[\w.-]+/)+(?=[\w.-]+/[\w.-]+)", "/elsewhere/", text)


if __name__ == "__main__":
    entries = recorded.read() if recorded.FILE.exists() else {}
    for name in sys.argv[1:] or list(entries):
        entries[name] = record(name)
        print(name, {kind: one["rule"] for kind, one in entries[name].items()}, flush=True)
        recorded.FILE.write_text(json.dumps(entries, indent=1, sort_keys=True) + "\n")
