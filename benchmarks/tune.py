"""Does the tuner's first offer, run on plain torch with empty caches, gain what it should? How long does it take?"""

from __future__ import annotations

import re
import time
from collections.abc import Iterator

from .modes import Row, folder, session
from .profile import cells_of

# With the goal and the target of each.
_CASES = {
    "tune_inference_with_gradients_on": ("speed", "at least 1.25x"),
    "tune_twelve_equal_layers": ("compile-time", "at least 3x"),
}
_MAGIC = re.compile(r"\A%%inductor_compile.*\n")
_BY_HAND = """
import ast, torch.utils.benchmark
last = ast.unparse(ast.parse({cell!r}).body[-1])
timer = torch.utils.benchmark.Timer(last, globals=globals(), num_threads=torch.get_num_threads())
step = timer.blocked_autorange(min_run_time=3).median
"""
# So that neither side's time includes importing the compiler and building its headers.
_WARM_UP = "with torch.no_grad(): torch.compile(lambda x: x.sin() @ x)(torch.ones(32, 32))"


def offers() -> Iterator[Row]:
    with folder() as headers:
        for name, (goal, target) in _CASES.items():
            setup, cell = cells_of(name)
            with folder() as cache, session("ours", cache, headers) as ours:
                ours.run(setup)
                ours.run(cell)
                start = time.perf_counter()
                ours.run(f"%inductor_tune --for {goal}")
                took, tuning = time.perf_counter() - start, ours.kernel.report()["tuning"]
            yield f"Tuning {name}", f"{took:.0f} s (target: 300 s). {tuning['headline']}"
            if not tuning["workarounds"]:
                continue
            sides = []
            for cells in ([cell], tuning["workarounds"][0]["cells"]):
                with folder() as cache, session("plain", cache, headers) as plain:
                    plain.run(f"{setup}\n{_WARM_UP}")
                    texts = [_MAGIC.sub("", one) for one in cells]
                    compiling = sum(map(plain.time, texts))
                    plain.run(_BY_HAND.format(cell=texts[-1]))
                    sides.append((compiling, plain.kernel.evaluate("step")))
            compiles, steps = (yours / offered for yours, offered in zip(*sides, strict=True))
            gains = f"runs {steps:.2f}x and compiles {compiles:.2f}x as fast"
            yield "Its first offer, on plain torch", f"{gains} (target for {goal}: {target})"
