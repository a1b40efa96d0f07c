"""What a report keeps for its remedies. It holds the user's tensors, so only the latest report has any."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from ipy_inductor.bridge.recording.calls.call_list import CallList
from ipy_inductor.bridge.recording.kept_cell import KeptCell
from ipy_inductor.bridge.recording.kept_script import KeptScript

if TYPE_CHECKING:
    from ipy_inductor.bridge.recording.captured_graph import CapturedGraph


@dataclasses.dataclass
class Kept:
    graphs: list[CapturedGraph] = dataclasses.field(default_factory=list)
    failed_graph: CapturedGraph | None = None
    calls: CallList = dataclasses.field(default_factory=CallList)
    cell: KeptCell | None = None
    script: KeptScript | None = None
    ran_package: bool = False  # of AOTInductor's, which is no call that we keep

    def __bool__(self) -> bool:
        return bool(self.graphs or self.failed_graph or self.calls or self.cell or self.script)

    def release(self) -> None:
        if self.failed_graph:
            self.failed_graph.unpin()
        for graph in filter(None, (*self.graphs, self.failed_graph)):
            graph.call = None  # compiled code can keep its graph for good
        self.graphs, self.failed_graph, self.calls, self.cell = [], None, CallList(), None
        self.script = None
