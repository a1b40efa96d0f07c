"""The record: JSON-ready dicts in which every key is always present.

Line numbers start at 1. Times are seconds since the capture began. A `file` is `In[3]` for a cell, else a path.
"""

from __future__ import annotations

import dataclasses
import re
import uuid
from datetime import datetime, timezone
from typing import Annotated, Any, Literal, TypedDict, get_args

VERSION = 1

Stage = Literal["trace", "aot", "pass", "lowering", "codegen", "build", "run"]
Kind = Literal["exception", "crash", "timeout", "interrupt", "mismatch"]
Verdict = Literal["faster", "slower", "unclear"]  # "unclear": the difference is within the noise
Replayed = Literal["part", "graph", "call", "cell", "script"]  # smallest first
Goal = Literal["speed", "compile-time", "memory"]
# Worst first.
FindingKind = Literal[
    "non_finite",
    "recompile_limit",
    "bypassed",
    "skipped_function",
    "slower_than_eager",
    "graph_break",
    "recompile",
    "cudagraphs_skipped",
    "slow_compile",
    "needless_gradients",
]
SERIOUS: tuple[FindingKind, ...] = get_args(FindingKind)[:5]  # a cell with one of these gets no plain tick
_MAX_HEADLINE = 200
STAGES: tuple[Stage, ...] = get_args(Stage)


@dataclasses.dataclass(frozen=True)
class Added:
    """Marks a key that an earlier release did not write. A file without it opens with `empty`, as JSON."""

    empty: str


class Location(TypedDict):
    """A line of the user's code."""

    file: str
    line: int
    source: str
    function: str
    module: str | None  # path in the model, such as "encoder.layers.3.attn"
    guess: bool  # found by elimination or by sampling


class Frame(TypedDict):
    """One step of a traceback."""

    file: str
    line: int
    function: str
    source: str
    process: str  # "kernel", "worker" or "pool" (Inductor's own)
    library: bool
    context: list[str]  # the lines around it; may be empty
    context_start: int  # number of context[0]
    raised: str | None  # "Type: message" on the last frame of each exception in the chain


class Diagnostic(TypedDict):
    """A message of gcc, clang, Triton or ptxas."""

    severity: str  # "error" or "warning"
    file: str
    line: int | None
    column: int | None
    message: str
    notes: list[str]
    artifact: str | None  # name of the failed graph's artifact that it points into
    artifact_line: int | None


class Operator(TypedDict):
    """The operator that was being lowered, with its arguments as Inductor prints them."""

    target: str
    arguments: list[str]


class Edit(TypedDict):
    """Replaces lines `start` to `end`, both included, of a cell or one of the user's files."""

    file: str  # key of `sources`
    start: int
    end: int
    text: str  # without a final line break


class Workaround(TypedDict):
    title: str
    code: str  # plain torch, to run before the cell; may be empty
    cost: str
    edits: Annotated[list[Edit], Added("[]")]  # in order, and never overlapping
    # What it was run on. Before there was this key, that was always one graph.
    proof: Annotated[Literal["call", "part"], Added('"part"')]
    # To run in order in the kernel as it is; the last takes the place of the captured cell. Empty outside a notebook.
    cells: Annotated[list[str], Added("[]")]
    replayed: Annotated[Replayed | None, Added("null")]  # what the proof ran
    differs: Annotated[list[str], Added("[]")]  # known ways in which the program is no longer the same


class Attempt(TypedDict):
    """One thing that a search for a workaround tried."""

    title: str
    outcome: str


class Failure(TypedDict):
    stage: Stage
    kind: Kind
    headline: str  # at most 200 characters
    locations: list[Location]  # best first
    traceback: str  # `frames` as text
    hints: list[str]  # plain text; may hold `code` in backticks and https links
    repro: str | None
    workarounds: list[Workaround]
    exception: str  # type of what was raised
    message: str  # its whole text
    signal: str | None  # "SIGSEGV"
    process: str  # where it happened: "kernel" or "worker"
    handled: str | None  # "caught" by the cell or "suppressed" by torch; None if it stopped the cell
    graph: str | None  # id
    node: str | None  # name among that graph's nodes
    frames: list[Frame]  # outermost first
    operator: Operator | None
    diagnostics: list[Diagnostic]  # errors first
    folded_warnings: int  # compiler warnings from headers, left out of `diagnostics`
    repro_note: str | None  # how `repro` was verified, or why there is none
    attempts: list[Attempt]
    fix_note: str | None  # how the search for workarounds ended
    repro_verified: Annotated[bool | None, Added("null")]  # in a fresh process; None with no `repro`
    # Values of the user's tensors: `repro` holds some, or the search found no script without them
    repro_data: Annotated[Literal["held", "needed"] | None, Added("null")]
    repro_retry: Annotated[str | None, Added("null")]  # how a later search ended that did not better `repro`
    rule: Annotated[str | None, Added("null")]  # the id of the rule that recognised it


class Finding(TypedDict):
    """One cause at one place, which did not stop the cell."""

    kind: FindingKind
    headline: str  # at most 200 characters; may hold `code` in backticks
    count: int  # recompiles, paths of calls that reach a break, or skipped CUDA graphs; else 1
    locations: list[Location]  # best first; one for each place, if a cause has too many to list apart
    hints: list[str]
    workarounds: list[Workaround]
    detail: Annotated[str, Added('""')]  # torch's own text of the break or of the failed guards
    attempts: Annotated[list[Attempt], Added("[]")]
    fix_note: Annotated[str | None, Added("null")]
    rule: Annotated[str | None, Added("null")]  # the id of the rule that recognised it


class TimedKernel(TypedDict):
    """A generated kernel, a library call or an operator that ran in eager, for the same lines of the user's."""

    name: str
    seconds: float  # in one compiled call
    locations: list[Location]  # the line with the most of its statements first
    calls: Annotated[float, Added("1")]  # in one compiled call
    part: Annotated[Literal["forward", "backward", "eager"], Added('"forward"')]
    # Where the report has its code, if it has
    graph: Annotated[str | None, Added("null")]
    artifact: Annotated[str | None, Added("null")]
    artifact_line: Annotated[int | None, Added("null")]


class TimedFunction(TypedDict):
    """A compiled function's part in one step."""

    name: str
    calls: float
    eager_seconds: float  # of all those calls
    compiled_seconds: float
    shapes: str  # of its tensor arguments
    backward: bool  # whether its times include the backward through it


class TimedCell(TypedDict):
    """One step of a cell's or a script's steady work."""

    eager_seconds: float
    compiled_seconds: float
    functions: list[TimedFunction]  # slowest in eager first
    speedup_range: list[float]
    verdict: Verdict
    break_even_steps: int | None
    loop: bool  # a step is one turn of a loop; else it is the statements that call compiled code
    location: Location | None  # of the first statement


class Profile(TypedDict):
    """Timed in a worker; seconds are medians over the rounds. Up to `note` it is of one call of `function`."""

    eager_seconds: float
    compiled_seconds: float
    kernels: list[TimedKernel]  # slowest first
    speedup_range: Annotated[list[float], Added("[]")]  # the low and the high end, with 99% confidence
    verdict: Annotated[Verdict, Added('"unclear"')]
    rounds: Annotated[int, Added("0")]
    compile_seconds: Annotated[float, Added("0")]
    break_even_calls: Annotated[int | None, Added("null")]  # if it is faster
    backward: Annotated[bool, Added("false")]  # whether the times include one
    call_site: Annotated[Location | None, Added("null")]
    note: Annotated[str | None, Added("null")]  # why kernels are missing
    function: Annotated[str, Added('""')]  # the compiled function that takes the most time
    cell: Annotated[TimedCell | None, Added("null")]  # None if only a call could be replayed
    # Of tensors in one step, above what was held at its start
    eager_peak_bytes: Annotated[int | None, Added("null")]
    compiled_peak_bytes: Annotated[int | None, Added("null")]
    compile_stages: Annotated[dict[str, float], Added("{}")]  # `compile_seconds` by stage
    busy: Annotated[bool, Added("false")]  # the machine, with other work
    caveats: Annotated[list[str], Added("[]")]


class TuningRow(TypedDict):
    """One way to run the work. Its figures are None where they were not measured."""

    title: str
    seconds: float | None  # of one step
    compile_seconds: float | None  # with empty caches
    peak_bytes: int | None
    error: float | None  # relative to eager's results
    role: Literal["eager", "yours", "offered", "tried"]
    outcome: str  # why it is not offered; may be empty


class Tuning(TypedDict):
    goal: Goal
    rows: list[TuningRow]  # eager, the user's own, and then in the order in which they were tried
    workarounds: list[Workaround]  # best first
    headline: str
    notes: list[str]


class Node(TypedDict):
    """A node of the FX graph that Inductor lowers."""

    name: str
    target: str  # "aten.add.Tensor", or "placeholder", "output", "get_attr"
    inputs: list[str]
    value: str  # "f32[4, 8]"
    location: Location | None


class Link(TypedDict):
    """What one line of an artifact comes from."""

    line: int
    node: str | None
    file: str | None
    file_line: int | None


class Artifact(TypedDict):
    name: str  # unique in its graph; a kernel's is its name in the wrapper
    language: str  # "python", "cpp", "triton", "mlir", "ptx" or "text"
    text: str
    # "dynamo", "aot", "post_grad" (FX graphs; `nodes` are post_grad's), "fusion" (scheduler IR), "wrapper",
    # "kernel", "kernel_ir" (Triton's IR and PTX), "compiler_output" or "runnable" (torch's own script)
    role: str
    links: list[Link]


class Span(TypedDict):
    stage: Stage
    start: float
    end: float
    process: str


class Graph(TypedDict):
    id: str  # "0/0 forward"; unique in its record
    isolated: bool
    cached: bool
    reason: str | None  # why it was not isolated
    artifacts: list[Artifact]
    status: str  # "ok" or "failed"
    call_site: Location | None
    spans: list[Span]
    nodes: list[Node]
    fallbacks: list[str]  # operators left to ATen
    trial: str | None  # "passed", "failed" or "skipped"; None until it is first called
    trial_note: str | None  # why it was skipped
    check: str | None  # what --check found
    # The compiled function's name as Dynamo has it, such as "torch_dynamo_resume_in_forward_at_7"; "" if unknown
    function: Annotated[str, Added('""')]
    earlier: Annotated[bool, Added("false")]  # compiled before the capture, which only ran it
    graph_only: Annotated[bool, Added("false")]  # `check` did not compare the user's own Python


class Log(TypedDict):
    origin: str  # "kernel" or "worker"
    level: str  # logging's level name, or "STDOUT" or "STDERR" for raw output
    message: str
    logger: str
    time: float
    rank: int | None


class Warned(TypedDict):
    origin: str
    category: str
    message: str
    file: str
    line: int
    time: float


class Remark(TypedDict):
    """A graph break with its reason, or a recompile with the guard that failed."""

    reason: str  # one line
    detail: str
    location: Location | None


class Previous(TypedDict):
    """Generated code of the same cell's previous run."""

    graph: int  # position in that run's `graphs`
    name: str
    text: str
    function: Annotated[str, Added('""')]  # of that graph
    graph_id: Annotated[str, Added('""')]


class Environment(TypedDict):
    versions: dict[str, str]  # python, torch, compiler, platform, ...
    config: dict[str, str]  # settings that differ from torch's defaults, as source text
    variables: dict[str, str]  # environment variables that bear on compiling


class OwnFault(TypedDict):
    """An exception in ipy_inductor itself, which cost one feature."""

    feature: str
    traceback: str


class Record(TypedDict):
    version: int
    status: str  # "failed" if there is any failure, handled ones included; else "ok"
    failures: list[Failure]  # the one that stopped the cell first
    graphs: list[Graph]
    logs: list[Log]
    warnings: list[Warned]
    id: str
    created: str
    seconds: float
    options: dict[str, Any]
    cell: str | None  # key of `sources`
    sources: dict[str, str]  # text of the cells and user files that locations name
    graph_breaks: list[Remark]
    recompiles: list[Remark]
    notices: list[str]  # why nothing compiled, features that are off, what was cut
    dropped_logs: int
    previous: list[Previous]
    environment: Environment
    trace: list[str]  # torch's structured trace, as tlparse reads it
    own_faults: Annotated[list[OwnFault], Added("[]")]
    # After a failure: the text of the user's files, and then of the earlier cells, that the failed cell needs
    needed_sources: Annotated[dict[str, str], Added("{}")]
    findings: Annotated[list[Finding], Added("[]")]  # worst first
    profile: Annotated[Profile | None, Added("null")]
    not_profiled: Annotated[str | None, Added("null")]  # the notice that says why a profile failed
    tuning: Annotated[Tuning | None, Added("null")]


class Progress(TypedDict):
    """What is going on right now. Shown live and never saved."""

    activity: str  # a graph's id, or the name of a search
    stage: Stage | None
    seconds: float
    message: str
    idle: bool  # the kernel has nothing to do but wait for a worker


def new_record() -> Record:
    return Record(
        version=VERSION,
        status="ok",
        failures=[],
        graphs=[],
        logs=[],
        warnings=[],
        id=uuid.uuid4().hex,
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        seconds=0.0,
        options={},
        cell=None,
        sources={},
        graph_breaks=[],
        recompiles=[],
        notices=[],
        dropped_logs=0,
        previous=[],
        environment=Environment(versions={}, config={}, variables={}),
        trace=[],
        own_faults=[],
        needed_sources={},
        findings=[],
        profile=None,
        not_profiled=None,
        tuning=None,
    )


def new_graph(graph_id: str) -> Graph:
    return Graph(
        id=graph_id,
        isolated=False,
        cached=False,
        reason=None,
        artifacts=[],
        status="ok",
        call_site=None,
        spans=[],
        nodes=[],
        fallbacks=[],
        trial=None,
        trial_note=None,
        check=None,
        function="",
        earlier=False,
        graph_only=False,
    )


def artifacts_of(graph: Graph | None) -> dict[str, Artifact]:
    """By name."""
    return {artifact["name"]: artifact for artifact in graph["artifacts"]} if graph else {}


def cell_number(file: str) -> int | None:
    """3 for "In[3]"; None for a path."""
    match = re.fullmatch(r"In\[(\d{1,9})\]", file)
    return int(match[1]) if match else None


def failed_cell(record: Record, failure: Failure) -> str | None:
    """The captured cell or, after an ordinary one, the outermost cell in the traceback."""
    files = (frame["file"] for frame in failure["frames"])
    return record["cell"] or next((file for file in files if cell_number(file) is not None), None)


def new_failure(stage: Stage, kind: Kind, headline: str) -> Failure:
    return Failure(
        stage=stage,
        kind=kind,
        headline=headline,
        locations=[],
        traceback="",
        hints=[],
        repro=None,
        workarounds=[],
        exception="",
        message="",
        signal=None,
        process="kernel",
        handled=None,
        graph=None,
        node=None,
        frames=[],
        operator=None,
        diagnostics=[],
        folded_warnings=0,
        repro_note=None,
        attempts=[],
        fix_note=None,
        repro_verified=None,
        repro_data=None,
        repro_retry=None,
        rule=None,
    )


def new_finding(kind: FindingKind, headline: str) -> Finding:
    if len(headline) > _MAX_HEADLINE:
        headline = _whole_names(headline[:_MAX_HEADLINE]) + "…"
    return Finding(
        kind=kind,
        headline=headline,
        count=1,
        locations=[],
        hints=[],
        workarounds=[],
        detail="",
        attempts=[],
        fix_note=None,
        rule=None,
    )


def _whole_names(start: str) -> str:
    """Without its last word, or the code in backticks that it ends in, since the cut may have gone through that."""
    is_in_code = start.count("`") % 2 == 1
    return start.rpartition("`" if is_in_code else " ")[0].rstrip() or start[:-1]


def add_findings(record: Record, *findings: Finding) -> None:
    """Keeps them worst first: by kind, and then the most frequent."""
    record["findings"] += findings
    record["findings"].sort(key=lambda one: (get_args(FindingKind).index(one["kind"]), -one["count"]))
