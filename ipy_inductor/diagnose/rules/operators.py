"""Custom operators, their fake functions, and operators that Inductor cannot lower."""

from __future__ import annotations

import re

from ipy_inductor.diagnose import generated, syntax
from ipy_inductor.diagnose.evidence import Evidence
from ipy_inductor.report.record import artifacts_of

from .rule import Cause, Rule, at

# How the checks in generated code name the operator whose result they reject.
CHECKED_OPERATOR = re.compile(r"(?:Error in op|for op): torch\.ops\.(\w+)\.(\w+)")
# How Dynamo names the operator whose fake function it called.
CALLED_OPERATOR = re.compile(r"with fake tensors: call_function (?!aten\.|prims\.)(\w+)\.(\w+)(?:\.\w+)?\(\*")
_MISMATCH = re.compile(r"expected size (\d+)==(\d+), stride (\d+)==(\d+) at dim=(\d+)")
_NO_FAKE = (
    "Tracing runs no real kernel, so it must be told the shape, dtype and strides of the result. Register a "
    'function with `@torch.library.register_fake("$space::$name")` that returns an empty tensor like the real one.'
)
_TORCHS_OWN = ("aten", "prims", "inductor", "mkl", "mkldnn", "onednn", "quantized", "_c10d_functional")


def wrong_fake(evidence: Evidence) -> Cause | None:
    """Generated code checks each result against what the fake function promised."""
    operator = CHECKED_OPERATOR.search(evidence.text)
    if not operator or evidence.stage != "run":
        return None
    space, name = operator.groups()
    wrong = _MISMATCH.findall(evidence.text)
    sizes = [f"size {fake} in dimension {dim}, but the real result has size {real}"
             for real, fake, _, _, dim in wrong if real != fake]  # fmt: skip
    strides = [f"stride {fake} in dimension {dim}, but the real result has stride {real}"
               for _, _, real, fake, dim in wrong]  # fmt: skip
    if "wrong number of dimensions" in evidence.text:
        sizes = ["another number of dimensions than the real result has"]
    promise = [*sizes, *strides, "a result that the real operator did not return"][0]
    headline = f"The fake function of {space}::{name} promised {promise}"
    if space in _TORCHS_OWN:
        return Cause([headline], settles_blame=False)
    cure = (
        "Make the two agree: return `result.contiguous()` from the operator, or give the fake result the same "
        "strides with `torch.empty_strided`."
        if strides and not sizes
        else "Make the fake function compute the shape and dtype that the operator returns. For a size that "
        "depends on the data, use `torch.library.get_ctx().new_dynamic_size()`."
    )
    check = f"`torch.library.opcheck(torch.ops.{space}.{name}, args)` compares them without compiling."
    fake = evidence.fake_function
    return Cause([headline], [f"{cure} {check}"], [at(syntax.result_of(fake))] if fake else [])


def unusable_fake(evidence: Evidence) -> Cause | None:
    """It returned, but torch could not take its result for the operator's."""
    called, fake = CALLED_OPERATOR.search(evidence.text), evidence.fake_function
    if not (
        called
        and fake
        and re.search(r"is not an instance of|Unable to cast|Expected .* return", evidence.text)
    ):
        return None
    name = "::".join(called.groups())
    return Cause(
        [f"The fake function of {name} does not return what the operator's signature says"],
        ["Return one empty tensor for each result of the operator, in a tuple if there are several."],
        [at(syntax.result_of(fake))],
    )


def suspect_fake(evidence: Evidence) -> Cause | None:
    """Generated code checks the sizes and strides of a custom operator's result, but not its dtype or device."""
    wrapper = artifacts_of(evidence.graph).get("wrapper")
    if not wrapper or evidence.stage != "run" or evidence.inner_user_steps:
        return None
    if evidence.kind != "crash" and not re.search(r"dtype|scalar type|device", evidence.text):
        return None
    names = (name.partition(".")[0] for name in generated.operators_in(wrapper["text"]))
    custom = [f"`{name}`" for name in dict.fromkeys(names) if name.partition("::")[0] not in _TORCHS_OWN]
    hint = (
        f"This graph trusts the fake function of {' and '.join(custom[:3])} for the dtype and the device of the "
        "result. `torch.library.opcheck` compares them with the real ones."
    )
    return Cause(hints=[hint]) if custom else None


def _in_fake_function(evidence: Evidence) -> bool:
    return evidence.passes_through("torch/_library/custom_ops.py", "fake_impl") or any(
        step.file.endswith("fake_impl.py") for step in evidence.first().steps
    )


RULES = (
    Rule(
        "onednn_lstm",
        "On the CPU, an LSTM compiles only with `torch.backends.mkldnn.enabled = False`.",
        r"mkldnn_rnn_layer",
        headlines=["The LSTM's oneDNN kernel (mkldnn_rnn_layer) does not work in compiled code"],
    ),
    Rule(  # https://github.com/pytorch/pytorch/issues/158007
        "onednn_lstm",
        "One known cause is an LSTM on the CPU, whose oneDNN kernel saves a None for the backward. If the model has "
        "one, set `torch.backends.mkldnn.enabled = False`.",
        r"'NoneType' object has no attribute '_is_view'",
    ),
    Rule("wrong_fake_result", explain=wrong_fake),
    Rule("unusable_fake_result", explain=unusable_fake),
    *(
        Rule(
            "no_fake_function",
            _NO_FAKE,
            pattern,
            headlines=["The custom operator $space::$name has no fake function to trace with"],
        )
        for pattern in (
            r"no fake impl registered for <CustomOpDef\((?P<space>\w+)::(?P<name>\w+)",
            r"(?:unsupported operator|^UnsupportedOperatorException): (?!aten\.)(?P<space>\w+)\.(?P<name>\w+)",
            r"\b(?!aten:)(?P<space>\w+)::(?P<name>\w+): attempted to run this operator with Meta tensors",
        )
    ),
    Rule(
        "fake_function_raised",
        "A fake function gets tensors with no values: it may read only their shapes, dtypes and strides. For a size "
        "that depends on the data, use `torch.library.get_ctx().new_dynamic_size()`.",
        when=lambda evidence: bool(evidence.inner_user_steps) and _in_fake_function(evidence),
        headlines=[
            "The fake function of `$call` raised $error: $said",
            "A fake function raised $error: $said",
        ],
    ),
    Rule(
        "custom_op_without_backward",
        "The compiler traces the backward at once, even if you never call it. Add one with "
        '`torch.library.register_autograd("$space::$name", backward)`. If you need no gradient through it, '
        "`detach()` its inputs or call the model under `torch.no_grad()`.",
        r"Trying to backward through (?P<space>\w+)\.(?P<name>\w+)\S* but no autograd formula",
        headlines=["The custom operator $space::$name has no backward, and its inputs require a gradient"],
    ),
    Rule(
        "custom_op_aliases",
        "Return a `clone()`. An operator that writes its input names it in `mutates_args`, and does not return it.",
        r"(?P<name>[\w:]+) \(with implementation in .*The output of this custom operator",
        headlines=["The custom operator $name returned one of its inputs, or a view of one"],
    ),
    Rule(
        "data_pointer",
        "Tracing uses tensors with no memory. Wrap the code that needs the pointer, such as the launch of a C++, "
        "CUDA or DLPack kernel, with `@torch.library.custom_op`, and give that a fake function.",
        r"Cannot access data pointer of Tensor",
        headlines=[
            "`$call` needs a tensor's data pointer, and tensors have no data while they are traced",
            "The code needs a tensor's data pointer, and tensors have no data while they are traced",
        ],
    ),
    Rule(
        "real_tensor_in_trace",
        "Code that Dynamo does not look into, such as a function under `allow_in_graph` or a tensor subclass, must "
        "get every tensor as an argument, not from a global, a closure or a cache.",
        r"Please convert all Tensors to FakeTensors first",
        lambda evidence: evidence.stage in ("trace", "aot"),
        headlines=[
            "`$call` uses a real tensor that tracing does not know of",
            "The traced code uses a real tensor that tracing does not know of",
        ],
    ),
    Rule(
        "leaked_fake_tensor",
        "Most likely code that ran while it was traced, under export or `allow_in_graph`, stored a tensor in a cache, "
        "a list or an attribute. Clear that, and store nothing while `torch.compiler.is_compiling()`.",
        r"Please convert all Tensors to FakeTensors first",
        lambda evidence: evidence.stage == "run",
        headlines=["A fake tensor, which has no values, was left behind by tracing and then used"],
    ),
    Rule(
        "no_lowering",
        "Inductor has no lowering for this operator, and implicit fallbacks are off. Set "
        "`torch._inductor.config.implicit_fallbacks = True`, or call `torch._inductor.lowering.make_fallback` on it.",
        r"^MissingOperatorWith",
    ),
    Rule(
        "unsupported_dtype",
        "This operator does not support that dtype when compiled. Convert its inputs first, for example with "
        "`.float()`, and convert the result back.",
        r"(?i)^(?:RuntimeError|NotImplementedError|TypeError): .*(?:Promotion for Float8|unsupported d?type"
        r"|not implemented for '|torch\.b?float\d*`? are supported|dtype \S+ (?:is )?not supported)",
        lambda evidence: not evidence.eager_fails,
    ),
    Rule("unchecked_fake_result", explain=suspect_fake),
)
