"""The lines are written after the format that MSVC documents. None comes from a run of it."""

import pytest

from ipy_inductor.diagnose import compilers

KERNEL = rf"C:\Users\Jo Doe\AppData\Local\Temp\torchinductor_jo\ab\cab{'x' * 49}.main.cpp"
HEADER = r"C:\Program Files (x86)\Python\Lib\site-packages\torch\include\ATen\cpu\vec\vec_base.h"


def parsed(*lines):
    found, folded = compilers.parse_cpp("\r\n".join(lines))
    return [(one["severity"], one["line"], one["column"], one["message"]) for one in found], folded


def test_an_error_among_warnings():
    assert parsed(
        "Microsoft (R) C/C++ Optimizing Compiler Version 19.41.34120 for x64",
        "cl : Command line warning D9002 : ignoring unknown option '-fopenmp'",
        KERNEL.rpartition("\\")[2],
        f"{HEADER}(210): warning C4244: 'return': conversion from 'double' to 'float', possible loss of data",
        f"{KERNEL}(12,9): warning C4189: 'tmp1': local variable is initialized but not referenced",
        f"{KERNEL}(34): error C2676: binary '+': 'at::vec::VectorizedN<int,2>' does not define this operator",
        "        with",
        "        [",
        "            T=int",
        "        ]",
    ) == (
        [
            (
                "error",
                34,
                None,
                "binary '+': 'at::vec::VectorizedN<int,2>' does not define this operator [C2676]",
            ),
            ("warning", 12, 9, "'tmp1': local variable is initialized but not referenced [C4189]"),
        ],
        2,
    )


def test_an_error_in_a_template_points_at_the_generated_line():
    (error,), _ = compilers.parse_cpp(
        f"{HEADER}(88): error C2338: static_assert failed: 'no such type'\n"
        f"{KERNEL}(21): note: see reference to function template instantiation 'void f<int>(T)' being compiled"
    )
    assert (error["file"], compilers.generated_place(error)) == (HEADER, (KERNEL, 21))


@pytest.mark.parametrize(
    ("line", "number", "message"),
    [
        (
            f"{KERNEL}(3): fatal error C1083: Cannot open 'omp.h': No such file",
            3,
            "Cannot open 'omp.h': No such",
        ),
        (f"{KERNEL}(5) : Fehler C2065: nichtdeklarierter Bezeichner", 5, "nichtdeklarierter"),
        (f"{KERNEL}(6,2): error: use of undeclared identifier 'x'", 6, "use of undeclared"),  # clang-cl
        (f"{KERNEL}(7): error C4716: 'f': must return a value", 7, "'f': must return"),
        ("LINK : fatal error LNK1104: cannot open file 'python311.lib'", None, "cannot open file"),
        (r"C:\Jo Doe\main.obj : error LNK2019: unresolved external symbol f", None, "unresolved external"),
        ("cl : Command line error D8021 : invalid numeric argument '/Wall2'", None, "invalid numeric"),
    ],
)
def test_each_kind_of_error(line, number, message):
    (((severity, found, _, text),), _) = parsed(line)
    assert (severity, found, text.startswith(message)) == ("error", number, True)
