"""Bring an exception to another process with its type, its chain and its frames."""

from __future__ import annotations

import contextlib
import dataclasses
import traceback
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any, Generic, NamedTuple, TypeVar

from tblib import Traceback

# Set in the globals of the frames that we rebuild.
PROCESS_MARK = "__process__"

Data = TypeVar("Data")


class _Step(NamedTuple):
    file: str
    line: int
    function: str
    module: str

    @classmethod
    def of(cls, frame: FrameType, line: int | None) -> _Step:
        code = frame.f_code
        return cls(code.co_filename, line or 0, code.co_name, str(frame.f_globals.get("__name__", "")))


@dataclasses.dataclass
class Packed(Generic[Data]):
    """The parts typed `Data` are as the caller's `dumps` made them, or None where it failed."""

    name: str
    module: str
    text: str
    lineage: list[Data | None]  # its class, then the bases
    reduced: Data | None
    args: Data | None
    attributes: dict[str, Data | None]
    links: dict[str, int]  # attribute -> position of another exception
    suppress_context: bool
    steps: list[_Step]  # a list, since tblib's nested form overflows on the traceback of a RecursionError


def pack(error: BaseException, dumps: Callable[[Any], Data]) -> list[Packed[Data]]:
    """Each part is pickled by itself, so that one which cannot be costs only that part."""

    def attempt(make: Callable[[], Any]) -> Data | None:
        try:
            return dumps(make())
        except Exception:
            return None

    def describe(one: BaseException) -> Packed[Data]:
        fields = {**vars(one), "__cause__": one.__cause__, "__context__": one.__context__}
        linked = {name: value for name, value in fields.items() if isinstance(value, BaseException)}
        for other in linked.values():
            if id(other) not in positions:
                positions[id(other)] = len(queue)
                queue.append(other)
        return Packed(
            name=type(one).__name__,
            module=type(one).__module__,
            text=text_of(one),
            lineage=[attempt(lambda base=base: base) for base in type(one).__mro__[:-1]],  # type: ignore[misc]
            reduced=attempt(lambda: one.__reduce__()[:2]),
            args=attempt(lambda: one.args),
            attributes={
                name: attempt(lambda value=value: value)  # type: ignore[misc]
                for name, value in vars(one).items()
                if name not in linked
            },
            links={name: positions[id(other)] for name, other in linked.items()},
            suppress_context=one.__suppress_context__,
            steps=[_Step.of(*pair) for pair in traceback.walk_tb(one.__traceback__)],
        )

    queue, positions = [error], {id(error): 0}
    return [describe(one) for one in queue]


def unpack(packed: list[Packed[Data]], loads: Callable[[Data], Any]) -> BaseException:
    def load(data: Data | None, default: tuple[str] | None = None) -> Any:
        try:
            return default if data is None else loads(data)
        except Exception:
            return default

    errors = [_rebuild(one, load) for one in packed]
    for one, error in zip(packed, errors, strict=True):
        for name, position in one.links.items():
            setattr(error, name, errors[position])
        error.__suppress_context__ = one.suppress_context
        error.__traceback__ = _traceback_of(one.steps)
    return errors[0]


def _traceback_of(steps: list[_Step]) -> TracebackType | None:
    inner = None
    for step in reversed(steps):
        frame = {
            "f_globals": {"__file__": step.file, "__name__": step.module},
            "f_code": {"co_filename": step.file, "co_name": step.function},
            "f_lineno": step.line,
        }
        single = Traceback.from_dict({"tb_frame": frame, "tb_lineno": step.line, "tb_next": None})
        single.tb_frame.f_globals[PROCESS_MARK] = "worker"
        outer = single.as_traceback()
        outer.tb_next, inner = inner, outer
    return inner


def text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return f"<unprintable {type(error).__name__}>"


def _rebuild(one: Packed[Data], load: Callable[..., Any]) -> BaseException:
    lineage = [load(data) for data in one.lineage]
    args = load(one.args, (one.text,))
    attributes = {name: load(data) for name, data in one.attributes.items()}

    def bare(kind: type[BaseException]) -> BaseException:
        error: BaseException = kind.__new__(kind)
        error.args = args
        return error

    def constructed(_: type[BaseException]) -> BaseException:
        function, arguments = load(one.reduced)
        return function(*arguments)  # type: ignore[no-any-return]

    # Constructors are the second choice, since many do not accept their own `args`.
    for build in (bare, constructed):
        with contextlib.suppress(Exception):
            error = build(lineage[0])
            vars(error).update(attributes)
            if type(error) is lineage[0] and text_of(error) == one.text:
                return error
    base = next(kind for kind in lineage if isinstance(kind, type) and issubclass(kind, BaseException))
    error = bare(type(one.name, (base,), {"__module__": one.module, "__str__": lambda _: one.text}))
    vars(error).update(attributes)
    return error
