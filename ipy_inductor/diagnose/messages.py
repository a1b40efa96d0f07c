"""Take torch's error messages apart. These never raise, whatever the text."""

from __future__ import annotations

import re
from typing import NamedTuple

_BREAK = re.compile(
    r"^(?P<type>.+)\n(?:  Higher Order Operator: (?P<inside>.+)\n)?  Explanation: ?", re.MULTILINE
)
_BREAK_FIELD = re.compile(
    r"^(?:  Hint: |(?=  Developer debug context:| For more details about this graph break|from user code:))",
    re.MULTILINE,
)
_BREAK_ID = re.compile(r"/gb(\d{4,})\.html")
_LINK = re.compile(r"https://[^\s<>\"'`]*[\w/#=]")
_FIXES = re.compile(
    r"^(?:Suggested fixes|To fix the error, insert one of the following checks before this call):\n((?:  .*\n?)+)",
    re.MULTILINE,
)
# A quoted stack. The report has the same lines as locations and frames.
_STACK = re.compile(r'^ +File ".*\n?(?:    .*\n?)*', re.MULTILINE)
# Headings of stacks, and how to have torch print more of what a capture has already recorded.
_NOISE = re.compile(
    r"^ *(?:from user code:|User [Ss]tack|\(snipped, see|Original traceback:|Found from :|While executing %"
    r"|The following call raised this error:|Caused by: |Set TORCHDYNAMO_VERBOSE|Use tlparse"
    r"|(?:For extended logs|If you suspect the guard|For C\+\+ stack trace).*TORCHDYNAMO_EXTENDED).*"
    r'|For more information, run with TORCH_LOGS="[^"\n]*"\.?'
    r"|For more (?:debugging help|information about this error), see:? https://\S+",
    re.MULTILINE,
)
_REPRS = (
    (r"FakeTensor\(\.\.\., (?:device='[^']*', )?size=\(([^()]*?),?\)[^()]*\)", r"tensor[\1]"),
    (r"<(?:built-in |bound )?(?:function|method) '?([\w.<>]+?)'?(?: (?:of|at) [^<>]*)?>(?![\w.])", r"\1"),
    (r"<class '(?:__main__\.)?([\w.<>]+)'>", r"\1"),
    (r"<([\w.]+) object at 0x[0-9a-f]+>", r"\1"),
    (r"\b\w+\.<locals>\.", ""),
    (r"\b[A-Z]\w+Variable\((\w+)\)", r"\1"),
    (r"torch\.Size\((\[[^][]*\])\)", r"\1"),
    (r"\b[LG]\['(\w+)'\]", r"\1"),
    (r" \(unhinted: .*?\)\.  \(Size-like symbols: [^()]*\)", "."),
    (r"(?:kernel, )?(?<!\S)\S+\.(?:cpp|py):\d+[,:] ", ""),
)


class GraphBreak(NamedTuple):
    id: str  # "GB0014", which outlives changes of wording; "" if torch gave none
    type: str  # "Attempted to wrap RNN, GRU, or LSTM"
    explanation: str
    hints: list[str]
    context: str  # Dynamo's note for its developers, which often names the culprit
    inside: str  # the higher-order operator, such as "torch.cond"; else ""


def parse_graph_break(message: str) -> GraphBreak | None:
    """Where one break led to another, the first."""
    head = _BREAK.search(message)
    if head is None:
        return None
    body = message[head.end() :].partition("\n*** While handling")[0]
    explanation, *fields = _BREAK_FIELD.split(body)
    context = next((field for field in fields if field.startswith("  Developer")), "")
    number = _BREAK_ID.search(body)
    return GraphBreak(
        id=f"GB{number[1]}" if number else "",
        type=head["type"].strip(),
        explanation=explanation.strip(),
        hints=[field.strip() for field in fields if not field.startswith((" ", "from user code:"))],
        context=context.partition(":")[2].strip(),
        inside=head["inside"] or "",
    )


def links(message: str) -> list[str]:
    return list(dict.fromkeys(_LINK.findall(_before_graph(message))))


def suggested_fixes(message: str) -> list[str]:
    """Lines of code."""
    lines = (line.strip() for block in _FIXES.findall(message) for line in block.splitlines())
    return [re.sub(r"^\d+\. ", "", line) for line in lines if line]


def prose(message: str) -> str:
    """What the message says, without its stacks, its suggested fixes and its ways to print more."""
    return readable(_NOISE.sub("", _STACK.sub("", _FIXES.sub("", _before_graph(message))))).strip()


def _before_graph(message: str) -> str:
    """An interpreter of FX graphs appends the node and the whole graph."""
    return message.partition("\n\nWhile executing ")[0]


def module_path(path: str) -> str:
    """As Python spells it: "layers[3].attn"."""
    return re.sub(r"(?:^|\.)(\d+)(?=\.|$)", r"[\1]", path)


def readable(text: str) -> str:
    """With the names of things in place of their reprs."""
    for pattern, replacement in _REPRS:
        text = re.sub(pattern, replacement, text)
    return text
