"""The magics in a real kernel."""

import re
import subprocess
import sys

import pytest
from support import cases
from support.kernel import Kernel

CELL_NAME = re.compile(r"In\[\d+]|\d+\.py")  # IPython 7 shows a cell's file
MAGIC = "%%inductor_compile\n"
COMPILES = "import torch\ntorch.compile(lambda x: x.sin() + 1)(torch.ones(4));"
FAILS = cases.load("pass_noisy_then_raises").source


@pytest.mark.parametrize(
    ("body", "values"),
    [
        ("x = 20\nx + 1", ["21"]),
        ("x = 20\nx + 1;", []),
        ("y = %pwd\nisinstance(y, str)", ["True"]),
        ("import asyncio\nawait asyncio.sleep(0, 'awaited')", ["'awaited'"]),
        ("'{x} $x'", ["'{x} $x'"]),
        ("%%time\n6 * 7", ["42"]),
    ],
)
def test_the_body_runs_as_an_ordinary_cell(kernel, body, values):
    assert kernel.run(MAGIC + body).check().values == values


def test_the_body_shares_the_users_namespace(kernel):
    kernel.run("before = 2").check()
    kernel.run(MAGIC + "after = before * 2").check()
    assert kernel.evaluate("after") == 4


def test_it_works_under_another_magic_and_from_run_cell_magic(kernel):
    assert kernel.run("%%time\n%%inductor_compile\n\nz = 5\nz + 1").check().values == ["6"]
    result = kernel.run(f"get_ipython().run_cell_magic('inductor_compile', '', {FAILS!r})")
    assert len(result.of("error")) == 1
    assert kernel.report()["failures"][0]["locations"][0]["line"] == 11


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("--nope", "unrecognized arguments: --nope"),
        ("--isolation maybe", "invalid choice"),
        ("--timeout soon", "invalid float"),
        ("--timeout -1", "--timeout must be"),
        ("--timeout nan", "--timeout must be"),
        ("--logs nonsense_log", "not a TORCH_LOGS setting"),
        ("--logs 'open", "no closing quotation"),
        ("--rtol 0.1", "need --check"),
    ],
)
def test_a_bad_option_is_one_line_and_the_body_does_not_run(kernel, line, says):
    result = kernel.run(f"%%inductor_compile {line}\nran = True")
    assert not result.ok
    assert len(result.stream("stderr").splitlines()) == 1
    assert says in result.stream("stderr")
    assert not kernel.evaluate("'ran' in globals()")


def test_an_unrelated_error_looks_as_it_does_without_the_magic(kernel):
    body = "\n\n\n\ndef divide(n):\n    return 1 / n\ndivide(0)"
    plain, captured = kernel.run("# first line" + body), kernel.run(MAGIC.strip() + body)
    assert CELL_NAME.sub("", captured.traceback) == CELL_NAME.sub("", plain.traceback)
    assert not captured.ok
    assert captured.shown == []


def test_a_syntax_error_has_its_true_line(kernel):
    result = kernel.run(MAGIC + "x = 1\nx = = 2")
    assert re.search(rf'(In\[{result.count}]|\.py"), line 3', result.traceback)
    assert kernel.run("1 + 1").check().values == ["2"]


def test_a_failure_is_one_short_error_of_torchs_type_with_one_report(kernel):
    result = kernel.run(MAGIC + FAILS)
    (error,) = result.of("error")
    assert (result.reply["status"], error["ename"]) == ("error", "InductorError")
    assert "the pass gave up" in error["evalue"]
    assert len(error["evalue"]) <= 200
    assert f"In[{result.count}], line 11" in result.traceback
    assert len((result.traceback + result.stream("stdout") + result.stream("stderr")).splitlines()) <= 5
    assert ["the pass gave up" in text for text in result.shown] == [True]
    assert kernel.report()["sources"][f"In[{result.count}]"] == (MAGIC + FAILS).rstrip()
    assert kernel.report()["cell"] == f"In[{result.count}]"
    assert 'raise ValueError("the pass gave up")' in kernel.run("%tb").traceback
    assert "compile_fx" in kernel.run("%tb").traceback


def test_debug_lands_in_the_raising_frame_and_has_its_locals_without_isolation(kernel):
    kernel.run("1 / 0")
    kernel.run(MAGIC + FAILS)
    assert "noisy_pass()" in kernel.run("%debug", answers=["q"]).stream("stdout")
    kernel.run("%%inductor_compile --isolation off\n" + FAILS)
    assert kernel.report()["graphs"][0]["reason"] == "isolation is off"
    seen = kernel.run("%debug", answers=["p type(graph).__name__ + '!'", "q"]).stream("stdout")
    assert "Graph!" in seen


def test_it_says_why_nothing_compiled(kernel):
    def notice(body):
        kernel.run(MAGIC + body).check()
        return " ".join(kernel.report()["notices"])

    assert "no compiled function was called" in notice(
        "import torch\nf = torch.compile(lambda x: x.sin() + 1)"
    )
    assert notice("f(torch.ones(4))") == ""
    assert "--fresh" in notice("f(torch.ones(4))")
    assert "another backend (eager)" in notice("torch.compile(lambda x: -x, backend='eager')(torch.ones(4))")


def test_it_covers_earlier_wrappers_module_compile_and_a_later_backward(kernel):
    kernel.run("import torch\nmodel = torch.nn.Linear(4, 4)\nclass Net(torch.nn.Module):\n"
               "    def forward(self, x): return model(x)\nnet = Net()\nnet.compile()").check()  # fmt: skip
    kernel.run(MAGIC + "out = net(torch.ones(2, 4))").check()
    assert [(graph["id"][-7:], graph["isolated"]) for graph in kernel.report()["graphs"]] == [
        ("forward", True)
    ]
    kernel.run(MAGIC + "out.sum().backward()").check()
    assert [(graph["id"][-8:], graph["isolated"]) for graph in kernel.report()["graphs"]] == [
        ("backward", True)
    ]


def test_on_covers_every_cell_and_is_silent_for_one_that_compiles_nothing(kernel):
    kernel.run("%inductor_compile on --trial off").check()
    try:
        assert len(kernel.run(COMPILES).check().shown) == 1
        quiet = kernel.run("import logging\nlogging.getLogger('torch.x').warning('still seen')\n7").check()
        assert (quiet.shown, quiet.values, quiet.stream("stderr")) == ([], ["7"], "still seen\n")
        assert kernel.report()["options"]["trial"] == "off"
        assert len(kernel.run(MAGIC + COMPILES).check().shown) == 1
    finally:
        kernel.run("%inductor_compile off").check()
    assert kernel.run(COMPILES).check().shown == []


def test_status_and_restart(kernel):
    before = kernel.run("%inductor_compile status").check().stream("stdout")
    assert [line.split()[0] for line in before.splitlines()][1:6] == [
        "torch",
        "compiler",
        "triton",
        "worker",
        "widgets",
    ]
    assert "all available" in before
    kernel.run("%inductor_compile restart").check()
    after = kernel.run("%inductor_compile status").stream("stdout")
    assert before.partition("supervisor pid ")[2].split(",")[0] not in after
    assert "expected on" in kernel.run("%inductor_compile sideways").stream("stderr")


def test_config_sets_defaults_and_refuses_bad_ones(kernel):
    kernel.run("%config InductorMagics.timeout = 99.0").check()
    kernel.run("%config InductorMagics.timeout = -1.0")
    kernel.run(MAGIC + "pass").check()
    assert kernel.report()["options"]["timeout"] == 99
    kernel.run("%config InductorMagics.timeout = None").check()


def test_help_lists_the_options(kernel):
    (page,) = kernel.run("%%inductor_compile?").reply["payload"]
    assert all(
        option in page["data"]["text/plain"] for option in ("--isolation", "--fresh", "--logs", "--trial")
    )


def test_report_explains_an_exception_from_an_ordinary_cell(kernel):
    failed = kernel.run(FAILS)
    assert "the pass gave up" in kernel.run("%inductor_report").check().shown[0]
    failure = kernel.report()["failures"][0]
    assert failure["stage"] == "pass"
    assert (failure["locations"][0]["file"], failure["locations"][0]["line"]) == (f"In[{failed.count}]", 10)
    kernel.run(MAGIC + COMPILES).check()
    kernel.run("%inductor_report").check()
    assert kernel.report()["status"] == "ok"


def test_report_saves_and_loads(kernel, tmp_path):
    path = tmp_path / "my report.json"
    kernel.run(MAGIC + FAILS)
    kernel.run(f"%inductor_report --save '{path}'").check()
    assert "--force" in kernel.run(f"%inductor_report --save '{path}'").stream("stderr")
    kernel.run(f"%inductor_report --save '{path}' --force").check()
    assert "the pass gave up" in kernel.run(f"%inductor_report --load '{path}'").check().shown[0]
    path.write_text("[]")
    assert len(kernel.run(f"%inductor_report --load '{path}'").stream("stderr").splitlines()) == 1


def test_running_a_cell_again_closes_its_widget_and_keeps_its_code_for_the_diff(kernel):
    (opened,) = [
        one for one in kernel.run(MAGIC + COMPILES, "c").of("comm_open") if "_esm" in one["data"]["state"]
    ]
    again = kernel.run(MAGIC + COMPILES.replace("sin", "cos"), "c")
    assert opened["comm_id"] in [one["comm_id"] for one in again.of("comm_close")]
    assert any("sin" in previous["text"] for previous in kernel.report()["previous"])


def test_an_old_report_is_freed_at_once_though_its_widget_lives(kernel):
    kernel.run("import gc, weakref, ipy_inductor\ngc.disable()").check()
    kernel.run(MAGIC + COMPILES, "old").check()
    # A dict cannot be referred to weakly, so the record is given something that can.
    kernel.run("old = weakref.ref(ipy_inductor.last_report()._record.setdefault('tracer', set()))").check()
    closed = kernel.run(MAGIC + COMPILES, "new").check().of("comm_close")
    assert (closed, kernel.evaluate("[old() is None, gc.enable()][0]")) == ([], True)


def test_loading_imports_no_torch_and_unloading_undoes_everything():
    state = "[len(ip.input_transformers_cleanup), {k: len(v) for k, v in ip.events.callbacks.items()}, len(sys.meta_path), 'showtraceback' in vars(ip), 'inductor_compile' in ip.magics_manager.magics['cell'], len(psutil.Process().children(True))]"  # noqa: E501
    with Kernel() as kernel:
        kernel.run("import sys, psutil\nip = get_ipython()").check()
        before = kernel.evaluate(state)
        kernel.run("%load_ext ipy_inductor").check()
        kernel.run("%reload_ext ipy_inductor").check()
        kernel.run("%inductor_compile on").check()
        assert kernel.run("1").check().values == ["1"]
        assert not kernel.evaluate("'torch' in sys.modules")
        kernel.run("%unload_ext ipy_inductor").check()
        assert kernel.evaluate(state) == before


def test_terminal_ipython_gets_plain_text():
    script = f"%load_ext ipy_inductor\nget_ipython().run_cell({MAGIC + FAILS!r}, store_history=True);"
    run = subprocess.run([sys.executable, "-m", "IPython", "-c", script], capture_output=True, text=True)
    assert "A graph pass failed: ValueError: the pass gave up" in run.stdout
    assert 'raise ValueError("the pass gave up")' in run.stdout
    assert "<div" not in run.stdout
