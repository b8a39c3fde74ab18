"""A thread's own work may take longer on a resume than it did at first, or less long."""

import asyncio
import inspect
import itertools
import threading
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, as_completed, wait

import anyio
import anyio.lowlevel
import anyio.to_thread
import pytest

import kortecx
from kortecx import step, workflow
from kortecx.runtime._engine import order, overtaking, rest
from tests.runtime.reading import answered, said

LONG_S = 0.3


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(overtaking, "_PATIENCE_S", LONG_S / 6)
    monkeypatch.setattr(order, "_BLOCKED_S", LONG_S / 6)


def work_until(is_over):
    """Unlike a wait for an event, this looks like work from outside."""
    while not is_over():
        time.sleep(0.001)


class Shops:
    """The first answers, and its answer is parsed. The second answers once it is told to."""

    def __init__(self):
        self.is_first_pass = True
        self.passes = []
        self.second_may_answer = threading.Event()
        self.quote = step(self._quote, name="quote")
        self.parse = lambda: None

    def _quote(self, shop):
        if shop == "second":
            self.second_may_answer.wait()
        return shop

    def job(self, shop):
        answer = self.quote(shop)
        if shop == "first":
            self.parse()
        return answer

    def outcomes(self, store, flow):
        """What `flow` comes to at first, on a resume and in a replay."""
        run = store.run(flow)
        self.is_first_pass = False
        run = answered(store, run)
        assert run.status == "finished"
        store.replay(run.id)
        return self.passes


def by_as_completed(shops, collect):
    with ThreadPoolExecutor(2) as pool:
        for job in as_completed([pool.submit(shops.job, shop) for shop in ("first", "second")]):
            collect(job.result())


def by_wait(shops, collect):
    with ThreadPoolExecutor(2) as pool:
        jobs = {pool.submit(shops.job, shop) for shop in ("first", "second")}
        while jobs:
            done, jobs = wait(jobs, return_when=FIRST_COMPLETED)
            collect(*(job.result() for job in done))


def by_each_job(shops, collect):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda shop: collect(shops.job(shop)), ("first", "second")))


def by_tasks(in_thread):
    async def gather(shops, collect):
        async def branch(shop):
            collect(await in_thread(shops.job, shop))

        async with anyio.create_task_group() as group:
            group.start_soon(branch, "first")
            group.start_soon(branch, "second")

    return gather


def flow_of(shops, gather, after_each):
    def collector():
        got = []
        shops.passes.append(got)
        return lambda *answers: (got.append(answers), after_each())

    @workflow(name="compare")
    def in_threads():
        gather(shops, collector())
        kortecx.ask("Buy?")

    @workflow(name="compare")
    async def in_tasks():
        await gather(shops, collector())
        await kortecx.aask("Buy?")

    return in_tasks if inspect.iscoroutinefunction(gather) else in_threads


WITH_FUTURES = [by_as_completed, by_wait, pytest.param(by_tasks(asyncio.to_thread), id="asyncio")]


@pytest.mark.parametrize(
    "gather",
    [*WITH_FUTURES, by_each_job, pytest.param(by_tasks(anyio.to_thread.run_sync), id="anyio")],
)
def test_a_thread_that_was_ahead_is_waited_for_however_long_it_now_takes(memory, gather):
    shops = Shops()
    shops.parse = lambda: shops.is_first_pass or time.sleep(LONG_S)

    def after_each():
        threading.Timer(LONG_S, shops.second_may_answer.set).start()

    flow = flow_of(shops, gather, after_each)
    assert shops.outcomes(memory, flow) == [[("first",), ("second",)]] * 3


@pytest.mark.parametrize("gather", WITH_FUTURES)
def test_a_job_that_was_overtaken_ends_last_however_quick_it_now_is(memory, gather):
    shops = Shops()
    has_one = threading.Event()

    def parse():
        shops.second_may_answer.set()
        work_until(has_one.is_set)

    shops.parse = parse
    flow = flow_of(shops, gather, has_one.set)
    assert shops.outcomes(memory, flow) == [[("second",), ("first",)]] * 3


def test_a_job_that_was_overtaken_ends_last_if_the_run_stopped_before_it_ended(memory):
    shops = Shops()
    bought = []
    buy = step(bought.append, name="buy", effect=True)
    has_asked = threading.Event()

    def parse():
        shops.second_may_answer.set()
        work_until(has_asked.is_set)

    shops.parse = parse

    @workflow
    def flow():
        with ThreadPoolExecutor(2) as pool:
            jobs = [pool.submit(shops.job, shop) for shop in ("first", "second")]
            try:
                buy(next(as_completed(jobs)).result())
                kortecx.ask("Pay?")
            finally:
                has_asked.set()

    assert answered(memory, memory.run(flow)).status == "finished"
    assert bought == ["second"]


def test_a_job_that_beat_a_timeout_beats_it_again(memory):
    shops = Shops()
    shops.parse = lambda: shops.is_first_pass or time.sleep(LONG_S)

    @workflow
    async def flow():
        job = asyncio.create_task(asyncio.to_thread(shops.job, "first"))
        await asyncio.sleep(LONG_S)
        shops.passes.append(job.done())
        await job
        await kortecx.aask("Buy?")

    first, *later = shops.outcomes(memory, flow)
    assert later == [first, first]


@pytest.mark.parametrize("pause_s", [0, 0.001])
def test_a_workflow_that_polls_its_jobs_makes_as_many_polls(memory, pause_s):
    shops = Shops()

    @workflow
    def flow():
        with ThreadPoolExecutor(2) as pool:
            first, second = [pool.submit(shops.job, shop) for shop in ("first", "second")]
            polls = []
            for job in (first, second):
                counter = itertools.count()
                while not job.done():
                    next(counter)
                    if pause_s:
                        time.sleep(pause_s)
                polls.append(next(counter))
                shops.second_may_answer.set()
        shops.passes.append(polls)
        kortecx.ask("Buy?")

    first, *later = shops.outcomes(memory, flow)
    assert later == [first, first]
    assert len(list(memory.journal.read())) < 25


def test_jobs_that_ended_while_the_workflow_was_busy_are_all_done_again(memory):
    shops = Shops()
    shops.second_may_answer.set()
    ended = []
    shops.parse = lambda: shops.is_first_pass or time.sleep(LONG_S)

    @workflow
    def flow():
        with ThreadPoolExecutor(2) as pool:
            jobs = [pool.submit(shops.job, shop) for shop in ("first", "second")]
            for job in jobs:
                job.add_done_callback(ended.append)
            work_until(lambda: len(ended) >= 2)
            shops.passes.append(len(wait(jobs, return_when=FIRST_COMPLETED).done))
        kortecx.ask("Buy?")

    assert shops.outcomes(memory, flow) == [2, 2, 2]


def test_a_job_that_skips_its_steps_keeps_its_place_among_those_that_call_them(memory):
    shops = Shops()

    def job(shop):
        if shop != "closed":
            return shops.job(shop)
        time.sleep(0 if shops.is_first_pass else LONG_S)
        return shop

    @workflow
    def flow():
        got = []
        with ThreadPoolExecutor(2) as pool:
            jobs = [pool.submit(job, shop) for shop in ("first", "second", "closed")]
            for done in as_completed(jobs):
                got.append(done.result())
                if got[-1] == "closed":
                    shops.second_may_answer.set()
        shops.passes.append(got)
        kortecx.ask("Buy?")

    assert shops.outcomes(memory, flow) == [["first", "closed", "second"]] * 3


def test_a_thread_that_no_longer_comes_to_an_end_pauses_the_run(memory, monkeypatch):
    monkeypatch.setattr(rest, "PATIENCE_S", 0)
    shops = Shops()
    got = []
    shops.parse = lambda: shops.is_first_pass or work_until(lambda: got)

    def after_each():
        got.extend([] if shops.is_first_pass else [True])
        shops.second_may_answer.set()

    run = memory.run(flow_of(shops, by_as_completed, after_each))
    shops.is_first_pass = False
    run = answered(memory, run)
    assert run.state.paused.reason == "diverged"
    assert answered(memory, run).status == "finished"


def test_threads_that_sleep_between_their_steps_do_so_side_by_side(memory, monkeypatch):
    """With no end to the patience, each would wait for the one before it to stop sleeping."""
    monkeypatch.setattr(overtaking, "_PATIENCE_S", float("inf"))
    shops = Shops()
    asleep = []

    def job(nth):
        shops.quote(nth)
        asleep.append(nth)
        while len(asleep) < 4:
            time.sleep(0.05)

    @workflow
    def flow():
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(job, range(4)))

    assert memory.run(flow).status == "finished"


def test_a_timeout_does_not_wait_for_a_thread_that_is_computing(memory, monkeypatch):
    monkeypatch.setattr(overtaking, "_PATIENCE_S", float("inf"))
    timed_out = []

    def job():
        Shops().quote("first")
        while not timed_out:
            sum(range(10))

    @workflow
    async def flow():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(job), LONG_S)
        timed_out.append(True)

    assert memory.run(flow).status == "finished"


def test_threads_that_pass_their_outcomes_on_at_once_add_no_facts(memory, monkeypatch):
    for patience in ("_PATIENCE_S", "_PARKED_S", "_PASSING_ON_S"):
        monkeypatch.setattr(overtaking, patience, 60)
    shops = Shops()
    run = memory.run(flow_of(shops, by_wait, shops.second_may_answer.set))
    assert said(memory, run, "overtaken") == said(memory, run, "timer_fired") == []


def test_a_thread_that_a_blocked_loop_let_go_first_goes_first_again(memory):
    """The task's outcome is stored first, but its loop is held up until the thread has had one."""
    shops = Shops()
    seen = threading.Event()
    lookup = step(anyio.lowlevel.checkpoint, name="lookup")

    @workflow
    async def flow():
        got = []

        async def in_task():
            await lookup()
            got.append("task")

        def in_thread():
            got.append(shops.quote("second"))
            seen.set()

        job = asyncio.get_running_loop().run_in_executor(None, in_thread)
        task = asyncio.create_task(in_task())
        while shops.is_first_pass and not memory.journal.read(kinds=["committed"]):
            await asyncio.sleep(0)
        shops.second_may_answer.set()
        seen.wait()
        await asyncio.gather(job, task)
        shops.passes.append(got)
        await kortecx.aask("Buy?")

    first, *later = shops.outcomes(memory, flow)
    assert later == [first, first]


def test_a_thread_keeps_its_turn_behind_a_task_whose_loop_is_now_blocked(memory):
    shops = Shops()
    lookup = step(anyio.lowlevel.checkpoint, name="lookup")

    @workflow
    async def flow():
        got = []
        job = asyncio.get_running_loop().run_in_executor(
            None, lambda: got.append(shops.quote("second"))
        )
        threading.Event().wait(0 if shops.is_first_pass else LONG_S)
        await lookup()
        got.append("task")
        shops.second_may_answer.set()
        await job
        shops.passes.append(got)
        await kortecx.aask("Buy?")

    assert shops.outcomes(memory, flow) == [["task", "second"]] * 3
