"""Check untrusted JSON against the record's TypedDicts, so that the schema is written down only once."""

from __future__ import annotations

import functools
import json
import types
from collections.abc import Callable
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

from .record import Record

_Check = Callable[[Any], None]

# JavaScript holds larger numbers only roughly. The same comparison refuses NaN and infinities.
_MAX_NUMBER = 2**53


class ShapeError(Exception):
    """A value is not what the schema asks for. The text names its place."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem
        self.place = ""

    def __str__(self) -> str:
        return f"{self.place.lstrip('.')} {self.problem}"


def validate(data: object) -> None:
    """Raise `ShapeError` unless `data` is a `Record`. Unknown keys are allowed, and added ones are filled in."""
    _checker(Record)(data)


@functools.cache
def _checker(hint: Any) -> _Check:
    origin, arguments = get_origin(hint), get_args(hint)
    if is_typeddict(hint):
        hints = get_type_hints(hint, include_extras=True)
        added = {key: get_args(one)[1].empty for key, one in hints.items() if get_origin(one) is Annotated}
        return _fields({key: _checker(value) for key, value in get_type_hints(hint).items()}, added)
    if origin is list:
        return _items(list, "a list", _checker(arguments[0]))
    if origin is dict:
        return _items(dict, "an object", _checker(arguments[1]))
    if origin in (Union, types.UnionType):
        (present,) = (_checker(argument) for argument in arguments if argument is not type(None))
        return lambda value: None if value is None else present(value)
    if origin is Literal:
        return _scalar(f"one of {', '.join(arguments)}", lambda value: value in arguments)
    return _SCALARS[hint]


def _scalar(expected: str, accepts: Callable[[Any], bool]) -> _Check:
    def check(value: Any) -> None:
        if not accepts(value):
            raise ShapeError(f"should be {expected}")

    return check


def _fields(fields: dict[str, _Check], added: dict[str, str]) -> _Check:
    def check(value: Any) -> None:
        if not isinstance(value, dict):
            raise ShapeError("should be an object")
        for key, check_field in fields.items():
            try:
                if key not in value:
                    if key not in added:
                        raise ShapeError("is missing")
                    value[key] = json.loads(added[key])
                check_field(value[key])
            except ShapeError as error:
                error.place = f".{key}{error.place}"
                raise

    return check


def _items(container: type[Any], expected: str, check_item: _Check) -> _Check:
    def check(value: Any) -> None:
        if not isinstance(value, container):
            raise ShapeError(f"should be {expected}")
        for key, item in value.items() if container is dict else enumerate(value):
            try:
                check_item(item)
            except ShapeError as error:
                error.place = f"[{key!r:.60}]{error.place}"
                raise

    return check


_SCALARS: dict[Any, _Check] = {
    Any: lambda value: None,
    str: _scalar("text", lambda value: type(value) is str),
    bool: _scalar("true or false", lambda value: type(value) is bool),
    int: _scalar("a whole number", lambda value: type(value) is int and abs(value) <= _MAX_NUMBER),
    float: _scalar("a number", lambda value: type(value) in (int, float) and abs(value) <= _MAX_NUMBER),
}
