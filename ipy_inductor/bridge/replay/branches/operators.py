"""What an ATen operator can do besides giving its result, by its schema and its tags."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import torch
from torch.utils import _pytree as pytree

# No tag says that an operator takes any values. These do, besides views and pointwise and reducing operators.
_TAKE_ANY_VALUES = {
    "_to_copy", "copy", "fill", "zero", "_unsafe_view", "lift_fresh_copy", "floor_divide", "masked_fill",
    "cat", "stack", "flip", "roll", "repeat", "tril", "triu", "constant_pad_nd", "cumsum", "cumprod", "sort", "topk",
    "sum", "mean", "prod", "max", "min", "amax", "amin", "argmax", "argmin", "any", "all", "var", "std", "var_mean",
    "linalg_vector_norm", "logsumexp", "median", "trace", "mm", "bmm", "addmm", "baddbmm", "mv", "dot", "convolution",
    "_softmax", "_safe_softmax", "_log_softmax", "native_layer_norm", "native_group_norm", "native_batch_norm",
    "mse_loss", "smooth_l1_loss", "huber_loss", "binary_cross_entropy_with_logits", "log_sigmoid_forward", "glu",
    "avg_pool2d", "_adaptive_avg_pool2d", "max_pool2d_with_indices", "upsample_nearest2d", "upsample_bilinear2d",
    "empty", "zeros", "ones", "full", "arange", "eye", "linspace", "scalar_tensor",
    "empty_like", "zeros_like", "ones_like", "full_like", "new_empty", "new_zeros", "new_ones", "new_full",
    "rand", "randn", "rand_like", "randn_like", "uniform", "native_dropout",
}  # fmt: skip
_DIVISIONS = {"div", "floor_divide", "remainder", "fmod"}
# Their backward only moves, masks or adds up a gradient, so zeros stay zeros whatever the input was.
_KEEP_ZEROS = {
    "add", "sub", "rsub", "neg", "abs", "relu", "clamp", "clamp_min", "clamp_max", "nan_to_num", "where", "masked_fill",
    "clone", "copy", "_to_copy", "sum", "mean", "cumsum", "cat", "stack", "flip", "roll", "zeros_like", "ones_like",
    "full_like", "scalar_tensor",
}  # fmt: skip


def tensors_in(values: Any) -> list[torch.Tensor]:
    return [one for one in pytree.tree_leaves(values) if isinstance(one, torch.Tensor)]


def is_integer(tensor: torch.Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)


@dataclasses.dataclass
class Operator:
    """One call of one."""

    overload: Any
    arguments: dict[str, Any]  # by their names in the schema
    results: list[torch.Tensor]

    @property
    def name(self) -> str:
        """The same for its in-place form."""
        return str(self.overload._schema.name).removeprefix("aten::").removesuffix("_")

    @property
    def inputs(self) -> list[torch.Tensor]:
        return tensors_in(self.arguments)

    @property
    def written(self) -> list[torch.Tensor]:
        schema = self.overload._schema
        names = [one.name for one in schema.arguments if one.alias_info and one.alias_info.is_write]
        if self.arguments.get("training"):  # batch norm's schema does not own up to these
            names += ["running_mean", "running_var"]
        return tensors_in([self.arguments.get(name) for name in names])

    @property
    def is_random(self) -> bool:
        if "attention" in self.name:  # tagged for a dropout that it seldom has
            return bool(self.arguments.get("dropout_p"))
        return torch.Tag.nondeterministic_seeded in self.overload.tags

    @property
    def can_raise(self) -> bool:
        """For some values of its inputs. An operator that we do not know can."""
        tags = {tag.name for tag in self.overload.tags}
        if tags & {"data_dependent_output", "dynamic_output_shape"} or self.overload.namespace != "aten":
            return True
        if self.name in _DIVISIONS and is_integer(self.results[0]):
            divisor = self.arguments["other"]
            return isinstance(divisor, torch.Tensor) or divisor == 0
        if self.name == "index_put":
            by_mask = all(one.dtype == torch.bool for one in tensors_in(self.arguments["indices"]))
            return not (by_mask and self.arguments["values"].dim() == 0)
        if self.name == "bernoulli":
            return not isinstance(self.arguments.get("p"), float)
        is_known = self.name in _TAKE_ANY_VALUES or self.name.startswith("_scaled_dot_product")
        return not (is_known or self.overload.is_view or tags & {"pointwise", "reduction"})

    @property
    def picks_from_nothing(self) -> bool:
        """As `max` of an empty tensor does, which fake tensors let pass."""
        if self.name not in ("max", "min", "amax", "amin", "aminmax", "argmax", "argmin"):
            return False
        given, made = self.inputs[0].numel(), self.results[0].numel()
        return isinstance(given, int) and isinstance(made, int) and given < made

    @property
    def can_abort(self) -> bool:
        """A bad index or divisor ends the process when Inductor's kernel meets it in a parallel loop."""
        return self.can_raise and any(map(is_integer, self.inputs))

    @property
    def keeps_zero_gradients(self) -> bool:
        """Otherwise its backward may multiply a gradient of zero by infinity, which gives NaN."""
        if not any(one.requires_grad for one in self.inputs) or self.overload.is_view:
            return True
        if self.name in ("mul", "div"):
            factor = self.arguments["other"]
            is_finite = isinstance(factor, (int, float)) and math.isfinite(factor)
            return is_finite and (self.name == "mul" or factor != 0)
        return self.name in _KEEP_ZEROS or not any(one.is_floating_point() for one in self.results)
