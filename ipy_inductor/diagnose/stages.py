"""Which stage of the pipeline a failure belongs to."""

from __future__ import annotations

import re

from ipy_inductor import user_code
from ipy_inductor.report.record import Stage

from .evidence import Evidence, Step, bound
from .rules import wrapper

# (end of the file's path, function). The innermost of these on the stack decides.
_ENTRIES: dict[tuple[str, str], Stage] = {
    ("torch/__init__.py", "compile"): "trace",
    ("_dynamo/convert_frame.py", "_compile"): "trace",
    ("_dynamo/eval_frame.py", "fail_callback"): "trace",
    ("torch/export/__init__.py", "export"): "trace",
    ("torch/export/__init__.py", "draft_export"): "trace",
    ("export/exported_program.py", "run_decompositions"): "aot",
    ("_inductor/__init__.py", "aoti_compile_and_package"): "aot",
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
    ("_aot_autograd/runtime_wrappers.py", "runtime_wrapper"): "run",
    ("_aot_autograd/runtime_wrappers.py", "backward"): "run",
    ("pt2_archive/_package.py", "__call__"): "run",
    ("export/_unlift.py", "_check_input_constraints_pre_hook"): "run",
}
_BY_FUNCTION = {function for _, function in _ENTRIES}
# The toolchain is looked for at whatever point first needs it.
_TOOLCHAIN_ERRORS = ("InvalidCxxCompiler", "CppCompileError", "TritonMissing", "GPUTooOldForTriton")
_TRACING_ERRORS = (
    "Unsupported", "UserError", "TorchRuntimeError", "UncapturedHigherOrderOpError", "InternalTorchDynamoError",
    "FailOnRecompileLimitHit", "RecompileError",
)  # fmt: skip
_WRAPPERS = ("BackendCompilerFailed", "InductorError")
# Errors that only compiling causes, but that torch raises with none of the compiler's frames on the stack.
_SIGNS: dict[str, Stage] = {
    r"Detected that you are using FX to|torch\.compile with fullgraph=True found": "trace",
    r"accessing tensor output of CUDAGraphs|key\(s\) in state_dict: .*_orig_mod\.|\AGuard failed: ": "run",
}
_TRACED_VALUES = re.compile(r"\b(?:Fake|Functional)Tensor\b|\bSym(?:Int|Float|Bool)\b")


def stage_of(evidence: Evidence) -> Stage:
    if evidence.root().type in _TOOLCHAIN_ERRORS:
        return "build"
    if (
        evidence.kind != "exception"
        and evidence.stage
        and (evidence.stack_is_sampled or evidence.stage == "run")
    ):
        return evidence.stage
    found = _from_stack(evidence) or _from_signs(evidence)
    if found == "trace":  # also after the backend has returned, while Dynamo builds its guards
        return "aot" if evidence.chain[0].type in _WRAPPERS else "trace"
    if evidence.stage == "run" or found is None:
        return evidence.stage or ("aot" if evidence.chain[0].type in _WRAPPERS else "trace")
    return found


def is_about_compiling(evidence: Evidence) -> bool:
    """False for an error that the same code would raise without torch.compile or torch.export."""
    outermost = evidence.chain[0]
    from_dynamo = bool(outermost.steps) and user_code.is_torch(outermost.steps[-1].file)
    if outermost.type in _WRAPPERS or (from_dynamo and outermost.type in _TRACING_ERRORS):
        return True
    stage = _from_stack(evidence) or _from_signs(evidence)
    if stage == "run":
        # Interrupting a loop that happens to be in compiled code is no failure of that code.
        is_used_up = "through the graph a second time" in outermost.message and not evidence.shares_backward
        return evidence.kind != "interrupt" and not is_used_up
    return stage is not None and not (stage == "trace" and is_models_own(evidence))


def is_models_own(evidence: Evidence) -> bool:
    """Export runs the model's Python for real, so an exception from that code may be just what eager raises."""
    raised = evidence.chain[0]
    if evidence.kind != "exception" or not raised.steps or _TRACED_VALUES.search(bound(raised.message)):
        return False
    if any(step.function == "_compile" and entered_by(step) for step in raised.steps):
        return False
    file = raised.steps[-1].file.replace("\\", "/")
    return not user_code.is_runtime(file) or "/torch/nn/modules/" in file


def _from_signs(evidence: Evidence) -> Stage | None:
    raised = evidence.chain[0]
    if wrapper.explains(evidence.bounded()):
        return "run"
    if evidence.shares_backward and "appears to not have been used in the graph" in raised.message:
        return "run"
    # A fake tensor outside its mode enters that mode itself. Whoever uses the mode on purpose is in it already.
    entries = [step for step in raised.steps if step[::2] == (raised.steps[-1].file, "__torch_dispatch__")]
    if len(entries) == 2 and "convert all Tensors to FakeTensors" in raised.message:
        return "run"
    is_users = bool(raised.steps) and user_code.is_user(raised.steps[-1].file)
    # An overwritten tensor raises in whatever code reads it.
    if is_users and "CUDAGraphs" not in raised.message:
        return None
    return next((stage for sign, stage in _SIGNS.items() if re.search(sign, bound(raised.message))), None)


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
