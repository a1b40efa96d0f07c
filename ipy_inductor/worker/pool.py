"""Hands out workers: keeps one ready, replaces the dead, and lets all go when idle."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
from collections.abc import Callable, Hashable, Mapping

from . import low_priority, system
from .messages import Job, Listener, Preparation, Result, Waiting
from .outcomes import Died, ExitEvidence, Interrupted, Unavailable
from .supervisor_handle import Branch, Supervisor
from .worker_handle import Worker


class Pool:
    """`preload` gets the scratch folder before a process serves jobs, and `warm_up` runs once in the background.

    `environment` gives the variables to start with, and a key: when that changes, all start anew.
    """

    def __init__(
        self,
        preload: Callable[[str], None],
        warm_up: Callable[[], None],
        environment: Callable[[], tuple[Mapping[str, str], Hashable]],
    ) -> None:
        self.fork = system.CAN_FORK
        self.idle_seconds = 900.0
        self.forked = False  # this process is a fork of the one that owns the pool
        # By name, since the supervisor must not import them before it has connected.
        self._preload, self._warm_up = (f"{one.__module__}:{one.__qualname__}" for one in (preload, warm_up))
        self._environment = environment
        self._lock = threading.RLock()
        self._supervisor: Supervisor | None = None
        self._branch: Branch | None = None  # the latest
        self._branching = threading.Lock()
        self._key: Hashable = None
        self._idle: Worker | None = None
        self._apart: Worker | None = None  # idle too, and kept while other jobs come and go
        self._busy: set[Worker] = set()
        self._replacing: set[threading.Thread] = set()
        self._users = 0
        self._timer: threading.Timer | None = None
        atexit.register(self.shut_down)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._abandon)

    @property
    def scratch(self) -> str | None:
        return self._supervisor.scratch if self._supervisor else None

    def configure(self, fork: bool, idle_seconds: float) -> None:
        with self._lock:
            self.fork, self.idle_seconds = fork, idle_seconds
            if self._supervisor:
                self._schedule_release()

    def warm(self, *, wanted: bool = False) -> None:
        """Start the supervisor and the warm-up, without waiting for either. If `wanted`, a job is coming."""
        with self._lock:
            running = self._supervisor
            supervisor = self._current_supervisor()
            if wanted:
                low_priority.want(supervisor.scratch)
            if supervisor is running:
                return
            self._schedule_release()

        def start() -> None:
            with contextlib.suppress(Died, Unavailable):
                supervisor.start("", self._warm_up)
                self._keep_one_ready(supervisor)

        threading.Thread(target=start, daemon=True, name="ipy_inductor warm-up").start()

    def run(
        self,
        job: Job[Result],
        on_event: Listener,
        *,
        timeout: float | None = None,
        key: Hashable = None,
        apart: bool = False,
        preparation: Preparation | None = None,
    ) -> Result:
        """Run a job, in a worker that has only run jobs of the same `key`.

        A worker that is dear to start is kept `apart`, so that other jobs do not replace it.
        The timeout counts from when the worker accepts the job.
        """
        if self.forked:
            raise Unavailable("this process is a fork of the one that owns the worker")
        with self._lock:
            self._users += 1
            self._cancel_timer()
        try:
            if preparation and (prepared := self._lease_prepared(preparation, on_event, apart)):
                return self._run_in(prepared, job, on_event, timeout)
            worker, was_idle = self._lease(on_event, key, apart)
            try:
                return self._run_in(worker, job, on_event, timeout)
            except Died:
                if worker.accepted or not was_idle:
                    raise
            # It died while idle, which is no fault of this job.
            return self._run_in(self._lease(on_event, key, apart)[0], job, on_event, timeout)
        finally:
            with self._lock:
                self._users -= 1
                self._schedule_release()

    def describe(self) -> str:
        with self._lock:
            supervisor = self._supervisor
            if not (supervisor and supervisor.alive):
                return "not running; the next compile starts it"
            pids = [
                worker.pid for worker in (self._idle, self._apart, *self._busy) if worker and worker.alive
            ]
        workers = ", ".join(f"worker pid {pid}" for pid in pids) or "no worker yet"
        return (
            f"supervisor pid {supervisor.process.pid}, {workers} ({'fork' if supervisor.fork else 'spawn'})"
        )

    def settle(self) -> None:
        """Wait until the workers that are done with have ended."""
        for thread in list(self._replacing):
            thread.join()

    def shut_down(self) -> None:
        with self._lock:
            self._cancel_timer()
            supervisor, self._supervisor = self._supervisor, None
            self._release_workers()
            branch, self._branch = self._branch, None
            if branch:
                branch.close()
            if supervisor:
                supervisor.close()

    def _current_supervisor(self) -> Supervisor:
        variables, key = self._environment()
        key = (key, self.fork)
        supervisor = self._supervisor
        healthy = supervisor and supervisor.alive and os.path.isdir(supervisor.scratch)
        # Jobs under way keep their supervisor.
        if not (supervisor and healthy and (key == self._key or self._busy)):
            self.shut_down()
            try:
                supervisor = self._supervisor = Supervisor(self._preload, self.fork, variables)
            except OSError as error:
                raise Unavailable(f"the supervisor did not start: {error}") from error
            self._key = key
        return supervisor

    def _lease(self, on_event: Listener, key: Hashable, apart: bool) -> tuple[Worker, bool]:
        self.settle()
        with self._lock:
            supervisor = self._current_supervisor()
            low_priority.want(supervisor.scratch)
            worker = self._take_idle(key, apart)
        was_idle = worker is not None
        try:
            worker = worker or Worker(supervisor, lambda: on_event(Waiting()))
        except KeyboardInterrupt:
            raise Interrupted(ExitEvidence()) from None
        worker.key, worker.apart = (key,), apart
        self._busy.add(worker)
        return worker, was_idle

    def _lease_prepared(self, preparation: Preparation, on_event: Listener, apart: bool) -> Worker | None:
        """A new worker, for one job."""
        self.settle()
        with self._lock:
            supervisor = self._current_supervisor()
            low_priority.want(supervisor.scratch)
            if not supervisor.fork:
                return None
            if apart and self._apart:  # the new one needs its room
                self._apart.end()
                self._apart = None
        try:
            branch = self._branch_for(supervisor, preparation, lambda: on_event(Waiting()))
            worker = Worker(branch, lambda: on_event(Waiting())) if branch else None
        except (Died, Unavailable):
            return None
        except KeyboardInterrupt:
            raise Interrupted(ExitEvidence()) from None
        if worker:
            self._busy.add(worker)
        return worker

    def _branch_for(
        self, supervisor: Supervisor, preparation: Preparation, waiting: Callable[[], None]
    ) -> Branch | None:
        """One that has failed is remembered, so that it is not tried again for each job."""
        with self._branching:
            branch = self._branch
            if branch and branch.preparation.covers(preparation):
                return branch if branch.alive else None
            if branch and self._users > 1:  # another job may be in one of its workers
                return None
            if branch:
                branch.close()
            self._branch = Branch(supervisor, preparation, waiting)
            return self._branch

    def _take_idle(self, key: Hashable, apart: bool) -> Worker | None:
        def fits(worker: Worker) -> bool:
            return worker.alive and worker.key in (None, (key,))

        if apart and self._apart:
            worker, self._apart = self._apart, None
        elif self._idle and (not apart or fits(self._idle)):
            worker, self._idle = self._idle, None
        else:
            return None
        if fits(worker):
            return worker
        worker.end()
        return None

    def _run_in(self, worker: Worker, job: Job[Result], on_event: Listener, timeout: float | None) -> Result:
        try:
            return worker.run(job, on_event, timeout)
        finally:
            self._busy.discard(worker)
            if worker.reusable:
                self._keep(worker)
            else:
                self._replace(worker)

    def _replace(self, worker: Worker) -> None:
        """In the background, since a failure's report should not wait for a large process to end."""

        def replace() -> None:
            try:
                worker.end()
                if isinstance(worker.supervisor, Supervisor) and worker.supervisor.alive:
                    self._keep_one_ready(worker.supervisor)
            finally:
                with self._lock:
                    self._replacing.remove(thread)

        thread = threading.Thread(target=replace, daemon=True, name="ipy_inductor replacement")
        with self._lock:
            thread.start()
            self._replacing.add(thread)

    def _keep_one_ready(self, supervisor: Supervisor) -> None:
        if self._idle is None and not self._busy:
            with contextlib.suppress(Died, Unavailable):
                self._keep(Worker(supervisor, lambda: None))

    def _keep(self, worker: Worker) -> None:
        with self._lock:
            spare: Worker | None = worker
            if worker.supervisor is self._supervisor:
                if worker.apart:
                    spare, self._apart = self._apart, worker
                elif not (self._idle and self._idle.key):
                    spare, self._idle = self._idle, worker
            if spare:
                spare.end()

    def _release_workers(self) -> None:
        idle, self._idle, self._apart = (self._idle, self._apart), None, None
        for worker in filter(None, idle):
            worker.end()

    def _schedule_release(self) -> None:
        self._cancel_timer()
        if self.idle_seconds and not self._users:
            self._timer = threading.Timer(self.idle_seconds, self._shut_down_if_idle)
            self._timer.daemon = True
            self._timer.start()

    def _shut_down_if_idle(self) -> None:
        with self._lock:
            if threading.current_thread() is self._timer:
                self.shut_down()

    def _cancel_timer(self) -> None:
        timer, self._timer = self._timer, None
        if timer:
            timer.cancel()

    def _abandon(self) -> None:
        """In a fork, such as a DataLoader's: drop the connections and touch nothing else."""
        self.forked = True
        self._lock = threading.RLock()
        for handle in (self._supervisor, self._branch, self._idle, self._apart, *self._busy):
            if handle:
                handle.disconnect()
        self._supervisor = self._branch = self._idle = self._apart = None
        self._busy, self._replacing, self._timer = set(), set(), None
