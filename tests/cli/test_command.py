import json
import re
import signal
import sys

import pytest
from support import cases
from support.commands import COMMAND, python

from ipy_inductor import Report

NOTEBOOK = re.compile(r"%%?inductor|%debug|%config|InductorMagics|\b[Tt]h(e|is) (cell|kernel)\b")
LATER_CALL = cases.parse("""
import torch
embed = torch.compile(lambda table, tokens: table[tokens].tanh())
table = torch.randn(100, 256)
for limit in (100, 100, 101):
    print("step", flush=True)
    embed(table, torch.arange(4096) % limit)  # <- culprit
""")
DDP = """
import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
class Model(torch.nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        if y.sum() > 0:  # <- culprit
            y = -y
        return y
model = torch.nn.parallel.DistributedDataParallel(torch.compile(Model(4, 4), fullgraph=True))
"""


def run(folder, source, *options):
    (folder / "train.py").write_text(source)
    return python(*COMMAND, *options, "train.py", cwd=folder)


def torchrun(folder, source, *options):
    (folder / "train.py").write_text(source)
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    ran = python(*launcher, *COMMAND, "--save", "report.json", *options, "train.py", cwd=folder)
    return ran, [Report.load(folder / f"report.rank{rank}.json") for rank in (0, 1)]


def assert_short(ran, folder, case):
    assert len(ran.stderr.splitlines()) <= 40, ran.stderr
    assert re.search(
        rf"{re.escape(str(folder / 'train.py'))}, line ({'|'.join(map(str, case.marked))})\b", ran.stderr
    )
    assert not NOTEBOOK.search(ran.stderr), ran.stderr


def test_a_failure_gets_its_line_and_a_workaround(tmp_path):
    name = cases.sample("internal_bool_prod")
    case = cases.load(name)
    ran = run(tmp_path, case.source + "\nprint('not reached')", "--fix", "--save", "report.json")
    assert (ran.returncode, "not reached" in ran.stdout) == (1, False)
    assert_short(ran, tmp_path, case)
    (failure,) = Report.load(tmp_path / "report.json").failures
    cases.assert_as_expected(name, failure, case.marked)
    assert (failure["headline"] in ran.stderr, failure["process"]) == (True, "worker")
    assert all(line in ran.stderr for line in failure["workarounds"][0]["code"].splitlines())
    assert not NOTEBOOK.search(json.dumps([failure["hints"], failure["fix_note"]]))


@pytest.mark.slow
@pytest.mark.parametrize("name", cases.failing(*(name for name in cases.EXPECTED if "wrong" not in name)))
def test_every_failure_is_short(tmp_path, name):
    case = cases.load(name)
    ran = run(tmp_path, case.source, *(["--timeout", "20"] if "hang" in name else []))
    assert ran.returncode == 1
    assert_short(ran, tmp_path, case)


@pytest.mark.skipif(sys.platform != "linux", reason="the script has a watcher only on Linux")
def test_a_crash_at_a_later_call_is_reported_after_the_death(tmp_path):
    ran = run(tmp_path, "import torch; torch.set_num_threads(2)" + LATER_CALL.source, "--save", "report.json")
    assert (ran.returncode, ran.stdout) == (-signal.SIGABRT, "step\n" * 3)
    assert_short(ran, tmp_path, LATER_CALL)
    assert "--trial always" in ran.stderr
    assert Report.load(tmp_path / "report.json").failures[0]["signal"] == "SIGABRT"


@pytest.mark.slow
def test_a_script_that_works_gets_one_line_and_keeps_the_logs_that_it_asks_for(tmp_path):
    source = "import torch\ntorch._logging.set_logs(graph_code=True)\n"
    source += "print(torch.compile(lambda x: x + 1)(torch.ones(1)))"
    ran = run(tmp_path, source)
    assert (ran.returncode, ran.stdout) == (0, "tensor([2.])\n")
    assert "TRACED GRAPH" in ran.stderr
    assert ran.stderr.splitlines()[-1].startswith("✓ Compiled 1 graph")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "says", "status"),
    [
        (
            "try:\n    f()\nexcept Exception as e:\n    raise OSError('step 3') from e",
            "led to OSError: step 3",
            1,
        ),
        ("try:\n    f()\nexcept Exception:\n    raise SystemExit(5)", "caught by the script", 5),
        ("import threading\nt = threading.Thread(target=f)\nt.start()\nt.join()", "in thread", 0),
        ("import ipy_inductor\nwith ipy_inductor.capture():\n    f()", "The script ended with", 1),
    ],
)
def test_a_failure_that_does_not_come_straight_up(tmp_path, call, says, status):
    case = cases.load("dynamo_branch_on_value")
    lines = case.source.splitlines()
    ran = run(tmp_path, "\n".join([*lines[:-1], f"f = lambda: {lines[-1]}", call]), "--isolation", "off")
    assert (ran.returncode, ran.stderr.count("✗ "), says in ran.stderr) == (status, 2, True), ran.stderr
    assert_short(ran, tmp_path, case)


def test_ranks_that_fail_alike_print_one_report_and_save_one_each(tmp_path):
    case = cases.parse(DDP + "model(torch.ones(2, 4))")
    ran, reports = torchrun(tmp_path, case.source, "--isolation", "off")
    assert ran.returncode == 1
    assert [report.failures[0]["locations"][0]["line"] for report in reports] == case.marked * 2
    assert ran.stderr.count(reports[0].failures[0]["headline"]) == 1
    assert ran.stderr.count("failed in the same way") == 1


@pytest.mark.slow
def test_a_rank_that_torchrun_ends_still_saves(tmp_path):
    ran, reports = torchrun(tmp_path, DDP + "model(torch.ones(2, 4)) if dist.get_rank() else time.sleep(600)")
    assert [report.failed for report in reports] == [False, True]
    assert "SIGTERM" in reports[0].to_dict()["notices"][0]
    assert "Rank 1:\n✗" in ran.stderr


@pytest.mark.slow
def test_ranks_take_the_flag_for_logs_and_are_searched_by_their_call(tmp_path):
    source = "import torch\ntorch.compile(lambda x: x + 1 if x.sum() > 0 else x - 1, fullgraph=True)(torch.ones(2))"
    (tmp_path / "train.py").write_text(source)
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    flags = ("--", "--logs", "recompiles", "--fix", "--budget", "400")
    said = " ".join(python(*launcher, *COMMAND, *flags, "train.py", cwd=tmp_path).stderr.split())
    assert "Proven on the whole call" in said, said
    assert "one of several ranks" in said


@pytest.mark.slow
def test_ranks_train_in_workers(tmp_path):
    training = (
        "Model.forward = lambda self, x: torch.nn.functional.linear(x, self.weight, self.bias).sin()\n"
        "model = torch.compile(torch.nn.parallel.DistributedDataParallel(Model(4, 4)))\n"
        "model(torch.full((2, 4), float(dist.get_rank()))).sum().backward()\n"
        "print(repr(next(model.parameters()).grad.sum().item()) + '\\n', end='')\n"
        "dist.destroy_process_group()"
    )
    ran, reports = torchrun(tmp_path, DDP + training, "--isolation", "require")
    assert ran.returncode == 0, ran.stderr
    assert len(set(ran.stdout.split()[-2:])) == 1
    assert ran.stderr.count("Compiled 2 graphs") == 1
    assert [graph["trial"] for report in reports for graph in report.to_dict()["graphs"]] == ["passed"] * 4
