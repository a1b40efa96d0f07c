"""Generated code runs in a worker, on copies, before it runs in the kernel."""

import gc
import os
import pickle
import sys
import weakref

import numpy
import pytest
import torch
from support import cases

import ipy_inductor
from ipy_inductor.bridge import devices
from ipy_inductor.bridge.carry.pickling import Packer, Unpacker
from ipy_inductor.bridge.carry.storages import SharedCopies, reached_bytes
from ipy_inductor.bridge.isolation.trial import Trial
from ipy_inductor.bridge.recording import incidents

DIVIDE = cases.parse("""
import torch
def share(total, parts):
    total = total + 1
    each = torch.div(total, parts, rounding_mode="trunc")  # <- culprit
    return each * 2
fast = torch.compile(share, options={"cpp.simdlen": 1})
good, bad = torch.ones(8, dtype=torch.int64), torch.zeros(8, dtype=torch.int64)
""")


def zero_tensor():
    return torch._efficientzerotensor(16)


def copies_of(*tensors, copies=None):
    packer = Packer(None, copies=copies)
    packer.add(tensors, "tensors")
    data, buffers = packer.pickled()
    return Unpacker((data, [bytearray(pickle.PickleBuffer(buffer)) for buffer in buffers])).load()


def test_copies_are_faithful():
    base = torch.randn(4, 6, dtype=torch.complex64)
    misaligned = torch.from_numpy(numpy.arange(9, dtype="float32")[1:])
    originals = (
        base,
        base.t()[1:],
        base.conj(),
        base.conj().imag,
        misaligned,
        torch.ones(1).expand(5),
        torch.empty(0),
    )
    copies = copies_of(*originals, zero_tensor())

    def facts(tensor):
        return (
            tensor.stride(),
            tensor.storage_offset(),
            tensor.is_conj(),
            tensor.is_neg(),
            tensor.data_ptr() % 64,
        )

    for original, copy in zip(originals, copies, strict=False):
        assert torch.equal(copy, original)
        assert facts(copy) == facts(original)
    assert len({copy.untyped_storage().data_ptr() for copy in (*copies[:4], base)}) == 2
    assert copies[-1]._is_zerotensor()


def test_one_shared_copy_serves_several_jobs_and_none_changes_it():
    big, copies = torch.from_numpy(numpy.arange(1 << 19, dtype="float32")[3:]), SharedCopies()
    packer = Packer(None, copies=copies)
    packer.add(big, "a tensor")
    assert len(packer.pickled()[0]) < 2000 and not packer.pickled()[1]
    first, view = copies_of(big, big[5:], copies=copies)
    assert first.data_ptr() % 4096 == big.data_ptr() % 4096
    expected = big.clone()
    first.zero_()
    big.zero_()
    assert not view.any()
    assert torch.equal(copies_of(big, copies=copies)[0], expected)


def test_only_the_bytes_that_views_reach_are_copied():
    big = torch.arange(1.0, 1 + (1 << 20)).view(1024, 1024)
    views = (big[3, :8], big[:, 100], big[7:9, 4].expand(500, 2), big[9, :4].view(torch.int16), big[:0])
    assert reached_bytes(views) == 4 * (8 + 1024 + 2 + 4)
    copies = copies_of(*views, copies=SharedCopies.for_call(views))
    for view, copy in zip(views, copies, strict=True):
        assert torch.equal(copy, view)
        assert (copy.stride(), copy.storage_offset()) == (view.stride(), view.storage_offset())
    assert copies[0].as_strided(big.shape, big.stride(), 0).count_nonzero() == 8 + 1024 + 2 + 4


def test_a_small_view_of_a_storage_over_the_limit_is_tried():
    big = torch.empty(400_000_000)  # never touched, so it takes no memory
    with ipy_inductor.capture() as report:
        assert torch.compile(lambda x: x.sin())(big[:8].zero_()).tolist() == [0] * 8
    assert report.to_dict()["graphs"][0]["trial"] == "passed"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells which memory is read-only")
@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_a_write_to_read_only_memory_costs_a_worker(tmp_path):
    numpy.save(tmp_path / "data.npy", numpy.zeros(8, dtype="float32"))
    mapped = torch.from_numpy(numpy.load(tmp_path / "data.npy", mmap_mode="r"))
    with ipy_inductor.capture() as report:
        torch.compile(lambda x: x.sin())(mapped)
    assert report.to_dict()["graphs"][0]["trial"] == "passed"
    for limit, said in ((1000, "SIGSEGV"), (1, "was not run")):
        with (
            pytest.raises(ipy_inductor.CompileCrash, match=said),
            ipy_inductor.capture(max_trial_bytes=limit) as report,
        ):
            torch.compile(lambda x: x.add_(1))(mapped)
        assert "read-only memory" in report.failures[0]["hints"][0]


@pytest.mark.parametrize(
    ("allowed", "settings"),
    [(False, {}), (True, {}), pytest.param(False, {"cpp_wrapper": True}, marks=pytest.mark.slow)],
    ids=str,
)
def test_a_custom_operator_runs_in_a_trial_only_if_allowed(tmp_path, allowed, settings):
    @torch.library.custom_op("trials::logged", mutates_args=())
    def logged(x: torch.Tensor) -> torch.Tensor:
        (tmp_path / str(os.getpid())).touch()
        return x.clone()

    logged.register_fake(torch.empty_like)
    with ipy_inductor.capture(trial_custom_ops=allowed) as report:
        torch.compile(lambda x: logged(x), options=settings)(torch.ones(8))
    record = report.to_dict()
    assert len(list(tmp_path.iterdir())) == 1 + allowed
    assert record["graphs"][0]["trial"] == ("passed" if allowed else "skipped")
    assert allowed != any(
        "trials::logged" in text and "trial_custom_ops" in text for text in record["notices"]
    )


def test_a_clean_trial_touches_nothing_and_leaves_nothing():
    def step(x):
        return x.add_(1) + torch.rand(8)

    def trials():
        return {id(one) for one in gc.get_objects() if type(one) is Trial}

    before = trials()
    with ipy_inductor.capture() as report:
        fast, x = torch.compile(step), torch.zeros(8)
        torch.manual_seed(0)
        ours, state = fast(x), torch.get_rng_state()
        assert x.tolist() == [1] * 8
        reference = weakref.ref(x)
        del x
        gc.collect()
        assert reference() is None
        assert trials() <= before
    torch.manual_seed(0)
    assert torch.equal(fast(torch.zeros(8)), ours)
    assert torch.equal(torch.get_rng_state(), state)
    assert report.to_dict()["graphs"][0]["trial"] == "passed"


@cases.needs_bug("crash_sigsegv_zero_grad")
def test_a_graph_that_crashed_stays_guarded_outside_the_capture():
    fast = torch.compile(lambda weight, grad: weight - 0.1 * grad)
    with pytest.raises(ipy_inductor.CompileCrash), ipy_inductor.capture():
        fast(torch.ones(16), zero_tensor())
    for _ in range(2):
        with pytest.raises(ipy_inductor.CompileCrash):
            fast(torch.ones(16), zero_tensor())
    failure = ipy_inductor.last_report().to_dict()["failures"][0]
    assert (failure["stage"], failure["signal"]) == ("run", "SIGSEGV")
    assert "ZeroTensor" in failure["hints"][0]


def test_trial_off_lifts_the_guard_from_a_graph_that_crashed():
    kernel = os.getpid()

    @torch.library.custom_op("trials::homesick", mutates_args=())
    def homesick(x: torch.Tensor) -> torch.Tensor:
        return x + 1 if os.getpid() == kernel else os.abort()

    homesick.register_fake(torch.empty_like)
    fast = torch.compile(lambda x: homesick(x))
    with pytest.raises(ipy_inductor.CompileCrash), ipy_inductor.capture(trial_custom_ops=True):
        fast(torch.ones(2))
    with ipy_inductor.capture(trial="off", trial_custom_ops=True):
        assert fast(torch.ones(2)).tolist() == [2, 2]
    assert fast(torch.ones(2)).tolist() == [2, 2]


def test_always_catches_data_that_turns_bad_in_code_that_plain_torch_compiled():
    case = cases.load("crash_sigabrt_bad_token")
    setup, _, _ = case.source.rpartition("torch.compile(embed)")
    threads = torch.get_num_threads()
    try:
        namespace = cases.execute(setup + "fast = torch.compile(embed)\nfast(table, tokens % 100)")
        record, error = cases.captured(
            "fast(table, tokens % 100)\nfast(table, tokens)", namespace, trial="always"
        )
    finally:
        torch.set_num_threads(threads)
    assert isinstance(error, ipy_inductor.CompileCrash)
    assert "index out of bounds" in record["failures"][0]["headline"]
    assert "An index is outside" in record["failures"][0]["hints"][0]


@pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="only x86 traps"
)
def test_a_native_fault_is_traced_to_its_statement_in_code_from_plain_torchs_cache():
    cases.execute(DIVIDE.source + "fast(good, good + 0)")
    torch._dynamo.reset()
    record, error = cases.captured("# moved\n" + DIVIDE.source + "fast(good - 2**62 - 2**62 - 2, bad - 1)")
    failure = record["failures"][0]
    assert isinstance(error, ipy_inductor.CompileCrash)
    assert (record["graphs"][0]["cached"], failure["signal"]) == (True, "SIGFPE")
    assert (failure["locations"][0]["line"], failure["locations"][0]["guess"]) == (
        DIVIDE.marked[0] + 1,
        False,
    )
    assert "integer division" in failure["hints"][0]


def test_an_abort_that_cut_its_own_message_short_is_run_again_on_one_thread(monkeypatch):
    add_exit_evidence = incidents.add_exit_evidence

    def lose_the_race(evidence, words):
        garbled = '  File ", /lib/run.pytorch._C._dynamo.utils", line 56 in main\n'
        words.stack_dump = words.stack_dump.replace("  File ", f"{garbled}  File ", 1)
        add_exit_evidence(evidence, words)
        evidence.stderr = "terminate called recursively\n"

    monkeypatch.setattr(incidents, "add_exit_evidence", lose_the_race)
    case, threads = cases.load("crash_sigabrt_bad_token"), torch.get_num_threads()
    record, _ = cases.captured(case.source)
    torch.set_num_threads(threads)
    cases.assert_as_expected("crash_sigabrt_bad_token", record["failures"][0], case.marked)


def test_cached_code_with_symbolic_sizes_and_floats_gets_a_new_line_map():
    case = cases.parse("""
import torch
def pick(table, index, scale):
    table = table * scale
    rows = table[index]  # <- culprit
    return rows + 1
torch.compile(pick, dynamic=True)(torch.ones(4), torch.tensor([1, 9]), 0.5)
""")
    for padding in (0, 3):
        torch._dynamo.reset()
        record, _ = cases.captured("\n" * padding + case.source)
        first = record["failures"][0]["locations"][0]
        assert (first["line"], first["guess"]) == (case.marked[0] + padding, False)
    assert record["graphs"][0]["cached"]


def test_an_exception_from_generated_code_is_the_kernels_own_and_has_its_line():
    case = cases.parse("""
import torch
def pick(table, index):
    table = table * 2
    rows = table[index]  # <- culprit
    return rows + 1
fast = torch.compile(pick)
fast(torch.ones(4), torch.tensor([1, 2]))
""")
    namespace = {"__name__": "__main__"}
    cases.captured(case.source, namespace, fresh=True)
    record, error = cases.captured("fast(torch.ones(4), torch.tensor([1, 9]))", namespace)
    failure = record["failures"][0]
    assert "index out of bounds" in str(error)
    assert (failure["stage"], failure["kind"], failure["locations"][0]["line"]) == (
        "run",
        "exception",
        case.marked[0],
    )


def test_large_inputs_and_effects_run_untried_and_say_so(tmp_path):
    @torch.library.custom_op("trials::note", mutates_args=())
    def note(x: torch.Tensor) -> None:
        with open(tmp_path / "notes", "a") as file:
            file.write("once")

    note.register_fake(lambda x: None)
    torch._higher_order_ops.effects._register_effectful_op(
        note._opoverload, torch._higher_order_ops.effects._EffectType.ORDERED
    )
    with ipy_inductor.capture(max_trial_bytes=100, trial_custom_ops=True) as report:
        torch.compile(lambda x: (note(x), x.sin())[1])(torch.ones(8))
        torch.compile(lambda x: x.sin())(torch.ones(32))
    effect, large = report.to_dict()["graphs"]
    assert (effect["isolated"], effect["trial"], large["trial"]) == (True, "skipped", "skipped")
    assert "has effects" in effect["trial_note"]
    assert "128 bytes" in large["trial_note"]
    assert (tmp_path / "notes").read_text() == "once"


@pytest.mark.parametrize(
    ("message", "ruins_the_context", "is_the_workers_own"),
    [
        ("CUDA error: device-side assert triggered", True, False),
        ("CUDA error: an illegal memory access was encountered", True, False),
        ("CUDA out of memory. Tried to allocate 2.00 GiB", False, True),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", False, True),
        ("Cannot re-initialize CUDA in forked subprocess.", False, True),
        ("out of resource: shared memory, Required: 300000", False, False),
    ],
)
def test_decisions_about_cuda_errors(message, ruins_the_context, is_the_workers_own):
    assert (devices.is_device_error(message), devices.is_workers_own(message)) == (
        ruins_the_context,
        is_the_workers_own,
    )


@pytest.mark.parametrize(
    ("free", "idle_seconds", "needed"), [(20, 800, False), (5, 3, False), (5, 20, True), (0.5, 0, True)]
)
def test_when_an_idle_worker_gives_up_its_share_of_40_gib(free, idle_seconds, needed):
    assert devices.memory_is_needed(int(free * 2**30), 40 << 30, idle_seconds) == needed


def test_a_trial_needs_free_gpu_memory():
    assert devices.why_no_room(1 << 20, 2 << 30) is None
    assert "2048 MiB is free" in devices.why_no_room(1 << 30, 2 << 30)
