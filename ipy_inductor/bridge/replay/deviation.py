"""How far results lie from eager's, as one number. It judges a change that gives up precision on purpose."""

from __future__ import annotations

import collections
import math

import torch

from .results import Results


def relative_error(got: Results, want: Results) -> float | None:
    """The length of the difference over that of eager's values, for the worst kind of result. None with no floats.

    A kind's tensors are taken together, since one that is nearly zero has no relative error to speak of.
    """
    errors: dict[str, float] = collections.defaultdict(float)
    sizes: dict[str, float] = collections.defaultdict(float)
    for key, one in got.items():
        other = want.get(key)
        if not (isinstance(other, torch.Tensor) and other.is_floating_point()):
            continue
        if not torch.is_tensor(one) or one.shape != other.shape:
            return math.inf
        one, other = (tensor.detach().to_dense().cpu().double() for tensor in (one, other))
        finite = other.isfinite()
        if not one[finite].isfinite().all():
            return math.inf
        errors[key.kind] += float((one - other)[finite].square().sum())
        sizes[key.kind] += float(other[finite].square().sum())
    return max((math.sqrt(errors[kind] / size) for kind, size in sizes.items() if size), default=None)
