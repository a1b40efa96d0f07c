"""Every place where we patch torch or Python: why, and which feature is lost if a release has moved it."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import inspect
import sys
from typing import Any


@dataclasses.dataclass(frozen=True)
class PatchPoint:
    module: str
    name: str  # "function" or "Class.method"
    feature: str  # what is lost without it
    why: str
    parameters: tuple[str, ...] = ()  # those that our hook reads by name

    def __str__(self) -> str:
        return f"{self.module}.{self.name}{f'({self.parameters[0]}=)' if self.parameters else ''}"

    def resolve(self) -> tuple[Any, str, Any]:
        """Its owner, attribute and value, in a module that is loaded. Raises if it has moved or changed."""
        *owners, attribute = self.name.split(".")
        owner = functools.reduce(getattr, owners, sys.modules[self.module])
        found = vars(owner)[attribute]
        for parameter in self.parameters:
            inspect.unwrap(found).__code__.co_varnames.index(parameter)
        return owner, attribute, found

    def probe(self) -> bool:
        """Whether this release has it. Imports its module."""
        try:
            importlib.import_module(self.module)
            self.resolve()
        except Exception:
            return False
        return True


def all_points() -> list[PatchPoint]:
    return [value for value in globals().values() if isinstance(value, PatchPoint)]


_DYNAMO, _INDUCTOR = "torch._dynamo", "torch._inductor"
_COMPILE_FX, _ASYNC = f"{_INDUCTOR}.compile_fx", f"{_INDUCTOR}.async_compile"
_EXPORT, _PACKAGE = "torch.export._trace", "torch.export.pt2_archive._package"
_EXPORTS = "Comparing exported programs and packages with eager"
_PACKAGE_TRIALS = "Trials of packaged models"
_STAGES, _LINES, _REMEDIES = "The timeline of stages", "Mapping generated code to your lines", "Remedies"

# fmt: off
# In the kernel, while a capture runs.
CALL_HANDLERS = PatchPoint("logging", "Logger.callHandlers", "Capturing logs",
    "Torch's loggers do not propagate, and `set_logs` replaces their handlers.")
SHOW_WARNING = PatchPoint("warnings", "_showwarnmsg", "Capturing warnings",
    "It comes after the user's filters, and `catch_warnings` leaves it alone.")
TRACE_STRUCTURED = PatchPoint("torch._logging._internal", "trace_structured", "Surviving a bad trace record",
    "Torch makes the records only because we listen, and fails on a path that is not UTF-8.", ("payload_fn",))
CALLBACK_FROM_STANCE = PatchPoint(f"{_DYNAMO}.eval_frame", "_callback_from_stance", "Saying why nothing compiled",
    "Nothing else shows that a compiled function was called. Taken out at the first call.")
START_CALL = PatchPoint(f"{_DYNAMO}.eval_frame", "_is_skip_guard_eval_unsafe_stance", "Checking a whole call",
    "A wrapper that exists already calls nothing public before the function. In place only under --check.")
COMPILE_FRAME = PatchPoint(f"{_DYNAMO}.convert_frame", "_compile", "Following Dynamo",
    "Dynamo's callbacks give neither the frame nor the exception.", ("compile_id",))
HANDLE_FRAME_ERRORS = PatchPoint(f"{_DYNAMO}.convert_frame", "ConvertFrame.__call__",
    "Telling suppressed errors from caught ones", "Only here are errors swallowed.")
WRAPPER_ATTRIBUTE = PatchPoint(f"{_DYNAMO}.eval_frame", "OptimizedModule.__getattr__",
    "Noticing calls that go round a compiled model", "The wrapper hands out the original's methods without a word.")
WRAPPER_CREATED = PatchPoint(f"{_DYNAMO}.eval_frame", "OptimizedModule.__init__", WRAPPER_ATTRIBUTE.feature,
    "A wrapper that is thrown away leaves no other trace.")
COMPILE_FX = PatchPoint(_COMPILE_FX, "compile_fx", "Checking, minimizing and workarounds",
    "The graph is needed as Dynamo captured it, before passes rewrite it.", ("config_patches",))
COMPILE_FX_INNER = PatchPoint(_COMPILE_FX, "_compile_fx_inner", "Following graphs",
    "Each forward and backward passes here, lazily compiled ones too.")
CODEGEN_AND_COMPILE = PatchPoint(_COMPILE_FX, "fx_codegen_and_compile", "Isolation",
    "Torch's own subprocess mode loses custom passes, logs and the exception.")
PRE_GRAD_PASSES = PatchPoint(_COMPILE_FX, "_recursive_pre_grad_passes", _STAGES, "No event marks its start.")
JOINT_PASSES = PatchPoint(_COMPILE_FX, "_recursive_joint_graph_passes", _STAGES, "No event marks its start.")
POST_COMPILE = PatchPoint(f"{_INDUCTOR}.output_code", "CompiledFxGraph.post_compile", "Trials",
    "Every graph passes here, whichever cache it came from.", ("constants",))
CALL_COMPILED = PatchPoint(f"{_INDUCTOR}.output_code", "CompiledFxGraph.__call__", "--trial always",
    "Graphs from earlier cells have no guard of ours.")
LOAD_PACKAGE = PatchPoint(f"{_INDUCTOR}.package", "load_package", "Following AOTInductor's loading",
    "It can fail outside any compile.")
EXPORT = PatchPoint(_EXPORT, "_export", "Following export", "By default, export does not go through Dynamo.")
STRICT_EXPORT = PatchPoint(_EXPORT, "_strict_export", "Keeping export's partial graph out of the cell",
    "Its callers print the graph that they find on an exception.")
NON_STRICT_EXPORT = PatchPoint(_EXPORT, "_non_strict_export", STRICT_EXPORT.feature, "As for strict export.")
PUBLIC_EXPORT = PatchPoint("torch.export", "export", _EXPORTS, "An eager run needs a stand-in for the program.")
SAVE_PROGRAM = PatchPoint("torch.export", "save", _EXPORTS, "A stand-in must be found again in its file.")
LOAD_PROGRAM = PatchPoint("torch.export", "load", _EXPORTS, SAVE_PROGRAM.why)
MAKE_PACKAGE = PatchPoint(_INDUCTOR, "aoti_compile_and_package", _EXPORTS, "A package does not know its model.")
BUILD_PACKAGE = PatchPoint(f"{_INDUCTOR}.debug", "aot_inductor_minifier_wrapper", "--check of a package",
    "Every package is built through it, under whichever name the public function was imported.")
MODULE_OF_PROGRAM = PatchPoint("torch.export.exported_program", "ExportedProgram.module", _EXPORTS,
    "The calls of that module are compared with eager.")
DECOMPOSE_PROGRAM = PatchPoint(MODULE_OF_PROGRAM.module, "ExportedProgram.run_decompositions", _EXPORTS,
    "The new program does not know its model.")
LOG_GUARD = PatchPoint("torch.fx.experimental.symbolic_shapes", "ShapeEnv._log_guard",
    "Finding where a dimension was fixed", "Torch keeps one frame for each guard, which in export is its own.")
SET_STACK_TRACE = PatchPoint("torch.fx.traceback", "set_stack_trace", "Finding the forward line of a backward",
    "Torch gives that line only in a warning, which the user's filters may drop.")
LOAD_PACKAGED_MODEL = PatchPoint(_PACKAGE, "_load_aoti", _PACKAGE_TRIALS, "A loaded model does not know its file.")
LOAD_CONSTANTS = PatchPoint(_PACKAGE, "AOTICompiledModel.load_constants", _PACKAGE_TRIALS,
    "After it, the file no longer has the model's weights.")
CALL_PACKAGED_MODEL = PatchPoint(_PACKAGE, "AOTICompiledModel.__call__", _PACKAGE_TRIALS,
    "It runs native code that does not check its inputs.")
CACHE_CANDIDATES = PatchPoint(f"{_INDUCTOR}.codecache", "GuardedCache.iterate_over_candidates", "--fresh",
    "Turning the caches off would also keep the new code out of them.")
USE_TRITON_POOL = PatchPoint(_ASYNC, "AsyncCompile.use_process_pool", "Keeping Inductor's pool out of the kernel",
    "Torch starts it for every graph on a GPU, with a CUDA context, though a worker compiles the graph.")

# Wherever Inductor generates code.
LOWER_GRAPH = PatchPoint(f"{_INDUCTOR}.graph", "GraphLowering.run", _LINES, "It has the nodes as they are lowered.")
GENERATE_CODE = PatchPoint(f"{_INDUCTOR}.graph", "GraphLowering.codegen", _STAGES, "No event marks its start.")
BUILD_MODULE = PatchPoint(f"{_INDUCTOR}.graph", "GraphLowering._compile_to_module_lines", _STAGES,
    "No event marks its start.")
SCHEDULE = PatchPoint(f"{_INDUCTOR}.scheduler", "Scheduler.codegen", "The fusion IR",
    "Torch prints it only to debug logs, and without the nodes.")
MAKE_IR_NODE = PatchPoint(f"{_INDUCTOR}.ir", "IRNode.__post_init__", _LINES,
    "Torch's own provenance stops at whole kernels, and changes cache keys.")
STORE_FUNCTION = PatchPoint(f"{_INDUCTOR}.ir", "ComputedBuffer.get_store_function", _LINES,
    "Stores and reductions are traced outside the loop's body.")
CREATE_NODE = PatchPoint("torch.fx.proxy", "TracerBase.create_node", _LINES,
    "A loop body's nodes do not know which FX node they were lowered from.")
WRITE_LINE = PatchPoint(f"{_INDUCTOR}.utils", "IndentedBuffer.writeline", _LINES, "Tags each line with its node.")
JOIN_LINES = PatchPoint(f"{_INDUCTOR}.utils", "IndentedBuffer.getvalue", _LINES, "The tags end here.")
DEFINE_KERNEL = PatchPoint(f"{_INDUCTOR}.codegen.wrapper", "PythonWrapperCodegen.define_kernel", _LINES,
    "It names the kernel that the tagged lines went into.")
CHECK_ISA = PatchPoint(f"{_INDUCTOR}.cpu_vec_isa", "VecISA.check_build", "Sharing the vector-ISA probe",
    "Torch repeats it, for seconds, in every process.")
PRECOMPILE_HEADER = PatchPoint(f"{_INDUCTOR}.codecache", "_precompile_header", "Sharing precompiled headers",
    "Torch runs the preprocessor again in every process, to find the header's key.")
COMPILE_TRITON = PatchPoint(_ASYNC, "AsyncCompile.triton", "Compiling each Triton kernel once",
    "Loading generated code compiles its kernels, and torch can hand over only those of a cache entry.",
    ("kernel_name", "source_code"))

# In a worker.
TRITON_POOL = PatchPoint(_ASYNC, "AsyncCompile.process_pool", "Compiling Triton kernels side by side",
    "Torch's pool imports torch again and starts CUDA, and until then kernels compile one by one.")
QUEUE_KERNEL = PatchPoint(DEFINE_KERNEL.module, DEFINE_KERNEL.name, "Building C++ while more is generated",
    "Torch starts the first build when the last kernel is generated, and the other cores idle until then.")
# https://github.com/pytorch/pytorch/issues/102539
RUN_COMPILER = PatchPoint(f"{_INDUCTOR}.cpp_builder", "run_compile_cmd", "Atomic builds",
    "Inductor trusts the half of a library that a killed linker leaves.")
# https://github.com/pytorch/pytorch/issues/150622
CUDA_IS_AVAILABLE = PatchPoint("torch.cuda", "is_available", "Keeping CUDA out of workers for CPU graphs",
    "Torch reads CUDA's random state around every compile, which costs a context.")
DEBUG_FOLDER = PatchPoint(f"{_INDUCTOR}.debug", "DebugContext.create_debug_dir", "Isolation",
    "TORCH_COMPILE_DEBUG's files belong in the folder that the kernel has made.")
CLOSE_METRICS = PatchPoint(f"{_DYNAMO}.metrics_context", "MetricsContext.__exit__", "Isolation",
    "Inductor needs an open record of metrics, but the kernel's is the one to be logged.")
BUILD_KERNEL = PatchPoint(f"{_INDUCTOR}.async_compile", "AsyncCompile.cpp_pybinding",
    "Finding the statement that crashed", "Torch can add line tables only to all kernels, under other keys.")
SAVE_GRAPH = PatchPoint(f"{_INDUCTOR}.codecache", "FxGraphCache._save_graph", _REMEDIES,
    "Cache keys leave out fallbacks, so the kernel could be served an experiment's code.")
SAVE_AUTOGRAD = PatchPoint("torch._functorch._aot_autograd.autograd_cache", "AOTAutogradCache.save", _REMEDIES,
    "As for Inductor's cache.")
SPECIALIZE_FLOAT = PatchPoint(f"{_DYNAMO}.symbolic_convert", "TensorifyState.should_specialize", _REMEDIES,
    "Inductor would ask Dynamo to trace again, and a graph is replayed without Dynamo.")
CALL_BACKEND = PatchPoint(f"{_DYNAMO}.output_graph", "OutputGraph.call_user_compiler", _REMEDIES,
    "Counts a replayed call's graphs, or stops short of compiling them, whichever backends it uses.")
TRACE_FRAME = PatchPoint(f"{_DYNAMO}.convert_frame", "trace_frame", _REMEDIES,
    "Further out, a failure has lost its traceback and, from torch 2.16, the sizes of its graph's tensors.")
APPLY_GRAPH_PASS = PatchPoint("torch.fx.passes.graph_transform_observer", "GraphTransformObserver.apply_graph_pass",
    _REMEDIES, "Only a pass that changes the graph is worth turning off.")
APPLY_MODULE_PASS = PatchPoint("torch.fx.passes.graph_transform_observer", "GraphTransformObserver.apply_gm_pass",
    _REMEDIES, "As for passes over a graph.")
APPLY_PATTERN = PatchPoint(f"{_INDUCTOR}.pattern_matcher", "ReplacementPatternEntry.apply", _REMEDIES,
    "Torch counts the patterns that match without naming them.")
MAKE_WRAPPER = PatchPoint(f"{_DYNAMO}.eval_frame", "_TorchDynamoContext.__call__", _REMEDIES,
    "A stance would run `torch.cond` without its own compile too, and shows no call's result.")
READ_SETTING = PatchPoint("torch.utils._config_module", "ConfigModule.__getattr__", _REMEDIES,
    "Nothing else tells which settings a compile has read.")
LOAD_SOURCE = PatchPoint("importlib._bootstrap_external", "SourceLoader.get_code", _REMEDIES,
    "A file that is imported during a replay must have its edits, and none is written.")
RUN_BACKWARD = PatchPoint("torch.autograd", "_engine_run_backward", "Profiling",
    "`backward` and `grad` both pass here, and no hook marks the start of either.")
LOAD_MODULE = PatchPoint("importlib._bootstrap", "_load_unlocked", _REMEDIES,
    "What a script patches into a library is taken back between its runs, so the library is noted as it loads.")
NEW_LIBRARY = PatchPoint("torch.library", "Library.__init__", _REMEDIES,
    "A script that runs twice in one worker would define its operators twice.")
SET_INTEROP_THREADS = PatchPoint("torch", "set_num_interop_threads", _REMEDIES,
    "Torch allows one call in a process, and a script runs several times in one worker.")
TORCH_COMPILE = PatchPoint("torch", "compile", _REMEDIES, "It marks the end of a repro's eager run.")
ASSERT_CLOSE = PatchPoint("torch.testing", "assert_close", _REMEDIES,
    "A shrinking repro must not drift from a wrong result to a rounding error.")
# fmt: on
