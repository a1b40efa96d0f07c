import faulthandler
import os
import shutil
import sys
import threading

import pytest
import torch
from support import cases

from ipy_inductor.diagnose.from_journal import Journalled, record_from_journal
from ipy_inductor.options import Options
from ipy_inductor.render.export import FORMATS
from ipy_inductor.report.files import load
from ipy_inductor.session import journal, sampler
from ipy_inductor.session.capture import Capture

HEADER = {"cells": {}, "cell": None, "options": {}}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.mark.parametrize(
    "source", sorted(cases.DATA.glob("released/*/journal.jsonl")), ids=lambda p: p.parent.name
)
def test_a_released_journal_opens_with_its_own_date(source):
    journal.folder().mkdir(parents=True)
    for suffix in (".jsonl", ".stack"):
        shutil.copy(source.with_suffix(suffix), journal.folder() / f"5417-1700000000000000000{suffix}")
    assert journal.take("another.ipynb") is None
    record, then = journal.take("model.ipynb"), load(source.with_name("recovered.json"))
    for key in ("headline", "stage", "graph"):
        assert record["failures"][0][key] == then["failures"][0][key]
    # The fixture's paths are of another machine, so only its cells are known here for the user's.
    in_cells = [one for one in record["failures"][0]["locations"] if one["file"].startswith("In[")]
    assert in_cells == then["failures"][0]["locations"]
    assert record["graphs"] == then["graphs"]
    assert record["created"] == "2023-11-14T22:13:20+00:00"
    assert all(FORMATS[extension](record) for extension in (".json", ".html", ".md"))
    assert journal.take("model.ipynb") is None


def test_a_dump_that_was_cut_short_takes_the_users_line_from_the_sample():
    inside = torch.nn.functional.__file__
    journalled = Journalled(
        entries=[("header", {**HEADER, "cells": {"/cell.py": ("In[1]", ["step()"], 0)}})],
        stack_dump=f'Fatal Python error: Aborted\n\nThread 0x1:\n  File "{inside}", line 9 in f\n',
        sample={"stack": [("/cell.py", 1, "<module>"), (inside, 5, "earlier")], "memory": 0},
        began=0,
        ended=1,
    )
    (failure,) = record_from_journal(journalled)["failures"]
    assert [frame["function"] for frame in failure["frames"]] == ["<module>", "f"]
    assert [(one["file"], one["line"], one["guess"]) for one in failure["locations"]] == [("In[1]", 1, True)]


def test_wherever_a_dump_ends_no_helpers_frame_passes_for_the_cells_and_the_hint_stays():
    generated = f"/cache/aa/c{'a' * 51}.py"
    helper = [(threading.__file__, "wait"), (sampler.__file__, "_run"), (threading.__file__, "_bootstrap")]
    garbled = [(", /lib/run.pytorch._C", "main")]
    cell = [(generated, "call"), ("/site-packages/torch/_inductor/output_code.py", "__call__")]
    cell.append(("/cell.py", "<module>"))
    dump = "Fatal Python error: Aborted\n"
    for thread in (helper, garbled + cell):
        dump += "\nThread 0x1:\n" + "".join(f'  File "{file}", line 1 in {name}\n' for file, name in thread)
    header = {**HEADER, "cells": {"/cell.py": ("In[1]", ["step()"], 0)}}
    entries = [("header", header), ("graph", {"id": 0})]
    sample = {"stack": [("/cell.py", 1, "<module>")], "memory": 0}
    for end in range(len(dump) + 1):
        (failure,) = record_from_journal(Journalled(entries, dump[:end], sample, 0, 1, "SIGABRT"))["failures"]
        assert {frame["function"] for frame in failure["frames"]} <= {name for _, name in cell}, dump[:end]
        assert [one["file"] for one in failure["locations"]] == ["In[1]"], dump[:end]
        assert "--trial always" in failure["hints"][0], dump[:end]
    assert [frame["function"] for frame in failure["frames"]] == ["<module>", "__call__", "call"]


@pytest.mark.parametrize("signal", [None, "SIGABRT", "SIGKILL"])
def test_a_death_without_a_dump_is_put_down_to_memory_only_if_it_may_be_a_kill(signal):
    entries = [("header", HEADER), ("stage", ("run", "kernel", None))]
    (failure,) = record_from_journal(Journalled(entries, "", None, 0, 1, signal))["failures"]
    hints = " ".join(failure["hints"])
    assert ("out-of-memory" in hints, "--trial always" in hints) == (signal != "SIGABRT", signal != "SIGKILL")


def test_the_journal_of_a_running_kernel_is_left_alone():
    live = journal.Journal("model.ipynb", HEADER.copy)
    live.open(HEADER)
    assert journal.take("model.ipynb") is None
    assert len(list(journal.folder().iterdir())) == 2
    live.close()


def test_a_cells_own_use_of_faulthandler_outlasts_its_journal():
    for disables in (False, True):
        opened = journal.Journal("model.ipynb", HEADER.copy)
        faulthandler.enable(sys.__stderr__)
        opened.open(HEADER)
        if disables:
            faulthandler.disable()
        opened.close()
        assert faulthandler.is_enabled() != disables
    faulthandler.enable(sys.__stderr__)


@pytest.mark.parametrize("when", ["opening", "writing"])
def test_a_disk_that_refuses_the_journal_costs_one_notice(tmp_path, when):
    if when == "writing" and not os.path.exists("/dev/full"):
        pytest.skip("needs /dev/full")
    if when == "opening":
        (tmp_path / "ipy_inductor").touch()
    refused = journal.Journal("model.ipynb", HEADER.copy)
    capture = Capture(Options(isolation="off"), journal=refused)
    refused.open(HEADER)
    if when == "writing":
        with open("/dev/full", "wb") as full:
            os.dup2(full.fileno(), refused._files[".jsonl"].fileno())
    capture.first_called()
    capture.stage_entered("trace", "kernel", None)
    capture.finish(None)
    record = capture.report.to_dict()
    cause = "No space left on device" if when == "writing" else "Not a directory"
    assert record["notices"][-1] == f"The journal is off: {journal.folder()} cannot be written ({cause})."
    assert record["own_faults"] == []
    assert not list(tmp_path.rglob("*.jsonl"))
