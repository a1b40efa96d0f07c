"""Put the diagnosis together."""

from __future__ import annotations

import dataclasses
import itertools
import re

from ipy_inductor import user_code
from ipy_inductor.report.record import Artifact, Failure, Location, Operator, Stage, artifacts_of, new_failure

from . import builds, generated, headlines, hints, locations, stages, tracebacks
from .evidence import Evidence, Origin, Suspect
from .locations import Sources
from .stacks import parse_remote, parse_traceback

_MAX_ARGUMENT_CHARS = 4000
_TARGET = re.compile(r"^  target: (.*)\n", re.MULTILINE)
_ARGUMENT = re.compile(r"^  (?=args\[\d+\]: |kwargs: )", re.MULTILINE)
_NATIVE_PLACE = re.compile(r"(\S+\.(?:cpp|py)):(\d{1,9})[,:]")


def diagnose(evidence: Evidence, sources: Sources) -> Failure:
    evidence = _with_pool(evidence)
    stage = stages.stage_of(evidence)
    build = builds.examine(evidence) if stage == "build" else builds.Build()
    kernel, running = _running(evidence) if stage == "run" else (None, [])
    suspects = [*build.suspects, *running, *evidence.suspects, *locations.by_frequency(evidence.samples)]
    operator = _operator(evidence)
    kernel = kernel or build.kernel
    subject = operator["target"] if operator else kernel["name"] if kernel else None
    if subject is None and suspects and not (suspects[0].guess and evidence.kind == "exception"):
        subject = suspects[0].origin.target if not _inner_user_steps(evidence) else None
    errors = [one for one in build.diagnostics if one["severity"] == "error"]
    subject = subject and subject.removesuffix(".default")

    failure = new_failure(stage, evidence.kind, headlines.headline(evidence, stage, subject, errors))
    failure["exception"] = evidence.exception or evidence.chain[0].type
    failure["message"] = evidence.chain[0].message
    failure["signal"], failure["process"] = evidence.signal, evidence.process
    failure["graph"] = evidence.graph["id"] if evidence.graph else None
    failure["node"] = next((suspect.node for suspect in suspects if suspect.node), None)
    failure["operator"] = operator
    failure["diagnostics"], failure["folded_warnings"] = build.diagnostics, build.folded
    failure["frames"] = tracebacks.frames_of(evidence, sources)
    failure["traceback"] = tracebacks.as_text(failure["frames"])
    failure["locations"] = _locations(evidence, stage, suspects, sources)
    failure["hints"] = hints.hints_for(evidence, failure)
    return failure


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
        if found := origins.get(generated.wrapper_line(steps) or 0):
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
            if text[: len(text) // 2] == text[len(text) // 2 :]:  # torch repeats itself when it has a stack
                text = text[: len(text) // 2]
            arguments = _ARGUMENT.split(text[target.end() :])[1:]
            return Operator(
                target=target[1], arguments=[one.rstrip()[:_MAX_ARGUMENT_CHARS] for one in arguments]
            )
    return None


def _inner_user_steps(evidence: Evidence) -> list[tuple[str, int, str]]:
    """The user's code that the compiler called, innermost first: a pass, a lowering, a fake function."""
    steps = [
        step for step, _ in tracebacks.steps_of(dataclasses.replace(evidence, chain=evidence.up_to_root()))
    ]
    inside = itertools.dropwhile(lambda step: not stages.entered_by(step) and step.process == "kernel", steps)
    return [step[:3] for step in inside if user_code.is_user(step.file)][::-1]


def _locations(evidence: Evidence, stage: Stage, suspects: list[Suspect], sources: Sources) -> list[Location]:
    root = evidence.root()
    found = [
        sources.locate(place, guess=evidence.stack_is_sampled) for place in _inner_user_steps(evidence)[:2]
    ]
    if stage == "trace":
        if evidence.traced:
            suspects = [
                Suspect(None, Origin(tuple(evidence.traced), evidence.traced_module, "", False), False),
                *suspects,
            ]
        elif re.search(r"(?i)recompil", f"{root.type} {root.message[:200]}"):
            found += [remark["location"] for remark in evidence.recompiles[::-1] if remark["location"]][:1]
    # Torch quotes the node's stack in some messages. That is all there is when no capture was running.
    quoted = next((text for raised in evidence.chain if (text := _quoted_stack(raised.message))), None)
    if quoted:
        suspects = [*suspects, Suspect(None, Origin(quoted, None, "", False), False)]
        suspects.sort(key=lambda suspect: suspect.guess)
    found += locations.from_suspects(suspects, sources)
    outer = [step[:3] for step, _ in tracebacks.steps_of(evidence) if user_code.is_user(step.file)]
    callers = (
        [place for place in evidence.call_site.stack if user_code.is_user(place[0])]
        if evidence.call_site
        else outer
    )
    # A frame that Dynamo has rewritten stands at its `def`.
    calls = (sources.locate(place) for place in reversed(callers))
    found += itertools.islice((call for call in calls if not call["source"].startswith(("def ", "@"))), 1)
    return locations.distinct(found)


def _quoted_stack(message: str) -> tuple[tuple[str, int, str], ...]:
    parts = re.split(r"Original traceback:|Found from :", message)
    return tuple(parse_traceback(parts[-1])) if len(parts) > 1 else ()
