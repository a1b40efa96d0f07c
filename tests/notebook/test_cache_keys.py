"""Plain torch and a captured cell share the disk cache."""

import pytest
from support.kernel import Kernel

COMPILE = "import torch\ntorch.compile(lambda x: x + {})(torch.ones(8))"
HITS = "torch._dynamo.utils.counters['inductor']['fxgraph_cache_hit']"


def test_loading_us_does_not_change_how_torch_pickles_its_keys(kernel):
    # A report before torch is imported loads the widget and all that it needs.
    kernel.run("%%inductor_compile\npass").check()
    kernel.run("import pickle, torch").check()
    assert kernel.evaluate("str(pickle.dumps(torch.contiguous_format, 4))").count("__mp_main__") == 0


@pytest.mark.slow
def test_each_hits_what_the_other_filled(tmp_path):
    variables = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    with Kernel(variables) as plain, Kernel(variables) as ours:
        ours.run("%load_ext ipy_inductor").check()
        plain.run(COMPILE.format(1)).check()
        for number in (1, 2):
            ours.run("%%inductor_compile\n" + COMPILE.format(number)).check()
        plain.run(COMPILE.format(2)).check()
        assert (plain.evaluate(HITS), ours.evaluate(HITS)) == (1, 1)
