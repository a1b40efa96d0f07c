"""Outputs under a cell that can be rewritten later."""

from __future__ import annotations

import uuid
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display


def in_notebook() -> bool:
    """Whether a front end may be listening that can show HTML and update an output."""
    return getattr(get_ipython(), "kernel", None) is not None


class Output:
    """Appears where it is first written, and changes in place after that."""

    def __init__(self) -> None:
        self._id: str | None = None
        self._visible = False

    def write(self, bundle: dict[str, Any], metadata: dict[str, Any] | None = None) -> None:
        update = self._id is not None
        self._id, self._visible = self._id or uuid.uuid4().hex, True
        display(bundle, raw=True, metadata=metadata, display_id=self._id, update=update)

    def blank(self) -> None:
        """The protocol cannot remove an output, but an empty one takes no room."""
        shell = get_ipython()
        if self._visible and shell is not None:
            # display() would skip an empty bundle.
            shell.display_pub.publish({}, transient={"display_id": self._id}, update=True)
        self._visible = False

    def erase(self) -> None:
        """The next write then appears in a new place."""
        self.blank()
        self._id = None
