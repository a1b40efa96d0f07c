import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from ipy_inductor.bridge.shared_pool import pool

pytest.register_assert_rewrite("support")
from support.kernel import Kernel  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--spawn", action="store_true", help="spawn workers, as macOS and Windows must")


def pytest_configure(config):
    """Every run is strict, and starts with empty caches, which its parallel workers share."""
    os.environ["IPY_INDUCTOR_STRICT"] = "1"
    if config.getoption("spawn"):
        pool.fork = False
    if hasattr(config, "workerinput"):
        return
    folder = tempfile.mkdtemp(prefix="ipy-inductor-tests-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.join(folder, "inductor")
    os.environ["IPYTHONDIR"] = os.path.join(folder, "ipython")
    if config.getoption("spawn"):
        profile = Path(folder, "ipython", "profile_default")
        profile.mkdir(parents=True)
        (profile / "ipython_config.py").write_text("c.InductorMagics.start_method = 'spawn'")
    os.environ.setdefault("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
    os.environ.setdefault("PLAYWRIGHT_BROWSERS_PATH", _playwrights_default())
    os.environ["XDG_CACHE_HOME"] = os.path.join(folder, "cache")


def _playwrights_default():
    cache = "~/Library/Caches" if sys.platform == "darwin" else os.environ.get("XDG_CACHE_HOME", "~/.cache")
    return os.path.expanduser(f"{cache}/ms-playwright")


def pytest_collection_modifyitems(items):
    wanted = [item for item in items if item.get_closest_marker("cuda")]
    if wanted:
        import torch

        if not torch.cuda.is_available():
            for item in wanted:
                item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    yield
    if dynamo := sys.modules.get("torch._dynamo"):
        dynamo.reset()
        # On torch 2.11 a failed export leaves its hook behind, which Dynamo then cannot trace.
        sys.modules["torch.nn.modules.module"]._global_buffer_registration_hooks.clear()


@pytest.fixture(scope="module")
def kernel():
    """A real kernel with the extension loaded, shared by a module's tests."""
    with Kernel() as started:
        started.run("%load_ext ipy_inductor").check()
        yield started
