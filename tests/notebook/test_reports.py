"""What is said of the cells that were written after public bug reports, in a real kernel."""

import re

import pytest
from support import cases
from support.marks import slow_except

REPORTS = cases.REPORTS
# These fail by a fault of torch's, which other releases may not have.
FAULTS = {"flex_after_linear", "jagged_layer_norm", "export_pad_if_needed"}


@pytest.mark.parametrize(
    "name",
    slow_except([name for name, wanted in REPORTS.items() if "options" not in wanted], "wrapper_truth_value"),
)
def test_the_first_failure_or_finding_has_the_cause_and_the_users_line(kernel, name):
    wanted, case = REPORTS[name], cases.load(name)
    if cases.is_mended(name) or (name in FAULTS and cases.TORCH != (2, 13)):
        pytest.skip("this torch may not have the fault")
    if "transformers" in case.source:
        pytest.importorskip("transformers")
    kernel.run("import torch; torch._dynamo.reset()").check()
    result = kernel.run(f"%%inductor_compile\n{case.source}")
    report = kernel.report()
    first, *_ = *report["failures"], *report["findings"]
    said = "\n".join([first["headline"], *first["hints"]])
    assert re.search(wanted["says"], said)
    assert "never" not in wanted or not re.search(wanted["never"], said)
    lines = {one["line"] - 1 for one in first["locations"][:2] if one["file"] == f"In[{result.count}]"}
    assert lines & set(case.marked)
