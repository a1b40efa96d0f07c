"""Triton's intermediate forms, from its on-disk cache."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from types import ModuleType

from .graph import RecordedGraph

_FORMS = {"ttir": "mlir", "ttgir": "mlir", "ptx": "ptx"}
_KERNELS_SHOWN = 40


def add_compiled(graph: RecordedGraph, module: ModuleType | None) -> None:
    for name in _kernels(graph)[:_KERNELS_SHOWN]:
        for result in getattr(getattr(module, name, None), "compile_results", ())[:1]:
            utilities = sys.modules["torch._inductor.runtime.runtime_utils"]
            folder = utilities.triton_hash_to_path_key(result.kernel.hash)
            for root in _cache_roots():
                _add(graph, name, root / folder)


def add_failed(graph: RecordedGraph, since: float) -> None:
    """A build that fails in a late step leaves the earlier forms behind, under a hash that we never learn."""
    for name in _kernels(graph)[:_KERNELS_SHOWN]:
        files = (file for root in _cache_roots() for file in root.glob(f"*/{name.removesuffix('_0')}*.ttir"))
        newest = max(files, key=os.path.getmtime, default=None)
        if newest and os.path.getmtime(newest) >= since:
            _add(graph, name, newest.parent)


def _kernels(graph: RecordedGraph) -> list[str]:
    return [artifact["name"] for artifact in graph.entry["artifacts"] if artifact["language"] == "triton"]


def _cache_roots() -> list[Path]:
    if "TRITON_CACHE_DIR" in os.environ:
        return [Path(os.environ["TRITON_CACHE_DIR"])]
    return list(Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR", "")).glob("triton/*"))


def _add(graph: RecordedGraph, kernel: str, folder: Path) -> None:
    for suffix, language in _FORMS.items():
        for file in folder.glob(f"*.{suffix}"):
            graph.add_artifact(f"{kernel}.{suffix}", language, "kernel_ir", file.read_text(errors="replace"))
