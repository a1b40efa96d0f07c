"""Two pretend A100s, for every process that has this folder on its path. No Triton kernel runs on them.

PRETEND_GPU names a folder. What each process asks of the driver is appended to `log` in it, and `free` says how many
bytes are free. `torch.cuda.ruin(index)` leaves a device as a failed index check does.
"""

import importlib.abc
import importlib.machinery
import os
import sys
import types
from pathlib import Path

TOTAL = 40 << 30
PROPERTIES = types.SimpleNamespace(
    name="A100", gcnArchName="A100", major=8, minor=0, multi_processor_count=108, total_memory=TOTAL, warp_size=32,
    regs_per_multiprocessor=65536, max_threads_per_multi_processor=2048, max_threads_per_block=1024,
    L2_cache_size=40 << 20, shared_memory_per_block=49152, shared_memory_per_block_optin=166912,
    shared_memory_per_multiprocessor=167936,
)


def note(*words):
    with open(Path(os.environ["PRETEND_GPU"], "log"), "a") as file:
        file.write(" ".join(map(str, (os.getpid(), *words))) + "\n")


def patch_torch(torch):
    cuda, started, ruined = torch.cuda, set(), set()
    contexts, current = set(), [0]

    def start(*_):
        if os.getpid() not in started:
            started.add(os.getpid())
            note("context")

    def touch(index):
        start()
        if index not in contexts:
            contexts.add(index)
            note("uses", index)

    def set_device(index):
        current[0] = index
        touch(index)

    def synchronize(index=0):
        touch(index)
        note("synchronize", index)
        if index in ruined:
            raise RuntimeError("CUDA error: device-side assert triggered")

    def mem_get_info(index=0):
        free = Path(os.environ["PRETEND_GPU"], "free")
        return int(free.read_text()) if free.exists() else TOTAL, TOTAL

    torch._C._ensureCUDADeviceGuardSet()
    vars(cuda).update(
        ruin=ruined.add, synchronize=synchronize, mem_get_info=mem_get_info, _lazy_init=start,
        set_device=set_device,
        is_available=lambda: True, device_count=lambda: 2, is_initialized=lambda: os.getpid() in started,
        current_device=lambda: start() or current[0], get_device_properties=lambda device=None: start() or PROPERTIES,
        get_rng_state=lambda *_: torch.zeros(16, dtype=torch.uint8), set_rng_state=lambda *_: None,
        _exchange_device=lambda _: 0, _maybe_exchange_device=lambda _: 0, empty_cache=lambda: None,
        is_current_stream_capturing=lambda: False,
    )
    torch._C._cuda_hasPrimaryContext = contexts.__contains__
    torch._C._cuda_getCurrentRawStream = lambda _: 0
    torch._C._StaticCudaLauncher = types.SimpleNamespace(
        _load_kernel=lambda path, name, shared, device: note("load", name) or (1, 1, 16, 0),
        _unload_kernel=lambda _: None,
    )


def patch_driver(driver):
    def initialise(self):
        self.get_device_properties = lambda _: {"max_shared_mem": 166912}
        self.load_binary = self.launch = None

    driver.CudaUtils.__init__ = initialise


def patch_triton(triton):
    original = triton.compile

    def compile(source, **options):
        kernel = original(source, **options)
        note("compile", source.name, kernel.hash)
        return kernel

    triton.compile = compile


PATCHES = {"torch": patch_torch, "triton": patch_triton, "triton.backends.nvidia.driver": patch_driver}


class Finder(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in PATCHES else None
        if spec:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: execute(module) or PATCHES[name](module)
        return spec


def audit(event, arguments):
    if event == "subprocess.Popen" and "compile_worker" in str(arguments[1]):
        note("pool")


if "PRETEND_GPU" in os.environ:
    sys.meta_path.insert(0, Finder())
    sys.addaudithook(audit)
