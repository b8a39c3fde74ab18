import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import datetime, timedelta

import anyio
import pytest

import kortecx
from kortecx.errors import InvalidInput
from kortecx.fold import Wait, open_waits
from kortecx.storage import open_backend
from tests.support.waiting import DAY, HOUR, approval_of, kinds, work


def follow_up(days):
    @kortecx.workflow(name="follow_up")
    def flow() -> str:
        kortecx.sleep(days * DAY)
        return kortecx.now().isoformat()

    return flow


def test_a_long_sleep_pauses_and_a_worker_wakes_it_on_time(deploy, clock):
    store = deploy(follow_up(3))
    due_ms = clock.now_ms() + 3 * DAY * 1000
    run = store.run("follow_up")
    assert (run.status, store.journal.run(run.id).held) == ("paused", False)
    assert open_waits(run.state) == [Wait("timer", run.state.paused.step, None, due_ms)]
    clock.advance(3 * DAY - 0.001)
    assert "run_resumed" not in kinds(store, work(store, run))
    clock.advance(0.001)
    assert work(store, run).result() == "2030-01-04T00:00:00+00:00"


@pytest.mark.parametrize("days", [1, 30])
def test_a_deploy_that_changes_the_length_keeps_the_deadline(deploy, clock, days):
    run = deploy(follow_up(3)).run("follow_up")
    store = deploy(follow_up(days))
    clock.advance(2 * DAY)
    assert store.resume(run.id).status == "paused"
    clock.advance(DAY)
    assert work(store, run).status == "finished"


def test_a_deploy_that_removes_a_sleep_leaves_no_wake_behind(deploy, clock):
    @kortecx.workflow(name="follow_up")
    def asks():
        return kortecx.ask("Well?")

    run = deploy(follow_up(3)).run("follow_up")
    store = deploy(asks)
    clock.advance(3 * DAY)
    run = work(store, run)
    assert [wait.kind for wait in open_waits(run.state)] == ["question"]
    assert kinds(store, run).count("run_resumed") == 1


def test_a_short_sleep_is_sat_out_in_the_process(store):
    @kortecx.workflow
    def nap() -> float:
        before = kortecx.now()
        kortecx.sleep(timedelta(milliseconds=30))
        return (kortecx.now() - before).total_seconds()

    run = store.run(nap)
    assert run.result() >= 0.029
    assert "run_paused" not in kinds(store, run)


def test_a_replay_and_a_rerun_do_not_wait(deploy, clock):
    @kortecx.workflow
    def flow(naps: int) -> int:
        for _ in range(naps):
            kortecx.sleep(DAY)
        return naps

    store = deploy(flow)
    run = store.run(flow, {"naps": 1})
    clock.advance(DAY)
    work(store)
    assert store.replay(run.id).result() == 1
    assert store.rerun(run.id).id == run.id
    assert store.rerun(run.id, {"naps": 3}).result() == 3


def test_work_beside_a_timer_goes_on_before_the_run_pauses(deploy):
    done = []

    @kortecx.step
    async def part(n: int) -> None:
        done.append(n)

    async def parts():
        for n in range(3):
            await asyncio.sleep(0.05)
            await part(n)

    @kortecx.workflow
    async def flow():
        await asyncio.gather(kortecx.asleep(DAY), parts())

    assert (deploy().run(flow).status, done) == ("paused", [0, 1, 2])


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_overdue_timers_end_in_the_order_of_their_deadlines(deploy, clock, loop):
    @kortecx.workflow
    async def flow() -> list[int]:
        woken = []

        async def nap(days):
            await kortecx.asleep(days * DAY)
            woken.append(days)

        async with anyio.create_task_group() as group:
            for days in (3, 1, 2):
                group.start_soon(nap, days)
        return woken

    store = deploy(flow)
    run = anyio.run(store.arun, flow, backend=loop)
    clock.advance(9 * DAY)
    assert work(store, run).result() == store.replay(run.id).result() == [1, 2, 3]


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_a_timeout_of_the_codes_own_that_comes_first_is_not_lost_to_a_pause(memory, loop):
    @kortecx.workflow
    async def flow() -> str:
        with anyio.move_on_after(0.3):
            await kortecx.asleep(DAY)
            return "slept"
        return "timed out"

    assert anyio.run(memory.arun, flow, backend=loop).result() == "timed out"


def test_threads_that_all_sleep_pause_their_run(deploy, clock):
    def nap(days):
        kortecx.sleep(days * DAY)
        return days

    @kortecx.workflow
    def flow() -> list[int]:
        with ThreadPoolExecutor(3) as pool:
            return list(pool.map(kortecx.bind(nap), [3, 1, 2]))

    store = deploy(flow)
    run = store.run(flow)
    clock.advance(2 * DAY)
    assert len(open_waits(work(store, run).state)) == 1
    clock.advance(DAY)
    assert work(store, run).result() == [3, 1, 2]


def test_as_completed_gives_threads_that_are_done_already_in_their_order_of_ending(deploy, clock):
    @kortecx.workflow
    def flow() -> list[int]:
        with ThreadPoolExecutor(3) as pool:
            days_of = {pool.submit(kortecx.sleep, days * DAY): days for days in (3, 1, 2)}
        return [days_of[future] for future in as_completed(days_of)]

    store = deploy(flow)
    run = store.run(flow)
    clock.advance(2 * DAY)
    work(store)
    clock.advance(DAY)
    assert work(store, run).result() == [1, 2, 3]
    assert store.replay(run.id).result() == [1, 2, 3]
    assert store.rerun(run.id).result() == [1, 2, 3]


def test_reminders_go_out_while_an_approval_waits(deploy, clock):
    sent = []

    @kortecx.step(effect=True)
    async def remind(n: int) -> None:
        sent.append(n)

    async def reminders():
        for n in range(2):
            await kortecx.asleep(HOUR)
            await remind(n)

    @kortecx.workflow
    async def flow():
        answer, _ = await asyncio.gather(kortecx.aask("Ship it?"), reminders())
        return answer

    store = deploy(flow)
    run = store.run(flow)
    assert {wait.kind for wait in open_waits(run.state)} == {"question", "timer"}
    for hours in (1, 2):
        clock.advance(HOUR)
        assert (work(store, run).status, len(sent)) == ("paused", hours)
    store.approve(approval_of(store, run), answer="yes")
    assert work(store, run).result() == "yes"


def test_a_sleeping_run_is_cancelled_at_once(deploy, clock):
    store = deploy(follow_up(3))
    run = store.cancel(store.run("follow_up").id)
    clock.advance(3 * DAY)
    assert kinds(store, work(store, run))[-2:] == ["cancel_requested", "run_ended"]


def test_an_effect_cannot_sleep(deploy):
    @kortecx.step(effect=True, idempotent=True)
    def pay():
        kortecx.sleep(DAY)

    with pytest.raises(kortecx.RunNotFinished, match="An effect calls no steps"):
        deploy().run(kortecx.workflow(lambda: pay(), name="flow")).result()


@pytest.mark.parametrize(
    ("until", "complaint"),
    [
        (datetime(2030, 1, 1), "naive datetime"),
        ("3 days", "seconds or a timedelta"),
        (float("nan"), "must be a number"),
        (float("inf"), "at most 1,000 years"),
    ],
)
def test_what_is_no_time_is_refused(until, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        kortecx.sleep(until)


def test_a_delayed_run_starts_no_earlier_whoever_asks(deploy, clock):
    store = deploy(follow_up(0))
    run = store.start("follow_up", key="k", at=clock.now() + timedelta(hours=1))
    assert open_waits(run.state) == [Wait("start", until_ms=clock.now_ms() + HOUR * 1000)]
    asked = [work(store, run), store.resume(run.id), store.run("follow_up", key="k")]
    assert [each.state.queued for each in asked] == [True] * 3
    clock.advance(HOUR)
    assert work(store, run).result() == "2030-01-01T01:00:00+00:00"
    with pytest.raises(InvalidInput, match="naive datetime"):
        store.start("follow_up", at=datetime(2031, 1, 1))


def test_a_lease_ends_by_the_stores_clock(deploy, clock):
    frozen, other = deploy(follow_up(0)), deploy(follow_up(0))
    run = frozen.start("follow_up")
    frozen.backend.leases.acquire(run.id, 30)
    clock.advance(29)
    assert work(other, run).state.queued
    clock.advance(2)
    assert work(other, run).status == "finished"


SLEEPER = """
import sys, kortecx
from kortecx.testing import ManualClock

def listener(run_id, fact):
    if isinstance(fact, kortecx.facts.WaitStarted):
        print(run_id, flush=True)

flow = kortecx.workflow(lambda: kortecx.sleep(600), name="follow_up")
kortecx.open(sys.argv[1], clock=ManualClock(), hold_s=600).run(flow, listener=listener)
"""


def test_a_timer_survives_a_kill_and_a_deploy_that_lengthens_it(deploy, clock, location):
    command = [sys.executable, "-c", SLEEPER, location]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sleeper:
        run_id = sleeper.stdout.readline().strip()
        sleeper.kill()
    store = deploy(follow_up(3))
    clock.advance(599)
    assert work(store, store.get(run_id)).status == "paused"
    clock.advance(1)
    assert work(store, store.get(run_id)).result() == "2030-01-01T00:10:00+00:00"


class OwnBackend:
    """Its `claim` knows nothing of timers, like one written before there were any."""

    def __init__(self, inner):
        self.location, self.close = inner.location, inner.close
        self.journal, self.content = inner.journal, inner.content
        self.leases = inner.leases
        self.leases.claim = lambda *_: []


def test_a_worker_wakes_runs_on_a_backend_that_knows_no_timers(clock):
    backend = OwnBackend(open_backend(":memory:"))
    with kortecx.open(backend, app=follow_up(3), clock=clock) as store:
        run = store.run("follow_up")
        assert work(store, run).status == "paused"
        clock.advance(3 * DAY)
        assert work(store, run).status == "finished"
        with pytest.raises(InvalidInput, match="A delayed start needs a built-in store"):
            store.start("follow_up", at=timedelta(days=1))
