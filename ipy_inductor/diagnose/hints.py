"""From a cause to a short explanation and a next step. To add one, add a row to RULES and a test."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable

from ipy_inductor import user_code
from ipy_inductor.report.record import Failure

from .evidence import Evidence

_MAX_TORCH_HINTS = 3
_TORCH_HINT = re.compile(r"^\s*Hint: (.+)", re.MULTILINE)
_TORCH_LINK = re.compile(r"(?:please visit:|debugging help, see) (https://\S+)")
_DATA_DEPENDENT = (
    "A size or a number here depends on a tensor's values (a boolean mask, `nonzero`, `unique`, `item`), so it is "
    "unknown while compiling. Keep the shape fixed with `torch.where`, state what you know with `torch._check`, "
    "or drop `fullgraph=True`."
)


@dataclasses.dataclass(frozen=True)
class Rule:
    text: str
    pattern: str = ""  # searched in "Type: message" of the root cause, and in the worker's stderr
    when: Callable[[Evidence, Failure], bool] = lambda evidence, failure: True


def _is_torchs_bug(evidence: Evidence, failure: Failure) -> bool:
    """Only when torch's own code broke an invariant, and no code or setting of the user's was involved."""
    root = evidence.root()
    if failure["kind"] != "exception" or failure["stage"] not in ("pass", "lowering", "codegen", "build"):
        return False
    if evidence.customised or any(
        frame["process"] != "kernel" and not frame["library"] for frame in failure["frames"]
    ):
        return False
    if failure["stage"] == "build":
        return any(
            one["artifact"] and one["file"].endswith(".cpp")
            for one in failure["diagnostics"]
            if one["severity"] == "error"
            and "No such file" not in one["message"]
            and "not found" not in one["message"]
        )
    invariant = root.type in ("AssertionError", "KeyError", "IndexError", "AttributeError", "TypeError")
    return invariant and bool(root.steps) and user_code.is_torch(root.steps[-1].file)


# The first that matches is given: one right hint is worth more than several near ones.
RULES = (
    Rule(
        "The kernel's CUDA context is ruined and every later CUDA call will fail: restart needed. "
        "After the restart, `--trial always` meets the same error in a worker instead.",
        r"device-side assert|illegal memory access|unspecified launch failure",
        lambda evidence, failure: failure["process"] == "kernel",
    ),
    Rule(
        "An index is outside the tensor that it indexes; eager would raise an IndexError. "
        "Compare the index's `min()` and `max()` with the size of that dimension, such as the vocabulary's.",
        r"index out of bounds|index out of range",
        lambda evidence, failure: failure["stage"] == "run",
    ),
    Rule(
        "An input is a ZeroTensor: zeros with no memory behind them, which autograd returns for some gradients "
        "and which compiled code reads anyway. Pass `tensor.clone()` instead.",
        when=lambda evidence, failure: evidence.has_zero_tensor and failure["signal"] == "SIGSEGV",
    ),
    Rule(
        "SIGFPE in compiled code is an integer division or remainder by zero. Check the divisor for zeros.",
        when=lambda evidence, failure: failure["signal"] == "SIGFPE" and failure["stage"] == "run",
    ),
    Rule(
        "SIGKILL comes from outside the process, most often from the out-of-memory killer. If memory was short, "
        "free some, compile a smaller part of the model, or set `torch._inductor.config.compile_threads = 1`.",
        when=lambda evidence, failure: (
            failure["signal"] == "SIGKILL" or "Killed signal terminated" in failure["message"]
        ),
    ),
    Rule(
        "Autograd's threads do not survive a fork. Start child processes with `spawn`, for example "
        '`DataLoader(..., multiprocessing_context="spawn")`, or keep gradients out of them.',
        r"autograd's threading in combination with fork",
    ),
    Rule(
        "CUDA cannot be used in a process that was forked after CUDA started. Start child processes with `spawn`, "
        'for example `DataLoader(..., multiprocessing_context="spawn")`.',
        r"re-initialize CUDA in forked",
    ),
    Rule(
        "Python branches on a tensor's value, which is unknown while compiling. Use `torch.where` or `torch.cond`, "
        "or drop `fullgraph=True` to allow a graph break here.",
        r"Data-dependent (branching|jump)",
    ),
    Rule(
        _DATA_DEPENDENT,
        r"GuardOnDataDependentSymNode|data-dependent expression|Dynamic shape operator",
    ),
    Rule(
        _DATA_DEPENDENT,
        r"Cannot convert symbols to int",
        lambda evidence, failure: re.search(r"\bu\d+\b", str(failure["operator"])) is not None,
    ),
    Rule(
        "The function was compiled again for each new value until the limit was reached; the recompiles list the "
        "guard that failed. Pass what changes as a tensor, compute it outside the function, or raise "
        "`torch._dynamo.config.recompile_limit`.",
        r"(?i)recompile[ _]?limit",
    ),
    Rule(
        "Inductor needs a C++ compiler and found none that works. Install g++ or clang++ "
        "(`apt install g++`, `xcode-select --install`), or set `CXX` to its path and restart the kernel.",
        r"^InvalidCxxCompiler",
    ),
    Rule(
        "Python's C headers are missing. Install them for this interpreter (`apt install python3-dev`, "
        "`dnf install python3-devel`).",
        r"Python\.h'?(: | file not found)",
    ),
    Rule(
        "This graph needs Triton, and none that works is installed. Install the release that matches your torch; "
        "torch's CUDA wheels for Linux bring it with them.",
        r"^TritonMissing|No module named 'triton'",
    ),
    Rule(
        "Triton is installed but found no device that it can drive. Check that this process sees a GPU; on the CPU, "
        'leave `torch._inductor.config.cpu_backend` at "cpp".',
        r"0 active drivers",
    ),
    Rule(
        "Inductor has no lowering for this operator, and implicit fallbacks are off. Set "
        "`torch._inductor.config.implicit_fallbacks = True`, or call `torch._inductor.lowering.make_fallback` on it.",
        r"^MissingOperatorWith",
    ),
    Rule(
        "This operator does not support that dtype when compiled. Convert its inputs first, for example with "
        "`.float()`, and convert the result back.",
        r"(?i)^(?:RuntimeError|NotImplementedError|TypeError): .*(?:Promotion for Float8|unsupported d?type"
        r"|not implemented for '|torch\.b?float\d*`? are supported|dtype .* not supported)",
    ),
    Rule(
        "The code generated for this graph was built, but could not be imported. Look at the last frames of the "
        "traceback; if the cache is damaged or mounted `noexec`, point `TORCHINDUCTOR_CACHE_DIR` at a new folder.",
        r"^(ImportError|ModuleNotFoundError|OSError: .*\.so)",
        lambda evidence, failure: failure["stage"] == "build" and failure["graph"] is not None,
    ),
    Rule(
        "The compiler may only be slow here: long chains of operations on scalars and unrolled Python loops grow "
        "quickly. Raise `--timeout`, or compile the body of the loop instead of the loop.",
        when=lambda evidence, failure: (
            failure["kind"] == "timeout" and failure["stage"] in ("trace", "lowering", "codegen")
        ),
    ),
    Rule(
        "This is a bug in torch, not in your code, if the same call works without `torch.compile`. "
        "`%inductor_fix` looks for a workaround, and `%inductor_minimize` makes a script for a bug report.",
        when=_is_torchs_bug,
    ),
)


def hints_for(evidence: Evidence, failure: Failure) -> list[str]:
    root = evidence.root()
    text = f"{root.type}: {root.message}\n{evidence.stderr}"
    ours = (rule.text for rule in RULES if re.search(rule.pattern, text) and rule.when(evidence, failure))
    theirs = list(dict.fromkeys(hint.strip() for hint in _TORCH_HINT.findall(root.message)))[
        :_MAX_TORCH_HINTS
    ]
    links = [f"More from torch: {link}" for link in dict.fromkeys(_TORCH_LINK.findall(root.message))]
    return [*filter(None, [next(ours, None)]), *theirs, *links]
