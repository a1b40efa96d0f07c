"""Under `--fix` the script itself is started again."""

import subprocess

import pytest
from support.commands import COMMAND, python

from ipy_inductor import Report

MODEL = """import torch

@torch.library.custom_op("project::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return x * 2
double.register_fake(torch.empty_like)
double.register_autograd(lambda context, gradient: gradient * 2)
torch.library.define("project::same", "(Tensor x) -> Tensor")

forward = torch.nn.Linear.forward
torch.nn.Linear.forward = lambda self, x: forward(self, x) + 1

class Net(torch.nn.Linear):
    def forward(self, x):
        y = double(super().forward(x))
        if y.sum() > 0:
            y = y * 2
        else:
            y = y - 1
        return y
"""
TRAINING = """import argparse, atexit, logging, multiprocessing, os, sys
import torch
from model import Net

def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--workers", type=int, default=0)
    arguments = parser.parse_args()
    multiprocessing.set_start_method("fork")
    torch.set_num_interop_threads(1)
    os.makedirs("out", exist_ok=True)
    os.chdir("out")
    logging.basicConfig(filename="train.log", level=logging.INFO)
    model = Net(4, 4)
    atexit.register(lambda: torch.save(model.state_dict(), "last.pt"))
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    loader = torch.utils.data.DataLoader(torch.randn(64, 4), 8, shuffle=True, num_workers=arguments.workers)
    with open("runs.txt", "a") as file:
        file.write("started\\n")
    for step in range(arguments.steps):
        for batch in loader:
            loss = compiled(batch).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            logging.info("loss %s", loss.item())
            torch.save(model.state_dict(), "step.pt")
    return 0

if __name__ == "__main__":
    sys.exit(main())
"""
BRANCH = """import torch
def f(x):
    if x.sum() > 0:
        return x + 1
    return x - 1
"""
FAILING = BRANCH + "compiled = torch.compile(f, fullgraph=True, backend='eager')\n"


def write(folder, **sources):
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(source)


def search(folder, *words, stdin=""):
    saved = folder.with_suffix(".json")
    words = ("--isolation", "off", "--fix", "--budget", "400", "--save", saved, *words)
    ran = python("-B", *COMMAND, *words, cwd=folder, stdin=stdin)
    report = Report.load(saved)
    return ran, (report.failures or report.findings)[0]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def apply(folder, printed):
    subprocess.run(["git", "apply"], input=printed, text=True, cwd=folder, check=True)


@pytest.mark.parametrize("target", ["train.py", pytest.param("-m train --workers 1", marks=pytest.mark.slow)])
def test_a_training_script_gets_a_diff_that_works_and_its_folder_is_left_alone(tmp_path, target):
    write(tmp_path, model=MODEL, train=TRAINING)
    ran, failure = search(tmp_path, *target.split(), "--steps", "100000")
    assert [one["replayed"] for one in failure["workarounds"][:1]] == ["script"], ran.stderr
    assert ran.returncode == 1
    left = contents(tmp_path)
    assert left.keys() == {"model.py", "train.py", "out/train.log", "out/runs.txt", "out/last.pt"}
    assert (left["model.py"].decode(), left["out/runs.txt"], left["out/train.log"]) == (
        MODEL,
        b"started\n",
        b"",
    )
    apply(tmp_path, ran.stderr)
    plain = python("train.py", "--steps", "1", cwd=tmp_path)
    assert plain.returncode == 0, plain.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "ending",
    [
        "compiled(torch.ones(2))",
        "try:\n    compiled(torch.ones(2))\nexcept Exception:\n    raise SystemExit(5)",
        "import threading\nt = threading.Thread(target=compiled, args=[torch.ones(2)])\nt.start()\nt.join()",
        "class M(torch.nn.Module):\n    def forward(self, x):\n        return f(x)\n"
        "y = torch.export.export(M(), (torch.ones(2),)).module()(torch.ones(2))",
    ],
    ids=["plain", "caught", "thread", "export"],
)
def test_the_main_file_is_edited_however_it_fails(tmp_path, ending):
    write(tmp_path, train=f"{FAILING}{ending}\n")
    ran, failure = search(tmp_path, "train.py")
    assert [one["replayed"] for one in failure["workarounds"][:1]] == ["script"], ran.stderr
    apply(tmp_path, ran.stderr)
    plain = python("train.py", cwd=tmp_path)
    assert (plain.returncode, "Traceback" in plain.stderr) == (0, False), plain.stderr


@pytest.mark.slow
def test_a_recompile_whose_cause_lies_between_calls(tmp_path):
    source = (
        "import torch\nclass M(torch.nn.Module):\n    step = 0\n"
        "    def forward(self, x):\n        return x * self.step\n"
        "model = M()\ncompiled = torch.compile(model, backend='eager')\n"
        "for step in range(30):\n    model.step = step\n    compiled(torch.ones(2))\n"
    )
    write(tmp_path, train=source)
    ran, finding = search(tmp_path, "train.py")
    assert [one["replayed"] for one in finding["workarounds"][:1]] == ["script"], ran.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "why"),
    [
        ("size = int(input())", "reads its standard input"),
        ("import os\nos.mkdir('out')\nsize = 2", "FileExistsError"),
        ("import sys\nassert not hasattr(sys, 'ran')\nsys.ran, size = True, 2", "cannot run twice"),
    ],
)
def test_a_script_that_cannot_run_again_gives_way_to_its_call(tmp_path, start, why):
    write(tmp_path, train=f"{start}\n{FAILING}compiled(torch.ones(size))\n")
    ran, failure = search(tmp_path, "train.py", stdin="2\n")
    assert [one["replayed"] for one in failure["workarounds"][:1]] == ["call"], ran.stderr
    assert why in failure["fix_note"]


@pytest.mark.slow
def test_the_first_run_is_freed_after_its_threads_and_handlers_and_before_the_search(tmp_path):
    source = """import atexit, threading, time, weakref
def main():
    model = torch.nn.Linear(1024, 1024)
    model.forward = lambda x: f(x @ model.weight)
    optimizer = torch.optim.Adam(model.parameters())
    for name, tensor in (("model", model.weight), ("data", data)):
        weakref.finalize(tensor, print, "freed", name, file=sys.stderr).atexit = False
    atexit.register(lambda: print("handler", len(data), file=sys.stderr))
    threading.Thread(target=lambda: (time.sleep(3), print("thread", len(data), file=sys.stderr))).start()
    torch.compile(model, fullgraph=True, backend="eager")(data[:2])
import sys
data = torch.randn(1024, 1024)
main()
"""
    write(tmp_path, train=BRANCH + source)
    ran, failure = search(tmp_path, "--max-trial-bytes", "1000000", "train.py")
    said = [line for line in ran.stderr.splitlines() if line.startswith(("thread", "handler", "freed", "✗"))]
    assert said[:2] == ["thread 1024", "handler 1024"], ran.stderr
    assert sorted(said[2:4]) == ["freed data", "freed model"], ran.stderr
    assert failure["workarounds"][0]["replayed"] == "script"


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--profile", "--tune"])
def test_a_script_is_timed_as_a_whole(tmp_path, flag):
    source = """import torch
def main():
    model = torch.compile(torch.nn.Linear(8, 8).eval())
    for _ in range(2000):
        model(torch.ones(8))
if __name__ == "__main__":
    main()
"""
    write(tmp_path, train=source)
    flags = ("--isolation", "off", "--budget", "150", "--save", "report.json", flag)
    ran = python(*COMMAND, *flags, "train.py", cwd=tmp_path)
    record = Report.load(tmp_path / "report.json").to_dict()
    assert (ran.returncode, record["own_faults"]) == (0, []), ran.stderr
    if flag == "--profile":
        assert record["profile"]["cell"]["functions"], ran.stderr
    else:
        assert len(record["tuning"]["rows"]) > 2, ran.stderr
    assert "Only one call" not in ran.stderr


@pytest.mark.slow
def test_no_run_of_a_script_starts_beside_an_earlier_runs_weights(tmp_path):
    (tmp_path / "large.py").write_text("""\
import builtins, torch
from torch.multiprocessing.reductions import StorageWeakRef
earlier = vars(builtins).setdefault("earlier_weights", [])
assert all(one.expired() for one in earlier), "there is room for one model"
model = torch.nn.Linear(512, 512)
earlier.append(StorageWeakRef(model.weight.untyped_storage()))
def gate(x):
    x = model(x)
    return x * 0.5 if x.norm() > 1 else x
torch.compile(gate, fullgraph=True, backend="aot_eager")(torch.ones(2, 512))
""")
    python(*COMMAND, "--fix", "--save", "out.json", "large.py", cwd=tmp_path)
    failure = Report.load(tmp_path / "out.json").failures[0]
    assert [one["replayed"] for one in failure["workarounds"][:1]] == ["script"], failure["fix_note"]
