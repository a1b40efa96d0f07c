"""What a notebook can change reaches the worker, or the graph compiles in the kernel with the reason."""

import dataclasses
import logging
import os
import subprocess
import sys
import threading
import types
import warnings
from unittest import mock

import pytest
import torch
from support.cases import captured, execute
from torch._inductor import config, lowering, scheduler
from torch._inductor.choices import InductorChoices
from torch._inductor.compile_fx import FxCompile
from torch._inductor.fx_passes import post_grad
from torch._inductor.pattern_matcher import Arg, CallFunction, PatternMatcherPass, register_graph_pattern
from torch._inductor.utils import run_and_get_code
from torch._inductor.virtualized import V

import ipy_inductor
from ipy_inductor.bridge.carry.pickling import Packer
from ipy_inductor.bridge.carry.sameness.conditions import Conditions
from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.jobs.base import AskBaseline
from ipy_inductor.bridge.shared_pool import pool

aten = torch.ops.aten
X = torch.linspace(0, 1, 8)


@pytest.fixture(autouse=True)
def _own_cache_entries(request):
    """A changed lowering or pattern is in no cache key, so other tests would be served what these compile."""
    with torch.compiler.config.patch(cache_key_tag=request.node.name):
        yield


def compiled(function=torch.sin, post_pass=None, isolation="require", **options):
    with (
        ipy_inductor.capture(isolation=isolation, fresh=True, **options) as report,
        config.patch(post_grad_custom_post_pass=post_pass),
    ):
        value = torch.compile(lambda x: function(x), fullgraph=True)(X)
    return value, report.to_dict()


def seen_in_worker(look):
    seen = []
    compiled(post_pass=lambda graph: seen.append((os.getpid(), look())))
    ((pid, value),) = seen
    assert pid != os.getpid()
    return value


def test_compiles_are_counted_where_they_ran():
    FxCompile._reset_stats()
    compiled()
    assert not FxCompile._compile_stats


def test_process_state(tmp_path, monkeypatch):
    def look():
        return (
            os.environ.get("NOTEBOOK_SETTING"), os.getcwd(), sys.path[0], torch.get_num_threads(),
            torch.are_deterministic_algorithms_enabled(), torch.backends.mkldnn.enabled,
            torch.get_float32_matmul_precision(), torch._dynamo.config.recompile_limit,
            torch._functorch.config.cse, logging.getLogger("some.logger").level,
        )  # fmt: skip

    before = look()
    with (
        monkeypatch.context() as patch,
        torch._dynamo.config.patch(recompile_limit=5),
        torch._functorch.config.patch(cse=False),
    ):
        patch.setenv("NOTEBOOK_SETTING", "1")
        patch.chdir(tmp_path)
        patch.syspath_prepend(tmp_path)
        patch.setattr(logging.getLogger("some.logger"), "level", 5)
        patch.setattr(torch.backends.mkldnn, "enabled", False)
        torch.set_float32_matmul_precision("medium")
        torch.use_deterministic_algorithms(True)
        try:
            assert seen_in_worker(look) == look() != before
        finally:
            torch.use_deterministic_algorithms(False)
            torch.set_float32_matmul_precision("highest")
    assert seen_in_worker(look) == before


def test_a_variable_read_at_import_starts_a_new_supervisor(monkeypatch):
    before = seen_in_worker(os.getppid)
    assert seen_in_worker(os.getppid) == before
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    assert seen_in_worker(os.getppid) != before


def test_what_a_pass_does_to_notebook_objects_comes_back():
    source = """
import torch
calls, log = 0, {}
class Pass:
    runs = 0
    def __call__(self, graph):
        global calls
        calls += 1
        self.runs += 1
        log.setdefault("targets", []).extend(n.target for n in graph.nodes if n.op == "call_function")
instance = Pass()
with torch._inductor.config.patch(post_grad_custom_post_pass=instance):
    torch.compile(lambda x: x.sin())(torch.ones(8))
"""
    namespace = {"__name__": "__main__"}
    _, error = captured(source, namespace, isolation="require")
    assert error is None
    assert (namespace["calls"], namespace["instance"].runs, namespace["log"]) == (
        1,
        1,
        {"targets": [aten.sin.default]},
    )


def test_nothing_leaks_from_one_job_to_the_next():
    compiled(post_pass=lambda graph: setattr(torch, "leaked", True))
    del torch.leaked  # as in plain torch, it is the kernel that has it
    assert not seen_in_worker(lambda: hasattr(torch, "leaked"))
    with mock.patch.dict(lowering.lowerings, {aten.sin.default: lowering.lowerings[aten.cos.default]}):
        torch.testing.assert_close(compiled()[0], X.cos())
    torch.testing.assert_close(compiled()[0], X.sin())


def test_a_forced_fallback_and_a_registered_lowering():
    with lowering.force_fallback(aten.sin.default):
        assert compiled()[1]["graphs"][0]["fallbacks"] == ["aten.sin.default"]
    with mock.patch.dict(lowering.lowerings):
        lowering.register_lowering(aten.sin.default)(lambda x: lowering.lowerings[aten.cos.default](x))
        torch.testing.assert_close(compiled()[0], X.cos())


def test_a_decomposition():
    from torch._inductor import decomposition

    try:
        with mock.patch.dict(decomposition.decompositions, {aten.sin.default: lambda x: x.cos()}):
            decomposition.fast_random_decomps.cache_clear()
            torch.testing.assert_close(compiled()[0], X.cos())
    finally:
        decomposition.fast_random_decomps.cache_clear()


@pytest.mark.parametrize("where", ["own pass", "torch's pass"])
def test_patterns(where):
    patterns = PatternMatcherPass() if where == "own pass" else post_grad.pass_patterns[1]

    @register_graph_pattern(CallFunction(aten.sin.default, Arg()), pass_dict=patterns)
    def to_cos(match, x):
        match.output_node().target = aten.cos.default

    try:
        torch.testing.assert_close(
            compiled(post_pass=patterns.apply if where == "own pass" else None)[0], X.cos()
        )
    finally:
        patterns.patterns["call_function", aten.sin.default].pop()


def test_choices():
    class NoFusion(InductorChoices):
        @staticmethod
        def can_fuse(*args):
            raise RuntimeError("asked the user's choices")

    with V.set_choices_handler(NoFusion()), pytest.raises(Exception, match="asked the user's choices"):
        compiled(lambda x: (x.sin(), x.cos()))


def test_run_and_get_code():
    with ipy_inductor.capture(isolation="require", fresh=True):
        _, (code,) = run_and_get_code(torch.compile(lambda x: x.sin()), X)
    assert "cpp_fused_sin" in code


def test_a_pass_from_a_file_goes_as_it_is_now(tmp_path, monkeypatch):
    (tmp_path / "my_passes.py").write_text(
        "import torch\nTARGET = None\ndef swap(graph):\n"
        "    for node in graph.find_nodes(op='call_function', target=torch.ops.aten.sin.default):\n"
        "        node.target = TARGET\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    import my_passes

    my_passes.TARGET = aten.cos.default
    torch.testing.assert_close(compiled(post_pass=my_passes.swap)[0], X.cos())


@pytest.mark.parametrize("route", ["register_fake", "Meta kernel"])
def test_custom_operators_of_a_library(route):
    with torch.library._scoped_library("carried", "FRAGMENT") as library:
        library.define("widen(Tensor x) -> Tensor")
        library.impl("widen", lambda x: x.repeat(2), "CPU")
        if route == "register_fake":
            torch.library.register_fake("carried::widen", lambda x: x.new_empty(x.shape[0] * 2), lib=library)
        else:
            library.impl("widen", lambda x: x.new_empty(x.shape[0] * 2), "Meta")
        value, record = compiled(lambda x: torch.ops.carried.widen(x), trial_custom_ops=True)
    torch.testing.assert_close(value, X.repeat(2))
    assert "can only run in the kernel" in record["graphs"][0]["trial_note"]


def test_a_custom_operator_that_the_kernel_once_lowered_is_no_pass():
    @torch.library.custom_op("once::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    def has_foreign_code():
        baseline, now = pool.run(AskBaseline(), lambda event: None), State.take()
        packer = Packer(baseline.operators)
        dataclasses.replace(now, config={}).pack(packer, baseline)
        return Conditions.take(packer, baseline).reach.has_foreign_code

    twice.register_fake(lambda x: torch.empty_like(x))
    operator = torch.ops.once.twice.default
    lowering.make_fallback(operator, warn=False)
    assert not has_foreign_code()
    with mock.patch.dict(lowering.lowerings, {operator: lambda x: x}):
        assert has_foreign_code()


def test_redefining_a_custom_operator_takes_effect():
    for copies in (2, 3):
        source = f"""
import torch
@torch.library.custom_op("redefined::widen", mutates_args=())
def widen(x: torch.Tensor) -> torch.Tensor:
    return x.repeat({copies})
widen.register_fake(lambda x: x.new_empty(x.shape[0] * {copies}))
assert torch.compile(lambda x: widen(x))(torch.ones(4)).shape == (4 * {copies},)
"""
        record, error = captured(source, isolation="require", fresh=True, trial_custom_ops=True)
        assert (error, record["graphs"][0]["trial"]) == (None, "passed")


@pytest.mark.slow
def test_an_operator_from_a_loaded_library(tmp_path):
    from torch.utils import cpp_extension

    (tmp_path / "op.cpp").write_text(
        "#include <torch/library.h>\n#include <ATen/core/Tensor.h>\n"
        "at::Tensor thrice(const at::Tensor& x) { return x.mul(3); }\n"
        'TORCH_LIBRARY(loaded, m) { m.def("thrice(Tensor x) -> Tensor"); }\n'
        'TORCH_LIBRARY_IMPL(loaded, CompositeExplicitAutograd, m) { m.impl("thrice", thrice); }\n'
    )
    flags = [f"-I{path}" for path in cpp_extension.include_paths()] + [
        f"-L{cpp_extension.library_paths()[0]}"
    ]
    command = [
        "g++",
        "-std=c++20",
        "-shared",
        "-fPIC",
        "op.cpp",
        "-o",
        "op.so",
        *flags,
        "-lc10",
        "-ltorch_cpu",
    ]
    subprocess.run(command, cwd=tmp_path, check=True)
    torch.ops.load_library(tmp_path / "op.so")
    value, record = compiled(lambda x: torch.ops.loaded.thrice(x), trial_custom_ops=True)
    torch.testing.assert_close(value, X * 3)
    assert record["graphs"][0]["trial"] == "passed"


def locked_pass(graph, lock=threading.Lock()):  # noqa: B008
    logging.getLogger("my.pass").warning("ran")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (
            lambda: config.patch(post_grad_custom_pre_pass=locked_pass),
            "post_grad_custom_pre_pass cannot be sent",
        ),
        (
            lambda: mock.patch.object(scheduler.Scheduler, "can_fuse", lambda *_: False),
            "Scheduler.can_fuse was replaced",
        ),
        (lambda: mock.patch.object(post_grad, "remove_noop_ops"), "post_grad.remove_noop_ops was replaced"),
        (lambda: mock.patch.object(lowering, "clone", lowering.to_dtype), "lowering.clone was replaced"),
        (lambda: config.patch(post_grad_custom_pre_pass=lambda graph: eval("X")), "NameError"),
    ],
)
def test_what_cannot_be_carried_compiles_in_the_kernel_or_is_refused(change, reason):
    with change():
        value, record = compiled(isolation="auto")
        torch.testing.assert_close(value, X.sin())
        (graph,) = record["graphs"]
        assert (graph["isolated"], record["status"]) == (False, "ok")
        assert reason in graph["reason"]
        assert "cpp" in [artifact["language"] for artifact in graph["artifacts"]]
        with pytest.raises(ipy_inductor.IsolationError, match=reason):
            compiled()
    assert compiled()[1]["graphs"][0]["isolated"]


def test_an_exception_class_from_a_cell_arrives_as_itself():
    source = """
import threading, torch
class Refusal(Exception): pass
def refuse(graph):
    raise Refusal("no", threading.Lock()) from KeyError("why")
with torch._inductor.config.patch(post_grad_custom_post_pass=refuse):
    torch.compile(lambda x: x.sin())(torch.ones(8))
"""
    namespace = {"__name__": "__main__"}
    record, error = captured(source, namespace, isolation="require")
    assert isinstance(error.inner_exception, namespace["Refusal"])
    assert isinstance(error.inner_exception.__cause__, KeyError)
    assert record["failures"][0]["locations"][0]["line"] == 5


def test_a_module_made_by_hand_goes_by_value(monkeypatch):
    module = types.ModuleType("made_by_hand")
    exec("import os\nseen = []\ndef run(graph): seen.append(os.getpid())", vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    compiled(post_pass=module.run)
    assert len(module.seen) == 1 and module.seen != [os.getpid()]


def test_a_pass_that_recurses_for_ever_fails_in_the_worker():
    def descend(graph):
        descend(graph)

    with pytest.raises(Exception, match="RecursionError"):
        compiled(post_pass=descend, isolation="auto")
    record = ipy_inductor.last_report().to_dict()
    assert (record["graphs"][0]["isolated"], record["failures"][0]["process"]) == (True, "worker")
    assert record["failures"][0]["locations"][0]["source"] == "descend(graph)"


def test_warning_filters_and_prints_hold_in_the_worker(capsys):
    def warn(graph):
        print("from the pass")
        warnings.warn("careful", ResourceWarning, stacklevel=1)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ResourceWarning)
        assert compiled(post_pass=warn)[1]["warnings"] == []
        warnings.simplefilter("error", ResourceWarning)
        with pytest.raises(Exception, match="ResourceWarning: careful"):
            compiled(post_pass=warn)
    with pytest.warns(ResourceWarning, match="careful"):
        compiled(post_pass=warn)
    assert capsys.readouterr().out == "from the pass\n" * 3


def test_the_backend_isolates_one_function_and_its_backward():
    seen = []
    options = {"post_grad_custom_post_pass": lambda graph: seen.append(os.getpid())}
    x = X.clone().requires_grad_()
    torch.compile(lambda x: x.sin(), backend="ipy_inductor", options=options)(x).sum().backward()
    torch.testing.assert_close(x.grad, X.cos())
    assert len(seen) == 2
    assert os.getpid() not in seen
    torch.compile(lambda x: x.sin(), options=options)(X)
    assert seen[-1] == os.getpid()
    with pytest.raises(ipy_inductor.CompileCrash):
        torch.compile(
            lambda x: -x, backend="ipy_inductor", options={"post_grad_custom_post_pass": lambda _: os.abort()}
        )(X)
    assert ipy_inductor.last_report().to_dict()["failures"][0]["signal"] == "SIGABRT"


def test_workers_are_spawned_once_a_fork_could_not_use_cuda():
    def arrive():
        if "supervisor" in sys.orig_argv:
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
        return lambda graph: None

    class StartsCuda:
        def __call__(self, graph): ...

        def __reduce__(self):
            return arrive, ()

    forks = pool.fork
    try:
        torch.testing.assert_close(compiled(post_pass=StartsCuda())[0], X.sin())
        assert "spawn" in pool.describe()
    finally:
        pool.fork = forks
        pool.shut_down()


def test_threads_and_a_data_loader():
    source = """
import concurrent.futures, torch
def work(n):
    x = torch.ones(8, requires_grad=True)
    torch.compile(eval(f"lambda x: x.sin() + 0 * {n}"))(x).sum().backward()
    return x.grad
for batch in torch.utils.data.DataLoader(range(1), num_workers=2, multiprocessing_context="fork"):
    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        grads = list(threads.map(work, range(2)))
    torch.testing.assert_close(grads, [torch.ones(8).cos()] * 2)
"""
    with ipy_inductor.capture(isolation="require", fresh=True) as report:
        execute(source)
    graphs = report.to_dict()["graphs"]
    assert [(graph["isolated"], graph["trial"]) for graph in graphs] == [(True, "passed")] * 4
