"""The parsers, on real output and on any text at all."""

import os
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ipy_inductor.diagnose import compilers, generated, remarks, stacks
from ipy_inductor.diagnose.evidence import Evidence, Raised
from ipy_inductor.diagnose.failure import diagnose
from ipy_inductor.diagnose.locations import Sources

GENERATED = f"ab/cab{'a' * 49}.main.cpp"
PIECES = [
    "\n", ":", " ", "  ", "^", "12", "9" * 30, "error", "warning: ", "note: ", "at 3:4:", "ptxas ", ", line 5; ", "'''",
    f"/tmp/{GENERATED}", 'File "', '", line 7, in f', "Traceback (most recent call last):", "Thread 0x1", "[", '"', "]",
    "\x1b[31m", "\0", "  target: ", "  args[0]: ", "Explanation: ", "Hint: ", "k = async_compile.triton(", "what():  ",
    "\nOutput:\n", "Name=k", "Original traceback:", "  # a.py:1 in f", "Graph break in user code at ", 'loc("',
]  # fmt: skip
TEXT = st.lists(st.sampled_from(PIECES) | st.text(max_size=8), max_size=40).map("".join)
TYPES = [
    "CppCompileError",
    "CompilationError",
    "SubprocException",
    "LoweringException",
    "AssertionError",
    "PTXASError",
]


@given(TEXT)
def test_no_text_makes_a_parser_raise(text):
    diagnostics, folded = compilers.parse_cpp(text)
    for found in (diagnostics, compilers.parse_backend(text)):
        severities = [one["severity"] for one in found]
        assert severities == sorted(severities)
    assert len(diagnostics) + folded <= text.count("\n") + 1
    compilers.parse_triton(text), stacks.parse_remote(text, "pool"), stacks.parse_fault_dump(text, bool)
    list(generated.kernels_in(text)), generated.operators_in(text)
    remarks.graph_break(text, Sources()), remarks.recompile([text], Sources())


@given(
    st.sampled_from(TYPES),
    TEXT,
    TEXT,
    st.sampled_from(["trace", "lowering", "build", "run"]),
    st.sampled_from(["exception", "crash", "timeout"]),
)
def test_any_evidence_gives_a_headline_of_one_short_line(kind, message, stderr, stage, how):
    headline = diagnose(
        Evidence(how, stage, [Raised(kind, message, [], "raised")], stderr=stderr), Sources()
    )["headline"]
    assert 0 < len(headline) <= 200
    assert len(headline.splitlines()) == 1


@given(
    st.lists(
        st.tuples(st.sampled_from(["error", "fatal error", "warning"]), st.booleans(), st.integers(1, 9999))
    )
)
def test_every_diagnostic_is_kept_or_counted(entries):
    lines = [
        f"{f'/tmp/{GENERATED}' if ours else '/usr/include/x.h'}:{line}:2: {severity}: text"
        for severity, ours, line in entries
    ]
    diagnostics, folded = compilers.parse_cpp("\n".join(lines))
    assert [one["line"] for one in diagnostics if one["severity"] == "error"] == [
        n for s, _, n in entries if "error" in s
    ]
    assert folded == sum(severity == "warning" and not ours for severity, ours, _ in entries)


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_real_compilers(compiler, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    (tmp_path / "ab").mkdir()
    (tmp_path / "lib.h").write_text(
        "inline void old() { int unused; }\ntemplate <class T> void twice(T x) { x.missing(); }\n"
    )
    (tmp_path / GENERATED).write_text(
        '#include "../lib.h"\nvoid f() {\n  undeclared = 1;\n}\nvoid g() {\n  twice(1);\n}\n'
    )
    command = [compiler, "-Wall", "-fsyntax-only", "-fdiagnostics-color=always", str(tmp_path / GENERATED)]
    output = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "LC_ALL": "C"}).stderr
    (direct, in_template), folded = compilers.parse_cpp(output)
    assert (direct["severity"], direct["line"], direct["column"], folded) == ("error", 3, 3, 1)
    assert (in_template["file"].endswith("lib.h"), compilers.generated_place(in_template)[1]) == (True, 6)


@pytest.mark.parametrize(
    ("warning", "error", "note"),
    [
        ("Warnung:", "Fehler:", "Anmerkung:"),
        ("attention\xa0:", "erreur\xa0:", "note\xa0:"),
        ("предупреждение:", "ошибка:", "замечание:"),
        ("警告\uff1a", "错误\uff1a", "附注\uff1a"),
        ("警告:", "エラー:", "備考:"),
        ("rabhadh:", "mearachd:", "nota:"),
    ],
)
def test_any_locale(warning, error, note):
    output = f"/usr/x.h:1:2: {warning} a [-Wunused]\n/tmp/{GENERATED}:3:4: {error} b\n/usr/x.h:5:6: {note} c"
    (diagnostic,), folded = compilers.parse_cpp(output)
    assert (diagnostic["severity"], diagnostic["message"], len(diagnostic["notes"]), folded) == (
        "error",
        "b",
        1,
        1,
    )


def test_the_linker_and_the_driver():
    output = "/usr/bin/ld: cannot find -lgomp\ng++: fatal error: Killed signal terminated program cc1plus"
    assert [one["message"] for one in compilers.parse_cpp(output)[0]] == [
        "cannot find -lgomp",
        "Killed signal terminated program cc1plus",
    ]
