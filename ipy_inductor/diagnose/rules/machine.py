"""The machine: its compilers, its memory, its GPU and its signals."""

from __future__ import annotations

from .rule import Rule

RULES = (
    Rule(
        "ruined_cuda_context",
        "The kernel's CUDA context is ruined and every later CUDA call will fail: restart needed. "
        "After the restart, `--trial always` meets the same error in a worker instead.",
        r"device-side assert|illegal memory access|unspecified launch failure",
        lambda evidence: evidence.process == "kernel",
    ),
    Rule(
        "index_out_of_bounds",
        "An index is outside the tensor that it indexes. Compare the index's `min()` and `max()` with the size of "
        "that dimension, such as the vocabulary's.",
        r"index out of bounds|index out of range",
        lambda evidence: evidence.stage == "run",
    ),
    Rule(
        "zero_tensor",
        "The likely cause is that an input is a ZeroTensor: zeros with no memory behind them, which autograd returns "
        "for some gradients and which compiled code reads anyway. Pass `tensor.clone()` instead.",
        when=lambda evidence: evidence.has_zero_tensor and evidence.signal == "SIGSEGV",
    ),
    Rule(
        "read_only_input",
        'The graph writes to an input that lies in read-only memory, such as a file mapped with `mmap_mode="r"`. '
        "Pass `tensor.clone()`, or map it writable.",
        when=lambda evidence: evidence.writes_read_only,
    ),
    Rule(
        "integer_division_by_zero",
        "SIGFPE in compiled code is nearly always an integer division or remainder by zero. Check the divisor.",
        when=lambda evidence: evidence.signal == "SIGFPE" and evidence.stage == "run",
    ),
    Rule(
        "killed",
        "SIGKILL comes from outside the process, most often from the out-of-memory killer. If memory was short, "
        "free some, compile a smaller part of the model, or set `torch._inductor.config.compile_threads = 1`.",
        when=lambda evidence: evidence.signal == "SIGKILL" or "Killed signal terminated" in evidence.text,
    ),
    Rule(
        "gpu_out_of_memory",
        "Compiled code can need more memory at its peak than eager. CUDA graphs keep a pool for each shape, and "
        'autotuning tries kernels on copies: try `mode="default"`. In training, lower '
        "`torch._functorch.config.activation_memory_budget` from 1.0.",
        r"^OutOfMemoryError|CUDA out of memory",
    ),
    Rule(
        "triton_resources",
        "The kernel's blocks are too large for this GPU. Use smaller blocks or fewer stages: in your Triton "
        "kernel's configs, or through `kernel_options` for `flex_attention`.",
        r"out of resource: shared memory|No valid triton configs",
    ),
    Rule(
        "cudagraph_overwritten",
        "With CUDA graphs, each call reuses the memory of the results before it. `clone()` a result that must "
        'outlive the next call, or compile without `mode="reduce-overhead"` or with "max-autotune-no-cudagraphs".',
        r"accessing tensor output of CUDAGraphs that has been overwritten",
        headlines=["A result of a CUDA graph was used after a later call had overwritten it"],
    ),
    Rule(
        "autograd_in_fork",
        "Autograd's threads do not survive a fork. Start child processes with `spawn`, for example "
        '`DataLoader(..., multiprocessing_context="spawn")`, or keep gradients out of them.',
        r"autograd's threading in combination with fork",
    ),
    Rule(
        "cuda_in_fork",
        "CUDA cannot be used in a process that was forked after CUDA started. Start child processes with `spawn`, "
        'for example `DataLoader(..., multiprocessing_context="spawn")`.',
        r"re-initialize CUDA in forked",
    ),
    Rule(
        "no_cxx_compiler",
        "Inductor needs a C++ compiler and found none that works. Install g++ or clang++ "
        "(`apt install g++`, `xcode-select --install`), or set `CXX` to its path and restart the kernel.",
        r"^InvalidCxxCompiler",
    ),
    Rule(
        "no_python_headers",
        "Python's C headers are missing. Install them for this interpreter (`apt install python3-dev`, "
        "`dnf install python3-devel`).",
        r"Python\.h'?(: | file not found)",
    ),
    Rule(
        "no_triton",
        "This graph needs Triton, and none that works is installed. Install the release that matches your torch; "
        "torch's CUDA wheels for Linux bring it with them.",
        r"^TritonMissing|No module named 'triton'",
    ),
    Rule(
        "no_triton_device",
        "Triton is installed but found no device that it can drive. Check that this process sees a GPU; on the CPU, "
        'leave `torch._inductor.config.cpu_backend` at "cpp".',
        r"0 active drivers",
    ),
    Rule(
        "unwritable_cache",
        "Torch could not write its cache. Free some space, or point `TORCHINDUCTOR_CACHE_DIR` at a folder that you "
        "can write to.",
        r"No space left on device|Disk quota exceeded|^PermissionError.*torchinductor",
    ),
    Rule(
        "unloadable_build",
        "The code generated for this graph was built, but could not be imported. Look at the last frames of the "
        "traceback; if the cache is damaged or mounted `noexec`, point `TORCHINDUCTOR_CACHE_DIR` at a new folder.",
        r"\A(ImportError|ModuleNotFoundError|OSError: .*\.so)",
        lambda evidence: evidence.stage == "build" and evidence.graph is not None,
    ),
)
