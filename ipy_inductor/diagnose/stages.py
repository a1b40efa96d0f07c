"""Which stage of the pipeline a failure belongs to."""

from __future__ import annotations

from ipy_inductor import user_code
from ipy_inductor.report.record import Stage

from .evidence import Evidence, Step

# (end of the file's path, function). The innermost of these on the stack decides.
_ENTRIES: dict[tuple[str, str], Stage] = {
    ("_dynamo/convert_frame.py", "_compile"): "trace",
    ("_dynamo/backends/common.py", "__call__"): "aot",
    ("_inductor/compile_fx.py", "compile_fx"): "aot",
    ("_inductor/compile_fx.py", "_recursive_pre_grad_passes"): "pass",
    ("_inductor/compile_fx.py", "_recursive_joint_graph_passes"): "pass",
    ("_inductor/freezing.py", "freeze"): "pass",
    ("_inductor/compile_fx.py", "codegen_and_compile"): "pass",
    ("_inductor/graph.py", "run"): "lowering",
    ("_inductor/graph.py", "codegen"): "codegen",
    ("_inductor/graph.py", "codegen_with_cpp_wrapper"): "codegen",
    ("_inductor/graph.py", "_compile_to_module_lines"): "build",
    ("_inductor/codecache.py", "load_by_key_path"): "build",
    ("_inductor/cpp_builder.py", "build"): "build",
    ("_inductor/package/package.py", "load_package"): "build",
    ("_inductor/package/package.py", "package_aoti"): "build",
    ("_inductor/output_code.py", "__call__"): "run",
}
_BY_FUNCTION = {function for _, function in _ENTRIES}
# The toolchain is looked for at whatever point first needs it.
_TOOLCHAIN_ERRORS = ("InvalidCxxCompiler", "CppCompileError", "TritonMissing", "GPUTooOldForTriton")
_TRACING_ERRORS = (
    "Unsupported", "UserError", "TorchRuntimeError", "UncapturedHigherOrderOpError", "InternalTorchDynamoError",
    "FailOnRecompileLimitHit", "RecompileError",
)  # fmt: skip
_WRAPPERS = ("BackendCompilerFailed", "InductorError")


def stage_of(evidence: Evidence) -> Stage:
    if evidence.root().type in _TOOLCHAIN_ERRORS:
        return "build"
    if (
        evidence.kind != "exception"
        and evidence.stage
        and (evidence.stack_is_sampled or evidence.stage == "run")
    ):
        return evidence.stage
    found = _from_stack(evidence)
    if evidence.stage == "run" or found in (None, "trace"):
        wrapped: Stage = "aot" if evidence.chain[0].type in _WRAPPERS else "trace"
        return evidence.stage or wrapped
    return found or "trace"


def is_about_compiling(evidence: Evidence) -> bool:
    """False for an error that the same code would raise without torch.compile."""
    outermost = evidence.chain[0]
    from_dynamo = bool(outermost.steps) and user_code.is_torch(outermost.steps[-1].file)
    if outermost.type in _WRAPPERS or (from_dynamo and outermost.type in _TRACING_ERRORS):
        return True
    stage = _from_stack(evidence)
    # Interrupting a loop that happens to be in compiled code is no failure of that code.
    return stage is not None and not (stage == "run" and evidence.kind == "interrupt")


def _from_stack(evidence: Evidence) -> Stage | None:
    found: Stage | None = None
    for raised in evidence.chain:
        if raised.link not in ("raised", "wrapped"):
            break
        found = next(filter(None, map(entered_by, reversed(raised.steps))), found)
    return found


def entered_by(step: Step) -> Stage | None:
    if step.function not in _BY_FUNCTION:
        return None
    file = step.file.replace("\\", "/")
    return next(
        (stage for (end, name), stage in _ENTRIES.items() if name == step.function and file.endswith(end)),
        None,
    )
