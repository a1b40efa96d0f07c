"""Put the diagnosis together."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Callable, Sequence

from ipy_inductor import user_code
from ipy_inductor.report.record import Artifact, Failure, Location, Operator, Stage, artifacts_of, new_failure

from . import builds, generated, headlines, hints, locations, remarks, rules, stages, tracebacks
from .evidence import Evidence, Origin, Place, Raised, Suspect
from .locations import Sources
from .rules.rule import Cause
from .stacks import parse_remote, parse_traceback

_MAX_ARGUMENT_CHARS = 4000
_TARGET = re.compile(r"^  target: (.*)\n", re.MULTILINE)
_ARGUMENT = re.compile(r"^  (?=args\[\d+\]: |kwargs: )", re.MULTILINE)
_NATIVE_PLACE = re.compile(r"(?<!\S)(\S+\.(?:cpp|py)):(\d{1,9})[,:]")


def diagnose(
    whole: Evidence, sources: Sources, is_worth_searching: Callable[[str | None, bool], bool] | None = None
) -> Failure:
    """`is_worth_searching` takes the rule's id and whether eager fails too. If it agrees, a hint offers the search."""
    evidence, build, suspects = _examine(whole)
    cause = rules.cause_of(evidence)
    found = _locations(evidence, cause or Cause(), suspects, sources)
    # Where the user's line only calls the model, the headline says which part of it failed.
    module = next((one["module"] for one in found[:2] if not (one["guess"] or sources.is_users(one))), None)

    failure = new_failure(
        evidence.stage or "trace", evidence.kind, headlines.headline(evidence, cause or Cause(), module)
    )
    failure["rule"] = evidence.rule or (cause.rule if cause else None)
    failure["exception"] = evidence.exception or evidence.chain[0].type
    failure["message"] = whole.chain[0].message
    failure["signal"], failure["process"] = evidence.signal, evidence.process
    failure["graph"] = evidence.graph["id"] if evidence.graph else None
    failure["node"] = next((suspect.node for suspect in suspects if suspect.node), None)
    failure["operator"] = evidence.operator
    failure["diagnostics"], failure["folded_warnings"] = build.diagnostics, build.folded
    failure["frames"] = tracebacks.frames_of(evidence, sources)
    failure["traceback"] = tracebacks.as_text(failure["frames"])
    failure["locations"] = found
    failure["hints"] = hints.for_failure(
        evidence,
        cause,
        failure["headline"],
        offers_search=bool(is_worth_searching and is_worth_searching(failure["rule"], evidence.eager_fails)),
    )
    return failure


def recognise(evidence: Evidence) -> Cause | None:
    """The cause of a failure, if a rule knows it."""
    return rules.cause_of(_examine(evidence)[0])


def recognise_break(text: str) -> Cause | None:
    """The cause of a graph break, from the text that Dynamo traces for it."""
    return examine_break(remarks.break_message(text), remarks.break_stack(text))[1]


def examine_break(
    message: str, stack: Sequence[Place], callers: Sequence[Place] = ()
) -> tuple[Evidence, Cause]:
    """For a graph break that stopped nothing. `stack` was being traced, and `callers` are around the call."""
    evidence = Evidence("exception", "trace", [Raised("Unsupported", message, [], "raised")]).bounded()
    evidence.stack, evidence.call_site = tuple(stack), Origin(tuple(callers), None, "", guess=False)
    # Some breaks are not in torch's registry, and do not have the form of those that are.
    return evidence, rules.cause_of(evidence) or Cause(rule="graph_break")


def _examine(whole: Evidence) -> tuple[Evidence, builds.Build, list[Suspect]]:
    """A bounded copy with all that follows from it, what the build said, and the suspects, likeliest first."""
    evidence = _with_pool(whole.bounded()).bounded()
    evidence.stage = stage = stages.stage_of(evidence)
    build = builds.examine(evidence, whole.root().message) if stage == "build" else builds.Build()
    kernel, running = _running(evidence) if stage == "run" else (None, [])
    suspects = [*build.suspects, *running, *evidence.suspects, *locations.by_frequency(evidence.samples)]
    suspects = _ranked(evidence, stage, suspects)
    evidence.operator = _operator(evidence)
    evidence.errors = [one for one in build.diagnostics if one["severity"] == "error"]
    evidence.stack = suspects[0].origin.stack if suspects else ()
    evidence.inner_user_steps = _inner_user_steps(evidence)
    evidence.subject = _subject(evidence, kernel or build.kernel, suspects)
    return evidence, build, suspects


def _subject(evidence: Evidence, kernel: Artifact | None, suspects: list[Suspect]) -> str | None:
    if kernel and kernel["name"].startswith("cpp_wrapper_"):  # a whole file, not a kernel
        kernel = None
    subject = evidence.operator["target"] if evidence.operator else kernel["name"] if kernel else None
    is_known = suspects and not (suspects[0].guess and evidence.kind == "exception")
    if subject is None and is_known and not evidence.inner_user_steps:
        subject = suspects[0].origin.target
    return subject.removesuffix(".default") if subject else None


def _with_pool(evidence: Evidence) -> Evidence:
    """Inductor's pool reports an exception as text, and a dead process as an exception."""
    root = evidence.root()
    if any(raised.type == "BrokenProcessPool" for raised in evidence.chain):
        return dataclasses.replace(evidence, kind="crash", death="a process of Inductor's pool died")
    remote = parse_remote(root.message, "pool") if root.type == "SubprocException" else []
    if not remote:
        return evidence
    kept = [raised for raised in evidence.chain if raised.link in ("raised", "wrapped")]
    return dataclasses.replace(evidence, chain=[*kept, *remote])


def _running(evidence: Evidence) -> tuple[Artifact | None, list[Suspect]]:
    """The kernel that failed at run time, and the nodes behind the failing statement."""
    steps = [step for raised in evidence.chain for step in raised.steps]
    kernel, line = generated.running_kernel(steps, evidence.graph), None
    for path, number in _NATIVE_PLACE.findall(f"{evidence.root().message[:2000]}\n{evidence.stderr}"):
        if named := generated.kernel_of_file(path, evidence.graph):
            kernel, line = named, int(number)
            break
    if kernel:
        line = evidence.statement[1] if evidence.statement else line
        return kernel, builds.suspects_at(evidence, kernel, line) or _by_name(evidence, kernel)
    if wrapper := artifacts_of(evidence.graph).get("wrapper"):
        origins = generated.origins_by_line(wrapper, evidence.lines)
        if found := origins.get(generated.call_behind(wrapper, generated.wrapper_line(steps) or 0)):
            return None, [Suspect(*found, guess=False)]
    return None, []


def _by_name(evidence: Evidence, kernel: Artifact) -> list[Suspect]:
    """With no line map, a kernel's name still lists its operators."""
    named = (origin for origin in evidence.lines.captured.values() if f"_{origin.target}_" in kernel["name"])
    return [Suspect(None, origin, guess=True) for origin in named]


def _operator(evidence: Evidence) -> Operator | None:
    for raised in evidence.chain:
        if raised.type.startswith(("LoweringException", "MissingOperator")) and (
            target := _TARGET.search(raised.message + "\n")
        ):
            text = raised.message.partition("\nFound from :")[0]
            if (again := text.find(text[: target.end()], 1)) > 0:  # torch repeats itself when it has a stack
                text = text[:again]
            arguments = _ARGUMENT.split(text[target.end() :])[1:]
            return Operator(
                target=target[1], arguments=[one.rstrip()[:_MAX_ARGUMENT_CHARS] for one in arguments]
            )
    return None


def _inner_steps(evidence: Evidence) -> list[Place]:
    """The frames from the compiler's door inwards."""
    steps = tracebacks.steps_of(dataclasses.replace(evidence, chain=evidence.up_to_first()))
    inside = itertools.dropwhile(
        lambda step: not stages.entered_by(step) and step.process == "kernel", (step for step, _ in steps)
    )
    return [step[:3] for step in inside]


def _inner_user_steps(evidence: Evidence) -> list[Place]:
    """The user's code that the compiler called, innermost first: a pass, a lowering, a fake function."""
    return [place for place in _inner_steps(evidence) if user_code.is_user(place[0])][::-1]


def _ranked(evidence: Evidence, stage: Stage, suspects: list[Suspect]) -> list[Suspect]:
    """With the stacks that tracing, the backward, eager and torch's own message point at."""
    first = evidence.eager.origin if evidence.eager else None
    if stage == "trace" and evidence.traced:
        first = Origin(tuple(evidence.traced), evidence.traced_module, "", guess=False)
    elif evidence.differentiating:
        first = evidence.differentiated()
    # Torch quotes the node's stack in some messages. That is all there is when no capture was running.
    if quoted := next((text for raised in evidence.chain if (text := _quoted_stack(raised.message))), None):
        suspects = [*suspects, Suspect(None, Origin(quoted, None, "", guess=False), guess=False)]
        suspects.sort(key=lambda suspect: suspect.guess)
    return [Suspect(None, first, guess=False), *suspects] if first and first.stack else suspects


def _locations(evidence: Evidence, cause: Cause, suspects: list[Suspect], sources: Sources) -> list[Location]:
    found = _of_origins(cause.origins, sources)
    traced = evidence.traced if evidence.stage == "trace" else []
    inner = [place for place in evidence.inner_user_steps if place not in traced][:2]
    found += [sources.locate(place, guess=evidence.stack_is_sampled) for place in inner]
    if evidence.stage == "trace" and re.search(r"(?i)recompil", evidence.text[:300]):
        found += [remark["location"] for remark in evidence.recompiles[::-1] if remark["location"]][:1]
    found += locations.from_suspects([one for one in suspects if not (one.guess and cause.origins)], sources)
    found[2:2] = _of_origins(cause.also, sources)
    outer = [step[:3] for step, _ in tracebacks.steps_of(evidence)]
    callers = evidence.call_site.stack if evidence.call_site else outer
    places = [place for place in reversed(callers) if user_code.is_user(place[0])]
    # A frame that Dynamo has rewritten stands at its `def` or its `lambda`.
    places.sort(key=lambda place: place[2] == "<lambda>" and not evidence.call_site)
    calls = (sources.locate(place) for place in places)
    call = next((call for call in calls if not call["source"].startswith(("def ", "@"))), None)
    # Where all that failed is a library's code, the user's nearest line is the call.
    if call and found and not sources.is_users(found[0]):
        found.insert(0, {**call, "module": found[0]["module"]})
    return locations.distinct([*found, *filter(None, [call])])


def _of_origins(origins: Sequence[Origin], sources: Sources) -> list[Location]:
    return locations.from_suspects([Suspect(None, origin, origin.guess) for origin in origins], sources)


def _quoted_stack(message: str) -> tuple[Place, ...]:
    parts = re.split(
        r"Original traceback:|Found from :|overwritten by a subsequent run\. Stack trace:", message
    )
    return tuple(parse_traceback(parts[-1])) if len(parts) > 1 else ()
