import copy
import hashlib
import json

import pytest
from render import samples

from ipy_inductor.report.redact import redact, redactor
from ipy_inductor.report.schema import validate


@pytest.fixture(autouse=True)
def home(monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, "/data/people/Ada L")


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ('File "/data/people/Ada L/m.py"', 'File "~/m.py"'),
        ("/home/grace/x.py and /Users/g.hopper/y.py", "~/x.py and ~/y.py"),
        ("g++ -I/home/grace/include -L/root/lib", "g++ -I~/include -L~/lib"),
        ("PATH=/bin:/home/grace/bin", "PATH=/bin:~/bin"),
        ("file:///home/grace/x", "file://~/x"),
        ("It is in /home/grace.", "It is in ~."),
        (r"C:\Users\grace\x.py", r"~\x.py"),
        (json.dumps("a\n/home/grace\nC:\\Users\\grace\\x"), json.dumps("a\n~\n~\\x")),
        ("/tmp/torchinductor_grace/ab/c.cpp", "/tmp/torchinductor_user/ab/c.cpp"),
    ],
)
def test_home_folders_are_redacted(text, redacted):
    assert redactor()(text) == redacted


@pytest.mark.parametrize(
    "text", ["https://example.org/home/page", "/data/people/Ada Lovelace/x", "/rootfs/x", "y = x/root"]
)
def test_other_text_is_left_alone(text):
    assert redactor()(text) == text


def test_a_home_at_the_top_of_the_file_system_redacts_no_slashes(monkeypatch):
    monkeypatch.setenv("HOME", "/")
    assert redactor()("/usr/lib / 2") == "/usr/lib / 2"


def test_both_paths_of_a_linked_home_are_redacted(monkeypatch, tmp_path):
    (tmp_path / "disk" / "ada").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "disk" / "ada")
    monkeypatch.setenv("HOME", str(tmp_path / "link"))
    assert redactor()(f"{tmp_path}/link/a.py {tmp_path.resolve()}/disk/ada/b.py") == "~/a.py ~/b.py"


def test_a_folder_named_after_the_user_loses_the_name(monkeypatch):
    monkeypatch.setenv("LOGNAME", "ada")
    text = "/scratch/ada/m.py /opt/adam/m.py /opt/ada.py"
    assert redactor()(text) == "/scratch/user/m.py /opt/adam/m.py /opt/ada.py"


def test_a_secret_that_is_one_of_the_records_own_words_leaves_it_valid(monkeypatch):
    monkeypatch.setenv("A_PASSWORD", "exception")
    record = samples.build_failure()
    record["logs"] = [samples.log("password exception refused")]
    record["environment"]["variables"]["TORCH_SECRET"] = "abc"
    redacted = redact(record)
    validate(redacted)
    assert redacted["logs"][0]["message"] == "password *** refused"
    assert redacted["environment"]["variables"] == {"TORCH_SECRET": "***"}


def test_sources_are_still_found_by_their_locations_and_the_original_is_untouched():
    record = samples.build_failure()
    record["sources"]["/home/grace/m.py"] = "text"
    record["failures"][0]["locations"][0]["file"] = "/home/grace/m.py"
    before = copy.deepcopy(record)
    redacted = redact(record)
    assert redacted["sources"][redacted["failures"][0]["locations"][0]["file"]] == "text"
    assert "grace" not in json.dumps(redacted)
    assert record == before


def test_a_trace_entry_gets_the_checksum_of_its_redacted_payload():
    def entry(payload):
        head = json.dumps({"artifact": {}, "has_payload": hashlib.md5(payload.encode()).hexdigest()})
        return f"V0101 00:00:00.000000 1 x.py:1] {head}" + "".join(f"\n\t{x}" for x in payload.split("\n"))

    record = samples.success()
    record["trace"] = [entry("\n# /home/grace/m.py\n\tindented\n")]
    assert redact(record)["trace"] == [entry("\n# ~/m.py\n\tindented\n")]
