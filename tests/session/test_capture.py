"""What a capture records, and that it leaves torch as it found it."""

import json
import logging
import sys
import warnings

import pytest
import torch
from support import cases
from torch._dynamo.utils import counters
from torch._inductor import config

import ipy_inductor
from ipy_inductor import user_code
from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.carry import config as carried_config
from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.hooks import features
from ipy_inductor.bridge.recording import logbook
from ipy_inductor.bridge.recording.bounded import Bounded

X = torch.ones(8)
TWO_LINES = (
    "import torch\ndef f(x):\n    y = x.sin()\n    return y.exp() + 17\ntorch.compile(f)(torch.ones(8))\n"
)


def state():
    patched = [point.resolve()[2] for point in patch_points.all_points()]
    loggers = {
        name: (
            logger.level,
            logger.propagate,
            [one for one in logger.handlers if "Trace" not in type(one).__name__],
        )
        for name, logger in logging.root.manager.loggerDict.items()
        if isinstance(logger, logging.Logger)
    }
    others = (logging.Logger.callHandlers, warnings._showwarnmsg, list(sys.meta_path), list(warnings.filters))
    return patched, loggers, others, carried_config.take()


def test_afterwards_every_hook_logger_and_config_is_as_it_was():
    features.missing()
    cases.execute(TWO_LINES)
    for isolation in ("auto", "off"):
        before = state()
        record, _ = cases.captured(
            TWO_LINES, logs="+inductor,output_code", fresh=True, trial="always", isolation=isolation
        )
        after = state()
        assert (after[0], after[2:]) == (before[0], before[2:])
        assert {name: after[1][name] for name in before[1]} == before[1]
        origins = {log["origin"] for log in record["logs"] if "Output code:" in log["message"]}
        assert origins == {"worker" if isolation == "auto" else "kernel"}
    assert cases.captured(TWO_LINES, fresh=True)[0]["logs"] == []


def test_options_are_checked():
    with pytest.raises(TypeError, match="no option 'isolate'"), ipy_inductor.capture(isolate="off"):
        pass
    with pytest.raises(ValueError, match="trial must be one of"), ipy_inductor.capture(trial="never"):
        pass


def links_of(graph, role):
    (artifact,) = [
        one for one in graph["artifacts"] if one["role"] == role and one["name"] != "graph before passes"
    ]
    lines = artifact["text"].split("\n")
    return [(lines[link["line"] - 1], link["file_line"]) for link in artifact["links"] if link["file_line"]]


def test_statements_are_linked_to_lines_and_never_to_stale_ones():
    record, _ = cases.captured(TWO_LINES, fresh=True)
    (graph,) = record["graphs"]
    json.dumps(record)
    assert [span["stage"] for span in graph["spans"] if span["process"] == "worker"] == [
        "pass",
        "lowering",
        "codegen",
        "build",
        "run",
    ]
    for role in ("dynamo", "aot", "post_grad", "kernel"):
        assert {line for text, line in links_of(graph, role) if "sin(" in text or "sin.default(" in text} == {
            3
        }
        assert {line for text, line in links_of(graph, role) if "17" in text} == {4}
    assert links_of(graph, "fusion")
    torch._dynamo.reset()
    (graph,) = cases.captured("\n" * 10 + TWO_LINES)[0]["graphs"]
    assert graph["cached"]
    assert {"wrapper", "kernel", "post_grad"} <= {artifact["role"] for artifact in graph["artifacts"]}
    assert {link["file_line"] for artifact in graph["artifacts"] for link in artifact["links"]} == {13, 14}


def test_fresh_recompiles_only_what_the_cell_calls_however_often():
    first, second = torch.compile(torch.nn.Tanh()), torch.compile(torch.nn.Softsign())
    first(X), second(X)
    with torch._dynamo.config.patch(recompile_limit=3):
        for _ in range(4):
            with ipy_inductor.capture(fresh=True) as report:
                first(X), first(X)
            record = report.to_dict()
            assert ([graph["cached"] for graph in record["graphs"]], record["recompiles"]) == ([False], [])
    frames = counters["stats"]["unique_graphs"]
    first(X), second(X)
    assert counters["stats"]["unique_graphs"] == frames


def test_graph_breaks_recompiles_and_fallbacks_are_listed():
    source = """import torch
def f(x, name):
    print("break")
    return x.cumsum(0) * len(name)
fast = torch.compile(f)
fast(torch.ones(8), "a"), fast(torch.ones(8), "bb"), fast(torch.ones(8).double(), "bb")
"""
    record, _ = cases.captured(source)
    assert [("print" in one["reason"], one["location"]["line"]) for one in record["graph_breaks"]] == [
        (True, 3)
    ]
    by_name, *others = record["recompiles"]
    assert ("name ==" in by_name["reason"], by_name["location"]["line"]) == (True, 4)
    assert any("dtype" in one["reason"] and one["location"] for one in others)
    assert (record["status"], record["graphs"][0]["fallbacks"]) == ("ok", ["aten.cumsum.default"])


def test_dynamo_never_traces_our_hooks():
    @torch.compile(backend="eager")
    def step(x):
        logging.getLogger("torch.mine").warning("value %s", x)
        return x + 1

    with ipy_inductor.capture() as report:
        step(X)
    traced = [code().co_filename for code in torch._dynamo.convert_frame.input_codes.seen if code()]
    assert [file for file in traced if user_code.is_ours(file)] == []
    assert len(report.to_dict()["logs"]) == 1


@pytest.mark.parametrize("handled", ["caught", "suppressed"])
def test_hidden_failures_are_reported(handled):
    def refuse(graph):
        raise ValueError("refused")

    suppressing = torch._dynamo.config.patch(suppress_errors=handled == "suppressed")
    with ipy_inductor.capture() as report, config.patch(post_grad_custom_post_pass=refuse), suppressing:
        try:
            torch.compile(lambda x: x.sin())(X)
        except torch._dynamo.exc.BackendCompilerFailed:
            assert handled == "caught"
    (failure,) = report.failures
    assert not report.failed
    assert (failure["handled"], failure["stage"]) == (handled, "pass")


def test_tracing_again_to_specialise_a_float_is_no_failure():
    with ipy_inductor.capture(fresh=True) as report:
        fast = torch.compile(lambda x, slope: torch.nn.functional.leaky_relu(x, slope), dynamic=True)
        torch.testing.assert_close(fast(-X, 0.5), -X / 2)
    assert (report.to_dict()["status"], len(report.to_dict()["graphs"])) == ("ok", 1)


def test_a_pass_in_the_kernel_is_captured_and_timed_out():
    source = """import torch, logging
def spin(graph):
    logging.getLogger("mine").warning("spinning")
    while True: pass
with torch._inductor.config.patch(pre_grad_custom_pass=spin):
    torch.compile(lambda x: x.sin())(torch.ones(8))
"""
    # The first trace imports much, which on a busy machine would be what runs out of time.
    cases.execute("import torch\ntorch.compile(lambda x: x.sin(), backend='aot_eager')(torch.ones(8))")
    record, error = cases.captured(source, timeout=4)
    failure = record["failures"][0]
    assert isinstance(error, ipy_inductor.CompileTimeout)
    assert (failure["kind"], failure["stage"], failure["locations"][0]["line"]) == ("timeout", "pass", 4)
    assert ("kernel", "spinning") in [(log["origin"], log["message"]) for log in record["logs"]]


def test_log_records_carry_the_rank_and_collectives_stay_in_the_kernel(tmp_path):
    from torch.distributed import _functional_collectives as collectives

    torch.distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        with ipy_inductor.capture(logs="inductor", fresh=True) as report:
            torch.compile(lambda x: x.sin())(X)
            torch.compile(lambda x: collectives.all_reduce(x, "sum", torch.distributed.group.WORLD) + 0)(X)
    finally:
        torch.distributed.destroy_process_group()
    record = report.to_dict()
    assert {(log["origin"], log["rank"]) for log in record["logs"]} == {("kernel", 0), ("worker", 0)}
    assert "process group" in record["graphs"][1]["reason"]
    assert "collectives" in record["graphs"][1]["trial_note"]


def test_aotinductor_build_and_load_failures(tmp_path):
    def refuse(graph):
        raise ValueError("refused")

    program = torch.export.export(torch.nn.Tanh(), (X,))
    with pytest.raises(Exception, match="refused"), ipy_inductor.capture() as report:
        torch._inductor.aoti_compile_and_package(
            program, inductor_configs={"post_grad_custom_post_pass": refuse}
        )
    record = report.to_dict()
    assert (record["failures"][0]["stage"], "AOTInductor" in record["graphs"][0]["reason"]) == ("pass", True)
    (tmp_path / "broken.pt2").write_bytes(b"not a zip")
    with pytest.raises(RuntimeError), ipy_inductor.capture() as report:
        torch._inductor.aoti_load_package(str(tmp_path / "broken.pt2"))
    assert report.to_dict()["failures"][0]["stage"] == "build"


def test_logs_past_the_limit_keep_their_start_and_end(monkeypatch):
    monkeypatch.setattr(logbook, "MAX_LOGS", 10)
    with ipy_inductor.capture() as report:
        for number in range(100):
            logging.getLogger("torch.flood").warning("%d", number)
    record = report.to_dict()
    assert [int(log["message"]) for log in record["logs"]] == [*range(5), *range(95, 100)]
    assert record["dropped_logs"] == 90
    assert any("90 log records were dropped" in notice for notice in record["notices"])
    by_size = Bounded(100, 8)
    for text in ("aaaa", "bbbb", "cccc"):
        by_size.add(text, len(text))
    assert by_size.items() == ["aaaa", "cccc"]


def test_state_is_taken_once_for_dynamos_graph_and_once_for_each_of_inductors(monkeypatch):
    taken, take = [], State.take
    monkeypatch.setattr(State, "take", lambda: taken.append(take()) or taken[-1])
    with ipy_inductor.capture(fresh=True) as report:
        torch.compile(lambda x: x.sin())(X.clone().requires_grad_()).sum().backward()
    assert [graph["trial"] for graph in report.to_dict()["graphs"]] == ["passed", "passed"]
    assert len(taken) == 3
