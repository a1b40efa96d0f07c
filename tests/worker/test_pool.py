"""Ways to die by moments to die, with forked and with spawned workers."""

import concurrent.futures
import os
import socket
import sys

import psutil
import pytest
from support import jobs
from support.processes import eventually, gone

from ipy_inductor.diagnose.stacks import parse_traceback
from ipy_inductor.worker import low_priority
from ipy_inductor.worker.channel import Channel, Server
from ipy_inductor.worker.messages import Logged, RawOutput, Waiting, WarningShown
from ipy_inductor.worker.outcomes import Died, Interrupted, TimedOut, Unavailable
from ipy_inductor.worker.pool import Pool
from ipy_inductor.worker.system import CAN_FORK

SIGNALS = {"segfault": "SIGSEGV", "abort": "SIGABRT", "exit": None, "kill": "SIGKILL"}
MOMENTS = ["running", "result", "with a child", "with a fork holding the socket", "half a message"]


def new_pool(fork, **variables):
    pool = Pool(jobs.preload, jobs.warm_up, lambda: ({**os.environ, **variables}, None))
    pool.fork = fork
    return pool


@pytest.fixture(scope="module", params=["fork", "spawn"] if CAN_FORK else ["spawn"])
def pool(request):
    pool = new_pool(request.param == "fork")
    yield pool
    pool.shut_down()


def run(pool, name, argument=None, events=None, **options):
    events = [] if events is None else events
    return pool.run(jobs.Call(name, argument), events.append, **options)


def children(events):
    return [event.pid for event in events if isinstance(event, jobs.ChildStarted)]


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("way", SIGNALS)
def test_a_death_is_named_loses_nothing_and_leaves_nothing(pool, way, moment):
    events, before = [], run(pool, "pid")
    with pytest.raises(Died) as caught:
        run(pool, "die_at", (way, moment), events)
    assert caught.value.signal == SIGNALS[way]
    assert way != "exit" or "exited with code 3" in str(caught.value)
    assert [event.fields["msg"] for event in events if isinstance(event, Logged)] == ["before dying"]
    assert RawOutput("stderr", ["unfinished line"]) in events
    if way in ("segfault", "abort"):
        assert "die" in [
            function for _, _, function in parse_traceback(caught.value.exit_evidence.stack_dump)
        ]
    assert gone(before, *children(events))
    assert run(pool, "pid") != before


@pytest.mark.parametrize("way", SIGNALS)
def test_a_death_while_loading_the_job(pool, way):
    with pytest.raises(Died) as caught:
        run(pool, "echo", jobs.DiesOnLoad(way))
    assert caught.value.signal == SIGNALS[way]
    assert run(pool, "echo", 1) == 1


@pytest.mark.parametrize("victim", ["worker", "supervisor"])
def test_a_death_while_idle_is_not_the_next_jobs_fault(pool, victim):
    worker = psutil.Process(run(pool, "pid"))
    doomed = worker if victim == "worker" else worker.parent()
    doomed.kill()
    assert gone(doomed.pid)
    assert run(pool, "echo", 2) == 2


def test_the_supervisors_death_during_a_job(pool):
    events, worker, scratch = [], run(pool, "pid"), pool.scratch
    with pytest.raises(Died, match="supervisor was killed by SIGKILL"):
        run(pool, "kill_supervisor", events=events)
    assert gone(worker, *children(events))
    assert run(pool, "echo", 3) == 3
    assert not os.path.exists(scratch)


@pytest.mark.parametrize("how", ["sleeping", "holding the GIL", "flooding"])
def test_a_timeout_stops_the_worker_and_its_children_and_says_where(pool, how):
    events, worker = [], run(pool, "pid")
    with pytest.raises(TimedOut) as caught:
        run(pool, "hang", how, events, timeout=1)
    assert "in hang" in caught.value.exit_evidence.stack_dump
    assert children(events)
    assert gone(worker, *children(events))


def test_an_interrupt_does_the_same(pool):
    worker, started = run(pool, "pid"), []

    def interrupt(event):
        if isinstance(event, jobs.ChildStarted):
            started.append(event.pid)
            raise KeyboardInterrupt

    with pytest.raises(Interrupted) as caught:
        pool.run(jobs.Call("hang", "sleeping"), interrupt)
    assert "in hang" in caught.value.exit_evidence.stack_dump
    assert gone(worker, *started)


def test_output_of_every_kind_arrives_in_order(pool):
    events = []
    run(pool, "chatter", events=events)
    one, two, three, four, five = [event for event in events if not isinstance(event, Waiting)]
    assert (one, three, five) == (
        RawOutput("stdout", ["one"]),
        RawOutput("stderr", ["three"]),
        RawOutput("stdout", ["five"]),
    )
    assert (two.fields["msg"], type(four), four.text) == ("two", WarningShown, "four")


def test_a_job_that_cannot_run_is_not_a_death(pool):
    with pytest.raises(Unavailable, match="no_such_job"):
        run(pool, "no_such_job")


def test_a_worker_that_is_kept_apart_outlasts_other_jobs_but_not_another_key(pool):
    apart, usual = run(pool, "pid", key="gpu", apart=True), run(pool, "pid")
    assert (run(pool, "pid", key="gpu", apart=True), run(pool, "pid")) == (apart, usual)
    assert run(pool, "pid", key="moved", apart=True) not in (apart, usual)
    assert gone(apart)


def test_threads_get_workers_of_their_own(pool):
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda n: run(pool, "echo", n), range(12))) == list(range(12))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_neither_uses_nor_harms_the_worker(pool):
    worker = run(pool, "pid")
    if not (child := os.fork()):
        try:
            run(pool, "pid")
        except Unavailable:
            pool.shut_down()
            os._exit(7)
        os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert run(pool, "pid") == worker


@pytest.mark.skipif(sys.platform != "linux", reason="Linux's out-of-memory killer")
def test_the_worker_is_the_first_choice_of_the_oom_killer(pool):
    assert run(pool, "oom_score") == 1000


@pytest.mark.parametrize("fork", {False, CAN_FORK})
def test_a_broken_start_gives_the_reason(fork):
    pool = new_pool(fork, PRELOAD_FAILS="1")
    with pytest.raises(Unavailable, match="no such luck"):
        run(pool, "pid")
    pool.shut_down()


def test_idle_processes_are_released_and_come_back():
    pool = new_pool(CAN_FORK)
    pool.idle_seconds = 0.2
    worker = run(pool, "pid")
    assert gone(worker)
    assert eventually(lambda: pool.scratch is None)
    assert run(pool, "pid") != worker
    pool.shut_down()


def test_the_warm_up_has_the_lowest_priority_and_ends_if_a_job_could_be_waiting_for_it():
    pool = new_pool(CAN_FORK, WARM_UP_STARVES="1")
    pool.warm()
    supervisor = psutil.Process(pool._supervisor.process.pid)

    def warming():
        return [child.pid for child in supervisor.children() if child.nice() > supervisor.nice()]

    assert eventually(warming)
    (background,) = warming()
    assert psutil.Process(run(pool, "pid")).nice() == supervisor.nice()
    assert gone(background)
    pool.shut_down()


@pytest.mark.parametrize(
    ("load", "wanted", "pauses"), [(100, False, True), (100, True, False), (0, False, False)]
)
def test_loading_pauses_while_the_cpus_are_busy_and_no_job_waits(load, wanted, pauses, monkeypatch, tmp_path):
    waits = []
    monkeypatch.setattr(low_priority, "_WORK_SECONDS", -1)
    monkeypatch.setattr(
        psutil, "cpu_percent", lambda wait, percpu: waits.append(wait) or [load] * os.cpu_count()
    )
    if wanted:
        low_priority.want(tmp_path)
    with low_priority.between_imports(tmp_path), pytest.raises(ModuleNotFoundError):
        __import__("no_such_module")
    assert any(waits) == pauses


def test_a_peer_without_the_token_is_turned_away():
    server = Server()
    with socket.create_connection(("127.0.0.1", int(server.address.split(":")[0]))) as stranger:
        stranger.sendall(b"0" * 32)
        assert server.accept(5) is None
    ours = Channel.connect(server.address)
    theirs = server.accept(5)
    ours.send("hello")
    assert theirs.recv() == "hello"
    ours.close()
    theirs.close()


def test_a_preparation_is_made_once_and_only_for_the_jobs_that_ask(pool):
    first, again = (run(pool, "mark", preparation=jobs.Mark("one")) for _ in range(2))
    assert (first, first is not None, run(pool, "mark")) == (again, pool.fork, None)
    with pytest.raises(Died, match="SIGSEGV"):
        run(pool, "die_at", ("segfault", "running"), preparation=jobs.Mark("one"))
    assert run(pool, "mark", preparation=jobs.Mark("one")) == first
    if pool.fork:
        assert run(pool, "mark", preparation=jobs.Mark("two")).startswith("two")
        assert gone(int(first.split()[-1]))


@pytest.mark.parametrize("trouble", ["crash", "thread", "unsuited"])
def test_jobs_run_without_a_preparation_that_went_wrong(pool, trouble):
    assert [run(pool, "mark", preparation=jobs.Mark(trouble)) for _ in range(2)] == [None, None]
