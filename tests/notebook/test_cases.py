"""The sample failures in a real kernel: the right cause and line, and a kernel that lives."""

import pytest
from support import cases
from support.marks import slow_for

COMPILE_FAULTS = [
    name for name in cases.EXPECTED if not name.startswith(("wrong_", "crash_", "hang_", "pass_seg"))
]


def run_case(kernel, name, options="", padding=""):
    case = cases.load(name)
    result = kernel.run(f"%%inductor_compile {options}\n{padding}{case.source}")
    report = kernel.report()
    failure = report["failures"][0]
    assert not result.ok
    cases.assert_as_expected(name, failure, [line + 1 + padding.count("\n") for line in case.marked])
    assert failure["locations"][0]["file"] == f"In[{result.count}]"
    assert len((result.traceback + result.stream("stdout") + result.stream("stderr")).splitlines()) <= 30
    assert all(graph["isolated"] for graph in report["graphs"])
    assert report["notices"] == []
    return result, report


@pytest.mark.parametrize(
    "name", slow_for(cases.failing(*COMPILE_FAULTS), "dynamo_recompile_limit", "lower_flex_float64")
)
def test_the_report_names_the_cause_and_the_line(kernel, name):
    result, report = run_case(kernel, name)
    assert len(result.of("error")[0]["evalue"]) <= 200
    assert report["failures"][0]["exception"] == result.reply["ename"]


@pytest.mark.parametrize(
    "name", cases.failing("pass_segfault", "crash_sigabrt_bad_token", "crash_sigsegv_zero_grad")
)
def test_a_crash_costs_no_variable_even_when_run_again_on_other_lines(kernel, name):
    kernel.run("precious = 'kept'").check()
    for padding in ("", "# moved\n" * 3):
        result, report = run_case(kernel, name, padding=padding)
        assert result.reply["ename"] == "CompileCrash"
        assert report["failures"][0]["signal"] in ("SIGSEGV", "SIGABRT")
    assert report["graphs"][0]["cached"] == name.startswith("crash_")
    assert kernel.evaluate("precious") == "kept"


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] if "options" in wanted or "kind" in wanted else [])
        for name, wanted in cases.PLANTED.items()
    ],
)
def test_the_planted_faults_fail_on_this_torch(kernel, name):
    run_case(kernel, name, cases.PLANTED[name].get("options", ""))


def test_a_planted_fault_stands_in_for_a_mended_one(monkeypatch):
    monkeypatch.setattr(cases, "TORCH", (2, 99))
    assert cases.failing("lower_cummin_empty", "wrong_foreach_roll", "pass_segfault") == [
        "lower_planted",
        "wrong_planted",
        "pass_segfault",
    ]
    assert not any(map(cases.is_mended, cases.failing(*cases.EXPECTED)))


def test_a_hang_ends_by_timeout(kernel):
    name = cases.sample("hang_coupled_recurrence")
    result, _ = run_case(kernel, name, cases.expected(name)["options"])
    assert result.reply["ename"] == "CompileTimeout"


def test_a_hang_ends_by_interrupt(kernel):
    seen = []

    def interrupt_in_lowering(kind, content):
        seen.extend(
            ["lowering"] if "lowering" in content.get("data", {}).get("text/plain", "").lower() else []
        )
        if len(seen) == 6:
            seen.append("interrupted")
            kernel.manager.interrupt_kernel()

    source = cases.load(cases.sample("hang_coupled_recurrence")).source
    result = kernel.run("%%inductor_compile\n" + source, on_message=interrupt_in_lowering)
    failure = kernel.report()["failures"][0]
    assert (result.reply["ename"], failure["kind"], failure["stage"]) == (
        "KeyboardInterrupt",
        "interrupt",
        "lowering",
    )
    assert any(frame["process"] == "worker" for frame in failure["frames"])
    kernel.run("%%inductor_compile\ntorch.compile(lambda x: x.sin() + 1)(torch.ones(4))").check()


def test_evidence_from_the_worker_is_in_order_and_out_of_the_cell(kernel):
    result, report = run_case(kernel, "pass_noisy_then_raises")
    logs = [(log["origin"], log["level"], log["message"]) for log in report["logs"]]
    assert logs == [
        ("worker", "WARNING", "log line from the pass"),
        ("worker", "STDERR", "raw stderr from the pass"),
    ]
    assert [(one["origin"], one["message"]) for one in report["warnings"]] == [
        ("worker", "warning from the pass")
    ]
    assert result.stream("stderr") == ""
    frames = report["failures"][0]["frames"]
    assert [frame["process"] for frame in frames if not frame["library"]] == ["kernel", "worker"]


@pytest.mark.parametrize("name", cases.failing("cpp_frexp_double"))
def test_a_cpp_error_is_marked_in_its_kernel(kernel, name):
    _, report = run_case(kernel, name)
    failure, artifacts = report["failures"][0], {one["name"]: one for one in report["graphs"][0]["artifacts"]}
    error = failure["diagnostics"][0]
    code = artifacts[error["artifact"]]
    assert (error["severity"], code["language"]) == ("error", "cpp")
    assert ("~" if name in cases.PLANTED else " + ") in code["text"].split("\n")[error["artifact_line"] - 1]
    assert error["message"] in artifacts["compiler output"]["text"]
    assert any("bug in torch" in hint for hint in failure["hints"]) == (name not in cases.PLANTED)


@pytest.mark.parametrize("name", cases.failing("lower_pool_after_mask"))
def test_a_lowering_error_has_its_operator_and_arguments(kernel, name):
    _, report = run_case(kernel, name)
    failure = report["failures"][0]
    target, others = ("tan", []) if name in cases.PLANTED else ("_adaptive_avg_pool2d", ["args[1]: [1, 2]"])
    assert failure["operator"]["target"] == f"aten.{target}.default"
    assert failure["operator"]["arguments"][0].startswith("args[0]")
    assert failure["operator"]["arguments"][1:] == others
    assert failure["node"] in [node["name"] for node in report["graphs"][0]["nodes"]]
