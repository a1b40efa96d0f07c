"""First compiles and later ones."""

from __future__ import annotations

import collections
import statistics
import time
from collections.abc import Iterator

from .modes import Row, alternating, compared, folder, session

SMALL = "torch.compile(lambda x: (x.sin() + 1).relu().sum(0))(torch.ones(8, 8));"
HEAD_START = 30

# name -> (set-up, the cell that is timed)
MODELS = {
    "layer": (
        "model, x = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True), torch.randn(8, 64, 256)",
        "torch.compile(model)(x).mean().backward()",
    ),
    "distilgpt2": (
        "import transformers\n"
        "model = transformers.AutoModelForCausalLM.from_pretrained('distilbert/distilgpt2').train()\n"
        "x = torch.randint(50257, (2, 32))",
        "torch.compile(model)(x, labels=x, use_cache=False).loss.backward()",
    ),
    "resnet": (
        "import transformers\nmodel = transformers.AutoModel.from_pretrained('microsoft/resnet-50')\n"
        "x = torch.randn(1, 3, 224, 224)",
        "with torch.no_grad(): torch.compile(model)(x)",
    ),
}


def first(rounds: int) -> Iterator[Row]:
    samples: dict[str, dict[str, list[float]]] = {
        "empty": collections.defaultdict(list),
        "warm": collections.defaultdict(list),
    }
    for mode in alternating(rounds):
        with folder() as cache:
            for by_mode in samples.values():
                with session(mode, cache) as kernel:
                    time.sleep(HEAD_START if mode == "ours" else 0)  # the others do nothing while they wait
                    by_mode[mode].append(kernel.time(SMALL))
    for state, by_mode in samples.items():
        yield f"First compile, {state} disk cache", compared(by_mode)


def later(rounds: int, names: list[str]) -> Iterator[Row]:
    """After one small compile, with nothing of the model in the cache."""
    samples: dict[str, dict[str, list[float]]] = {name: collections.defaultdict(list) for name in names}
    in_trials: dict[str, list[float]] = collections.defaultdict(list)
    spans = "sum(s['end'] - s['start'] for g in ipy_inductor.last_report()._record['graphs'] for s in g['spans'] if s['stage'] == 'run')"  # noqa: E501
    with folder() as headers:
        for mode in alternating(rounds):
            with folder() as cache, session(mode, cache, headers) as kernel:
                kernel.time(SMALL)
                for name in names:
                    kernel.run(MODELS[name][0])
                    samples[name][mode].append(kernel.time(MODELS[name][1]))
                    if mode == "ours":
                        kernel.run("import ipy_inductor")
                        in_trials[name].append(kernel.kernel.evaluate(spans))
    for name in names:
        yield (
            f"Later compile, {name}",
            f"{compared(samples[name])}; of ours, trials {statistics.median(in_trials[name]):.2f} s",
        )
