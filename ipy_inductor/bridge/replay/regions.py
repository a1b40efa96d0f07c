"""Find the largest submodules that Dynamo traces whole, on the inputs that they have in eager."""

from __future__ import annotations

import collections
import contextlib
import enum
import inspect
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch.nn import Module

from ipy_inductor.bridge.recording.calls.kept_call import Arguments, CompileArguments
from ipy_inductor.diagnose.evidence import Place

from .paths import reachable
from .subjects.wrappers import Wrapper
from .work import Work

_CALLS_TRIED = 2  # of each module
_LEAST_SHARE = 0.01  # of the work; a smaller region costs more to compile than it can save
# Dynamo skips the code of torch's own layers, unless `torch.compile` is given their `forward` itself.
BY_FORWARD = ".forward"
_LISTS = (torch.nn.ModuleList, torch.nn.Sequential)


class Region(NamedTuple):
    root: str | None  # an expression for a model; None for the one that was compiled
    path: str  # "encoder.layers.*.mlp", where the star is each of a list. It may end with `BY_FORWARD`


class _Traced(BaseException):
    """Leaves Dynamo as soon as it has a whole graph, which is its argument."""


class _Verdict(enum.IntEnum):
    FAILS = 0
    HAS_UNKNOWN_SIZES = 1  # which depend on data
    TRACES = 2


def find(
    failed: Sequence[Place], wrapper: Wrapper, given: Arguments, variables: Mapping[str, Any]
) -> list[list[Region]]:
    """Visits the call that failed. For a function, the regions are in the models that the variables lead to.

    A module may fail only on its first call, which is over by then. So a second choice leaves out those in `failed`.
    A third has no sizes that depend on data either, since those often fail after Dynamo.
    """
    model = wrapper.model
    roots: dict[str | None, Module] = _models_in(variables) if model is None else {None: model}
    calls = _Calls([module for root in roots.values() for module in root.modules()])
    with calls.watched():
        wrapper.eager(*given.args, **given.kwargs)
    choices = [_regions(roots, calls)]
    calls.rule_out(failed)
    choices.append(_regions(roots, calls))
    calls.least = _Verdict.TRACES
    choices.append(_regions(roots, calls))
    return [found for found, _ in itertools.groupby(choices) if found]


def _regions(roots: Mapping[str | None, Module], calls: _Calls) -> list[Region]:
    found = []
    for expression, root in roots.items():
        paths = list(calls.largest(root, "", tries_root=expression is not None))
        for pattern, group in _grouped(root, paths).items():
            if sum(calls.work[root.get_submodule(path)] for path in group) >= _LEAST_SHARE * calls.total:
                found.append(Region(expression, pattern))
    return found


def matching(root: Module, pattern: str) -> Iterator[Module]:
    first, _, rest = pattern.partition(".")
    if not first:
        yield root
        return
    for child in root.children() if first == "*" else [root.get_submodule(first)]:
        yield from matching(child, rest)


def compile_each(root: Module, pattern: str, arguments: CompileArguments) -> None:
    for module in matching(root, pattern.removesuffix(BY_FORWARD)):
        if pattern.endswith(BY_FORWARD):
            vars(module)["forward"] = arguments.wrap(module.forward)
        else:
            module._compiled_call_impl = arguments.wrap(module._call_impl)


def _models_in(variables: Mapping[str, Any]) -> dict[str | None, Module]:
    found: dict[str | None, Module] = {}
    inside: set[Module] = set()
    for one in reachable(variables):
        is_model = issubclass(type(one.value), Module) and not isinstance(
            one.value, torch._dynamo.OptimizedModule
        )
        if is_model and one.value not in inside:
            found[one.expression] = one.value
            inside.update(one.value.modules())
    return found


class _Calls:
    def __init__(self, modules: list[Module]) -> None:
        self._modules, self._counter = modules, Work()
        self._inputs: dict[Module, list[Arguments]] = collections.defaultdict(list)
        self._verdicts: dict[tuple[Any, ...], _Verdict] = {}
        self._ruled_out: set[Module] = set()
        self.least = _Verdict.HAS_UNKNOWN_SIZES  # that a region must have
        self.work: collections.Counter[Module] = collections.Counter()

    @property
    def total(self) -> int:
        return self._counter.done

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        with contextlib.ExitStack() as hooks:
            for module in self._modules:
                hooks.enter_context(
                    module.register_forward_pre_hook(self._before, with_kwargs=True, prepend=True)
                )
                hooks.enter_context(module.register_forward_hook(self._after))
            with self._counter:
                yield

    def _before(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.work[module] -= self._counter.done
        if len(self._inputs[module]) < _CALLS_TRIED:
            self._inputs[module].append(Arguments(args, dict(kwargs)))

    def _after(self, module: Module, *_: Any) -> None:
        self.work[module] += self._counter.done

    def rule_out(self, stack: Sequence[Place]) -> None:
        """The modules whose `forward` has one of these lines."""
        for module in self._modules:
            if code := getattr(inspect.unwrap(module.forward), "__code__", None):
                lines = {(code.co_filename, line) for _, _, line in code.co_lines()}
                if any(place[:2] in lines for place in stack):
                    self._ruled_out.add(module)

    def largest(self, module: Module, path: str, *, tries_root: bool = True) -> Iterator[str]:
        if (
            tries_root
            and module not in self._ruled_out
            and self.work[module] > 0
            and all(self._verdict(module, one) >= self.least for one in self._inputs[module])
        ):
            yield path
            return
        for name, child in module.named_children():
            yield from self.largest(child, f"{path}.{name}" if path else name)

    def _verdict(self, module: Module, given: Arguments) -> _Verdict:
        """Layers that are built and called alike are traced once."""
        parts = tuple((name, type(one), one.training) for name, one in module.named_modules())
        key = (
            parts,
            tuple(map(type, given.args)),
            tuple((name, type(one)) for name, one in given.kwargs.items()),
        )
        if key not in self._verdicts:
            self._verdicts[key] = _traced(module, given)
        return self._verdicts[key]


def _traced(module: Module, given: Arguments) -> _Verdict:
    """In the very way that the workaround compiles it. Torch's own layers then compile nothing by themselves."""

    def stop(traced: torch.fx.GraphModule, *_: Any) -> NoReturn:
        raise _Traced(traced.graph)

    torch._dynamo.reset()
    module.compile(fullgraph=True, backend=stop)
    try:
        with contextlib.suppress(Exception):
            module(*given.args, **given.kwargs)
    except _Traced as stopped:
        has_unknown = any(node.meta.get("unbacked_bindings") for node in stopped.args[0].nodes)
        return _Verdict.HAS_UNKNOWN_SIZES if has_unknown else _Verdict.TRACES
    finally:
        module._compiled_call_impl = None
    return _Verdict.FAILS


def _grouped(root: Module, paths: list[str]) -> dict[str, list[str]]:
    """With a star where all of a list's members are among them."""
    alike: dict[str, list[str]] = collections.defaultdict(list)
    for path in paths:
        alike[re.sub(r"(?<![^.])\d+(?![^.])", "*", path)].append(path)
    groups = {}
    for pattern, group in alike.items():
        if len(group) > 1 and _is_all(root, pattern, group):
            groups[pattern] = group
        else:
            groups |= {path: [path] for path in group}
    return groups


def _is_all(root: Module, pattern: str, paths: list[str]) -> bool:
    lists = [pattern[: star.start()].rstrip(".") for star in re.finditer(r"\*", pattern)]
    with contextlib.suppress(AttributeError):  # a member lacks that part
        are_lists = all(isinstance(one, _LISTS) for path in lists for one in matching(root, path))
        return are_lists and set(matching(root, pattern)) == set(map(root.get_submodule, paths))
    return False
