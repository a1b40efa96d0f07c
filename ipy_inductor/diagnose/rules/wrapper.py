"""What `torch.compile` returns is not what it was given, and code that takes it for that fails."""

from __future__ import annotations

import ast
import re

from ipy_inductor.diagnose import syntax, written
from ipy_inductor.diagnose.evidence import Evidence, Origin, Wrapper

from .rule import Cause, Rule, at

_IN_PLACE = "Or compile in place with `model.compile()`, which returns no wrapper."
_BY_NAME = r"\.(?:state_dict|named_parameters|named_buffers|named_modules|named_children)\("


def _cause(headline: str, hint: str, wrapper: Wrapper, evidence: Evidence) -> Cause:
    made = written.result_of_compile(wrapper.name, [wrapper.place])
    also: list[Origin] = [at(made[0])] if made else []
    used = [*filter(None, [evidence.users_call]), wrapper.place]
    return Cause([headline], [hint], [at(*used)], also, names={"wrapper": wrapper.name})


def _model(evidence: Evidence) -> Wrapper | None:
    return next((one for one in evidence.wrappers if one.kind == "model"), None)


def truth_value(evidence: Evidence) -> Cause | None:
    """Python takes the truth of an object from `__len__`, which the wrapper has whether the model has or not."""
    wrapper, steps = _model(evidence), evidence.root().steps
    if not (
        wrapper and steps and steps[-1].function == "__len__" and steps[-1].is_in("_dynamo/eval_frame.py")
    ):
        return None
    if f"len({wrapper.name})" in syntax.text(wrapper.place):
        return None  # the original has no length either
    return _cause(
        f"`{wrapper.name}` is a compiled {wrapper.original}, which has no truth value: its wrapper asks for a `len()`",
        f"Write `{wrapper.name} is not None`. {_IN_PLACE}",
        wrapper,
        evidence,
    )


def wrapper_type(evidence: Evidence) -> Cause | None:
    wrapper = _model(evidence)
    if wrapper is None:
        return None
    name, root = re.escape(wrapper.name), evidence.root()
    check = syntax.failed_check(wrapper.place)
    is_tested = re.match(rf"(?:assert|if) .*(?:(?:isinstance|type)\({name}[,)]|\b{name}\.__class__)", check)
    if not (is_tested or "OptimizedModule" in root.message):
        return None
    return _cause(
        f"`{wrapper.name}` is not a {wrapper.original} but the OptimizedModule that torch.compile wraps around it",
        "The wrapper has another type than the model, and cannot be indexed or iterated. Use the original here, "
        f"which it holds as `_orig_mod`. {_IN_PLACE}",
        wrapper,
        evidence,
    )


def prefixed_name(evidence: Evidence) -> Cause | None:
    wrapper, root = _model(evidence), evidence.root()
    if not (wrapper and root.type == "KeyError" and wrapper.has_missing_key):
        return None
    if not re.search(re.escape(wrapper.name) + _BY_NAME, syntax.text(wrapper.place)):
        return None
    return _cause(
        f"The compiled `{wrapper.name}` has no key {root.message}, because its names have the prefix `_orig_mod.`",
        f"Ask the original, which the wrapper holds as `_orig_mod`. {_IN_PLACE}",
        wrapper,
        evidence,
    )


def became_a_function(evidence: Evidence) -> Cause | None:
    missing = re.match(r"'function' object has no attribute '(\w+)'", evidence.root().message)
    for wrapper in evidence.wrappers if missing else ():
        if (
            missing
            and wrapper.kind == "function"
            and f"{wrapper.name}.{missing[1]}" in syntax.text(wrapper.place)
        ):
            return _cause(
                f"`{wrapper.name}` has no `{missing[1]}`: torch.compile made a function of the {wrapper.original}",
                "Only an `nn.Module` keeps its attributes when it is compiled. Keep the original under its name, and "
                "compile the modules that it holds, or give the compiled function another name.",
                wrapper,
                evidence,
            )
    return None


def became_none(evidence: Evidence) -> Cause | None:
    for wrapper in evidence.wrappers if "NoneType" in evidence.root().message else ():
        made = written.result_of_compile(wrapper.name, [wrapper.place]) if wrapper.kind == "none" else None
        if made and not made[1].args:
            return Cause(
                [
                    f"`{wrapper.name}` is None: the method `compile()` compiles a module in place, and returns nothing"
                ],
                [
                    "Call `model.compile()` without assigning its result, or write `model = torch.compile(model)`."
                ],
                [at(made[0]), at(wrapper.place)],
                names={"wrapper": wrapper.name},
            )
    return None


def key_from_the_wrapper(evidence: Evidence) -> Cause | None:
    """A name that the wrapper gave was looked up in something that was made from the original."""
    root = evidence.root()
    if root.type != "KeyError" or not re.match(r"'[\w.]*\b_orig_mod\.", root.message):
        return None
    return Cause(
        [f"There is no key {root.message}: the `_orig_mod.` in it comes from a compiled model's wrapper"],
        [f"Take the names from the original, which the wrapper holds as `_orig_mod`. {_IN_PLACE}"],
    )


def hidden_signature(evidence: Evidence) -> Cause | None:
    wrapper, root = _model(evidence), evidence.root()
    if not (wrapper and root.type == "TypeError" and re.search(r"missing \d+ required", root.message)):
        return None
    function = syntax.function_at(wrapper.place) or syntax.tree(wrapper.place[0])
    if not re.search(rf"signature\({re.escape(wrapper.name)}\b", ast.unparse(function)):
        return None
    return _cause(
        f"The call of `{wrapper.name}` lacks arguments, probably because a compiled model's signature is "
        "`(*args, **kwargs)`",
        f"Inspect the original, which the wrapper holds as `_orig_mod`. {_IN_PLACE}",
        wrapper,
        evidence,
    )


def unpicklable(evidence: Evidence) -> Cause | None:
    holder = next((one for one in evidence.wrappers if one.kind == "holder"), None)
    if holder is None or "not the same object" not in evidence.root().message:
        return None
    return _cause(
        f"`{holder.name}` holds a compiled function, which pickle cannot store",
        "Compile with `model.compile()` and not by replacing `forward`, or save the model's `state_dict()`.",
        holder,
        evidence,
    )


RULES = (
    Rule("wrapper_truth_value", explain=truth_value),
    Rule("wrapper_type", explain=wrapper_type),
    Rule("wrapper_prefixed_name", explain=prefixed_name),
    Rule("wrapper_prefixed_name", explain=key_from_the_wrapper),
    Rule("wrapper_signature", explain=hidden_signature),
    Rule("compiled_function_pickled", explain=unpicklable),
    Rule("wrapper_is_function", explain=became_a_function),
    Rule("compile_returned_none", explain=became_none),
)


def explains(evidence: Evidence) -> bool:
    """For an exception that no compiler's frame saw."""
    return any(rule(evidence) for rule in RULES)
