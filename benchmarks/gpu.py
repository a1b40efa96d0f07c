"""A first compile and a later one on a GPU, beside plain torch."""

from __future__ import annotations

import collections
import time
from collections.abc import Iterator

from .compiling import HEAD_START, MODELS, SMALL
from .modes import Row, alternating, compared, folder, session


def compiles(rounds: int, device: str = "cuda") -> Iterator[Row]:
    samples: dict[str, dict[str, list[float]]] = collections.defaultdict(
        lambda: collections.defaultdict(list)
    )
    set_up, later = MODELS["layer"]
    wait = f"\ntorch.get_device_module({device!r}).synchronize()"
    for mode in alternating(rounds, ("plain", "ours")):
        with folder() as cache, session(mode, cache) as kernel:
            # A default device would be a mode that is active during the compile.
            kernel.run(f"{set_up}\nmodel, x = model.to({device!r}), x.to({device!r})")
            time.sleep(HEAD_START if mode == "ours" else 0)
            first = SMALL.replace("(8, 8)", f"(8, 8, device={device!r})")
            samples["First compile"][mode].append(kernel.time(first + wait))
            samples["Later compile, layer"][mode].append(kernel.time(later + wait))
    for name, by_mode in samples.items():
        yield f"{name}, on {device}", compared(by_mode)
