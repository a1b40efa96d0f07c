"""What a cure is proposed for, made from marked source without compiling anything."""

from ipy_inductor.bridge.carry.state import State
from ipy_inductor.bridge.recording.kept_cell import KeptCell
from ipy_inductor.bridge.replay.outcome import Outcome
from ipy_inductor.remedy.cures.live import Live
from ipy_inductor.remedy.cures.situation import Situation
from support import cases
from support.branches import visit


class _InThisProcess(Situation):
    def visit(self, place, visitor, times=1):
        cell = compile(self.text_of(place[0]), place[0], "exec")
        return visit(lambda: exec(cell, {"__name__": "__main__"}), *place, visitor, times)


def situation_in(marked, symbols=None, **fields):
    """At the marked line of a cell that has been run. Also gives the source without the mark."""
    case = cases.parse(marked)
    namespace = cases.execute(f"{case.source}\n")
    path = namespace["__cell__"]
    outcome, live = Outcome("call", symbols=dict(symbols or {})), Live(KeptCell(path, namespace))
    stack = ((path, case.marked[0], "f"),)
    outcome.exporting_at = stack[0]
    return _InThisProcess(None, stack, State.take(), outcome=outcome, live=live, **fields), case.source


def rewritten(source, cure):
    return next((one.text.removesuffix("\n") for one in cure.sources), source)
