"""Which report the magics work on, and what they say when there is nothing to do."""

import pytest

FAILS = """import torch
def refuse(graph):
    raise ValueError({words!r})
with torch._inductor.config.patch(post_grad_custom_post_pass=refuse):
    torch.compile(lambda x: x.sin())(torch.ones(8))"""


@pytest.mark.parametrize("search", ["fix", "minimize"])
def test_with_nothing_to_search_for_run_all_goes_on(kernel, search):
    assert f"Nothing to {search}" in kernel.run(f"%inductor_{search}").check().stream("stdout")
    kernel.run("%%inductor_compile\n1").check()
    assert "has no failure" in kernel.run(f"%inductor_{search}").check().stream("stdout")


@pytest.mark.parametrize("typo", ["modle", "def (", "%inductor_reprot"])
def test_a_typo_does_not_hide_the_latest_failure(kernel, typo):
    assert not kernel.run("%%inductor_compile\n" + FAILS.format(words="the older one")).ok
    assert not kernel.run(FAILS.format(words="the newer one")).ok
    assert not kernel.run(typo).ok
    assert "the newer one" in kernel.run("%inductor_report").check().shown[0]
    assert kernel.report()["failures"][0]["graph"].endswith("/0")


@pytest.mark.parametrize(
    ("flag", "says"), [("--save", "Its folder does not exist"), ("--load", "No such file or directory")]
)
def test_a_missing_folder_is_named_in_words(kernel, tmp_path, flag, says):
    kernel.run("%%inductor_compile\n1").check()
    path = tmp_path / "missing" / "report.json"
    assert kernel.run(f"%inductor_report {flag} {path}").stream("stderr") == f"UsageError: {path}: {says}\n"


def test_a_search_shows_the_whole_report_only_if_that_is_not_on_screen(kernel):
    assert not kernel.run(FAILS.format(words="in an ordinary cell")).ok
    whole = kernel.run("%inductor_fix --budget 0.1", cell_id="first").check().shown[-1]
    news = kernel.run("%inductor_minimize --budget 0.1", cell_id="second").check().shown[0]
    assert "raise ValueError" in whole and "raises it" in whole
    assert news.startswith("For: ") and "Repro: The budget" in news
    assert "raise ValueError" not in news and "raises it" not in news


def test_a_search_that_its_button_began_says_once_that_it_was_interrupted(kernel):
    failed = kernel.run("%%inductor_compile\n" + FAILS.format(words="to be searched"))
    widget = next(
        one["comm_id"] for one in failed.of("comm_open") if "actions" in one["data"].get("state", {})
    )
    click = {"method": "custom", "content": {"type": "act", "action": "fix", "id": "1"}}
    message = kernel.client.session.msg("comm_msg", {"comm_id": widget, "data": click})
    kernel.client.shell_channel.send(message)
    states = []
    while not (states and states[-1].get("running") == ""):
        content = kernel.client.get_iopub_msg(timeout=300)["content"]
        state = content.get("data", {}).get("state", {})
        if state.get("progress") and not any(one.get("progress") for one in states):
            kernel.manager.interrupt_kernel()
        states.append(state)
    assert kernel.report()["failures"][0]["fix_note"].startswith("Interrupted")
    assert not any(state.get("error") for state in states)
