"""Hands out workers: keeps one ready, replaces the dead, and lets all go when idle."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
from collections.abc import Callable, Hashable, Mapping

from . import low_priority, system
from .messages import Job, Listener, Result, Waiting
from .outcomes import Died, ExitEvidence, Interrupted, Unavailable
from .supervisor_handle import Supervisor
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
        self._key: Hashable = None
        self._idle: Worker | None = None
        self._busy: set[Worker] = set()
        self._replacing: set[threading.Thread] = set()
        self._users = 0
        self._timers: list[threading.Timer] = []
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
                self._cancel_timers()
                self._schedule_release(None)

    def warm(self, *, wanted: bool = False) -> None:
        """Start the supervisor and the warm-up, without waiting for either. If `wanted`, a job is coming."""
        with self._lock:
            running = self._supervisor
            supervisor = self._current_supervisor()
            if wanted:
                low_priority.want(supervisor.scratch)
            if supervisor is running:
                return
            self._schedule_release(None)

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
        linger: float | None = None,
    ) -> Result:
        """Run a job, in a worker that has only run jobs of the same `key`, and keep that for `linger` s.

        The timeout counts from when the worker accepts the job.
        """
        if self.forked:
            raise Unavailable("this process is a fork of the one that owns the worker")
        with self._lock:
            self._users += 1
            self._cancel_timers()
        try:
            worker, was_idle = self._lease(on_event, key)
            try:
                return self._run_in(worker, job, on_event, timeout)
            except Died:
                if worker.accepted or not was_idle:
                    raise
            # It died while idle, which is no fault of this job.
            return self._run_in(self._lease(on_event, key)[0], job, on_event, timeout)
        finally:
            with self._lock:
                self._users -= 1
                self._schedule_release(linger)

    def describe(self) -> str:
        with self._lock:
            supervisor = self._supervisor
            if not (supervisor and supervisor.alive):
                return "not running; the next compile starts it"
            pids = [worker.pid for worker in (self._idle, *self._busy) if worker and worker.alive]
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
            self._cancel_timers()
            supervisor, self._supervisor = self._supervisor, None
            self._release_worker()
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

    def _lease(self, on_event: Listener, key: Hashable) -> tuple[Worker, bool]:
        self.settle()
        with self._lock:
            supervisor = self._current_supervisor()
            low_priority.want(supervisor.scratch)
            if self._idle and not (self._idle.alive and self._idle.key in (None, (key,))):
                self._release_worker()
            worker, self._idle = self._idle, None
        was_idle = worker is not None
        try:
            worker = worker or Worker(supervisor, lambda: on_event(Waiting()))
        except KeyboardInterrupt:
            raise Interrupted(ExitEvidence()) from None
        worker.key = (key,)
        self._busy.add(worker)
        return worker, was_idle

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
                if worker.supervisor.alive:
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
            if worker.supervisor is self._supervisor and not (self._idle and self._idle.key):
                worker, self._idle = self._idle, worker  # type: ignore[assignment]
            if worker:
                worker.end()

    def _release_worker(self) -> None:
        worker, self._idle = self._idle, None
        if worker:
            worker.end()

    def _schedule_release(self, linger: float | None) -> None:
        for seconds, release in ((linger, self._release_worker), (self.idle_seconds, self.shut_down)):
            if seconds and not self._users:
                timer = threading.Timer(seconds, self._if_idle, (release,))
                timer.daemon = True
                self._timers.append(timer)
                timer.start()

    def _if_idle(self, release: Callable[[], None]) -> None:
        with self._lock:
            if threading.current_thread() in self._timers:
                release()

    def _cancel_timers(self) -> None:
        while self._timers:
            self._timers.pop().cancel()

    def _abandon(self) -> None:
        """In a fork, such as a DataLoader's: drop the connections and touch nothing else."""
        self.forked = True
        self._lock = threading.RLock()
        for handle in (self._supervisor, self._idle, *self._busy):
            if handle:
                handle.disconnect()
        self._supervisor = self._idle = None
        self._busy, self._replacing, self._timers = set(), set(), []
