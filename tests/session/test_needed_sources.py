import importlib
import sys

import pytest
from render import samples

from ipy_inductor.report.record import new_failure, new_record
from ipy_inductor.session import needed_sources


def needed(*cells):
    """The last one fails."""
    record = new_record()
    record["failures"], record["cell"] = [new_failure("run", "exception", "It failed")], f"In[{len(cells)}]"
    needed_sources.add_to(record, dict(enumerate(cells, 1)))
    return record["needed_sources"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["a = 1", "private = 2", "b = a + 1", "f(b)"], [1, 3]),
        (["x = 1", "x = 2", "f(x)"], [2]),
        (["x = 1", "x = x + 1", "x += 1", "f(x)"], [1, 2, 3]),
        (["x = 1", "x = 2\nf(x)"], []),
        (["def f(x): return helper(x)", "x = 1", "def helper(y): return y", "f(1)"], [1, 3]),
        (["class A: pass", "class B(A):\n  def go(self): return n", "n = 1", "B()"], [1, 2, 3]),
        (["m = M()", "m.eval()", "m.summary()", "m.layers[0].p = 0", "print(m)", "m(1)"], [1, 2, 4]),
        (["i = 1", "e = 2", "[i for i in range(3)]\nfor e in (): f(e)"], []),
        (["import torch", "import torch\nprivate = load()", "torch.ones(1)"], [1]),
        (["import torch", "import torch\nx = torch.ones(1)", "torch.sin(x)"], [2]),
        (
            ["import torch._inductor.config as c", "c.freezing = True", "%env A=1", "import torch\nf()"],
            [1, 2, 3],
        ),
        (["import torch", "@torch.library.custom_op('a::b')\ndef b(): ...", "torch.ops.a.b()"], [1, 2]),
        (["from math import *", "sqrt(2)"], [1]),
        (
            [
                "%%time\n!ls\nx = await g()",
                "%time y = 1",
                "%%bash\nx=1",
                "x = (",
                "%%inductor_compile\nx + y",
            ],
            [1, 2],
        ),
        (["x = 1", "y = x", "x = 1", "f(y)", "f(y)"], [2, 3]),
    ],
)
def test_the_cells_that_a_cell_needs(cells, expected):
    assert list(needed(*cells)) == [f"In[{number}]" for number in expected]


def test_the_users_files_are_followed_through_their_imports(tmp_path, monkeypatch):
    files = {"__init__": "", "net": "import json\nfrom . import act", "act": "SLOPE = 1", "unused": "A = 1"}
    (tmp_path / "zoo").mkdir()
    for name, text in files.items():
        (tmp_path / "zoo" / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("zoo", "zoo.act", "zoo.net", "zoo.unused"):
        monkeypatch.setitem(sys.modules, name, None)  # so that it is removed afterwards
        del sys.modules[name]
        importlib.import_module(name)
    assert needed("import zoo.unused as unused", "from zoo.net import act", "act.SLOPE") == {
        str(tmp_path / "zoo" / "net.py"): files["net"],
        str(tmp_path / "zoo" / "act.py"): files["act"],
        "In[2]": "from zoo.net import act",
    }


def test_a_passing_cell_reads_nothing(monkeypatch):
    monkeypatch.setattr(needed_sources, "_history", pytest.fail)
    record = samples.success()
    needed_sources.add_to(record)
    assert record["needed_sources"] == {}
