"""Each hint, from the real failure where this machine can make one."""

import importlib.util
import re
import shutil
import sysconfig

import pytest
import torch
from support import cases
from support.kernel import Kernel

from ipy_inductor.diagnose.evidence import EagerRun, Evidence, Raised, Step
from ipy_inductor.diagnose.failure import diagnose
from ipy_inductor.diagnose.locations import Sources

PRELUDE = "import os, signal, torch\nfrom torch._inductor import config\nx = torch.ones(8)\n"
IN_A_PASS = """
def do(graph):
    {}
with config.patch(post_grad_custom_post_pass=do):
    torch.compile(lambda x: x.sin())(x)
"""
WITH_TRITON = "torch.compile(lambda x: x.sin(), options={'cpu_backend': 'triton'})(x)"
NO_LOWERING = """
@torch.library.custom_op("hints::unknown", mutates_args=())
def unknown(x: torch.Tensor) -> torch.Tensor:
    return x.clone()
unknown.register_fake(lambda x: torch.empty_like(x))
with config.patch(implicit_fallbacks=False):
    torch.compile(lambda x: unknown(x))(x)
"""
BAD_IMPORT = """
from unittest import mock
from torch._inductor import lowering
from torch._inductor.virtualized import V
def importing(x):
    original = V.graph.codegen
    def codegen():
        wrapper, kernels = original()
        wrapper.value += "import not_installed_anywhere"
        return wrapper, kernels
    V.graph.codegen = codegen
    return x
with mock.patch.dict(lowering.lowerings, {torch.ops.aten.tan.default: importing}):
    torch.compile(lambda x: x.tan())(x)
"""


def failure_of(source):
    return cases.captured(PRELUDE + source, fresh=True)[0]["failures"][0]


@pytest.mark.parametrize(
    ("name", "says"),
    [
        pytest.param(name, says, marks=cases.needs_bug(name))
        for name, says in [
            ("dynamo_branch_on_value", "torch.cond"),
            ("lower_pool_after_mask", "depends on a tensor's values"),
            ("internal_float8_where", "does not support that dtype"),
            ("lower_flex_float64", "does not support that dtype"),
        ]
    ],
)
def test_hints_for_the_cases(name, says):
    assert says in " ".join(failure_of(cases.load(name).source)["hints"])


@pytest.mark.parametrize(
    ("source", "stage", "says"),
    [
        (IN_A_PASS.format("os.kill(os.getpid(), signal.SIGKILL)"), "pass", "out-of-memory killer"),
        (NO_LOWERING, "lowering", "no lowering"),
        (BAD_IMPORT, "build", "could not be imported"),
        (
            "torch.compile(lambda x: x.sin(), options={'cpp.cxx': ('no-such-compiler',)})(x)",
            "build",
            "C++ compiler",
        ),
        (
            "f = torch.compile(lambda x, s: x * len(s), fullgraph=True, backend='eager')\n"
            "for n in range(20): f(x, 'n' * n)",
            "trace",
            "compiled again for each new value",
        ),
    ],
    ids=["killed", "no lowering", "import", "no compiler", "recompile limit"],
)
def test_hints_for_real_failures(source, stage, says):
    failure = failure_of(source)
    assert (failure["stage"], says in " ".join(failure["hints"])) == (stage, True)


def test_missing_python_headers(tmp_path):
    compiler = tmp_path / "g++"
    include = sysconfig.get_path("include")
    compiler.write_text(
        f'#!/bin/sh\nfor a; do shift; [ "$a" = "-I{include}" ] || set -- "$@" "$a"; done\n'
        f'exec {shutil.which("g++")} "$@"\n'
    )
    compiler.chmod(0o755)
    options = {"cpp.cxx": (str(compiler),), "cpp_cache_precompile_headers": False, "cpp.vec_isa_ok": False}
    failure = failure_of(f"torch.compile(lambda x: x.sin(), options={options})(x)")
    assert "Python.h" in failure["headline"]
    assert ["python3-dev" in hint for hint in failure["hints"]] == [True]


def test_a_missing_triton(tmp_path):
    hidden = tmp_path / "site-packages"
    hidden.mkdir()
    (hidden / "triton.py").write_text("raise ModuleNotFoundError(\"No module named 'triton'\")")
    with Kernel(env={"PYTHONPATH": str(hidden)}) as kernel:
        kernel.run("%load_ext ipy_inductor").check()
        kernel.run(f"%%inductor_compile\n{PRELUDE}{WITH_TRITON}")
        assert "needs Triton" in " ".join(kernel.report()["failures"][0]["hints"])


@pytest.mark.skipif(
    torch.cuda.is_available() or not importlib.util.find_spec("triton"), reason="needs triton and no GPU"
)
def test_a_triton_with_no_device():
    assert "found no device" in " ".join(failure_of(WITH_TRITON)["hints"])


def test_one_thing_to_do_comes_first_and_torchs_words_last_and_together():
    first, *_, theirs = hints = failure_of(cases.load("print_call").source)["hints"]
    assert first.startswith("Move it out") and len(hints) == 3
    lines = theirs.splitlines()
    assert (
        lines[0].startswith("Torch says:")
        and lines[-1].startswith("https://")
        and len(set(lines)) == len(lines)
    )
    assert theirs.index("reorderable_logging_functions") < theirs.index("report an issue")


@pytest.mark.parametrize(
    ("how", "is_named"),
    [
        ("torch.compile(f, fullgraph=True)", True),
        ("torch.compile(torch._dynamo.error_on_graph_break(True)(f))", False),
    ],
)
def test_fullgraph_is_named_only_where_the_user_asked_for_it(how, is_named):
    failure = failure_of(f"def f(x):\n    return x if x.sum() > 0 else -x\n{how}(x)")
    assert ("fullgraph" in " ".join(failure["hints"])) == is_named


@pytest.mark.parametrize("statement", ["assert False", "{}['key']", "raise ValueError('unsupported')"])
def test_the_users_own_fault_gets_no_hint(statement):
    failure = failure_of(IN_A_PASS.format(statement))
    assert failure["hints"] == []
    assert statement != "assert False" or failure["headline"].endswith("AssertionError: assert False")


@pytest.mark.parametrize(
    ("kind", "message", "says"),
    [
        ("RuntimeError", "Cannot re-initialize CUDA in forked subprocess.", "spawn"),
        (
            "RuntimeError",
            "Unable to handle autograd's threading in combination with fork-based multiprocessing.",
            "spawn",
        ),
        ("OutOfMemoryError", "CUDA out of memory. Tried to allocate 2.00 GiB.", "activation_memory_budget"),
        ("OutOfResources", "out of resource: shared memory, Required: 131072", "smaller blocks"),
        (
            "RuntimeError",
            "Error: accessing tensor output of CUDAGraphs that has been overwritten by a",
            "`clone()`",
        ),
        ("TritonMissing", "Cannot find a working triton installation.", "needs Triton"),
        ("AcceleratorError", "CUDA error: device-side assert triggered", "restart needed"),
    ],
)
def test_hints_that_only_a_gpu_can_trigger(kind, message, says):
    failure = diagnose(Evidence("exception", "run", [Raised(kind, message, [], "raised")]), Sources())
    assert says in " ".join(failure["hints"])


@cases.needs_bug("internal_bool_prod")
def test_torch_is_not_blamed_unless_eager_was_seen_to_pass():
    source = cases.load("internal_bool_prod").source
    hints = " ".join(cases.captured(source, fresh=True, isolation="off")[0]["failures"][0]["hints"])
    assert "bug in torch" not in hints and "If the call works without" in hints


def test_eager_is_not_asked_if_that_would_run_the_users_python(tmp_path):
    calls = tmp_path / "calls"
    failure = failure_of(f"""
@torch.library.custom_op("hints::noted", mutates_args=())
def noted(x: torch.Tensor) -> torch.Tensor:
    with open({str(calls)!r}, "a") as file:
        file.write("call ")
    return x.clone()
noted.register_fake(lambda x: torch.empty_like(x))
torch.compile(lambda x: torch.multinomial(noted(x), 1))(-torch.eye(2))
""")
    assert calls.read_text() == "call "
    assert "multinomial" in str(failure["frames"]) and not re.search(
        r"in eager|eager fails", " ".join(failure["hints"])
    )


def test_a_failure_that_only_a_worker_had_is_not_called_a_bug():
    raised = Raised("AssertionError", "broken", [Step(torch.__file__, 1, "f", "worker")], "raised")
    for unconfirmed in (False, True):
        evidence = Evidence("exception", "codegen", [raised], eager=EagerRun(None), unconfirmed=unconfirmed)
        assert ("bug in torch" in " ".join(diagnose(evidence, Sources())["hints"])) != unconfirmed
