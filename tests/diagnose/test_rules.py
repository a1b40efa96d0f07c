"""Every rule, on evidence that real cells left (see record_evidence.py). Nothing is compiled."""

import re
from typing import get_args

import pytest
from support import cases, recorded

from ipy_inductor.diagnose.evidence import CheckedCause, Evidence, Raised, Step
from ipy_inductor.diagnose.failure import diagnose, recognise, recognise_break
from ipy_inductor.diagnose.locations import Sources
from ipy_inductor.diagnose.rules import RULES
from ipy_inductor.remedy.cures import BY_RULE
from ipy_inductor.report.record import FindingKind, new_graph

RECORDED = recorded.read()
FAILURES = {name: entry["failure"] for name, entry in RECORDED.items() if "failure" in entry}
BREAKS = {name: entry["break"] for name, entry in RECORDED.items() if "break" in entry}


def raised(kind, message, stage="run", how="exception", steps=(), **fields):
    return Evidence(how, stage, [Raised(kind, message, list(steps), "raised")], **fields)


def crashed(signal, **fields):
    return raised("CompileCrash", "", how="crash", signal=signal, **fields)


# Written and not recorded: these take a GPU, a broken machine, a crash or a long build.
WRITTEN = {
    "ruined_cuda_context": raised("AcceleratorError", "CUDA error: device-side assert triggered"),
    "zero_tensor": crashed("SIGSEGV", has_zero_tensor=True),
    "read_only_input": crashed("SIGSEGV", writes_read_only=True),
    "integer_division_by_zero": crashed("SIGFPE"),
    "killed": crashed("SIGKILL"),
    "gpu_out_of_memory": raised("OutOfMemoryError", "CUDA out of memory."),
    "triton_resources": raised("OutOfResources", "out of resource: shared memory, Required: 131072"),
    "cudagraph_overwritten": raised(
        "RuntimeError", "accessing tensor output of CUDAGraphs that has been overwritten"
    ),
    "autograd_in_fork": raised(
        "RuntimeError", "Unable to handle autograd's threading in combination with fork"
    ),
    "cuda_in_fork": raised("RuntimeError", "Cannot re-initialize CUDA in forked subprocess."),
    "no_cxx_compiler": raised("InvalidCxxCompiler", "No working C++ compiler found", "build"),
    "no_python_headers": raised(
        "CppCompileError", "fatal error: Python.h: No such file or directory", "build"
    ),
    "no_triton": raised("TritonMissing", "Cannot find a working triton installation.", "build"),
    "no_triton_device": raised("RuntimeError", "0 active drivers ([]).", "codegen"),
    "unwritable_cache": raised("OSError", "[Errno 28] No space left on device", "build"),
    "unloadable_build": raised(
        "ImportError", "failed to map segment", "build", graph=new_graph("0/0 inference")
    ),
    "no_lowering": raised("MissingOperatorWithoutDecomp", "missing lowering", "lowering"),
    "gradient_subclass": raised(
        "RuntimeError", "we encountered a tensor subclass where we guessed its\nmetadata incorrectly"
    ),
    "packaged_input": raised(
        "RuntimeError", "input_handles[0]: unmatched dim value at 0, expected: 3, but got: 1"
    ),
    "packaged_model_failed": raised(
        "RuntimeError", "run_func_ API call failed at a.cpp, line 1", stderr="Error: no rows"
    ),
    "packaged_model_crashed": crashed(
        "SIGSEGV", steps=[Step("bridge/jobs/run_package.py", 1, "run", "worker")]
    ),
    "library_asks_for_break": raised(
        "Unsupported",
        "Call to `torch._dynamo.graph_break()`\n  Explanation: User-inserted graph break.\n"
        " For more details about this graph break, please visit: https://example.org/gb/gb0025.html",
        "trace",
        traced=[("/site-packages/layers.py", 3, "forward")],
    ),
}


def test_every_rule_is_tested_here():
    tested = {*WRITTEN, *(entry["rule"] for entry in (*FAILURES.values(), *BREAKS.values()))}
    assert tested == {rule.id for rule in RULES}


def test_ids_are_in_snake_case_and_every_cure_has_a_rule():
    ids = {rule.id for rule in RULES}
    assert all(re.fullmatch(r"[a-z]+(_[a-z]+)*", one) for one in ids)
    assert BY_RULE.keys() - ids <= {*get_args(FindingKind), *get_args(CheckedCause)}


@pytest.mark.parametrize("name", FAILURES)
def test_a_recorded_failure_has_its_rule(name):
    wanted = FAILURES[name]
    evidence = recorded.evidence_of(name, wanted["evidence"])
    failure = diagnose(evidence, Sources())
    assert failure["rule"] == wanted["rule"]
    if cases.TORCH == recorded.TORCH:  # some names are read from torch's source, by line
        assert wanted["names"].items() <= recognise(evidence).names.items()
        assert re.search(cases.KINDS.get(name, {}).get("says", ""), failure["headline"])


@pytest.mark.parametrize("name", BREAKS)
def test_a_recorded_break_has_its_rule(name):
    wanted = BREAKS[name]
    cause = recognise_break(recorded.here(name, wanted["text"]))
    assert cause.rule == wanted["rule"]
    if cases.TORCH == recorded.TORCH:
        assert wanted["names"].items() <= cause.names.items()


@pytest.mark.parametrize("rule", WRITTEN)
def test_a_failure_that_was_not_recorded_has_its_rule(rule):
    assert recognise(WRITTEN[rule]).rule == rule


@pytest.mark.parametrize(
    ("name", "key", "text"),
    [
        ("pool_after_mask", "expression", "Ne(u0, 0)"),
        ("dynamo_branch_on_value", "condition_type", "tensor"),
        ("print_call", "logging_function", "print"),
        ("warning_call", "logging_function", "warnings.warn"),
        ("root_logger_call", "logging_function", "logging.info"),
        ("logger_call", "logging_function", "logging.Logger.info"),
        ("causal_flag_from_length", "switch", "is_causal"),
        ("momentum_set_later", "switch", "momentum"),
        ("decoder_mask_without_flag", "switch", "tgt_is_causal"),
    ],
)
def test_recording_again_keeps_the_names_that_cures_need(name, key, text):
    assert FAILURES[name]["names"][key] == text


def test_an_unknown_error_has_no_rule_and_an_unknown_break_has_the_general_one():
    assert recognise(raised("ValueError", "something new", "codegen")) is None
    assert (
        recognise_break("Graph break in user code at a.py:1\nGraph Break Reason: new").rule == "graph_break"
    )


def test_the_recordings_name_no_folder_of_the_machine_that_made_them():
    assert not re.search(r"site-packages|/home/|/Users/|/tmp/", recorded.FILE.read_text())
