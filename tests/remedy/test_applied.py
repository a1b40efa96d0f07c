"""A proven workaround works in the notebook that the user has, keeps the meaning, and its search does no harm."""

import subprocess
import sys

import pytest
from support import cases, notebooks
from support.marks import slow_except

NEEDS_WORKAROUND = cases.tomllib.loads((cases.DATA / "cases" / "applied.toml").read_text())[
    "needs_workaround"
]
NAMES = sorted(path.stem for path in (cases.DATA / "cases" / "applied").glob("*.ipy"))


def printed_in_eager(cells, probe, folder):
    folder.mkdir()
    quiet = "import contextlib, io\nwith contextlib.redirect_stdout(io.StringIO()):\n"
    script = "".join(f"{quiet}    exec({notebooks.in_eager(cell)!r})\n" for cell in cells)
    script += f"{probe}\nimport os, sys; sys.stdout.flush(); os._exit(0)"
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", slow_except(NAMES, "trained_model_in_its_own_cell", "untaken_side_saves"))
def test_after_the_first_workaround_the_probe_prints_what_it_does_in_eager(name, tmp_path):
    cells, probe = notebooks.cells_of(name)
    (folder := tmp_path / "notebook").mkdir()
    with notebooks.fresh_kernel(folder) as kernel:
        for cell in cells:
            kernel.run(cell)
        kernel.run("%inductor_fix --budget 360").check()
        subject = notebooks.first_subject(kernel.report())
        assert subject["workarounds"] or name not in NEEDS_WORKAROUND, (
            subject["fix_note"],
            subject["attempts"],
        )
        for workaround in subject["workarounds"][:1]:
            assert workaround["replayed"] == "cell", subject["fix_note"]
            notebooks.apply(kernel, workaround)
        printed = kernel.run(probe).check().stream("stdout")
    assert printed == printed_in_eager(cells, probe, tmp_path / "eager")
