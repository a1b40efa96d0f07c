"""A graph's inputs: made up where they are gone, copied for each run, and faked for the compiler."""

from __future__ import annotations

import re
from collections.abc import Sequence

import torch
from torch._inductor.utils import InputType
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from ipy_inductor.bridge import patch_points
from ipy_inductor.bridge.carry import Uncarried
from ipy_inductor.bridge.carry.objects.of_torch import computed_from
from ipy_inductor.bridge.carry.pickling import Serializer
from ipy_inductor.bridge.patching import Patch

SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_VECTOR = 64  # elements, in the widest


def examples_of(module: torch.fx.GraphModule) -> list[InputType]:
    return [node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder")]


def short_name(name: str) -> str:
    """`fc_weight` for Dynamo's `l_self_modules_fc_parameters_weight_`."""
    name = re.sub(r"^[lLgG]_(self_|fn_)?", "", name)
    return re.sub(r"(?:^|(?<=_))(?:modules|parameters|buffers)_", "", name).strip("_") or "x"


def hint(value: InputType) -> InputType:
    """What a symbolic number was when the graph was captured."""
    if not isinstance(value, SYMBOLS):
        return value
    if value.node.hint is None:
        raise Uncarried("a size that depends on the data is no longer known")
    return value.node.hint


def span(shape: Sequence[int], stride: Sequence[int]) -> int:
    """How many elements lie between a tensor's first and its last."""
    return 0 if 0 in shape else 1 + sum((size - 1) * step for size, step in zip(shape, stride, strict=True))


def _numbers_in_tensors(module: torch.fx.GraphModule) -> dict[int, torch.SymFloat]:
    """Dynamo passes a float that may change as a tensor, which the graph reads with `item`. By position."""
    return {
        position: number
        for position, node in enumerate(module.graph.find_nodes(op="placeholder"))
        for user in node.users
        if user.target == "item"
        and isinstance(number := user.meta.get("example_value"), SYMBOLS)
        and number.node.hint is not None
    }


def completed(module: torch.fx.GraphModule, values: Sequence[InputType]) -> list[InputType]:
    generator, numbers = torch.Generator().manual_seed(0), _numbers_in_tensors(module)
    found = list(values)
    for position, example in enumerate(examples_of(module)):
        if found[position] is None and position in numbers:
            found[position] = torch.tensor(hint(numbers[position]), dtype=example.dtype, device="cpu")
        elif found[position] is None and isinstance(example, torch.Tensor):
            found[position] = _made_up(example, generator)
    return found


def count_missing(module: torch.fx.GraphModule, values: Sequence[InputType]) -> int:
    numbers = _numbers_in_tensors(module)
    return sum(value is None and position not in numbers for position, value in enumerate(values))


def bytes_of(module: torch.fx.GraphModule, values: Sequence[InputType]) -> int:
    """Of the inputs, those that will be made up included."""
    tensors = (
        example if value is None else value
        for value, example in zip(values, examples_of(module), strict=True)
    )
    sizes = ((one.numel(), one.element_size()) for one in tensors if isinstance(one, torch.Tensor))
    return sum(
        (count.node.hint or 0 if isinstance(count, SYMBOLS) else count) * width for count, width in sizes
    )


def shortened(module: torch.fx.GraphModule) -> list[InputType]:
    """Made-up inputs whose long dimensions keep only their remainder by a vector. Empty if any is symbolic."""
    examples, generator = examples_of(module), torch.Generator().manual_seed(0)
    if not all(isinstance(one, torch.Tensor) and not has_free_symbols(one) for one in examples):
        return []
    shapes = (
        [size if size <= 2 * _VECTOR else _VECTOR + size % _VECTOR for size in one.shape] for one in examples
    )
    return [_made_up(one, generator, shape) for one, shape in zip(examples, shapes, strict=True)]


def _made_up(
    example: torch.Tensor, generator: torch.Generator, shape: list[int] | None = None
) -> torch.Tensor:
    """With the example's layout or, given another `shape`, contiguous."""
    stride = (
        torch._prims_common.make_contiguous_strides_for(shape) if shape else list(map(hint, example.stride()))
    )
    shape = shape or list(map(hint, example.shape))
    flat = torch.randn(span(shape, stride), generator=generator, device="cpu")
    if not (example.is_floating_point() or example.is_complex()):
        flat = flat > 0  # 0 and 1 are valid as a mask, and nearly always as an index
    tensor = flat.to(example.device, example.dtype).as_strided(shape, stride)
    return tensor.requires_grad_(example.requires_grad)


def copied(values: Sequence[InputType]) -> list[InputType]:
    """With the same layout, aliasing and alignment."""
    serializer = Serializer([])
    with torch.utils._python_dispatch._disable_current_modes():
        return list(serializer.unpack(serializer.pack(list(values))))


def faked(
    module: torch.fx.GraphModule, values: Sequence[InputType]
) -> tuple[torch._subclasses.FakeTensorMode, list[InputType]]:
    """The fake mode, and inputs that are symbolic where Dynamo's were."""
    examples = examples_of(module)
    traced = [node.meta.get("example_value") for node in module.graph.nodes]
    mode = next((one.fake_mode for one in traced if isinstance(one, torch._subclasses.FakeTensor)), None)
    mode = mode or torch._subclasses.FakeTensorMode(
        shape_env=torch.fx.experimental.symbolic_shapes.ShapeEnv()
    )
    fakes = []
    for value, example in zip(values, examples, strict=True):
        if not isinstance(value, torch.Tensor):
            fakes.append(example if isinstance(example, SYMBOLS) else value)
        elif has_free_symbols(example):
            fakes.append(example.detach().requires_grad_(value.requires_grad))
        else:  # the example itself shows what the graph did to it in place
            fakes.append(mode.from_tensor(value, static_shapes=True))
    settle_floats(module, fakes)
    return mode, fakes


def settle_floats(module: torch.fx.GraphModule, fakes: Sequence[InputType]) -> None:
    """No Dynamo is here to trace again, and the kernel's has specialised the floats that it had to."""
    Patch(patch_points.SPECIALIZE_FLOAT, lambda *_: True).apply()
    for position, number in _numbers_in_tensors(module).items():
        fakes[position].item_memo = number


def with_history(values: Sequence[InputType], positions: Sequence[int]) -> list[InputType]:
    """Copies are leaves, which a graph may not write to. Those at `positions` were not, in the kernel."""
    return [computed_from(value) if position in positions else value for position, value in enumerate(values)]
