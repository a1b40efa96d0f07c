import dataclasses

import pytest
from render import samples

from ipy_inductor.notebook.arguments import parse_options
from ipy_inductor.options import Options
from ipy_inductor.render.rerun import rerun_source

CONFIGURED = Options(check=True, fresh=True, trial="off")


@pytest.mark.parametrize(
    ("line", "defaults", "expected"),
    [
        ("", Options(), "--isolation off"),
        ("--isolation=require --fresh", Options(), "--isolation off --fresh"),
        ("--check --rtol 0.1", Options(), "--isolation off --no-check"),
        ("--check-every 5", Options(), "--isolation off --no-check"),
        ("--timeout 5  # why --check?", Options(), "--isolation off --timeout 5 # why --check?"),
        ("--logs -dynamo", Options(), "--isolation off --logs -dynamo"),
        ("--logs 'dynamo, aot'", Options(), "--isolation off --logs 'dynamo, aot'"),
        ("", CONFIGURED, "--isolation off --trial off --fresh --no-check"),
        (
            "--no-check --no-fresh --trial first",
            CONFIGURED,
            "--isolation off --trial first --no-fresh --no-check",
        ),
    ],
)
def test_the_rerun_parses_to_the_same_options_without_a_worker(line, defaults, expected):
    options = parse_options(line, defaults)
    record = samples.build_failure()
    record["options"] = dataclasses.asdict(options)
    record["sources"]["In[3]"] = f"%%inductor_compile {line}\nf(x)\n"
    assert rerun_source(record) == f"%%inductor_compile {expected}\nf(x)"
    unchecked = options.given(isolation="off", check=False, rtol=None, atol=None)
    assert parse_options(expected, defaults) == unchecked


def test_a_cell_captured_without_the_magic_gets_it():
    record = samples.build_failure()
    record["sources"]["In[3]"] = "f(x)  # once\n"
    assert rerun_source(record) == "%%inductor_compile --isolation off --fresh\nf(x)  # once"
