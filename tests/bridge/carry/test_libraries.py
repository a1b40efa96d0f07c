"""A package outside `site-packages` arrives as the kernel has it, whether it goes by name or by value."""

import importlib.util
import os
import pathlib
import shutil
import subprocess
import sys

import pytest
from support.cases import execute
from support.copies import result_in_worker

from ipy_inductor.bridge.shared_pool import pool

FILES = {
    "__init__.py": "from . import layers, settings\nfrom .layers import Layer",
    "settings.py": "SCALE, TABLE = 2, {}\ndef unused():\n    return 'there'",
    "layers.py": """
class Layer:
    shift = 0
    def apply(self, x):
        from .settings import SCALE, TABLE
        return x * SCALE + TABLE["bias"] + self.shift + self.extra()
    def extra(self):
        return 0
""",
}
CELL = """
import shelf
shelf.settings.SCALE, shelf.settings.TABLE["bias"], shelf.Layer.shift = 5, 10, 100
shelf.Layer.extra = lambda self: 1000
layer = shelf.Layer()
del shelf
"""
SOURCE = """
import sys
result = layer.apply(1), hasattr(sys.modules["she" "lf.set" "tings"], "un" "used")
"""


@pytest.mark.parametrize(
    ("has_distribution", "is_edited", "is_imported"),
    [(True, False, True), (True, True, False), pytest.param(False, False, False, marks=pytest.mark.slow)],
)
def test_a_package_arrives_as_it_is_in_the_kernel(
    tmp_path, monkeypatch, has_distribution, is_edited, is_imported
):
    (tmp_path / "shelf").mkdir()
    for name, text in FILES.items():
        (tmp_path / "shelf" / name).write_text(text)
    if has_distribution:
        (tmp_path / "shelf-1.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    try:
        namespace = execute(CELL)
        if is_edited:
            (tmp_path / "shelf" / "layers.py").write_text(FILES["layers.py"].replace("x * SCALE", "-x"))
        assert result_in_worker(SOURCE, namespace) == (1115, is_imported)
    finally:
        for name in ("shelf", "shelf.layers", "shelf.settings"):
            del sys.modules[name]


@pytest.mark.slow
def test_peft_on_the_path(tmp_path):
    shutil.copytree(importlib.util.find_spec("peft").submodule_search_locations[0], tmp_path / "peft")
    script = f"""
import peft, torch, transformers
from support.copies import result_in_worker
assert peft.__file__.startswith({str(tmp_path)!r})
model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2, vocab_size=9))
model, tokens = peft.get_peft_model(model, peft.LoraConfig(init_lora_weights=False)).eval(), torch.arange(4)[None]
found = result_in_worker("result = model(tokens).logits.detach()", dict(model=model, tokens=tokens))
torch.testing.assert_close(found, model(tokens).logits)
"""
    tests = pathlib.Path(__file__).parents[2]
    path = os.pathsep.join(map(str, (tmp_path, tests, tests.parent)))
    subprocess.run([sys.executable, "-c", script], env={**os.environ, "PYTHONPATH": path}, check=True)


@pytest.mark.skipif(not pool.fork, reason="a spawned worker imports for itself")
def test_the_workers_of_a_search_share_their_imports_and_no_other_job_has_them():
    # The source names no module, or it would be imported for that reason.
    source = "import os, sys\nresult = os.getppid(), any(name[:7] == 'hypothe' for name in sys.modules)"
    namespace = execute("from hypothesis import given")
    first, second, plain = (result_in_worker(source, names) for names in (namespace, namespace, {}))
    assert first == second
    assert (first[0] != plain[0], first[1], plain[1]) == (True, True, False)
