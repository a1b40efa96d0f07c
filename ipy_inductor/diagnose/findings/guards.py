"""A failed guard in the user's words: which value changed, and from what to what."""

from __future__ import annotations

import ast
import contextlib
import json
import re
from typing import Literal, NamedTuple

Aspect = Literal["shape", "tensor", "number", "mode", "identity", "length", "value", "other"]

_TENSOR = re.compile(
    r"tensor '(.+)' ([\w ]+?) mismatch(?: at index (\d+))?\. expected (.+?)(?:, actual (.+?))?(?:\. [A-Z].*)?$"
)
_IDENTITY = re.compile(r"___check_(obj|type)_id\((.+), \d+\)(?:, type=<class '(?:[\w.<>]+\.)?(\w+)'>)?")
_UNSET = re.compile(r"(not )?___dict_contains\('(\w+)', (.+)\.__dict__\)")
_NOT_A_TENSOR = re.compile(r"expected type of '(.+)' to be")
_SIZE = re.compile(r"[\w.\[\]']+\.(?:size|stride)\(\)\[\d+\]")
_VARIABLE = re.compile(r"(?<![\w.'])[A-Za-z_]\w*(?:\.\w+|\[[\w']+\])*(?![\w.(\[])")
_DTYPES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
}
_MODES = {
    "grad_mode": "gradients were turned on or off",
    "autocast": "autocast was turned on or off",
    "num_threads": "the number of threads changed",
    "default_dtype": "the default dtype changed",
}
# From Dynamo's way to reach a value to the way that the user writes it.
_SPELLINGS = (
    (r"G\['__import_(\w+)'\]", lambda match: match[1].replace("_dot_", ".")),
    (r"\bG\['(\w+)'\]", r"\1"),
    (r"\._modules\['(\d+)'\]", r"[\1]"),
    (r"\.(?:_modules|_parameters|_buffers|__dict__)\['(\w+)'\]", r".\1"),
    (r"\.size\(\)\[", ".shape["),
    (r"\.__code__\b", ""),
)


class Guard(NamedTuple):
    aspect: Aspect
    subject: str  # Dynamo's expression for the value; "" if the guard names none
    what: str  # a phrase for it; or, without `was`, a whole clause
    was: str | None = None
    now: str | None = None  # if torch says so

    def change(self, found: str | None) -> str:
        """`found` is the value of `subject` in the call that failed the guard."""
        now = self.now or found
        if self.was is None:
            return f"{self.what} (`{spelled(self.subject)}` is now {found})" if found else self.what
        if now and now != self.was:
            return f"{self.what} changed from {self.was} to {now}"
        return f"{self.what} is no longer {self.was}"


def listed(payload: str) -> list[str]:
    """Each compiled version has a failed guard. The latest version's comes first, but modes come last.

    Torch tests the modes first, so a version that failed on anything else was made for these modes.
    """
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(reasons := json.loads(payload), list):
            return sorted(map(str, reasons), key=lambda reason: len(_switches(code_of(reason))))
    return [payload]


def _switches(code: str) -> list[str]:
    changed = code.removeprefix("GLOBAL_STATE changed:").split() if code.startswith("GLOBAL_STATE") else []
    return list(dict.fromkeys("autocast" if name.startswith("autocast") else name for name in changed))


def code_of(reason: str) -> str:
    return re.sub(r"^[\d/!]+: ", "", reason.partition("\n")[0].partition("  # ")[0]).strip()


def spelled(expression: str) -> str:
    for pattern, replacement in _SPELLINGS:
        expression = re.sub(pattern, replacement, expression)
    return expression


def parse(reason: str) -> Guard:
    code = code_of(reason)
    if match := _TENSOR.match(code):
        return _of_tensor(*match.groups())
    if switches := _switches(code):
        return Guard(
            "mode", "", " and ".join(_MODES.get(name, f"torch's {name} changed") for name in switches)
        )
    if match := _IDENTITY.match(code):
        if match[1] == "type" and match[3]:
            return Guard("identity", f"type({match[2]})", f"the type of {_named(match[2])}", match[3])
        noun = "function" if match[3] and re.search("code|function|method", match[3]) else "object"
        return Guard("identity", match[2], f"{_named(match[2])} is another {noun} than before")
    if match := _NOT_A_TENSOR.match(code):
        return Guard("identity", f"type({match[1]})", f"the type of {_named(match[1])}", "Tensor")
    if match := _UNSET.match(code):
        subject = f"{match[3]}.{match[2]}"
        return Guard("value", subject, _named(subject), "unset" if match[1] else "set")
    if code.startswith("Cache line invalidated"):
        return Guard("identity", "", "an object that the compiled code depended on was deleted")
    if code.startswith("BACKEND_MATCH"):
        return Guard("other", "", "it was compiled with another backend or other options")
    if code.startswith("Duplicate tensor"):
        return Guard("other", "", "the same tensor was passed twice, where two were before")
    if empty := re.fullmatch(r"not ([\w.\[\]']+)", code):
        code = f"len({empty[1]}) == 0"
    return _of_comparison(code) or _of_condition(code)


def _of_tensor(name: str, quality: str, index: str | None, was: str, now: str | None) -> Guard:
    tensor = _named(name, "tensor")
    if quality == "size":
        return Guard("shape", name, f"the size of {tensor} in dimension {index}", was, now)
    if quality == "stride":
        return Guard("tensor", name, f"the stride of {tensor} in dimension {index}", was, now)
    if quality == "rank":
        return Guard("tensor", name, f"the number of dimensions of {tensor}", was, now)
    if quality == "requires_grad":
        before = was.endswith("1")
        return Guard("tensor", name, f"`requires_grad` of {tensor}", str(before), str(not before))
    if quality == "dtype":
        return Guard("tensor", name, f"the dtype of {tensor}", _dtype(was), now and _dtype(now))
    if quality == "dispatch key set":
        old, new = (set(re.findall(r"\w+", keys or "")) for keys in (was, now))
        keys = ", ".join(sorted(old ^ new))
        return Guard(
            "tensor", "", f"{tensor} changed its device, or autocast or inference mode changed ({keys})"
        )
    return Guard("tensor", name, f"the {quality} of {tensor}", was, now)


def _dtype(name: str) -> str:
    return _DTYPES.get(name, name.lower())


def _of_comparison(code: str) -> Guard | None:
    """`n == 1`, `len(items) == 2` and `mask is None`."""
    try:
        node = ast.parse(code, mode="eval").body
        if not (isinstance(node, ast.Compare) and [type(op) for op in node.ops] in ([ast.Eq], [ast.Is])):
            return None
        was = ast.literal_eval(node.comparators[0])
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None
    subject = ast.unparse(node.left)
    if not isinstance(node.left, (ast.Name, ast.Attribute, ast.Subscript, ast.Call)):
        return None
    if length := re.fullmatch(r"(?:dict\.__len__|len)\((.+)\)", subject):
        return Guard("length", f"len({length[1]})", f"the length of {_named(length[1])}", repr(was))
    subject = re.sub(
        r"^___as_tensor\((.+)\)\.item\(\)$", r"\1", subject
    )  # a float that Dynamo passes as a tensor
    aspect: Aspect = "shape" if _SIZE.match(subject) else "number" if type(was) in (int, float) else "value"
    return Guard("mode" if subject.endswith(".training") else aspect, subject, _named(subject), repr(was))


def _of_condition(code: str) -> Guard:
    clause = f"`{spelled(code)}` no longer holds"
    if size := _SIZE.search(code):
        return Guard("shape", size[0], clause)
    variable = _VARIABLE.search(code)
    is_numeric = variable and re.search(r"[<>=]=? -?\d", code)
    return Guard("number", variable[0], clause) if variable and is_numeric else Guard("other", "", clause)


def _named(expression: str, noun: str = "value") -> str:
    # Dynamo's name for what was on Python's stack at a graph break.
    return f"an intermediate {noun}" if expression.startswith("___stack") else f"`{spelled(expression)}`"
