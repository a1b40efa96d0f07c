"""Time and the size of the report at one and at ten times the load."""

from __future__ import annotations

from collections.abc import Iterator

from .compiling import SMALL
from .modes import Row, folder, session

_CHAIN = """
def chain(x):
    for _ in range({n} // 2):
        x = (x @ x).tanh()
    return x
torch.compile(chain)(torch.ones(8, 8));
"""
_GRAPHS = """
for _ in range({n}):
    torch.compile(eval("lambda x: (x.sin() + 1).relu().sum(0)"))(torch.ones(8, 8))
"""
_LOGS = """
import logging
def noisy(graph):
    for n in range({n}):
        logging.getLogger("noise").warning("record %d", n)
with torch._inductor.config.patch(post_grad_custom_post_pass=noisy):
    torch.compile(lambda x: (x.sin() + 1).relu().sum(0))(torch.ones(8, 8))
"""
_LOADS = {"operators": (_CHAIN, 60), "graphs": (_GRAPHS, 8), "log records": (_LOGS, 8000)}
_PEAK = "__import__('resource').getrusage(0).ru_maxrss / 1e3"
_SIZE = "len(__import__('json').dumps(__import__('ipy_inductor').last_report().to_dict())) / 1e6"


def scaling() -> Iterator[Row]:
    with folder() as cache:
        for name, (code, base) in _LOADS.items():
            results = []
            with session("ours", cache) as ours:
                ours.time(SMALL)
                ours.time(code.format(n=2), "--fresh")  # builds the kernels, which do not grow with the load
                before = ours.kernel.evaluate(_PEAK)
                for count in (base, 10 * base):
                    seconds = ours.time(code.format(n=count), "--fresh")
                    grown, size = ours.kernel.evaluate(_PEAK) - before, ours.kernel.evaluate(_SIZE)
                    results.append(
                        f"{count}: {seconds:.1f} s, peak memory {grown:+.0f} MB, report {size:.1f} MB"
                    )
            yield f"Scaling in {name}", "; ".join(results)
