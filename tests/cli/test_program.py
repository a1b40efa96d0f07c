"""A program that compiles nothing cannot tell the command from `python`."""

import os
import py_compile
import signal
import sys
import zipapp

import psutil
import pytest
from support.commands import COMMAND, python, start
from support.marks import slow_except
from support.processes import eventually, gone

LOOKS_AROUND = """
import atexit, pickle, sys
import __main__
class Mine: pass
print(__name__, __file__, __package__, __spec__ and __spec__.name, type(__loader__).__name__)
print(sys.argv, sys.path[:2], vars(__main__) is globals(), sys.stdin.read())
print("to stderr", file=sys.stderr)
atexit.register(lambda: print(len(pickle.dumps(Mine()))))
"""
ENDINGS = {
    "status": "raise SystemExit(7)",
    "message": "import sys; sys.exit('no data')",
    "exception": "def f():\n    {}['key']\ntry:\n    f()\nexcept KeyError as e:\n    raise ValueError('bad') from e",
    "syntax": "def f(:",
    "interrupt": "raise KeyboardInterrupt",
    "hard exit": "import os; os._exit(9)",
    "signal": "import os; os.kill(os.getpid(), 15)",
    "own hook": "import sys, traceback\nsys.excepthook = lambda k, e, t: print(traceback.format_tb(t))\n1 / 0",
    "spawn": "import multiprocessing as m\ndef f(): print(__name__)\nif __name__ == '__main__':\n"
    "    p = m.get_context('spawn').Process(target=f); p.start(); p.join()",
}
posix = pytest.mark.skipif(sys.platform != "linux", reason="the script has a watcher only on Linux")


def assert_as_python(folder, *words):
    plain, ours = (python(*prefix, *words, cwd=folder, stdin="typed") for prefix in ((), COMMAND))
    assert (ours.stdout, ours.stderr, ours.returncode) == (plain.stdout, plain.stderr, plain.returncode)
    return ours


@pytest.mark.parametrize(
    "target",
    slow_except(["app/__main__.py", "-m app", "app", "app.pyz", "app.pyc"], "app/__main__.py", "-m app"),
)
def test_what_a_program_sees(tmp_path, target):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "__main__.py").write_text(LOOKS_AROUND)
    zipapp.create_archive(tmp_path / "app")
    py_compile.compile(tmp_path / "app" / "__main__.py", tmp_path / "app.pyc")
    ran = assert_as_python(tmp_path, *target.split(), "--fix", "-m", "--", "--save", "a b", "-h", "--tune")
    assert "'--fix', '-m', '--', '--save', 'a b', '-h', '--tune'" in ran.stdout


@pytest.mark.parametrize("ending", ENDINGS)
def test_how_a_program_ends(tmp_path, ending):
    (tmp_path / "train.py").write_text(ENDINGS[ending])
    assert_as_python(tmp_path, "train.py")


def test_a_module_that_is_not_there(tmp_path):
    assert assert_as_python(tmp_path, "-m", "nowhere").returncode == 1


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("", "give a script"),
        ("nowhere.py", "can't open file"),
        ("--timeout -1 train.py", "--timeout must be"),
        ("--rtol 1 train.py", "need --check"),
        ("--budget 0 train.py", "--budget must be"),
        ("--with-data train.py", "needs --minimize"),
        ("--lossy train.py", "needs --tune"),
        ("--tune=fast train.py", "--tune takes one of"),
        ("--fix --try train.py train.py", "exclude each other"),
        ("--force train.py", "needs --save"),
        ("--save report.txt train.py", "must end in one of"),
        ("--save nowhere/report.json train.py", "no folder"),
        ("--save old.json train.py", "use --force"),
    ],
)
def test_a_mistake_is_found_before_the_script_starts(tmp_path, words, says):
    (tmp_path / "train.py").write_text("print('started')")
    (tmp_path / "old.json").touch()
    ran = python(*COMMAND, *words.split(), cwd=tmp_path)
    assert (ran.returncode, ran.stdout) == (2, "")
    assert says in ran.stderr


@posix
def test_a_signal_arrives_once_whether_sent_to_the_process_or_its_group(tmp_path):
    (tmp_path / "train.py").write_text(
        "import os, signal, sys\n"
        "for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):\n"
        "    signal.signal(number, lambda number, _: os.write(1, b'%d\\n' % number))\n"
        "print('ready', flush=True)\n"
        "sys.stdin.read()"
    )
    with start(*COMMAND, "--isolation", "off", "train.py", cwd=tmp_path) as process:
        assert process.stdout.readline() == "ready\n"
        assert eventually(
            lambda: len(psutil.Process(process.pid).children()) == 2
        )  # the script and the witness
        for send, number in [
            (os.kill, signal.SIGUSR1),
            (os.killpg, signal.SIGINT),
            (os.kill, signal.SIGTERM),
        ]:
            send(process.pid, number)
            assert process.stdout.readline() == f"{number:d}\n"
        assert process.communicate() == ("", "")
    assert process.returncode == 0


@posix
def test_killing_the_command_kills_the_script(tmp_path):
    (tmp_path / "train.py").write_text("import os, time\nprint(os.getpid(), flush=True)\ntime.sleep(600)")
    with start(*COMMAND, "train.py", cwd=tmp_path) as process:
        script = int(process.stdout.readline())
        process.kill()
    assert gone(script)


@pytest.mark.parametrize("folder", [".", "project"])
def test_a_projects_own_module_is_not_shadowed_by_one_that_we_import(tmp_path, folder):
    (tmp_path / folder).mkdir(exist_ok=True)
    for name in ("secrets", "uuid", "queue"):
        (tmp_path / folder / f"{name}.py").write_text("KEY = __name__")
    (tmp_path / folder / "train.py").write_text(
        "import secrets, uuid, queue\nprint(secrets.KEY, uuid.KEY, queue.KEY)"
    )
    assert assert_as_python(tmp_path, f"{folder}/train.py").stdout == "secrets uuid queue\n"


@posix
def test_waiting_for_every_child_ends(tmp_path):
    (tmp_path / "train.py").write_text(
        "import os\nfor status in (1, 2):\n    if not os.fork():\n        os._exit(status)\n"
        "total = 0\ntry:\n    while True:\n        total += os.wait()[1] >> 8\n"
        "except ChildProcessError as error:\n    print(total, error)"
    )
    assert assert_as_python(tmp_path, "train.py").stdout.startswith("3 ")
