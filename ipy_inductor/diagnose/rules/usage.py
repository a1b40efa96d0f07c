"""What torch.compile, torch.export and a packaged model accept, and what their results can be used for."""

from __future__ import annotations

from .rule import Rule

_CONTAINER = (
    "Export takes and returns only tensors, numbers, and tuples, lists and dicts of them. Wrap the model in a module "
    "that passes the tensors, or register the class with `torch.export.register_dataclass` or "
    "`torch.utils._pytree.register_pytree_node`. For the cache of a language model, pass `use_cache=False`."
)
_EXPORT_AGAIN = (
    "An exported program accepts only inputs like its example, but for the dimensions in `dynamic_shapes`. "
    'Export it again with, say, `dynamic_shapes=({0: torch.export.Dim("batch")},)`, or pad or convert the input.'
)


RULES = (
    Rule(
        "unknown_option",
        "`torch._inductor.list_options()` lists those that it has.",
        r"Unexpected optimization option (?P<name>\S+), known options",
        headlines=["torch.compile has no option `$name`"],
    ),
    Rule(
        "rejected_compile_arguments",
        when=lambda evidence: (
            evidence.passes_through("torch/__init__.py", "compile") and not evidence.graph_break()
        ),
        headlines=["torch.compile rejected its arguments: $said"],
    ),
    Rule(
        "backend_raised",
        when=lambda evidence: (
            evidence.stage == "aot"
            and bool(evidence.inner_user_steps)
            and evidence.chain[0].message.startswith("backend=")
            and not evidence.passes_through("_functorch/aot_autograd.py")
            and not evidence.passes_through("_inductor/compile_fx.py")
        ),
        headlines=["Your backend raised $error: $said", "Your backend raised $error"],
    ),
    Rule(
        "compiled_state_dict",
        "Save and load the original model, which the wrapper from `torch.compile(model)` holds as `_orig_mod`, or "
        "compile in place with `model.compile()`. For a checkpoint that you "
        'have: `{key.replace("_orig_mod.", ""): value for key, value in state.items()}`.',
        r"key\(s\) in state_dict: .*_orig_mod\.",
        headlines=[
            "The state dict does not load because a compiled model's keys have the prefix `_orig_mod.`"
        ],
    ),
    Rule(
        "traced_again",
        "Trace the original model, which a compiled one holds as `_orig_mod`.",
        r"Detected that you are using FX to (?:torch\.jit\.trace|symbolically trace)",
        headlines=["A compiled function cannot be traced again by torch.jit or torch.fx"],
    ),
    Rule(
        "export_output_type",
        _CONTAINER,
        r"Found (?P<type><class '[^']+'>) in output, which is not a known type",
        headlines=["The model returns a `$type`, which export cannot take apart into tensors"],
    ),
    Rule(
        "export_input_type",
        _CONTAINER,
        r"(?:Unsupported input type|input must be a pytree.*?|one of the inputs with type) `?(?P<type><class '[^']+'>)",
        headlines=["The model takes a `$type`, which export cannot take apart into tensors"],
    ),
    Rule(
        "export_numpy",
        "Export runs `forward` on tensors that have no values. Use torch's own operations, or wrap the NumPy code "
        "with `@torch.library.custom_op`.",
        r"\.numpy\(\) is not supported for tensor subclasses",
        headlines=["Export cannot trace a tensor's conversion to NumPy"],
    ),
    Rule(
        "export_mutated_constant",
        'Make it a buffer: `self.register_buffer("$name", tensor)`.',
        r"Constant (?:\S*\.)?(?P<name>\w+) is mutated in the forward",
        headlines=["The model writes its tensor attribute `$name`, and export lets it write only buffers"],
    ),
    Rule(
        "packaged_input",
        _EXPORT_AGAIN,
        r"input_handles\[(?P<input>\d+)\]: unmatched dim value at (?P<dim>\d+), expected: (?P<want>\d+), "
        r"but got: (?P<got>\d+)",
        headlines=[
            "The packaged model was compiled for size $want in dimension $dim of input $input, but got size $got"
        ],
    ),
    Rule(
        "packaged_input",
        _EXPORT_AGAIN,
        r"input_handles\[(?P<input>\d+)\]: (?P<what>.*)",
        headlines=["Input $input of the packaged model is not what it was compiled for: $what"],
    ),
    Rule(
        "exported_input",
        _EXPORT_AGAIN,
        r"\AAssertionError: Guard failed: (?P<check>.*)",
        headlines=["The exported program needs `$check`, which this input does not meet"],
    ),
    Rule(
        "exported_input",
        _EXPORT_AGAIN,
        r"\ARuntimeError: Expected input at |Trying to flatten user inputs with exported",
    ),
    Rule(
        "packaged_model_failed",
        pattern=r"API call failed at (?s:.*)^Error: (?:\w+, \S+:\d+, )?(?P<reason>.+)",
        headlines=["The packaged model failed as it ran: $reason"],
    ),
    Rule(
        "packaged_model_crashed",
        "A packaged model does not check its inputs. Compare their shapes, dtypes and devices with the example's, "
        "and their values with what they index.",
        when=lambda evidence: evidence.kind == "crash" and evidence.passes_through("jobs/run_package.py"),
    ),
)
