"""The other processes that torchrun has started on this machine."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

# How long a rank that has failed gives the others to meet the failure too, so that their files have it.
_GRACE_SECONDS = 20.0


@dataclasses.dataclass(frozen=True)
class Ranks:
    rank: int | None = None  # None outside a distributed job
    neighbours: int = 1  # ranks on this machine, this one included
    folder: Path | None = None  # that they share
    restarted: bool = False

    @classmethod
    def of_this_process(cls) -> Ranks:
        rank, size, local, restarts = (
            int(value) if (value := os.environ.get(name, "")).isdecimal() else 0
            for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RESTART_COUNT")
        )
        if size < 2 or "RANK" not in os.environ:
            return cls()
        # It is <the job's folder>/attempt_<n>/<local rank>/error.json.
        own = Path(os.environ.get("TORCHELASTIC_ERROR_FILE", "")).parent
        shared = own.is_absolute() and own.name == os.environ.get("LOCAL_RANK") and own.is_dir()
        return cls(rank, local, own.parent / "ipy_inductor" if shared else None, restarts > 0)

    def own_file(self, path: Path) -> Path:
        return path if self.rank is None else path.with_stem(f"{path.stem}.rank{self.rank}")

    def is_first_with(self, subject: str) -> bool:
        if self.folder:
            self.folder.mkdir(exist_ok=True)
            try:
                (self.folder / hashlib.sha256(subject.encode(errors="replace")).hexdigest()).touch(
                    exist_ok=False
                )
            except FileExistsError:
                return False
        return True

    @contextlib.contextmanager
    def reporting(self, *, failed: bool, saving: bool) -> Iterator[None]:
        """Torchrun ends all ranks as soon as one has failed, so that one stays until the others have had their say."""
        if self.folder is None:
            yield
            return
        self.folder.mkdir(exist_ok=True)
        mark = self.folder / f"{os.getpid()}.reporting"
        mark.touch()
        try:
            yield
        finally:
            mark.rename(mark.with_suffix(".reported"))
        deadline = time.monotonic() + _GRACE_SECONDS * saving
        while failed and _others_are_busy(self.folder, self.neighbours * (time.monotonic() < deadline)):
            time.sleep(0.05)


def _others_are_busy(folder: Path, awaited: int) -> bool:
    marks = list(folder.glob("*.report*"))
    return len(marks) < awaited or any(
        mark.suffix == ".reporting" and psutil.pid_exists(int(mark.stem)) for mark in marks
    )
