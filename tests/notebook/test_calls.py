"""Failures of whole calls in a real kernel: in Dynamo, AOTAutograd, export, a backward, a packaged model."""

import re

import pytest
from support import cases
from support.marks import slow_except

from ipy_inductor.diagnose import messages

# One of each kind. The others, and all that need transformers or AOTInductor's builds, are slow.
QUICK = {
    "trace_lstm", "trace_legacy_variable", "dynamo_marked_dim_specialized", "export_guard_on_item",
    "export_size_specialized", "aot_inplace_after_sigmoid", "aot_gradient_penalty", "run_custom_op_fake_strides",
    "wrong_width", "embedding_later_call", "hang_python_loop", "op_without_backward", "compiled_state_dict",
    "raised_after_a_break", "export_user_raises",
}  # fmt: skip
CELLS = {**cases.CALLS, **cases.KINDS}


PACKAGED = """%%inductor_compile
import torch
class LookUp(torch.nn.Module):
    def forward(self, table, rows):
        torch._assert_async(table.sum() > 0, "negative table")
        return table[rows]
ones = torch.ones(3, dtype=torch.int64)
program = torch.export.export(LookUp(), (ones, ones + 1))
package = torch._inductor.aoti_compile_and_package(program, inductor_configs={"assert_indirect_indexing": False})
served = torch._inductor.aoti_load_package(package)
"""


def run(kernel, name):
    case = cases.load(name)
    if "transformers" in case.source:
        pytest.importorskip("transformers")
    kernel.run("import torch; torch._dynamo.reset()").check()
    return case, kernel.run(f"%%inductor_compile {CELLS[name].get('options', '')}\n{case.source}")


@pytest.mark.parametrize(
    "name",
    slow_except(
        [name for name, cell in CELLS.items() if cell.get("kind") != "mismatch" and "raises" not in cell],
        *QUICK,
    ),
)
def test_the_report_names_the_cause_the_line_and_all_of_torchs_advice(kernel, name):
    case, result = run(kernel, name)
    failure = kernel.report()["failures"][0]
    assert not result.ok
    cases.assert_as_expected(name, failure, [line + 1 for line in case.marked])
    assert failure["locations"][0]["file"] == f"In[{result.count}]"
    assert len((result.traceback + result.stream("stdout") + result.stream("stderr")).splitlines()) <= 30

    first_screen = " ".join(result.shown[-1].split())
    if failure["stage"] != "build":
        hints = re.findall(r"^  Hint: (.*)", failure["message"], re.MULTILINE)
        fixes = map(messages.readable, messages.suggested_fixes(failure["message"]))
        for advice in (*hints, *fixes, *messages.links(failure["message"])):
            assert " ".join(advice.split()) in first_screen
    if "fault is in your code" in first_screen:
        assert "bug in torch" not in first_screen


@pytest.mark.parametrize(
    "name", slow_except([name for name, cell in CELLS.items() if "raises" in cell], *QUICK)
)
def test_an_exception_of_the_users_own_stays_ordinary(kernel, name):
    _, result = run(kernel, name)
    assert result.reply["ename"] == CELLS[name]["raises"]
    assert kernel.report()["failures"] == []
    assert "%inductor_report" not in result.traceback


@pytest.mark.parametrize("name", ["aot_inplace_after_sigmoid", "dynamo_marked_dim_specialized"])
def test_the_line_is_found_after_an_ordinary_cell_too(kernel, name):
    case = cases.load(name)
    kernel.run("import torch; torch._dynamo.reset()").check()
    assert not kernel.run(case.source).ok
    kernel.run("%inductor_report").check()
    cases.assert_as_expected(name, kernel.report()["failures"][0], case.marked)


def test_in_a_library_the_users_call_comes_first_then_its_line_and_the_submodule(kernel, tmp_path):
    installed = tmp_path / "site-packages"
    installed.mkdir()
    (installed / "gates.py").write_text(
        "import torch\nclass Gate(torch.nn.Module):\n    def forward(self, x):\n        return x if x.sum() > 0 else -x"
    )
    kernel.run(f"import sys, torch\nsys.path.append({str(installed)!r})\nfrom gates import Gate").check()
    model = "torch.nn.Sequential(torch.nn.Identity(), torch.nn.Sequential(Gate()))"
    for call in (
        "torch.compile({}, fullgraph=True)(torch.ones(2))",
        "torch.export.export({}, (torch.ones(2),))",
    ):
        result = kernel.run(f"%%inductor_compile\n{call.format(model)}")
        failure = kernel.report()["failures"][0]
        places = [(one["file"], one["line"]) for one in failure["locations"]]
        assert places[:2] == [(f"In[{result.count}]", 2), (str(installed / "gates.py"), 4)]
        assert re.search(r"`x\.sum\(\) > 0`.*the Gate `Sequential\[1\]\[0\]`", failure["headline"])


def test_exports_partial_graph_goes_to_the_report_and_stays_on_the_exception(kernel):
    _, result = run(kernel, "export_guard_on_item")
    assert result.stream("stderr") == ""
    assert any("def forward" in log["message"] for log in kernel.report()["logs"])
    assert "def forward" in kernel.evaluate("__import__('sys').last_value.partial_fx_graph")


@pytest.mark.slow
def test_a_packaged_model_is_tried_for_each_new_layout_and_a_crash_costs_no_variable(kernel):
    kernel.run(PACKAGED).check()
    for _ in range(2):
        assert kernel.run("%%inductor_compile\nserved(ones, ones << 40)").reply["ename"] == "CompileCrash"
        assert kernel.report()["failures"][0]["signal"] == "SIGSEGV"
    assert kernel.run("%%inductor_compile\nserved(-ones, ones)").reply["ename"] == "RuntimeError"
    assert "negative table" in kernel.report()["failures"][0]["headline"]
    assert kernel.run("%%inductor_compile\nserved(ones * 2, ones).tolist()").check().values == ["[2, 2, 2]"]

    assert not kernel.run("%%inductor_compile\nserved(ones[:1], ones)").ok
    assert "size 3 in dimension 0 of input 0, but got size 1" in kernel.report()["failures"][0]["headline"]
    kernel.run("%%inductor_compile\nserved(ones.repeat(2), ones)").check()
    assert "may give wrong results" in " ".join(kernel.report()["notices"])

    kernel.run("elsewhere = torch._inductor.aoti_load_package(package)").check()
    kernel.run("%%inductor_compile\nelsewhere(ones, ones)").check()
    assert "not loaded in a captured cell" in " ".join(kernel.report()["notices"])
