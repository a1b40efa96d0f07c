"""What works on this machine, for `%inductor_compile status`."""

from __future__ import annotations

import sys

from ipy_inductor.bridge.hooks import features
from ipy_inductor.bridge.recording import environment
from ipy_inductor.bridge.shared_pool import pool


def status(every_cell: bool, widgets: bool) -> str:
    anywidget = environment.version("anywidget")
    torch = environment.version("torch") or "not installed"
    rows = {
        "every cell": "on" if every_cell else "off",
        "torch": f"{torch}{'' if features.is_supported(torch) else f' (supported: {features.SUPPORTED})'}",
        "compiler": environment.compiler() or "none found; Inductor needs g++ or clang++ for CPU code",
        "triton": environment.version("triton") or "not installed; Inductor needs it for GPU code",
        "worker": pool.describe(),
        "widgets": f"anywidget {anywidget}" if widgets and anywidget else "off; reports are static",
    }
    if "torch" in sys.modules:
        rows["features"] = "; ".join(features.missing()) or "all available"
    else:
        rows["features"] = "not probed, since torch is not imported yet"
    return "\n".join(f"{name:<11}{value}" for name, value in rows.items())
