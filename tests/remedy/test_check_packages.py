"""--check on AOTInductor's packages."""

import pytest
import torch

import ipy_inductor

pytestmark = pytest.mark.slow  # each builds a library

PACKAGE = """\
import torch

class Model(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).abs() + 1

def drop_abs(graph):
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.abs.default):
        node.target = torch.ops.aten.clone.default

torch.manual_seed(0)
program = torch.export.export({model}, (torch.randn(4, 3),), dynamic_shapes=({{0: torch.export.Dim("rows")}},))
with torch._inductor.config.patch(post_grad_custom_post_pass={wrong}):
    path = torch._inductor.aoti_compile_and_package(program)
served = torch._inductor.aoti_load_package(path)
results = [served(torch.randn(rows, 3)) for rows in (9, 9, 2)]
"""


def test_a_package_is_checked_in_its_own_cell_and_in_a_later_one(report_of):
    source = PACKAGE.format(model="(model := Model(3, 3))", wrong=None)
    first = report_of(source, check=True)
    assert (first.failures, len(first.namespace["results"])) == ([], 3)
    note = first.to_dict()["graphs"][0]["check"]
    assert note == "Matches eager in 1 output. Checked on 2 of the package's first 3 calls."

    def notices():
        with ipy_inductor.capture(check=True) as report:
            first.namespace["served"](torch.ones(5, 3))
        return " ".join(report.to_dict()["notices"])

    assert "Matches eager in 1 output" in notices()
    with torch.no_grad():
        first.namespace["model"].bias += 1
    assert "have other weights than the package" in notices()


def test_a_wrong_package_fails_the_check(report_of):
    (failure,) = report_of(PACKAGE.format(model="Model(3, 3)", wrong="drop_abs"), check=True).failures
    assert failure["kind"] == "mismatch"
    assert any("comes from AOTInductor" in hint for hint in failure["hints"])
