"""From a failure to one graph, with the buttons alone, in the notebook that a user has."""

import pytest
from browser.harness import Notebook, button, serve
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

CLASS = """\
%load_ext ipy_inductor
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)

    def forward(self, x):
        y = self.layer(x)
        if y.sum() > 0:
            y = y * 2
        return y"""
TRAINED = """\
torch.manual_seed(0)
model, batch = Net(), torch.randn(8, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(5):
    optimizer.zero_grad()
    (model(batch) - 1).square().mean().backward()
    optimizer.step()
trained, expected = model.layer.weight.clone(), model(batch).detach()"""
CALL = """\
%%inductor_compile --trial off
with torch.no_grad():
    result = torch.compile(model, fullgraph=True)(batch)"""
FIX = "%inductor_fix --budget 280"
VERDICT = """\
import ipy_inductor
graphs = len(ipy_inductor.last_report().to_dict()["graphs"])
same = torch.equal(model.layer.weight, trained) and torch.allclose(result, expected, atol=1e-6)
print(f"cell {len(In) - 1}: {graphs} graph, same: {same}")"""


@pytest.fixture
def notebook(page, tmp_path):
    page.set_viewport_size({"width": 1300, "height": 4000})  # so that every cell is in the page
    with serve(tmp_path) as server:
        yield Notebook(page, server, server.write([CLASS, TRAINED, CALL, FIX, VERDICT]))


@pytest.mark.slow
def test_a_trained_model_gets_one_graph_and_keeps_its_weights_also_after_a_restart(page, notebook):
    notebook.run("class Net")
    notebook.run("manual_seed")
    expect(notebook.run("fullgraph=True").locator(".headline")).to_contain_text("branch")
    offer = notebook.run("%inductor_fix").locator(".workaround").first
    expect(offer).to_contain_text("Proven by running these cells.")
    expect(offer.locator(".added").last).to_contain_text("torch.where")
    button(offer, "Put in the notebook").click()
    expect(notebook.cells).to_have_count(6)
    sources = [cell.source for cell in notebook.save().cells]
    assert "Net()" not in sources.pop(2)
    assert sources == [CLASS, TRAINED, CALL, FIX, VERDICT]

    notebook.run("__code__")
    expect(notebook.run("fullgraph=True").locator(".ipy-inductor")).to_contain_text("Compiled 1 graph")
    expect(notebook.run("last_report")).to_contain_text("cell 7: 1 graph, same: True")

    page.locator('[data-command="notebook:restart-run-all"]:visible').click()
    page.get_by_role("button", name="Confirm Kernel Restart").click()
    expect(notebook.cell("last_report")).to_contain_text("cell 6: 1 graph, same: True", timeout=300_000)
    expect(notebook.cell("%inductor_fix")).to_contain_text("Nothing to fix")
