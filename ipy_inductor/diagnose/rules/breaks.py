"""What stops Dynamo. Graph breaks are known by their ids in torch/_dynamo/graph_break_registry.json."""

from __future__ import annotations

import re

from ipy_inductor import user_code
from ipy_inductor.diagnose import messages, sentences, syntax
from ipy_inductor.diagnose.evidence import Evidence

from . import rejected
from .rule import Cause, Rule, fill, names_in

_ALLOW_RNN = "On the CPU, `allow_rnn` alone is not enough for an LSTM: set `torch.backends.mkldnn.enabled = False` too."
_SAYS_NOTHING = re.compile(
    r"(?i)(dynamo does not support this|(this is )?(currently )?not supported|\S*compile` currently can't trace this)$"
)
_SIDE_EFFECTS = ("GB0067", "GB4413", "GB1177")
_SIDE_EFFECT_HEADLINES = (
    "Dynamo cannot trace the side effect of `$statement` inside $inside",
    "Dynamo cannot trace a side effect inside $inside",
    "Dynamo cannot trace the side effect of a function that it must keep as a graph of its own",
)
# In Dynamo's note on a break: a call that only logs, and the function that it is.
_LOGGING = (
    (r"^builtin print |^fn: <built-in function print>", "print"),
    (r"^module: _warnings, qualname: warn\b", "warnings.warn"),
    (r"^method: <\w*Logger .*?>\.(\w+),", r"logging.Logger.\1"),
)
_LOGGING_LEVELS = ("debug", "info", "warning", "error", "exception", "critical", "log")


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


def _is_optimizer_step(evidence: Evidence) -> bool:
    is_inside = bool(evidence.stack) and "/torch/optim/" in evidence.stack[-1][0].replace("\\", "/")
    return (
        is_inside
        or re.search(r"debug context: .*(?:module: |/)torch[./]optim[./]", evidence.text) is not None
    )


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
    return Cause([f"{start}: {reason}" for start in (starts[0], starts[-1]) for reason in reasons])


RULES = (
    Rule(
        "recurrent_layer",
        _ALLOW_RNN,
        r"debug context: (?:(?P<layer>\w+)\()?",
        breaks=["GB0014"],
        headlines=[
            "Dynamo cannot trace the recurrent layer `$call` ($layer) unless `allow_rnn` is set",
            "Dynamo cannot trace the recurrent layer $layer unless `allow_rnn` is set",
        ],
    ),
    Rule(  # torch 2.16 stops only at the layer's call, under the id of all such stops
        "recurrent_layer",
        _ALLOW_RNN,
        r"Reason: Dynamo does not support RNN",
        headlines=["Dynamo cannot trace the RNN, GRU or LSTM `$call` unless `allow_rnn` is set"],
    ),
    Rule(
        "legacy_variable",
        "Tensors have had all that `Variable` offers since torch 0.4. Replace `Variable(t)` by `t.detach()`, or by "
        "`t` for a new tensor.",
        r"_LegacyVariableBase|torch\.autograd\.variable\.Variable",
        lambda evidence: evidence.graph_break() is not None,
        headlines=["Dynamo cannot trace `torch.autograd.Variable`, an obsolete wrapper around tensors"],
        asks_for_rewrite=True,
    ),
    Rule(
        "python_random",
        "Draw the number outside the compiled function and pass it in as a tensor, or draw it with `torch.rand`.",
        r"debug context: (?:module: [^,]*, )?qualname: Random\.(?P<function>\w+)",
        breaks=["GB0007", "GB0008"],
        headlines=[
            "Dynamo cannot trace `random.$function`, since Python's random numbers have no place in a graph"
        ],
        asks_for_rewrite=True,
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
        asks_for_rewrite=True,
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
    ),
    Rule(
        "optimizer_step",
        "Torch's optimizers and schedulers break the graph on purpose, and `step()` is compiled all the same. "
        "Compile the step in a function of its own, and allow graph breaks there.",
        when=_is_optimizer_step,
        breaks=["GB0007", "GB0008", "GB0025"],
        headlines=["An optimizer's `step()` cannot be one graph with the code around it"],
    ),
    Rule(
        "library_asks_for_break",
        when=lambda evidence: bool(evidence.stack) and not user_code.is_user(evidence.stack[-1][0]),
        breaks=["GB0025"],
        extract=lambda evidence: {"function": evidence.stack[-1][2]},
        headlines=["`$function`, in a library, asks for a graph break"],
        asks_for_rewrite=True,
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
        asks_for_rewrite=True,
    ),
    Rule(
        "side_effect_in_checkpoint",
        "A checkpointed function runs again in the backward, and so would its side effect. Return the value from "
        "the function and store it outside.",
        r"Higher Order Operator: .*checkpoint",
        breaks=_SIDE_EFFECTS,
        headlines=_SIDE_EFFECT_HEADLINES,
    ),
    Rule(
        "side_effect_in_hook",
        "A hook that is registered inside compiled code may only return a new gradient. To record gradients, return "
        "the tensor from the compiled function and register the hook outside, or allow a graph break there.",
        when=lambda evidence: evidence.place is not None and ".register_hook(" in syntax.text(evidence.place),
        breaks=_SIDE_EFFECTS,
        headlines=["Dynamo cannot trace a gradient hook that has a side effect"],
    ),
    Rule(
        "side_effect_in_operator",
        "Return the value from the function and store it outside, so that the function has no side effect.",
        breaks=_SIDE_EFFECTS,
        headlines=_SIDE_EFFECT_HEADLINES,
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
        asks_for_rewrite=True,
    ),
    Rule(
        "object_as_argument",
        "What stays in the graph as one call, such as a function under `allow_in_graph`, takes only tensors, numbers, "
        "and tuples, lists and dicts of them. Pass the object's fields.",
        r"debug context: call_function args: .*?\b(?:UserDefined\w*|FrozenDataClass)Variable\((?P<type>\w+)\)",
        breaks=["GB0055"],
        headlines=[
            "A graph cannot pass a `$type` to `$call`",
            "A graph cannot pass a `$type` as an argument",
        ],
        asks_for_rewrite=True,
    ),
    Rule(
        "retain_grad",
        "To autograd, a compiled graph is one operation, with no gradients for the tensors inside it. End the "
        "compiled function at that tensor, and call `retain_grad()` on its result.",
        breaks=["GB0108"],
        headlines=["Dynamo cannot trace `retain_grad()`"],
    ),
    Rule(
        "backward_in_graph",
        "Compile the model or the loss, and call `backward()` and the optimizer's step outside. The backward is "
        "compiled all the same.",
        breaks=["GB0123", "GB9186"],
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
        "Dynamo met this exception while it followed the code, so eager probably raises it too. Make the call "
        "without `torch.compile` to see.",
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
    ),
    *rejected.RULES,
    Rule("graph_break", explain=any_graph_break, asks_for_rewrite=True),
)
