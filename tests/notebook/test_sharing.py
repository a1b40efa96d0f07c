"""What a real kernel's report gives away, and what it must not."""

import base64
import gzip
import re
import subprocess
import sys

import pytest
from support.kernel import Kernel

LAYERS = "def activate(x):\n    return x.cos() + 6\n"
CELLS = [
    "%load_ext ipy_inductor\nimport torch\nfrom layers import activate",
    "salaries = [1, 2, 3]",
    "import os\ndef bad_pass(graph):\n"
    "    raise ValueError('refused ' + os.environ.get('TRITON_API_TOKEN', 'nobody'))",
    "torch._inductor.config.post_grad_custom_post_pass = bad_pass",
    "x = torch.ones(8)",
]


def saved(kernel, path):
    """With what a page holds packed."""
    kernel.run(f"%inductor_report --save {path}").check()
    text = path.read_text()
    packed = re.findall(r'"(H4sI[^"]+)"', text)
    return text + "".join(gzip.decompress(base64.b64decode(one)).decode() for one in packed)


def test_a_bug_report_runs_on_its_own_and_no_format_has_a_secret_or_the_home(tmp_path):
    real = tmp_path / "disk" / "lovelace"
    real.mkdir(parents=True)
    (tmp_path / "link").symlink_to(real)
    (real / "layers.py").write_text(LAYERS)
    variables = {
        "HOME": str(tmp_path / "link"),
        "TRITON_API_TOKEN": "swordfish",
        "TORCHINDUCTOR_REDIS_URL": "redis://ada:sesame42@cache.invalid/0",
    }
    with Kernel(env=variables, cwd=real) as kernel:
        for cell in CELLS:
            kernel.run(cell).check()
        failed = kernel.run("%%inductor_compile --isolation off\ntorch.compile(activate)(x)")
        assert "sesame42" not in str([one["data"] for one in failed.of("display_data")])
        assert "sesame42" in str(kernel.report()["trace"])
        for suffix in ("json", "html", "md", "log"):
            text = saved(kernel, tmp_path / f"report.{suffix}")
            assert not re.findall("swordfish|sesame42|lovelace", text), suffix

    file, *cells = re.findall(r"(?s)```python\n(.*?)\n```", (tmp_path / "report.md").read_text())
    assert file == f"# File: ~/layers.py\n{LAYERS.rstrip()}"
    assert re.findall(r"# Earlier cell: In\[(\d)\]", "".join(cells)) == ["1", "3", "4", "5"]
    (tmp_path / "layers.py").write_text(file)
    run = subprocess.run(
        [sys.executable, "-c", "\n".join(cells)], cwd=tmp_path, capture_output=True, text=True
    )
    assert "ValueError: refused ***" in run.stderr  # a token's default value is a secret too


GUARDED = """%%inductor_compile --isolation off
import secrets, torch
api_key: str = (
    "swordfish-typed"
)
@torch.compile
def scale(x, password):
    return x.view(-1) if password != api_key else x
for _ in range(3):
    scale(torch.ones(2), "sword" + "fish" + secrets.token_hex(60))"""


@pytest.mark.slow
def test_no_format_has_a_secret_of_the_code_or_of_a_guard(kernel, tmp_path):
    kernel.run(GUARDED).check()
    assert "swordfish" in kernel.report()["findings"][0]["detail"]
    for suffix in ("json", "html", "md", "log"):
        assert "swordfish" not in saved(kernel, tmp_path / f"report.{suffix}"), suffix
