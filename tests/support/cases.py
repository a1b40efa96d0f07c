"""The sample cells in tests/data/cases."""

import dataclasses
import importlib.metadata
import linecache
import re
import sys
import uuid
from pathlib import Path

import pytest

import ipy_inductor

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

DATA = Path(__file__).parents[1] / "data"
MARK = "  # <- culprit"
# What the report must say, by the name of the cell: for failing/, calls/, poor/ and planted/.
EXPECTED = tomllib.loads((DATA / "cases" / "expected.toml").read_text())
CALLS = tomllib.loads((DATA / "cases" / "calls.toml").read_text())
POOR = tomllib.loads((DATA / "cases" / "poor.toml").read_text())
REPORTS = tomllib.loads((DATA / "cases" / "reports.toml").read_text())
PLANTED = tomllib.loads((DATA / "cases" / "planted.toml").read_text())
# Small cells for each kind of failure, with their source among the keys.
KINDS = {
    name: cell
    for path in sorted((DATA / "cases" / "kinds").glob("*.toml"))
    for name, cell in tomllib.loads(path.read_text()).items()
}
WORKING = sorted(path.stem for path in (DATA / "cases" / "working").glob("*.py"))
TORCH = tuple(map(int, importlib.metadata.version("torch").split(".")[:2]))

# The first and the last release that were seen to have the fault, where that is not all of 2.11 to 2.16.
FAULTY_RELEASES = {
    "crash_second_derivative": ((2, 11), (2, 13)),
    "lower_cummin_empty": ((2, 11), (2, 13)),
    "wrapper_truth_value": ((2, 11), (2, 13)),
    "wrong_foreach_roll": ((2, 11), (2, 14)),
}
# These fail by their own doing, on any release.
_NO_BUG = ("pass_", "dynamo_", "crash_sigabrt_")


@dataclasses.dataclass
class Case:
    source: str  # without the marks
    marked: list  # their line numbers in `source`


def parse(text):
    marked = [number for number, line in enumerate(text.splitlines(), 1) if MARK in line]
    return Case(text.replace(MARK, ""), marked)


def load(name):
    if name in KINDS:
        return parse("import torch\nfrom torch import nn\n" + KINDS[name]["source"])
    return parse(next(DATA.rglob(f"{name}.py")).read_text())


def is_mended(name):
    first, last = FAULTY_RELEASES.get(name, ((2, 11), (2, 16)))
    return not (name in PLANTED or name.startswith(_NO_BUG) or first <= TORCH <= last)


def planted_for(name):
    wanted = expected(name)
    return next(
        planted
        for planted, has in PLANTED.items()
        if has["stages"][0] in wanted["stages"] and has.get("kind") == wanted.get("kind")
    )


def sample(name):
    """The case itself or, on a torch that has mended its fault, the planted fault of that stage and kind."""
    return planted_for(name) if is_mended(name) else name


def failing(*names):
    return list(dict.fromkeys(map(sample, names)))


def needs_bug(name):
    """For a test of what is particular to one fault. Any other test takes `sample(name)`."""
    return pytest.mark.skipif(is_mended(name), reason=f"this torch may not have the fault in {name}")


def execute(source, namespace=None):
    """Run source as a cell would be run: it has no file, only an entry in the line cache."""
    file = f"<ipython-input-0-{uuid.uuid4().hex[:12]}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    namespace = {"__name__": "__main__"} if namespace is None else namespace
    namespace["__cell__"] = file
    exec(compile(source, file, "exec"), namespace)
    return namespace


def captured(source, namespace=None, **options):
    """The record of running `source` in this process, and the exception that stopped it."""
    error = None
    try:
        with ipy_inductor.capture(**options) as report:
            execute(source, namespace)
    except Exception as raised:
        error = raised
    return report.to_dict(), error


def expected(name):
    return {**EXPECTED, **CALLS, **POOR, **PLANTED, **KINDS}[name]


def assert_as_expected(name, failure, marked):
    wanted = expected(name)
    assert failure["stage"] in wanted["stages"]
    assert re.fullmatch(wanted.get("kind", "exception"), failure["kind"])
    assert re.search(wanted["says"], failure["headline"])
    assert len(failure["headline"]) <= 200
    assert not re.search(r"…|\.\.\.", failure["headline"])
    assert re.search(wanted.get("hint", ""), "\n".join(failure["hints"]))
    among = wanted.get("among", 3 if failure["kind"] == "timeout" else 1)
    assert {location["line"] for location in failure["locations"][:among]} & set(marked)
