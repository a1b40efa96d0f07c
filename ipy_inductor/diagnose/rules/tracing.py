"""What stops Dynamo. Graph breaks are known by their ids in torch/_dynamo/graph_break_registry.json."""

from __future__ import annotations

import collections
import re

from ipy_inductor import user_code
from ipy_inductor.diagnose import messages, sentences, syntax
from ipy_inductor.diagnose.evidence import Evidence, Place

from .rule import Cause, Rule, at, breaks_with, fill, names_in

_ALLOW_RNN = "On the CPU, `allow_rnn` alone is not enough for an LSTM: set `torch.backends.mkldnn.enabled = False` too."
_FAKE_CALL = re.compile(
    r"with fake tensors: call_\w+ (.+?)\(\*\(|^  Developer debug context: TypeError (<.*?>): ", re.M
)
_SAYS_NOTHING = re.compile(
    r"(?i)(dynamo does not support this|(this is )?(currently )?not supported|\S*compile` currently can't trace this)$"
)
_MIN_REPEATS = 8
_SIDE_EFFECTS = ("GB0067", "GB4413", "GB1177")
_SIDE_EFFECT_HEADLINES = (
    "Dynamo cannot trace the side effect of `$statement` inside $inside",
    "Dynamo cannot trace a side effect inside $inside",
)
# In Dynamo's note on a break: a call that only logs, and the function that it is.
_LOGGING = (
    (r"^builtin print |^fn: <built-in function print>", "print"),
    (r"^module: _warnings, qualname: warn\b", "warnings.warn"),
    (r"^method: <\w*Logger .*?>\.(\w+),", r"logging.Logger.\1"),
)
_LOGGING_LEVELS = ("debug", "info", "warning", "error", "exception", "critical", "log")


def unrolled_loop(evidence: Evidence) -> Cause | None:
    """Dynamo and export copy a loop's body into the graph once for each turn."""
    if evidence.kind != "timeout" or evidence.stage not in ("trace", "aot", "pass", "lowering", "codegen"):
        return None
    loop = _longest_loop(evidence)
    if loop is None:
        hint = (
            "The compiler may only be slow here: long chains of operations on scalars and unrolled Python loops grow "
            "quickly. Raise `--timeout`, or compile the body of the loop instead of the loop."
        )
        return Cause(hints=[hint] if evidence.stage in ("trace", "lowering", "codegen") else [])
    hint = (
        "Tracing copies a loop's body into the graph once for each turn, so the time to compile grows with the "
        "number of turns. Compile the body of the loop instead of the loop, or raise `--timeout`."
    )
    quoted = syntax.statement(loop)
    detail = f"with the loop `{quoted}` unrolled" if quoted else "with a loop unrolled"
    # In a later stage, the samples point at the very operation that is slow.
    return Cause(
        hints=[hint], origins=[at(loop)] if evidence.stage == "trace" else [], detail=detail, also=[at(loop)]
    )


def _longest_loop(evidence: Evidence) -> Place | None:
    """The loop of the user's or a library's that has gone round most often for each time that it was entered."""
    counts = collections.Counter((node.origin.stack, node.origin.target) for node in evidence.nodes)
    stack = counts.most_common(1)[0][0][0] if counts else evidence.stack
    loops = [
        loop for place in stack if not user_code.is_runtime(place[0]) for loop in syntax.loops_around(place)
    ]
    turns, entered = {}, 1
    for first, lines in loops:
        inside = [count for (stack, _), count in counts.items() if _is_in(stack, first[0], lines)]
        repeats = min(inside, default=_MIN_REPEATS * entered)
        turns[first], entered = repeats / entered, repeats
    longest = max(reversed(turns), key=turns.__getitem__, default=None)
    return longest if longest and turns[longest] >= _MIN_REPEATS else None


def _is_in(stack: tuple[Place, ...], file: str, lines: range) -> bool:
    """In the body: what a `for` iterates over is computed only once."""
    return any(place[0] == file and place[1] in (lines[1:] or lines) for place in stack)


def recompile_limit(evidence: Evidence) -> Cause | None:
    limit = re.search(r"(?i)recompile[ _]?limit", evidence.text)
    forbidden = re.search(r"^RecompileError|fail_on_recompile", evidence.text, re.MULTILINE)
    if not (limit or forbidden):
        return None
    quoted = re.findall(r"^ +- \d+/\d+: (.+?)(?:  +#.*)?$", evidence.text, re.MULTILINE)[:1]
    guards = [*quoted, *(remark["reason"] for remark in evidence.recompiles[-1:])]
    what = (
        "A recompile was forbidden, and was needed"
        if forbidden
        else "The function hit the limit of recompiles"
    )
    hint = (
        "The function was compiled again for each new value until the limit was reached; the recompiles list the "
        "guard that failed. Pass what changes as a tensor, compute it outside the function, or raise "
        "`torch._dynamo.config.recompile_limit`."
    )
    if forbidden:
        hint = "Warm the function up with each kind of input first, or pass what changes as a tensor."
    because = [
        f"{what}{'' if forbidden else ', last'} because the guard `{guard}` failed" for guard in guards
    ]
    return Cause([*map(messages.readable, because), what], [hint], fixable=not forbidden)


def rejected_arguments(evidence: Evidence) -> Cause | None:
    """An operation raised on fake tensors: most often, as it would on real ones."""
    call = _FAKE_CALL.search(evidence.text)
    is_fake_call = call or breaks_with(evidence, "GB5173")
    eager = evidence.eager
    if evidence.stage != "trace" or not (is_fake_call or (eager and eager.error)):
        return None
    names = names_in(evidence)
    if call:
        names["operation"] = messages.readable(call[1] or call[2])
    if evidence.first() is evidence.root():  # the cause is gone, and only torch's text has its message
        got = re.search(r"\): got \w+\((['\"])(.*)\1\)", evidence.text)
        found = evidence.graph_break()
        said = got[2].replace("\\n", "\n") if got else found and found.explanation
        names |= {"said": sentences.first_sentence(messages.readable(said))} if said else {}
    outcome = "fails while it is traced"
    if eager and eager.error:
        outcome, names["said"] = (
            "fails in eager too",
            sentences.first_sentence(eager.error.partition(": ")[2]),
        )
    subjects = ["The call of $operation", "`$statement`", "An operation"]
    return Cause(
        fill([f"{subject} {outcome}: $said" for subject in subjects], names),
        fixable=eager is not None and not eager.error,
        settles_blame=False,
    )


def _logging_function(evidence: Evidence) -> dict[str, str]:
    found = evidence.graph_break()
    if found is None:
        return {}
    # Dynamo follows `logging.info` into the module, and stops at whatever it meets there.
    for file, _, function in evidence.stack:
        if file.replace("\\", "/").endswith("/logging/__init__.py") and function in _LOGGING_LEVELS:
            return {"logging_function": f"logging.{function}"}
    for pattern, name in _LOGGING:
        if match := re.search(pattern, found.context):
            return {"logging_function": match.expand(name)}
    return {}


def any_graph_break(evidence: Evidence) -> Cause | None:
    found = evidence.graph_break()
    if found is None:
        return None
    explanation = sentences.first_sentence(messages.readable(found.explanation))
    reasons = [messages.readable(found.type).rstrip(".")]
    if len(explanation.split()) > 3 and not _SAYS_NOTHING.match(explanation):
        reasons.insert(0, explanation)
    where = " inside $inside" if found.inside else ""
    starts = fill(
        [f"Tracing stopped{what}{where}" for what in (" at `$call`", " at `$statement`", "")],
        names_in(evidence),
    )
    return Cause(
        [f"{start}: {reason}" for start in (starts[0], starts[-1]) for reason in reasons], fixable=True
    )


RULES = (
    Rule("unrolled_loop", explain=unrolled_loop),
    Rule("recompile_limit", explain=recompile_limit),
    Rule(
        "recurrent_layer",
        _ALLOW_RNN,
        r"debug context: (?:(?P<layer>\w+)\()?",
        breaks=["GB0014"],
        headlines=[
            "Dynamo cannot trace the recurrent layer `$call` ($layer) unless `allow_rnn` is set",
            "Dynamo cannot trace the recurrent layer $layer unless `allow_rnn` is set",
        ],
        fixable=True,
    ),
    Rule(  # torch 2.16 stops only at the layer's call, under the id of all such stops
        "recurrent_layer",
        _ALLOW_RNN,
        r"Reason: Dynamo does not support RNN",
        headlines=["Dynamo cannot trace the RNN, GRU or LSTM `$call` unless `allow_rnn` is set"],
        fixable=True,
    ),
    Rule(
        "legacy_variable",
        "Tensors have had all that `Variable` offers since torch 0.4. Replace `Variable(t)` by `t.detach()`, or by "
        "`t` for a new tensor.",
        r"_LegacyVariableBase|torch\.autograd\.variable\.Variable",
        lambda evidence: evidence.graph_break() is not None,
        headlines=["Dynamo cannot trace `torch.autograd.Variable`, an obsolete wrapper around tensors"],
        fixable=True,
    ),
    Rule(
        "python_random",
        "Draw the number outside the compiled function and pass it in as a tensor, or draw it with `torch.rand`.",
        r"debug context: (?:module: [^,]*, )?qualname: Random\.(?P<function>\w+)",
        breaks=["GB0007", "GB0008"],
        headlines=[
            "Dynamo cannot trace `random.$function`, since Python's random numbers have no place in a graph"
        ],
        fixable=True,
    ),
    Rule(
        "logging_call",
        "Move it out of the compiled function, or put it under `if not torch.compiler.is_compiling():`.",
        when=lambda evidence: bool(_logging_function(evidence)),
        extract=_logging_function,
        headlines=[
            "Dynamo cannot trace `$call`, because printing and logging have no place in a graph",
            "Dynamo cannot trace printing or logging, which has no place in a graph",
        ],
        fixable=True,
    ),
    Rule(
        "torchscript_module",
        "Compile the eager module that it was made from: Dynamo cannot look into TorchScript.",
        r"torch[/.]jit[/.](?:_script|script|freeze)|ScriptModule",
        breaks=["GB0008", "GB4695", "GB0357"],
        headlines=[
            "Dynamo cannot trace the TorchScript module `$call`",
            "Dynamo cannot trace a TorchScript module",
        ],
        fixable=True,
    ),
    Rule(
        "disabled_function",
        "`torch.compiler.disable` always breaks the graph. Libraries put it on their hooks, for offloading among "
        "others. To keep whole graphs, compile the blocks inside the hooks.",
        r"Explanation: Skip \w+ function `?(?:(?P<function><.*>)`? since)?",
        breaks=["GB0098", "GB0099"],
        headlines=[
            "The graph cannot hold `$function`, which `torch.compiler.disable` keeps out of Dynamo",
            "The graph cannot hold `$call`, which `torch.compiler.disable` keeps out of Dynamo",
        ],
        fixable=True,
    ),
    Rule(
        "skipped_call",
        "Call it outside the compiled function and pass its result in. If it works on tensors, wrap it with "
        "`@torch.library.custom_op`.",
        r"debug context: module: (?:(?P<module>[\w.]+)|[^,]*), qualname: (?P<function>[^,\s]+)",
        breaks=["GB0007"],
        headlines=[
            "Dynamo cannot trace `$module.$function`, which is native code or code that Dynamo skips",
            "Dynamo cannot trace `$function`, which is native code or code that Dynamo skips",
        ],
        fixable=True,
    ),
    Rule(
        "side_effect_in_checkpoint",
        "A checkpointed function runs again in the backward, and so would its side effect. Return the value from "
        "the function and store it outside.",
        r"Higher Order Operator: .*checkpoint",
        breaks=_SIDE_EFFECTS,
        headlines=_SIDE_EFFECT_HEADLINES,
        fixable=True,
    ),
    Rule(
        "side_effect_in_operator",
        "Return the value from the function and store it outside, so that the function has no side effect.",
        breaks=_SIDE_EFFECTS,
        headlines=_SIDE_EFFECT_HEADLINES,
        fixable=True,
    ),
    Rule(
        "operator_argument_written",
        "Both branches or turns must leave their arguments as they are, and return new tensors: use the form that is "
        "not in place, and `clone()` an argument that is returned as it came.",
        breaks=["GB0040", "GB0041"],
        headlines=["A function given to $inside writes one of its arguments in place, or returns one"],
    ),
    Rule(
        "generator_argument",
        "Make the random numbers outside the compiled function and pass them in, or seed the default generator with "
        "`torch.manual_seed`.",
        r"Variable\(Generator\)|torch\.Generator",
        breaks=["GB0055", "GB7650"],
        headlines=[
            "Dynamo cannot trace `$call` with a `torch.Generator`",
            "Dynamo cannot trace a `torch.Generator`",
        ],
        fixable=True,
    ),
    Rule(
        "backward_in_graph",
        "Compile the model or the loss, and call `backward()` and the optimizer's step outside. The backward is "
        "compiled all the same.",
        breaks=["GB0123", "GB9186"],
        fixable=True,
        headlines=[
            "Dynamo cannot trace `$call`: `Tensor.backward()` and `autograd.grad` belong outside the compiled function",
            "Dynamo cannot trace `Tensor.backward()` or `autograd.grad`, which belong outside the compiled function",
        ],
    ),
    Rule(
        "compiled_under_transform",
        "Compile the transformed function, as in `torch.compile(torch.func.grad(f))`, not the one inside it.",
        breaks=["GB0149", "GB9741"],
        headlines=[
            "A compiled function cannot be called under a `torch.func` transform such as `grad` or `vmap`"
        ],
    ),
    Rule(
        "traced_code_raises",
        "The exception is your code's own, not the compiler's: Dynamo met it while following the code, and "
        "`fullgraph=True` kept it from running the function in eager to raise it.",
        r"debug context: raised exception (?P<type>\w+)\((?:\[?(?:\w+\(str: )?['\"](?P<text>.*)['\"][])]*)?",
        breaks=["GB0088", "GB0089"],
        headlines=["The traced code raises $type: $text", "The traced code raises $type"],
    ),
    Rule(
        "dispatch_mode",
        "Call the function outside any dispatch mode, such as `FlopCounterMode`, or drop `fullgraph=True`.",
        r"found no compiled frames.*\n  - .*?: (?P<reason>.*torch dispatch mode present)",
        headlines=["Nothing was compiled, which `fullgraph=True` forbids: $reason"],
    ),
    Rule(
        "parameter_in_graph",
        "Make the parameter once, in `__init__`. A tensor that only this call needs does not have to be one.",
        breaks=["GB0264", "GB0226", "GB0244"],
        headlines=["$tracer cannot trace the making of an `nn.Parameter`"],
        fixable=True,
    ),
    Rule("rejected_operation", explain=rejected_arguments),
    Rule("graph_break", explain=any_graph_break),
)
