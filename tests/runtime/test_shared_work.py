"""Threads that share their work may come for it in another order on a resume."""

import asyncio
import contextlib
import queue
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import kortecx
from kortecx import step, workflow
from tests.runtime.reading import answered, approve_all, said

LATE_S = 0.05


class Latecomers:
    """In the first pass the first thread is early, and in each later pass the last one is."""

    def __init__(self):
        self.passes = 0

    def arrive(self, nth):
        time.sleep(LATE_S * (nth if self.passes == 1 else 2 - nth))

    def in_threads(self, job):
        self.passes += 1
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda nth: (self.arrive(nth), job(nth)), range(3)))


def until_none(items):
    return iter(items.get, None)


def until_it_raises(items):
    with contextlib.suppress(queue.Empty):
        while item := items.get_nowait():
            yield item


def until_it_is_empty(items):
    while not items.empty() and (item := items.get()):
        yield item


@pytest.mark.parametrize("drain", [until_none, until_it_raises, until_it_is_empty])
@pytest.mark.parametrize("kind", [queue.Queue, queue.LifoQueue])
def test_each_worker_takes_the_same_items_again(memory, drain, kind):
    latecomers = Latecomers()
    passes = []

    @step
    def open_ticket():
        time.sleep(3 * LATE_S)
        return time.monotonic_ns()

    @workflow
    def flow():
        items, tickets = kind(), {}
        names = ["ann", "bob", *([None] * 3 if drain is until_none else [])]
        for name in names if kind is queue.Queue else reversed(names):
            items.put(name)
        latecomers.in_threads(
            lambda nth: tickets.update({name: (nth, open_ticket()) for name in drain(items)})
        )
        passes.append(tickets)
        kortecx.ask("Send them?")

    run = answered(memory, memory.run(flow))
    memory.replay(run.id)
    assert passes == [passes[0]] * 3


def test_a_wait_for_an_item_runs_out_as_often_as_it_did(memory):
    enough = threading.Event()
    build = step(enough.wait, name="build")
    passes = []

    @workflow
    def flow():
        results, misses = queue.Queue(), 0
        with ThreadPoolExecutor() as pool:
            pool.submit(lambda: results.put(build()))
            while True:
                with contextlib.suppress(queue.Empty):
                    results.get(timeout=3600 if passes else 0.01)
                    break
                misses += 1
                if misses == 3:
                    enough.set()
        passes.append(misses)
        kortecx.ask("Go on?")

    answered(memory, memory.run(flow))
    assert passes[1] == passes[0] >= 3


def test_a_loop_that_polls_a_queue_without_waiting_adds_few_facts(memory):
    enough = threading.Event()
    build = step(enough.wait, name="build")

    @workflow
    def flow():
        results = queue.Queue()
        with ThreadPoolExecutor() as pool:
            pool.submit(build)
            assert all(results.empty() for _ in range(100))
            enough.set()

    assert len(said(memory, memory.run(flow), "timer_fired")) == 20


def test_producers_get_room_in_a_bounded_queue_in_the_same_order(memory):
    latecomers = Latecomers()
    passes = []

    @workflow
    def flow():
        items = queue.Queue(1)
        with ThreadPoolExecutor(1) as pool:
            collected = pool.submit(lambda: [items.get() for _ in range(6)])
            latecomers.in_threads(lambda nth: [items.put((nth, part)) for part in "ab"])
        passes.append(collected.result())
        kortecx.ask("Go on?")

    memory.replay(answered(memory, memory.run(flow)).id)
    assert passes == [passes[0]] * 3


@pytest.mark.parametrize("looks_first", [False, True])
def test_a_queue_that_was_full_is_full_again(memory, looks_first):
    all_offered = threading.Event()
    deliver = step(lambda n: all_offered.wait(), name="deliver")
    passes = []

    @workflow
    def flow():
        items, shed = queue.Queue(1), []
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: [deliver(n) for n in iter(items.get, None)])
            for n in range(4):
                time.sleep(0.02)
                try:
                    if looks_first and items.full():
                        raise queue.Full
                    items.put(n, timeout=0.01)
                except queue.Full:
                    shed.append(n)
            all_offered.set()
            items.put(None)
        passes.append(shed)
        kortecx.ask("Go on?")

    answered(memory, memory.run(flow))
    assert passes[1] == passes[0] != []


@pytest.mark.timeout(50)
@pytest.mark.parametrize("in_parents", [False, True])
def test_a_pool_that_gets_its_jobs_in_another_order_holds_up_no_recorded_effect(memory, in_parents):
    latecomers = Latecomers()
    uploaded = []
    upload = step(uploaded.append, name="upload", effect=True)
    confirm = step(lambda: None, name="confirm", effect=True, approval=True)

    def job(nth):
        upload(nth)
        if len(uploaded) == 1:
            confirm()

    with ThreadPoolExecutor(1) as uploads:

        def album(nth):
            uploads.submit(job, nth).result()

        album = step(album) if in_parents else album
        run = memory.run(workflow(lambda: latecomers.in_threads(album), name="albums"))
        approve_all(memory)
        assert memory.resume(run.id).status == "finished"
    assert sorted(uploaded) == [0, 1, 2]


def test_the_queues_of_a_step_that_calls_no_other_are_its_own_affair(memory):
    @step
    def total():
        items = queue.Queue()
        for n in range(10):
            items.put(n)
        with ThreadPoolExecutor(2) as pool:
            return sum(pool.map(lambda _: items.get(), range(10)))

    run = memory.run(workflow(lambda: total(), name="sum"))
    assert (run.result(), said(memory, run, "timer_fired")) == (45, [])


def test_the_threads_that_had_a_semaphore_get_it_first(memory):
    latecomers = Latecomers()
    posted = []
    post = step(posted.append, name="post", effect=True)
    close = step(lambda nth: None, name="close", effect=True, approval=True)

    @workflow
    def flow():
        one_at_a_time = threading.BoundedSemaphore(1)

        def job(nth):
            with one_at_a_time:
                post(nth)
                if len(posted) == 1:
                    close(nth)

        latecomers.in_threads(job)

    run = memory.run(flow)
    approve_all(memory)
    assert memory.resume(run.id).status == "finished"
    assert sorted(posted) == [0, 1, 2]


@contextlib.contextmanager
def acquired(lock):
    lock.acquire()
    try:
        yield
    finally:
        lock.release()


@pytest.mark.parametrize("hold", [lambda lock: lock, acquired], ids=["with", "acquire"])
@pytest.mark.timeout(50)
def test_threads_that_wait_for_a_lock_are_seen_to_be_at_rest(memory, hold):
    """Taken to be at work, they would be waited for until a minute was up."""
    latecomers = Latecomers()
    posted = []
    post = step(posted.append, name="post", effect=True)
    lookup = step(lambda nth: nth, name="lookup")

    @workflow
    def flow():
        lock = threading.Lock()

        def job(nth):
            with hold(lock):
                post(lookup(nth))

        latecomers.in_threads(job)
        kortecx.ask("Close the books?")

    assert answered(memory, memory.run(flow)).status == "finished"
    assert sorted(posted) == [0, 1, 2]


def test_tasks_go_on_from_their_threads_in_the_same_order(memory):
    latecomers = Latecomers()
    passes = []

    @workflow
    async def flow():
        latecomers.passes += 1
        order = []

        async def branch(nth):
            await asyncio.to_thread(latecomers.arrive, nth)
            order.append(nth)

        await asyncio.gather(*map(branch, range(3)))
        passes.append(order)
        await kortecx.aask("Go on?")

    run = answered(memory, memory.run(flow))
    memory.replay(run.id)
    assert passes == [passes[0]] * 3


def test_a_pause_in_a_bound_thread_is_no_error_of_that_thread(memory, monkeypatch):
    printed = []
    monkeypatch.setattr(threading, "excepthook", printed.append)
    send = step(sys.getdefaultencoding, name="send", effect=True, approval=True)

    @workflow
    def flow():
        thread = threading.Thread(target=kortecx.bind(send))
        thread.start()
        thread.join()

    assert (memory.run(flow).status, printed) == ("paused", [])
