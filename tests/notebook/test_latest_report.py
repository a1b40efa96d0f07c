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
