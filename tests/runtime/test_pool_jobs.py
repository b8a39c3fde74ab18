"""A resume gives a thread pool's jobs the same fate: begun or cancelled, in time or late."""

import threading
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, as_completed, wait

import pytest

import kortecx
from kortecx import step, workflow
from kortecx.errors import WorkflowError
from tests.runtime.reading import answered, said


def one_by_one(pool, jobs):
    for job in jobs:
        job.cancel()


def by_shutting_down(pool, jobs):
    pool.shutdown(wait=False, cancel_futures=True)


def rollout(call_off, deployed):
    """The canary fails once the second job has begun, and the workflow calls off what it can."""
    second_began, called_off = threading.Event(), threading.Event()

    @step(name="probe")
    def probe(host):
        if host == "b":
            second_began.set()
            called_off.wait()
        return host != "a"

    @step(name="notice")
    def notice():
        second_began.wait()

    deploy = step(lambda host: deployed.append(host), name="deploy", effect=True)

    def job(host):
        if probe(host):
            deploy(host)

    @workflow(name="rollout")
    def flow():
        with ThreadPoolExecutor(1) as pool:
            jobs = [pool.submit(job, host) for host in "abcd"]
            notice()
            call_off(pool, jobs)
            called_off.set()
        kortecx.ask("Close the ticket?")
        return [job.cancelled() for job in jobs]

    return flow


@pytest.mark.parametrize("call_off", [one_by_one, by_shutting_down])
def test_jobs_that_were_cancelled_are_cancelled_again_and_no_others(memory, call_off):
    deployed = []
    run = answered(memory, memory.run(rollout(call_off, deployed)))
    assert run.result() == memory.replay(run.id).result() == [False, False, True, True]
    assert deployed == ["b"]


def test_a_job_that_an_edit_no_longer_cancels_runs(memory):
    deployed = []
    is_edited = False
    flow = rollout(lambda *args: is_edited or one_by_one(*args), deployed)
    run = memory.run(flow)
    is_edited = True
    assert answered(memory, memory.resume(run.id)).result() == [False] * 4
    assert deployed == ["b", "c", "d"]


def test_a_resume_counts_the_same_polls_and_does_not_wait_them_out(memory):
    enough = threading.Event()
    build = step(enough.wait, name="build")
    seconds = 0.01

    @workflow
    def flow():
        polls = 0
        with ThreadPoolExecutor() as pool:
            job = pool.submit(build)
            while polls < 3 and wait([job], timeout=seconds).not_done:
                polls += 1
            enough.set()
        kortecx.ask("Go on?")
        return polls

    run = memory.run(flow)
    assert len(said(memory, run, "timer_fired")) == 3
    seconds = 3600
    assert answered(memory, run).result() == 3


@pytest.mark.parametrize("is_done_first", [False, True])
def test_a_step_in_a_jobs_callback_is_refused_and_bind_mends_it(memory, is_done_first):
    notified = []
    notify = step(lambda: notified.append(True), name="notify", effect=True)
    bind = lambda fn: fn  # noqa: E731

    @workflow
    def flow():
        may_end = threading.Event()
        with ThreadPoolExecutor() as pool:
            job = pool.submit(may_end.wait)
            if is_done_first:
                may_end.set()
                job.result()
            job.add_done_callback(bind(lambda _: notify()))
            may_end.set()

    with pytest.raises(WorkflowError, match="callback"):
        memory.run(flow, key="once")
    bind = kortecx.bind
    assert memory.run(flow, key="once").status == "finished"
    assert notified == [True]


@pytest.mark.parametrize("parse", [str.upper, step(lambda text: text.upper(), name="parse")])
def test_as_completed_gives_what_came_before_its_timeout_again(memory, parse):
    ready = {shop: threading.Event() for shop in "abc"}
    quote = step(lambda shop: ready[shop].wait() and shop, name="quote")
    passes = []

    @workflow
    def flow():
        got = []
        with ThreadPoolExecutor(3) as pool:
            jobs = [pool.submit(quote, shop) for shop in "abc"]
            ready["b"].set()
            with pytest.raises(TimeoutError):  # noqa: PT012
                for job in as_completed(jobs, timeout=0.5):
                    got.append(parse(job.result()))
                    ready["a"].set()
            for event in ready.values():
                event.set()
        passes.append(got)
        kortecx.ask("Buy?")

    run = answered(memory, memory.run(flow))
    memory.replay(run.id)
    assert passes == [passes[0]] * 3


@step
def fetch(name, seconds):
    time.sleep(seconds)
    return name


def in_a_sliding_window():
    todo, batches = [("c", 0.03), ("d", 0.12), ("e", 0.02), ("f", 0.02)], []
    with ThreadPoolExecutor(2) as pool:
        jobs = {pool.submit(fetch, "a", 0.02), pool.submit(fetch, "b", 0.08)}
        while jobs:
            done, jobs = wait(jobs, return_when=FIRST_COMPLETED)
            batches.append([job.result() for job in done])
            jobs |= {pool.submit(fetch, *todo.pop(0)) for _ in range(min(len(done), len(todo)))}
    return batches


def in_nested_pools():
    def region(name, seconds):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(fetch, [f"{name} 1", f"{name} 2"], [seconds, 0.01]))
        return name

    with ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(region, "slow", 0.15), pool.submit(region, "quick", 0.05)]
        return [job.result() for job in as_completed(jobs)]


@pytest.mark.parametrize("collect", [in_a_sliding_window, in_nested_pools])
def test_an_outcome_reaches_whoever_collects_it_before_the_next_is_given(memory, collect):
    run = memory.run(workflow(collect))
    assert [memory.replay(run.id).result() for _ in range(10)] == [run.result()] * 10


def test_a_smaller_pool_gets_through_a_timeout_of_a_larger_one(memory):
    noted = threading.Event()
    slow = step(noted.wait, name="slow")
    workers = 2

    @workflow
    def flow():
        with ThreadPoolExecutor(workers) as pool:
            jobs = [pool.submit(slow), pool.submit(fetch, "quick", 0)]
            wait(jobs, timeout=0.3)
            fetch("progress note", 0)
            noted.set()
        kortecx.ask("Send?")
        return [job.result() for job in jobs]

    run = memory.run(flow)
    workers = 1
    assert answered(memory, run).result() == [True, "quick"]
