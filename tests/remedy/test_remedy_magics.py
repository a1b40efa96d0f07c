"""The remedies in a real kernel."""

import pytest
from support import cases

HANGS_AFTER_ONCE = """\
%%inductor_compile
import os, time, torch

def stubborn(graph):
    if os.path.exists({marker!r}):
        time.sleep(1000)
    os.mkdir({marker!r})
    raise ValueError("no")

with torch._inductor.config.patch(post_grad_custom_post_pass=stubborn):
    torch.compile(lambda x: x.cos())(torch.randn(8))
"""


def buttons(result):
    states = [content["data"].get("state", {}) for content in result.of("comm_open")]
    return next(state["actions"] for state in states if "actions" in state)


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("%inductor_fix --budget 0", "above 0"),
        ("%inductor_minimize --budget soon", "invalid float"),
        ("%inductor_fix --with-data", "unrecognized"),
    ],
)
def test_misuse_gets_one_line(kernel, line, says):
    kernel.run("%%inductor_compile\n1").check()
    result = kernel.run(line)
    assert not result.ok
    assert says in result.stream("stderr")


def test_a_failure_in_dynamo_has_buttons(kernel):
    assert "fix" in buttons(kernel.run(f"%%inductor_compile\n{cases.load('dynamo_branch_on_value').source}"))


ORDINARY = """

import torch

def scale(x):
    if x.requires_grad != torch.is_grad_enabled():
        raise ValueError("not the mode of the call")
    if x.sum() > 0:  # mostly
        x = x * 2
    return x

with torch.no_grad():
    torch.compile(scale, fullgraph=True)(torch.ones(3))
"""


def test_after_an_ordinary_cell_the_call_is_fixed_in_its_mode_and_edits_count_the_editors_lines(kernel):
    failed = kernel.run(ORDINARY)
    assert not failed.ok
    assert "torch.where" in kernel.run("%inductor_fix").check().shown[-1]
    (edit,) = kernel.report()["failures"][0]["workarounds"][0]["edits"]
    text = "    # mostly\n    x = torch.where(x.sum() > 0, x * 2, x)"
    assert edit == {"file": f"In[{failed.count}]", "start": 8, "end": 9, "text": text}


@pytest.mark.slow
@cases.needs_bug("cpp_frexp_double")
@pytest.mark.parametrize("name", ["cpp_frexp_double", "cpp_in_checkpointed_backward"])
def test_after_an_ordinary_cell_a_build_error_has_its_line_its_code_and_a_workaround(kernel, name):
    case = cases.load(name)
    assert not kernel.run(case.source).ok
    kernel.run("%inductor_report").check()
    record = kernel.report()
    assert record["failures"][0]["locations"][0]["line"] in case.marked
    assert "cpp" in [artifact["language"] for artifact in record["graphs"][0]["artifacts"]]
    kernel.run("%inductor_fix --budget 300").check()
    assert "aten.frexp" in kernel.report()["failures"][0]["workarounds"][0]["code"]


def test_budget_and_interrupt_each_end_a_search_that_hangs(kernel, tmp_path):
    result = kernel.run(HANGS_AFTER_ONCE.format(marker=str(tmp_path / "seen")))
    assert buttons(result) == ["fix", "minimize", "minimize_with_data"]
    assert "ran out" in kernel.run("%inductor_minimize --budget 2").check().shown[-1]

    interrupted = []

    def interrupt_once(kind, content):
        if "reproducing" in content.get("data", {}).get("text/plain", "") and not interrupted:
            interrupted.append(kernel.manager.interrupt_kernel())

    result = kernel.run("%inductor_fix --budget 1000", on_message=interrupt_once)
    assert result.reply["ename"] == "KeyboardInterrupt"
    assert kernel.report()["failures"][0]["fix_note"].startswith("Interrupted")


def test_the_check_button_checks(kernel):
    result = kernel.run(
        "%%inductor_compile\nimport torch\nx = torch.ones(8)\ntorch.compile(lambda x: x.sin())(x)"
    )
    assert "check" in buttons(result)
    widget = next(
        one["comm_id"] for one in result.of("comm_open") if "actions" in one["data"].get("state", {})
    )
    click = {"method": "custom", "content": {"type": "act", "action": "check", "id": "1"}}
    kernel.client.shell_channel.send(
        kernel.client.session.msg("comm_msg", {"comm_id": widget, "data": click})
    )
    assert kernel.report()["graphs"][0]["check"].startswith("Matches eager in 1 output.")


# Last, since the workaround stays in the kernel.
@cases.needs_bug("wrong_foreach_roll")
def test_from_a_wrong_result_to_a_right_one_in_the_same_kernel(kernel):
    cell = f"%%inductor_compile --check\n{cases.load('wrong_foreach_roll').source}"
    failed = kernel.run(cell, cell_id="work")
    assert failed.reply["ename"] == "ResultMismatch"
    first_report = failed.of("display_data")[-1]["transient"]["display_id"]

    found = kernel.run("%inductor_fix --budget 300").check()
    assert "Workaround: " in found.shown[-1]
    updates = {one["transient"]["display_id"]: one["data"] for one in found.of("update_display_data")}
    assert "Workaround: " in updates[first_report]["text/plain"]
    assert "disagrees with eager in a fresh process" in " ".join(
        " ".join(kernel.run("%inductor_minimize --budget 300").check().shown).split()
    )

    kernel.run(kernel.report()["failures"][0]["workarounds"][0]["code"]).check()
    assert "match: True" in kernel.run(cell, cell_id="work").check().stream("stdout")
    (graph,) = kernel.report()["graphs"]
    assert graph["isolated"] and graph["check"].startswith("Matches eager")
