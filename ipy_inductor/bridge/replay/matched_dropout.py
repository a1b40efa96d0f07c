"""Give eager's dropout the masks that Inductor's would draw on the CPU.

The very code that the user will run can then be compared in one compile. If Inductor draws them in another way after
all, the values differ by chance, and are compared with ATen's numbers as for any other random operator.
"""

from __future__ import annotations

import contextlib
import functools
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._inductor.codecache import CppPythonBindingsCodeCache
from torch._ops import OperatorBase
from torch.overrides import TorchFunctionMode
from torch.utils import checkpoint
from torch.utils._python_dispatch import _disable_current_modes

from . import chance
from .arithmetic import EveryOperator

_KERNEL = """#include <torch/csrc/inductor/cpp_prefix.h>
extern "C" void kernel(const int64_t* seed, float* out, const int64_t count) {
    for (int64_t index = 0; index < count; ++index) out[index] = normalized_rand_cpu(*seed, index);
}
"""


class MatchedDropout(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.is_all = True  # every number that was drawn is one that Inductor would draw
        self._state: list[bytes] = []

    @contextlib.contextmanager
    def around_call(self) -> Iterator[None]:
        """Of a function that the other side compiles."""
        self._state = chance.torchs_state()
        with self:
            yield
        self.is_all &= chance.torchs_state() == self._state

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        # Inductor leaves the masks of whole channels to ATen.
        with _Masks(self._fill) if chance.drops_elements(function) else contextlib.nullcontext():
            return function(*args, **(kwargs or {}))

    def _fill(self, mask: torch.Tensor, kept: float) -> torch.Tensor:
        """From one seed, in the order in which the elements lie in memory."""
        # A checkpoint's backward draws the mask again, where this mode does not reach.
        files = {frame.f_code.co_filename for frame, _ in traceback.walk_stack(None)}
        self.is_all &= chance.torchs_state() == self._state and checkpoint.__file__ not in files
        with _disable_current_modes():
            limits = torch.iinfo(torch.int64)
            seed = torch.randint(limits.min, limits.max, [1], device="cpu")
            numbers = torch.empty(mask.numel(), dtype=torch.float32, device="cpu")
            _uniform()(seed, numbers, numbers.numel())
            mask.copy_((numbers > 1 - kept).as_strided(mask.shape, mask.stride()))
        self._state = chance.torchs_state()
        return mask


class _Masks(EveryOperator):
    def __init__(self, fill: Callable[[torch.Tensor, float], torch.Tensor]) -> None:
        super().__init__()
        self._fill = fill

    def __torch_dispatch__(
        self,
        op: OperatorBase,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if op is torch.ops.aten.bernoulli_.float and type(args[0]) is torch.Tensor and args[0].is_cpu:
            return self._fill(args[0], args[1] if args[1:] else 0.5)  # a default is left out
        return op(*args, **(kwargs or {}))


@functools.cache
def _uniform() -> Callable[[torch.Tensor, torch.Tensor, int], None]:
    kernel: Callable[..., None] = CppPythonBindingsCodeCache.load_pybinding(
        ["const int64_t*", "float*", "const int64_t"], _KERNEL
    )
    return kernel
