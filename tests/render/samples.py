"""Records built by hand, for what a real compile gives only slowly or never."""

from __future__ import annotations

import random
import typing
from pathlib import Path

from ipy_inductor.report.record import (
    Artifact,
    Diagnostic,
    Edit,
    Frame,
    Link,
    Location,
    Log,
    Node,
    OwnFault,
    Previous,
    Profile,
    Record,
    Remark,
    Span,
    TimedKernel,
    Warned,
    Workaround,
    add_findings,
    new_failure,
    new_finding,
    new_graph,
    new_record,
)
from ipy_inductor.report.strings import map_strings

VERSION_1 = Path(__file__).parents[1] / "report" / "version_1.json"

CELL = """\
%%inductor_compile --isolation require --fresh
def bits(values):
    values = values.abs()
    _, exponent = torch.frexp(values)
    return exponent

torch.compile(bits)(x)
"""
FX = """\
def forward(self, arg0_1):
    abs_1: "f64[40][1]cpu" = torch.ops.aten.abs.default(arg0_1);  arg0_1 = None
    frexp = aten.frexp(abs_1)
    return (frexp,)
"""
FILE = "def wrap(x):\n    return Variable(x)"
FAULT = """\
Traceback (most recent call last):
  File "recorder.py", line 5, in outer_step
  File "line_map.py", line 9, in inner_step
KeyError: 'buf0'
"""
ERROR_LINE = 300
KERNEL = "".join(
    {100: "auto tmp1 = tmp0.abs();\n", ERROR_LINE: "tmp2 = frexp(tmp1);\n"}.get(line, f"int filler_{line};\n")
    for line in range(1, 401)
)
HOSTILE = "<script>window.pwned=1</script><img src=x onerror=window.pwned=1>\x1b[31mred\x1b[0m\udcff```"
# Few words, so that ids and names often refer to each other.
WORDS = ["", "a", "a\n\nb\n", "ok", "failed", "error", "worker", "kernel", "python", "cpp", HOSTILE]


def location(line: int) -> Location:
    source = CELL.split("\n")[line - 1].strip()
    return Location(file="In[3]", line=line, source=source, function="bits", module=None, guess=False)


def link(line: int, node: str) -> Link:
    return Link(line=line, node=node, file=None, file_line=None)


def log(message: str, level: str = "WARNING", origin: str = "worker") -> Log:
    return Log(origin=origin, level=level, message=message, logger="my.pass", time=0.5, rank=None)


def previous(name: str, text: str, function: str = "bits", position: int = 0) -> Previous:
    return Previous(graph=position, name=name, text=text, function=function, graph_id=f"{position}/0 forward")


def frame(function: str, process: str, library: bool = True, raised: str | None = None) -> Frame:
    return Frame(
        file="/venv/site-packages/torch/_inductor/graph.py" if library else "In[3]",
        line=7,
        function=function,
        source=f"{function}_step()",
        process=process,
        library=library,
        context=[f"before_{function}()", f"{function}_step()"],
        context_start=6,
        raised=raised,
    )


def edit(file: str, start: int, end: int, text: str) -> Edit:
    return Edit(file=file, start=start, end=end, text=text)


def workaround(title: str, code: str, *edits: Edit, **others) -> Workaround:
    """By default, as a release wrote it that had no cells."""
    fields = {
        "cost": "Costs nothing.",
        "proof": "call",
        "cells": [],
        "replayed": None,
        "differs": [],
        **others,
    }
    return Workaround(title=title, code=code, edits=list(edits), **fields)


def success() -> Record:
    graph = new_graph("0/0 forward")
    graph["isolated"] = True
    graph["function"] = "bits"
    graph["call_site"] = location(7)
    graph["spans"] = [
        Span(stage="trace", start=0.0, end=0.3, process="kernel"),
        Span(stage="build", start=0.4, end=1.4, process="worker"),
    ]
    graph["nodes"] = [
        Node(name="arg0_1", target="placeholder", inputs=[], value="f64[40]", location=None),
        Node(name="abs_1", target="aten.abs", inputs=["arg0_1"], value="f64[40]", location=location(3)),
        Node(name="frexp", target="aten.frexp", inputs=["abs_1"], value="i32[40]", location=location(4)),
        Node(name="output", target="output", inputs=["frexp"], value="", location=None),
    ]
    fx_links = [link(2, "abs_1"), link(3, "frexp")]
    kernel_links = [link(100, "abs_1"), link(ERROR_LINE, "frexp")]
    graph["artifacts"] = [
        Artifact(name="dynamo", language="python", text="captured = x.abs()\n", role="dynamo", links=[]),
        Artifact(name="post_grad", language="python", text=FX, role="post_grad", links=fx_links),
        Artifact(name="wrapper", language="python", text="def call(args): ...\n", role="wrapper", links=[]),
        Artifact(name="cpp_fused_0", language="cpp", text=KERNEL, role="kernel", links=kernel_links),
    ]
    record = new_record()
    record["graphs"] = [graph]
    record["seconds"] = 1.4
    record["cell"] = "In[3]"
    record["trace"] = ['V0101 00:00:00.000000 1 x.py:1] {"str": ["x.py", 0]}']
    record["options"] = {"isolation": "require", "fresh": True}
    record["sources"] = {"In[3]": CELL}
    record["environment"]["versions"] = {"torch": "2.13.0"}
    record["environment"]["config"] = {"cpp.simdlen": "256"}
    return record


def build_failure() -> Record:
    """A C++ error, with something in every part of the record."""
    failure = new_failure("build", "exception", "C++ compile failed: no match for operator=")
    failure["locations"] = [location(4), {**location(3), "guess": True}]
    failure["hints"] = ["Try `cpp.simdlen = 1`; see https://pytorch.org/docs."]
    failure["exception"] = "CppCompileError"
    failure["message"] = "C++ compile error"
    failure["traceback"] = "Traceback (most recent call last):\n  in load\nCppCompileError: C++ compile error"
    failure["process"] = "worker"
    failure["graph"] = "0/0 forward"
    failure["node"] = "frexp"
    failure["operator"] = {"target": "aten.frexp.Tensor", "arguments": ["TensorBox(size=[40])"]}
    failure["frames"] = [
        frame("<module>", "kernel", library=False),
        frame("compile_fx", "kernel"),
        frame("dispatch", "kernel"),
        frame("codegen", "worker"),
        frame("load", "worker", raised="CppCompileError: C++ compile error"),
    ]
    failure["diagnostics"] = [
        Diagnostic(
            severity="error",
            file="main.cpp",
            line=ERROR_LINE,
            column=6,
            message="no match for operator=",
            notes=["candidate: Vectorized<int>"],
            artifact="cpp_fused_0",
            artifact_line=ERROR_LINE,
        )
    ]
    record = success()
    record["status"] = record["graphs"][0]["status"] = "failed"
    record["failures"] = [failure]
    record["logs"] = [
        log("said twice"),
        log("raw output", "STDERR"),
        log("said twice"),
        log("from dynamo", "INFO", "kernel"),
    ]
    record["warnings"] = [
        Warned(origin="worker", category="UserWarning", message="careful", file="In[3]", line=3, time=0.6)
    ]
    record["graph_breaks"] = [Remark(reason="call to print", detail="Dynamo cannot", location=location(5))]
    record["previous"] = [
        previous("wrapper", "def call(args): ...\n"),
        previous("cpp_old_0", KERNEL.replace("tmp0.abs()", "tmp0.neg()")),
    ]
    return record


def fixed() -> Record:
    record = build_failure()
    failure = record["failures"][0]
    code = "import torch\nif True:\n    ran_workaround = (1,)\n"
    failure["workarounds"] = [workaround("Narrower vectors", code, cost="Slower loops.", proof="part")]
    failure["attempts"] = [{"title": "No fusion", "outcome": "same error"}]
    failure["fix_note"] = "Found 1 in 2 tries."
    failure["repro"] = "import torch\nsmallest_case()\n"
    failure["repro_note"] = "Fails the same way in a fresh process."
    return record


def edited() -> Record:
    """With workarounds of each shape, a hint of several lines, and a fault of ours."""
    record = fixed()
    failure = record["failures"][0]
    record["sources"] |= {"In[2]": "x = 1\nscale = 3", "/project/layers.py": FILE}
    record["needed_sources"] = {name: record["sources"][name] for name in ("/project/layers.py", "In[2]")}
    record["own_faults"] = [OwnFault(feature="Linking code to lines", traceback=FAULT)]
    record["notices"] = ["A trial was skipped: raise `max_trial_bytes`."]
    failure["hints"].append("Suggested fixes:\n  1. torch._check(u0 >= 0)\n  2. torch._check(u0 < 0)")
    failure["workarounds"][:0] = [
        workaround(
            "Take the logarithm in place of `frexp`",
            "import torch\ntorch._dynamo.config.capture_scalar_outputs = True\n",
            edit("In[3]", 4, 4, "    exponent = values.log2().floor() + 1"),
        ),
        workaround("Drop Variable", "", edit("/project/layers.py", 2, 2, "    return x.detach()")),
    ]
    return record


PATCH = "import torch\n\ndef patched(values):\n    return values.log2()\n\nbits.__code__ = patched.__code__"


def with_cells(last: str = CELL.replace("(x)", "(x.float())")) -> Record:
    """The first workaround has cells, of which `last` takes the place of the captured one."""
    record = edited()
    record["failures"][0]["workarounds"][0].update(
        cells=[PATCH, last], replayed="cell", differs=["Zero gives `-inf`, and no longer 0."]
    )
    return record


def timed(name: str, seconds: float, *lines: int, artifact_line: int | None = None) -> TimedKernel:
    return TimedKernel(
        name=name,
        seconds=seconds,
        locations=list(map(location, lines)),
        calls=1,
        part="forward",
        graph="0/0 forward",
        artifact="wrapper" if artifact_line else name,
        artifact_line=artifact_line,
    )


def slow() -> Record:
    """It passed, with more findings than a first screen holds, a cure for the worst, and a profile."""
    record = success()
    limit = new_finding("recompile_limit", "`bits` hit the recompile limit: `step` changed from 7 to 8")
    limit.update(
        count=8, locations=[location(4), location(7)], hints=["Pass it as a tensor."], detail="step == 7"
    )
    limit["workarounds"] = [workaround("Let the counter vary", "import torch\nlet_it_vary = True\n")]
    limit.update(
        attempts=[{"title": "Mark it dynamic", "outcome": "recompiled"}], fix_note="No recompile in 12 calls."
    )
    breaks = [new_finding("graph_break", f"Graph break: cause {number}") for number in range(7)]
    for finding in breaks:
        finding.update(locations=[location(3)], hints=["Take out the print."])
    add_findings(record, *breaks, limit)
    record["profile"] = Profile(
        eager_seconds=0.02,
        compiled_seconds=0.01,
        kernels=[timed("aten.sort", 0.006, 5, artifact_line=1), timed("cpp_fused_0", 0.003, 4, 3)],
        speedup_range=[1.9, 2.1],
        verdict="faster",
        rounds=30,
        compile_seconds=1.3,
        break_even_calls=130,
        backward=False,
        call_site=location(7),
        note=None,
        function="bits",
        cell=None,
        eager_peak_bytes=4 << 20,
        compiled_peak_bytes=1 << 20,
        compile_stages={"trace": 0.3, "build": 1.0},
        busy=False,
        caveats=[],
    )
    return record


def tuned() -> Record:
    """A profile of a whole cell, and a tuning with one offer."""
    record = {**slow(), "findings": []}
    times = {"eager_seconds": 0.02, "compiled_seconds": 0.01}
    function = {"name": "bits", "calls": 2, **times, "shapes": "f32[4]", "backward": True}
    record["profile"]["caveats"] = ["The machine was busy."]
    record["profile"]["cell"] = {
        "eager_seconds": 0.03,
        "compiled_seconds": 0.02,
        "functions": [function],
        "speedup_range": [1.4, 1.6],
        "verdict": "faster",
        "break_even_steps": 130,
        "loop": True,
        "location": location(7),
    }
    keys = ("title", "seconds", "compile_seconds", "peak_bytes", "error", "role", "outcome")
    rows = [
        ("Eager", 0.03, 0.0, 4 << 20, None, "eager", ""),
        ("Your version", 0.02, 12.0, 4 << 20, None, "yours", ""),
        ("Freeze", 0.01, 14.0, 1 << 20, 1e-7, "offered", ""),
        ("Autotune", None, None, None, None, "tried", "it failed"),
    ]
    record["tuning"] = {
        "goal": "speed",
        "rows": [dict(zip(keys, row, strict=True)) for row in rows],
        "workarounds": [workaround("Freeze", "import torch\nfreeze_them = True\n")],
        "headline": "Freeze: a step is 2.00× as fast as yours",
        "notes": ["The search ended early."],
    }
    return record


def hostile() -> Record:
    """Markup, terminal codes and a lone surrogate in every text that is not one of a fixed set."""
    fixed_words = {"failed", "error", "python", "cpp", "worker", "kernel", "dynamo", "post_grad", "wrapper"}
    fixed_words |= _literals(Record)
    record = {**edited(), "trace": [], "findings": slow()["findings"], "profile": tuned()["profile"]}
    record["tuning"] = tuned()["tuning"]
    keys = _keys(record) - record["sources"].keys()
    return map_strings(record, lambda text: text if text in keys or text in fixed_words else HOSTILE + text)


def huge() -> Record:
    """Far more than a notebook should hold, with the error deep inside the kernel."""
    record = build_failure()
    kernel = record["graphs"][0]["artifacts"][-1]
    lines = [f"auto tmp{line} = {hash((line, 1))};" for line in range(1, 20_001)]
    lines[14_999] = "the_line_that_fails();"
    kernel["text"] = "\n".join([*lines, "the_last_line();"])
    record["failures"][0]["diagnostics"][0]["artifact_line"] = 15_000
    record["graphs"] += [{**success()["graphs"][0], "id": f"{index}/0 forward"} for index in range(1, 50)]
    record["logs"] = [log(f"record {index}: {hash((index, 2))}") for index in range(20_000)]
    return record


def holds(new, old) -> bool:
    """Whether `new` is `old`, but for added keys."""
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def arbitrary(seed: int) -> Record:
    """Valid, but nonsense: what a damaged or edited file could hold."""
    return _any(Record, random.Random(seed))


def _any(hint, chance):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if typing.is_typeddict(hint):
        return {key: _any(value, chance) for key, value in typing.get_type_hints(hint).items()}
    if origin is list:
        return [_any(arguments[0], chance) for _ in range(chance.randrange(3))]
    if origin is dict:
        return {chance.choice(WORDS): _any(arguments[1], chance) for _ in range(chance.randrange(5))}
    if origin is typing.Literal:
        return chance.choice(arguments)
    if arguments:
        return _any(chance.choice(arguments), chance)
    numbers = [-1, 0, 1, 2, 2**53]
    return chance.choice(
        {int: numbers, float: numbers, bool: [True, False], type(None): [None]}.get(hint, WORDS)
    )


def _keys(value: object) -> set[str]:
    if isinstance(value, dict):
        return set(value).union(*map(_keys, value.values()))
    return set().union(*map(_keys, value)) if isinstance(value, list) else set()


def _literals(hint) -> set[str]:
    if typing.get_origin(hint) is typing.Literal:
        return set(typing.get_args(hint))
    parts = typing.get_type_hints(hint).values() if typing.is_typeddict(hint) else typing.get_args(hint)
    return set().union(*map(_literals, parts))
