"""Read generated code: its kernels, the operators that it calls, and the node behind each line."""

from __future__ import annotations

import bisect
import collections
import re
from collections.abc import Iterator, Sequence

from ipy_inductor import user_code
from ipy_inductor.report.record import Artifact, Graph, artifacts_of

from .evidence import LineMap, Origin, Step

_KERNEL = re.compile(r"^(\w+) = async_compile\.(cpp\w*|triton)\([^\n]*?'''(.*?)'''", re.MULTILINE | re.DOTALL)
_CPP_WRAPPER = re.compile(r"""r('''|\"\"\")(\n.*?)\1""", re.DOTALL)
_CALL = re.compile(r"^[^#\n]*?\btorch\.ops\.(\w+)\.(\w+)\.(\w+)\(", re.MULTILINE)
_CPP_CALL = re.compile(r'(?:findSchemaOrThrow|aoti_torch_call_dispatcher)\(\s*"(\w+)::(\w+)", "(\w*)"')
_SOURCE_NODES = re.compile(r"Source Nodes: \[([^\]\n]*)\]")
_FILE_COMMENT = re.compile(r"\s*# File: (.*?):(\d{1,9}) in (\S+?),")
_ASSIGNMENT = re.compile(r"\s+(\w+)(?::[^=]*)? = ")
_NAME = re.compile(r"\b(\w+?)(?:\.run)?\(")

Origins = dict[int, tuple[str | None, Origin]]


def kernels_in(code: str) -> Iterator[tuple[str, str, str]]:
    """Name, language and text. The text's lines are numbered as in the file that the compiler reads."""
    for name, kind, text in _KERNEL.findall(code):
        yield name, "triton" if kind == "triton" else "cpp", text
    if "CppWrapperCodeCache" in code:
        sources = [
            text for _, text in _CPP_WRAPPER.findall(code) if "#include" in text or 'extern "C"' in text
        ]
        for number, text in enumerate(sources):
            yield f"cpp_wrapper_{number}", "cpp", text


def operators_in(code: str) -> list[str]:
    """By the dispatcher's names: "aten::add.Tensor"."""
    calls = [call for call in _CALL.findall(code) + _CPP_CALL.findall(code) if call[0] != "higher_order"]
    return list(dict.fromkeys(f"{space}::{name}.{overload or 'default'}" for space, name, overload in calls))


def fallbacks_in(code: str) -> list[str]:
    return [name.replace("::", ".") for name in operators_in(code) if name.startswith(("aten::", "prims::"))]


def match_statements(statements: Sequence[tuple[str, str]], text: str) -> dict[int, str]:
    """Line number -> node, for the statements that stand in `text` in their order."""
    positions = collections.defaultdict(list)
    for number, line in enumerate(text.split("\n"), 1):
        positions[line.strip()].append(number)
    found, last = {}, 0
    for statement, node in statements:
        candidates = positions.get(statement, []) if len(statement) > 2 else []
        if (index := bisect.bisect_right(candidates, last)) < len(candidates):
            last = candidates[index]
            found[last] = node
    return found


def origins_by_line(artifact: Artifact, lines: LineMap) -> Origins:
    role, text = artifact["role"], artifact["text"]
    if role in ("dynamo", "aot", "post_grad"):
        return _in_graph(text, lines if role == "post_grad" else LineMap())
    if role == "wrapper":
        return _in_wrapper(text, lines)
    nodes: dict[int, str] = {}
    if role == "fusion":
        nodes = {link["line"]: link["node"] for link in artifact["links"] if link["node"]}
    elif role == "kernel":
        is_whole = artifact["name"].startswith("cpp_wrapper_")
        for kernel, statements in lines.statements.items():
            if is_whole or kernel == artifact["name"]:
                nodes.update(match_statements(statements, text))
    return {line: (node, lines.nodes[node].origin) for line, node in nodes.items() if node in lines.nodes}


def running_kernel(steps: Sequence[Step], graph: Graph | None) -> Artifact | None:
    """The kernel that the wrapper was calling."""
    line = wrapper_line(steps)
    artifacts = artifacts_of(graph)
    if line is None or "wrapper" not in artifacts:
        return None
    source = "".join(artifacts["wrapper"]["text"].split("\n")[line - 1 : line])
    return next((artifacts[name] for name in _NAME.findall(source) if name in artifacts), None)


def wrapper_line(steps: Sequence[Step]) -> int | None:
    calls = [step for step in steps if user_code.generated_key(step.file) and step.function != "<module>"]
    # Deeper frames in other generated files are the kernels' own.
    return [step for step in calls if step.file == calls[0].file][-1].line if calls else None


def call_behind(wrapper: Artifact, line: int) -> int:
    """The line itself or, if it checks the result of an operator, the line that called the operator."""
    lines = wrapper["text"].split("\n")[:line]
    checked = re.search(r"^ +assert_\w+\(.*'(torch\.ops\.[\w.]+)'", "".join(lines[-1:]))
    calls = [number for number, text in enumerate(lines, 1) if checked and f"{checked[1]}(" in text]
    return calls[-1] if calls else line


def kernel_of_file(path: str, graph: Graph | None) -> Artifact | None:
    """The kernel that Inductor wrote to `path`, with bindings after it."""
    if not (graph and user_code.generated_key(path)):
        return None
    text = "\n".join(user_code.source(path).lines) + "\n"
    kernels = (
        artifact
        for artifact in graph["artifacts"]
        if artifact["role"] == "kernel" and artifact["text"].strip()
    )
    return next((kernel for kernel in kernels if text.startswith(kernel["text"].rstrip())), None)


def _in_graph(text: str, lines: LineMap) -> Origins:
    found: Origins = {}
    commented: Origin | None = None
    for number, line in enumerate(text.split("\n"), 1):
        if comment := _FILE_COMMENT.match(line):
            commented = Origin(((comment[1], int(comment[2]), comment[3]),), None, "", guess=False)
        elif not line.strip():
            commented = None
        elif assignment := _ASSIGNMENT.match(line):
            # Nested graphs are indented further, and reuse names.
            row = lines.nodes.get(assignment[1]) if not line.startswith(" " * 12) else None
            if row:
                found[number] = (row.name, row.origin)
            elif commented:
                found[number] = (None, commented)
    return found


def _in_wrapper(text: str, lines: LineMap) -> Origins:
    """Inductor heads each call with the names of the captured nodes behind it."""
    captured: dict[str, tuple[str | None, Origin]] = {
        name: (None, origin) for name, origin in lines.captured.items()
    }
    placed = (row for row in lines.nodes.values() if row.origin.stack or row.origin.module)
    captured.update({row.captured_as: (row.name, row.origin) for row in placed})
    # The call's own node comes after those that make its inputs. The heading's order is by each name's first node.
    order = {row.captured_as: position for position, row in enumerate(lines.nodes.values())}
    found: Origins = {}
    names: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.startswith(" "):
            names = []
        elif comment := _SOURCE_NODES.search(line):
            names = [name for name in comment[1].split(", ") if name in captured]
            names.sort(key=lambda name: order.get(name, -1))
        elif names and (
            "torch.ops." in line or "extern_kernels." in line or ".run(" in line or "cpp_" in line
        ):
            node, origin = captured[names[-1]]
            found[number] = (node, origin._replace(guess=origin.guess or len(names) > 1))
            names = []
    return found
