"""Sample notebooks, split at `# %%`, and a workaround applied to one as a user would."""

import contextlib
import re
from pathlib import Path

from support import cases
from support.edits import edited
from support.kernel import Kernel


def cells_of(name):
    """Its cells, and its probe."""
    *cells, probe = re.split(
        r"(?m)^# %%.*\n", (cases.DATA / "cases" / "applied" / f"{name}.ipy").read_text()
    )[1:]
    return cells, probe


def speed_case(name):
    """The cell that sets it up, and the captured one."""
    return re.split(r"(?m)^# %%.*\n", (cases.DATA / "cases" / "speed" / f"{name}.ipy").read_text())[1:]


def in_eager(cell):
    return "import torch; torch.compiler.set_stance('force_eager')\n" + re.sub(
        r"\A%%inductor_compile.*\n", "", cell
    )


def first_subject(record):
    return (record["failures"] or record["findings"])[0]


def apply(kernel, workaround):
    """Write its edits to the files, and run its cells. Gives the result of the last."""
    for file in {edit["file"] for edit in workaround["edits"] if not edit["file"].startswith("In[")}:
        own = {"edits": [edit for edit in workaround["edits"] if edit["file"] == file]}
        Path(file).write_text(edited(Path(file).read_text(), own))
    return [kernel.run(cell).check() for cell in workaround["cells"]][-1]


@contextlib.contextmanager
def fresh_kernel(cwd=None):
    with Kernel(cwd=cwd) as kernel:
        kernel.run("%load_ext ipy_inductor").check()
        yield kernel
