import errno
import json
import os

import pytest
from render import samples

from ipy_inductor.report import files
from ipy_inductor.report.files import ReportFileError, dumps, load, write_atomic


def opened(tmp_path, content):
    path = tmp_path / "report.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return load(path)


def changed(change):
    record = samples.build_failure()
    change(record)
    return record


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_saved_report_opens_whole(tmp_path, encoding, newline):
    record = samples.hostile()
    assert opened(tmp_path, dumps(record).replace("\n", newline).encode(encoding)) == record


def test_unknown_keys_are_kept(tmp_path):
    record = changed(lambda record: record["failures"][0].update(later={"a": [1]}))
    assert opened(tmp_path, record)["failures"][0]["later"] == {"a": [1]}


def test_an_infinite_option_is_saved_as_valid_json():
    text = dumps(changed(lambda record: record["options"].update(timeout=float("inf"))))
    assert json.loads(text, parse_constant=pytest.fail)["options"]["timeout"] == "inf"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is not a report"),
        (b"<!doctype html>", "only reports saved as .json"),
        (b"\x80\x04\x95pickle", "not text"),
        (dumps(samples.success()).encode()[:500], r"is damaged: .* at line \d+"),
        ([1, 2], "not an ipy_inductor report"),
        ({"cells": [], "nbformat": 4}, "not an ipy_inductor report"),
        ({"version": 3, "name": "another tool's file"}, "not an ipy_inductor report"),
        ({"version": 2, "failures": "changed"}, "format 2, newer .* upgrade"),
        (b"[" * 200_000, "more than 32 levels"),
        (changed(lambda r: r.update(extra=json.loads("[" * 40 + "]" * 40))), "more than 32 levels"),
        (changed(lambda r: r.update(version=1.0)), "version should be a whole number from 1, not 1.0"),
        (changed(lambda r: r.pop("logs")), "damaged: logs is missing"),
        (changed(lambda r: r["failures"][0].update(stage="x")), r"failures\[0\].stage should be one of"),
        (changed(lambda r: r["logs"][1].update(message=None)), r"logs\[1\].message should be text"),
        (changed(lambda r: r["warnings"][0].update(line=True)), "should be a whole number"),
        (changed(lambda r: r.update(seconds=float("nan"))), "seconds should be a number"),
        (changed(lambda r: r["sources"].update({"a\nb": 1})), r"sources\['a\\nb'\] should be text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_in_one_line_that_names_it(tmp_path, content, cause):
    with pytest.raises(ReportFileError, match=cause) as raised:
        opened(tmp_path, content)
    assert str(raised.value).startswith(str(tmp_path / "report.json"))
    assert "\n" not in str(raised.value)


def test_a_file_past_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_MEGABYTES", 1)
    with pytest.raises(ReportFileError, match="larger than 1 MB"):
        opened(tmp_path, dumps(samples.success()).encode() + b" " * 2**20)


@pytest.mark.parametrize(
    "content",
    [
        lambda n: "[" + "[]," * n + "0]",
        lambda n: "[" + "{}," * n + "0]",
        lambda n: "[" + '"\\\\",' * n + "0]",
        lambda n: "{" + "".join(f'"{key}":0,' for key in range(n)) + '"":0}',
    ],
    ids=["lists", "objects", "strings", "keys"],
)
def test_a_file_of_very_many_items_is_refused_before_it_is_parsed(tmp_path, monkeypatch, content):
    monkeypatch.setattr(files, "MAX_ITEMS", 1000)
    monkeypatch.setattr(json, "loads", pytest.fail)
    with pytest.raises(ReportFileError, match="more than 1,000 items"):
        opened(tmp_path, content(1100).encode())


@pytest.mark.parametrize("chunk", [7, 64, 1 << 20])
def test_brackets_inside_text_are_not_items(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(files, "MAX_ITEMS", 1000)
    monkeypatch.setattr(files, "_CHUNK_CHARS", chunk)
    record = changed(lambda record: record["sources"].update(code='"[{,\\"[],\\' * 2000))
    assert opened(tmp_path, record) == record


@pytest.mark.parametrize("hard_links", [True, False])
def test_writing_overwrites_only_when_forced(tmp_path, monkeypatch, hard_links):
    if not hard_links:
        monkeypatch.setattr(os, "link", failing(errno.EPERM))
    path = tmp_path / "report.md"
    write_atomic(path, "first")
    with pytest.raises(FileExistsError, match="--force"):
        write_atomic(path, "second")
    assert path.read_text() == "first"
    write_atomic(path, "third", force=True)
    assert path.read_text() == "third"
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    path = tmp_path / "report.md"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    with pytest.raises(OSError, match=r"report\.md"):
        write_atomic(path, "new", force=True)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_missing_folder_is_reported_with_the_name_that_was_asked_for(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"report\.md"):
        write_atomic(tmp_path / "absent" / "report.md", "text")


def failing(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


def test_a_version_1_file_from_a_real_failure_opens_whole():
    record = load(samples.VERSION_1)
    saved = json.loads(samples.VERSION_1.read_text())
    assert samples.holds(record, saved)
    assert record["own_faults"] == []
    assert record["failures"][0]["stage"] == "lowering"
