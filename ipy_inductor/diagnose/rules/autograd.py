"""The backward: as AOTAutograd traces it, and as it runs."""

from __future__ import annotations

import re

from ipy_inductor import user_code
from ipy_inductor.diagnose import syntax, written
from ipy_inductor.diagnose.evidence import Evidence, Origin

from .rule import Cause, Rule, at

_OVERWRITTEN = re.compile(r"modified by an inplace operation: \[\S+ (\[[^][]*\])\]")
_ONE_NODE = "To autograd, a compiled graph is one operation."


def overwritten(evidence: Evidence) -> Cause | None:
    match = _OVERWRITTEN.search(evidence.text)
    if match is None:
        return None
    shape = match[1]
    if evidence.stage == "run":
        callers = [step[:3] for step in evidence.chain[0].steps if user_code.is_user(step.file)]
        writes = [place for caller in callers[::-1] for place in syntax.writes_before(caller)]
        return Cause(
            [
                f"A tensor of shape {shape} that the compiled backward needs got an in-place write after the forward"
            ],
            [
                "A compiled graph may keep other tensors for its backward than eager does, among them its inputs, "
                "parameters and results. Between the call and `backward()`, write to a `clone()`, and leave the "
                "optimizer's step until after every backward."
            ],
            [at(place, guess=True) for place in writes[:2]],
        )
    origins, needer = _writes(evidence, shape), evidence.differentiated()
    needs = f"the backward of {needer.target}" if needer and needer.target else "the backward"
    writer = _writer(origins[0]) if origins else "The code"
    return Cause(
        [f"{writer} is an in-place write to a tensor of shape {shape} that {needs} needs"],
        [
            "The compiler traces the backward at once, where eager would raise this only at `backward()`. Write to "
            "a `clone()`, or use the form that is not in place (`x = x + y`, `inplace=False`, `torch.where`). "
            "If you need no gradients, call it under `torch.no_grad()`."
        ],
        [*origins[:3], *filter(None, [needer])],
    )


def _writes(evidence: Evidence, shape: str) -> list[Origin]:
    """Writes to a tensor that the differentiated operation, or else any one of that shape, had by then."""
    needers = [node for node in evidence.nodes if node.origin.stack == evidence.differentiating]
    had: set[int] = set()
    shaped: set[int] = set()
    writes = []
    for node in evidence.nodes:
        if node.overwrites in had:
            writes.append((node.overwrites in shaped, node.origin))
        if not needers or node.origin.stack == evidence.differentiating:
            had |= node.storages
        if node.shape == shape:
            shaped |= node.storages
    found = [origin for fits, origin in writes if fits] or [origin for _, origin in writes]
    is_guess = len({origin.stack for origin in found}) != 1
    if not any(
        node.storages for node in evidence.nodes
    ):  # AOTAutograd's graph, which has no writes left in it
        found = list(
            {node.origin.stack: node.origin for node in evidence.nodes if _written(node.origin)}.values()
        )
    return [origin._replace(guess=is_guess) for origin in found]


def _written(origin: Origin) -> str | None:
    """Its statement, if that looks like a write."""
    place = next((place for place in origin.stack[::-1] if not user_code.is_runtime(place[0])), None)
    return syntax.statement(place) if place and syntax.shows_a_write(place) else None


def _writer(origin: Origin) -> str:
    if statement := _written(origin):
        return f"`{statement}`"
    return f"The {origin.target} in `{origin.module}`" if origin.module else f"The call of {origin.target}"


def aliased_inputs(evidence: Evidence) -> Cause | None:
    if not re.search(r"does not yet handle .*input mutations|aliased inputs that are mutated", evidence.text):
        return None
    writes = [node.origin._replace(guess=True) for node in evidence.nodes if node.overwrites]
    return Cause(
        ["AOTAutograd cannot compile a write to an input that shares its memory with another input"],
        [
            "Two arguments share memory, and the function writes one of them. Pass a `clone()` of one, or pass only "
            "the base and take the views inside the function."
        ],
        writes[:3],
    )


def inference_tensor(evidence: Evidence) -> Cause:
    """Autograd says only that the tensor is one, not where it was made."""
    blocks = [at(place, guess=True) for place in written.calls_of("inference_mode", evidence.stack)][:1]
    if evidence.stage == "run":
        return Cause(
            ["Inference tensors cannot be saved for the backward, and the compiled code was given one"],
            [
                "It was made under `torch.inference_mode()`, perhaps as a cache that an evaluation filled. Use "
                "`torch.no_grad()` there, or `clone()` the tensor."
            ],
            [at(evidence.users_call)] if evidence.users_call else [],
            also=blocks,
        )
    return Cause(
        ["AOTAutograd cannot trace a view or a write of an inference tensor"],
        [
            "Use `torch.no_grad()` in place of `torch.inference_mode()`, or enter that mode around the compiled call "
            "and not inside it. This failure can leave it on: check `torch.is_inference_mode_enabled()`."
        ],
        also=blocks,
        settles_blame=False,
    )


RULES = (
    Rule(
        "inference_tensor",
        pattern=r"Inference tensors cannot be saved|Cannot set version_counter for inference tensor",
        when=lambda evidence: evidence.stage in ("aot", "run"),
        explain=inference_tensor,
    ),
    Rule("written_before_backward", explain=overwritten),
    Rule("aliased_inputs", explain=aliased_inputs),
    Rule(
        "donated_buffer",
        "This backward was compiled at its first use to overwrite the tensors that the forward saved. Set "
        "`torch._functorch.config.donated_buffer = False` before compiling; it costs some memory.",
        r"non-empty donated buffers",
        headlines=[
            "The compiled backward has donated its saved tensors, so it cannot run with retain_graph or create_graph"
        ],
    ),
    Rule(
        "double_backward",
        "Call the uncompiled model for the term that is differentiated twice, such as a gradient penalty. Or take the "
        "first derivative inside the compiled function, with `torch.func.grad` or `torch.func.vjp`.",
        r"does not currently support double backward",
        headlines=["A gradient of compiled code cannot be differentiated again: there is no double backward"],
    ),
    Rule(
        "backward_twice",
        f"{_ONE_NODE} The first `backward()` frees what all its results saved. Add the losses and call `backward()` "
        "once, compile their parts apart, or pass `retain_graph=True` with "
        "`torch._functorch.config.donated_buffer = False`.",
        r"Trying to backward through the graph a second time",
        headlines=[
            "The backward of one compiled graph ran a second time, after its saved tensors were freed"
        ],
    ),
    Rule(
        "gradient_of_intermediate",
        f"{_ONE_NODE} It sees no path from one of its results to another. Take the gradient with respect to an "
        "input, or end the compiled function at that tensor and compile the rest apart.",
        r"appears to not have been used in the graph",
        lambda evidence: evidence.shares_backward,
        headlines=[
            "Autograd cannot differentiate with respect to a tensor from the middle of a compiled graph"
        ],
    ),
    Rule(
        "forward_mode",
        "Use `torch.func.jvp` inside the compiled function, or call the uncompiled one with dual tensors.",
        r"implement the jvp function for custom autograd\.Function",
        lambda evidence: evidence.stage == "run",
        headlines=["Compiled code does not support forward-mode differentiation of its inputs"],
    ),
    Rule(
        "checkpoint_mismatch",
        "Most likely the recomputation ran another graph than the forward did, or ran uncompiled: a guard failed in "
        "between, or a size became dynamic. Put `checkpoint` inside the compiled function, or compile with a fixed "
        "`dynamic=`; the recompiles name the guard.",
        r"^CheckpointError",
        headlines=["Checkpointing recomputed other tensors than the compiled forward had saved"],
    ),
    Rule(
        "no_derivative",
        "The compiler traces the backward at once, even if you never call it. `detach()` this operation's inputs, "
        "or call the model under `torch.no_grad()` if you need no gradients.",
        r"derivative for '?(?P<name>[\w:.]+?)'? is not implemented",
        headlines=["The operator $name has no derivative, and its inputs require a gradient"],
    ),
    Rule(
        "wrong_gradient_shape",
        "A `backward` returns one gradient for each input of `forward`, in that input's shape.",
        r"returned an invalid gradient at index (?P<index>\d+) - (?P<what>.*)",
        headlines=[
            "The backward of `$call` returned a wrong gradient for input $index: $what",
            "A backward returned a wrong gradient for input $index: $what",
        ],
    ),
    Rule(
        "gradient_subclass",
        "The backward was compiled for gradients of the same tensor subclass and layout as the forward's results. "
        "Convert the result to a plain tensor inside the compiled function, or compile the code that consumes it too.",
        r"we encountered a tensor subclass where we guessed its\s+metadata incorrectly",
        headlines=[
            "The compiled backward got a gradient of another tensor subclass than it was compiled for"
        ],
    ),
)
