import pytest
from render import samples

from ipy_inductor.render.text import render_text
from ipy_inductor.report.record import new_graph, new_record


def test_a_failure_gives_cause_line_and_advice_in_that_order():
    assert render_text(samples.build_failure()).split("\n") == [
        "✗ C++ compile failed: no match for operator=",
        "  trace ✓   aot ✓   pass ✓   lowering ✓   codegen ✓   build ✗   run"
        "      graph 0/0 forward, in a worker, 1.4 s",
        "",
        "  In[3], line 4, in bits",
        "      2   def bits(values):",
        "      3       values = values.abs()",
        "  →   4       _, exponent = torch.frexp(values)",
        "      5       return exponent",
        "  See also In[3], line 3, in bits (a guess)",
        "",
        "  Generated cpp_fused_0, line 300",
        "  →   300   tmp2 = frexp(tmp1);",
        "            error: no match for operator=",
        "",
        "  Try `cpp.simdlen = 1`; see https://pytorch.org/docs.",
        "  To debug inside the compiler with %debug, rerun with --isolation off.",
    ]


def test_a_clean_compile_is_one_line_that_says_where_each_graph_came_from():
    record = samples.success()
    assert render_text(record) == "✓ Compiled 1 graph in 1.4 s · in a worker"
    record["graphs"] += [{**new_graph("1/0"), "cached": True}, new_graph("2/0")]
    assert render_text(record).endswith(
        "3 graphs in 1.4 s · 1 in a worker · 1 in the kernel · 1 from the cache"
    )


def test_a_check_result_is_given_unless_the_headline_is_about_that_graph():
    for record, expected in ((samples.success(), True), (samples.build_failure(), False)):
        record["graphs"][0]["check"] = "Compared with eager."
        assert ("Graph 0/0 forward: Compared with eager." in render_text(record)) == expected


def test_why_nothing_compiled_is_said_once():
    record = new_record()
    record["notices"] = ["Already compiled: use --fresh."]
    assert render_text(record) == "○ Already compiled: use --fresh."


def test_remedies_are_printed_with_their_code():
    text = render_text(samples.fixed())
    for expected in ("Narrower vectors", "Slower loops.", "ran_workaround = (1,)", "smallest_case()"):
        assert expected in text


def test_a_search_that_found_nothing_says_what_it_tried():
    record = samples.fixed()
    record["failures"][0]["workarounds"] = []
    assert "Tried: No fusion: same error" in render_text(record)


def test_a_line_is_quoted_even_when_its_file_is_not_in_the_record():
    record = samples.build_failure()
    record["sources"] = {}
    assert "→   4   _, exponent = torch.frexp(values)" in render_text(record)


@pytest.mark.parametrize("change", [{"process": "kernel"}, {"kind": "crash"}])
def test_no_rerun_is_advised_where_it_would_show_nothing_or_kill_the_kernel(change):
    record = samples.build_failure()
    record["failures"][0].update(change)
    assert "--isolation" not in render_text(record)


def test_a_hint_keeps_its_lines():
    assert "  Suggested fixes:\n    1. torch._check(u0 >= 0)\n    2. torch" in render_text(samples.edited())


def test_a_fault_of_ours_gives_its_innermost_frame_only():
    assert render_text(samples.edited()).split("\n")[-4:] == [
        "  A fault in ipy_inductor, worth reporting to us: Linking code to lines",
        '      File "line_map.py", line 9, in inner_step',
        "      KeyError: 'buf0'",
        "  A report saved as .md has the whole traceback.",
    ]
