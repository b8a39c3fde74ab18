"""A resume gives concurrent code the outcomes that it had, in the order in which it had them."""

import asyncio
import itertools
import queue
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed, wait

import anyio
import anyio.to_thread
import pytest

import kortecx
from kortecx import StepFailed, step, workflow
from kortecx.runtime._engine import rest
from tests.runtime.reading import answered, pause_detail, said, waiting


@step
async def echo(value):
    return value


@step
async def never():
    await anyio.sleep_forever()


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_results_arrive_in_the_order_of_the_first_time(store, backend):
    @workflow
    async def flow():
        seen = []
        turns = {name: anyio.Event() for name in "abc"}

        @step(name="fetch")
        async def fetch(name):
            await turns[name].wait()

        async def branch(name, then):
            await fetch(name)
            seen.append(name)
            if then:
                turns[then].set()

        turns["c"].set()
        async with anyio.create_task_group() as group:
            for name, then in (("a", "b"), ("b", None), ("c", "a")):
                group.start_soon(branch, name, then)
        await kortecx.aask("Go on?")
        return seen

    run = answered(store, anyio.run(store.arun, flow, backend=backend))
    assert run.result() == store.replay(run.id).result() == ["c", "a", "b"]


def test_as_completed_in_threads_keeps_its_order(memory):
    turns = {name: threading.Event() for name in "abc"}

    @step
    def fetch(name):
        turns[name].wait()
        return name

    @workflow
    def flow():
        seen = []
        turns["c"].set()
        with ThreadPoolExecutor(3) as pool:
            for future in as_completed([pool.submit(fetch, name) for name in "abc"]):
                seen.append(future.result())
                turns[{"c": "a", "a": "b", "b": "b"}[seen[-1]]].set()
                mark(len(seen))
        kortecx.ask("Go on?")
        return seen

    mark = step(lambda n: n, name="mark")
    assert answered(memory, memory.run(flow)).result() == ["c", "a", "b"]


async def by_wait_for(call):
    await asyncio.wait_for(call(), 0.02)


async def by_timeout(call):
    async with asyncio.timeout(0.02):
        await call()


async def by_cancel_scope(call):
    with anyio.fail_after(0.02):
        await call()


@pytest.mark.parametrize(
    ("limited", "backend"),
    [
        (by_wait_for, "asyncio"),
        (by_timeout, "asyncio"),
        (by_cancel_scope, "asyncio"),
        (by_cancel_scope, "trio"),
    ],
)
def test_a_call_that_timed_out_times_out_again_and_does_not_execute(memory, limited, backend):
    tries = []

    @step
    async def in_stock():
        tries.append(1)
        if len(tries) == 1:
            await anyio.sleep_forever()

    @workflow
    async def flow():
        try:
            await limited(in_stock)
            outcome = "ship"
        except TimeoutError:
            outcome = "refund"
        executed.append(len(tries))
        await kortecx.aask("Close it?")
        return outcome

    executed = []
    run = answered(memory, anyio.run(memory.arun, flow, backend=backend))
    assert run.result() == memory.replay(run.id).result() == "refund"
    assert len(set(executed)) == 1


def test_a_resume_does_not_wait_out_a_sleep_of_a_branch_again(memory):
    lengths = iter([0.001, 3600, 3600])

    async def later():
        await asyncio.sleep(next(lengths))
        return await echo("late")

    @workflow
    async def flow():
        results = await asyncio.gather(later(), echo("early"))
        await kortecx.aask("Go on?")
        return results

    run = answered(memory, memory.run(flow))
    assert run.result() == memory.replay(run.id).result() == ["late", "early"]


def test_a_wait_that_ran_out_without_cancelling_runs_out_again(memory):
    @workflow
    async def flow():
        free = asyncio.Event()

        @step(name="slow")
        async def slow():
            await free.wait()

        task = asyncio.create_task(slow())
        in_time, _ = await asyncio.wait([task], timeout=0.01)
        free.set()
        await task
        await kortecx.aask("Go on?")
        return bool(in_time)

    assert answered(memory, memory.run(flow)).result() is False


def test_a_timeout_that_an_edit_removed_lets_the_call_execute(memory):
    hangs = [True]

    @step
    async def fetch():
        if hangs:
            await anyio.sleep_forever()
        return "fetched"

    async def flow():
        try:
            result = await (asyncio.wait_for(fetch(), 0.01) if hangs else fetch())
        except TimeoutError:
            result = "timed out"
        await kortecx.aask("Go on?")
        return result

    run = memory.run(workflow(flow))
    hangs.clear()
    assert answered(memory, run).result() == "fetched"


def test_a_cancelled_caller_is_no_timeout_of_the_workflow(memory):
    async def main():
        started = asyncio.Event()

        @step(name="work")
        async def work():
            if not started.is_set():
                started.set()
                await anyio.sleep_forever()
            return "done"

        @workflow
        async def flow():
            return await asyncio.wait_for(work(), 3600)

        task = asyncio.create_task(memory.arun(flow, key="k"))
        await started.wait()
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        return await memory.arun(flow, key="k")

    run = asyncio.run(main())
    assert (run.result(), said(memory, run, "abandoned")) == ("done", [])


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_identical_calls_stay_with_their_branch_when_the_branches_change_places(memory, backend):
    @step(ignore="name")
    async def statement(name):
        return name

    first = iter("ab")

    @workflow
    async def flow():
        ahead = next(first, "b")
        has_gone = anyio.Event()
        got = {}

        async def branch(name):
            if name != ahead:
                await has_gone.wait()
            own_id = kortecx.uuid()
            call = statement(name)
            has_gone.set()
            got[name] = (own_id, await call)

        async with anyio.create_task_group() as group:
            for name in "ab":
                group.start_soon(branch, name)
        passes.append(got)
        await kortecx.aask("Send them?")

    passes = []
    assert answered(memory, anyio.run(memory.arun, flow, backend=backend)).status == "finished"
    assert passes[0] == passes[1]
    assert [got[1] for _, got in sorted(passes[1].items())] == ["a", "b"]


def test_a_step_that_an_edit_moves_into_a_branch_is_still_served(memory):
    executed = []
    wrapped = []

    @step
    async def draft():
        executed.append(1)

    async def helper():
        await draft()

    @workflow
    async def flow():
        await (asyncio.gather(helper(), echo(1)) if wrapped else draft())
        await kortecx.aask("Go on?")

    run = memory.run(flow)
    wrapped.append(True)
    assert (answered(memory, run).status, executed) == ("finished", [1])


def test_an_edit_beside_a_background_task_does_not_wait_for_it(memory):
    inserted = []

    async def ticker():
        while True:
            await asyncio.sleep(0.01)

    @workflow
    async def flow():
        background = asyncio.create_task(ticker())
        if inserted:
            await echo("new")
        await asyncio.gather(echo("a"), echo("b"))
        await kortecx.aask("Go on?")
        background.cancel()

    run = memory.run(flow)
    inserted.append(True)
    assert answered(memory, run).status == "finished"


def test_an_order_that_cannot_be_kept_pauses_until_a_person_accepts_it(memory, monkeypatch):
    monkeypatch.setattr(rest, "PATIENCE_S", 0.05)
    edited = []

    async def first():
        await echo("start")
        if not edited:
            return await echo("a")
        while not done.is_set():  # It keeps busy, and never makes its recorded call.
            await asyncio.sleep(0)
        return None

    async def second(go):
        await asyncio.wait([go] if not edited else [asyncio.create_task(asyncio.sleep(0))])
        await echo("b")
        done.set()

    done = threading.Event()

    @workflow
    async def flow():
        done.clear()
        task = asyncio.create_task(first())
        await asyncio.gather(task, second(task))
        await kortecx.aask("Go on?")

    run = memory.run(flow)
    edited.append(True)
    run = answered(memory, run)
    assert run.state.paused.reason == "diverged"
    assert "next in the record" in pause_detail(memory, run)
    memory.approve(waiting(memory)[0].approval_id)
    assert memory.resume(run.id).status == "finished"


def test_a_retry_keeps_the_failure_that_led_to_an_effect_and_repeats_the_rest(store):
    sent = []
    drafts = itertools.count()
    saves = itertools.count()

    @step
    def draft():
        if next(drafts) == 0:
            raise TimeoutError
        return "model text"

    send = step(lambda text: sent.append(text), name="send", effect=True)

    @step
    def save():
        if next(saves) == 0:
            raise ConnectionError

    @step(retries=1, backoff_s=0)
    def reply():
        try:
            text = draft()
        except StepFailed:
            text = "fallback"
        send(text)
        save()
        return text

    run = store.run(workflow(lambda: reply()))
    assert (run.result(), sent) == ("fallback", ["fallback"])
    assert store.replay(run.id).result() == "fallback"


def test_a_loop_that_a_sync_workflow_starts_itself_keeps_the_order_too(memory):
    async def both():
        tasks = [asyncio.create_task(never()), asyncio.create_task(echo("quick"))]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return done.pop().result()

    flow = workflow(lambda: [asyncio.run(both()), kortecx.ask("Go on?")], name="flow")
    assert answered(memory, memory.run(flow)).result() == ["quick", "yes"]


def test_async_code_that_blocks_on_a_thread_is_not_deadlocked_by_its_tasks(memory):
    plain = step(lambda: "from a thread", name="plain")

    @workflow
    async def flow():
        tasks = [asyncio.create_task(echo(n)) for n in range(20)]
        await tasks[0]
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(plain).result()
        await asyncio.gather(*tasks)
        await kortecx.aask("Go on?")
        return result

    assert answered(memory, memory.run(flow)).result() == "from a thread"


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_the_same_branches_get_a_semaphore_in_every_pass(memory, backend):
    @step(effect=True, approval=True)
    async def confirm(n): ...

    @workflow
    async def flow():
        slots = anyio.Semaphore(2)

        async def branch(n):
            async with slots:
                await confirm(await echo(n))

        async with anyio.create_task_group() as group:
            for n in range(6):
                group.start_soon(branch, n)

    run = anyio.run(memory.arun, flow, backend=backend)
    while run.status == "paused":
        assert run.state.paused.reason == "approval"
        memory.approve(waiting(memory)[0].approval_id)
        run = memory.resume(run.id)
    assert len(said(memory, run, "effect_staged")) == 6


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_two_changed_effects_do_not_wait_for_each_other(memory, monkeypatch, backend):
    monkeypatch.setattr(rest, "PATIENCE_S", float("inf"))
    amounts = [1, 2]

    @step(effect=True)
    async def pay(amount): ...

    @workflow
    async def flow():
        async with anyio.create_task_group() as group:
            for amount in amounts:
                group.start_soon(pay, amount)
        await kortecx.aask("Go on?")

    run = anyio.run(memory.arun, flow, backend=backend)
    amounts[:] = [3, 4]
    assert answered(memory, run).state.paused.reason == "diverged"


@pytest.mark.parametrize(
    ("in_thread", "backend"),
    [
        (anyio.to_thread.run_sync, "asyncio"),
        (anyio.to_thread.run_sync, "trio"),
        (asyncio.to_thread, "asyncio"),
    ],
)
def test_steps_that_tasks_give_to_threads_keep_their_order(memory, in_thread, backend):
    turns = [threading.Event() for _ in range(4)]
    fetch = step(lambda n: turns[n].wait() and n, name="fetch")

    @workflow
    async def flow():
        seen = []

        async def branch(n):
            seen.append(await in_thread(fetch, n))
            turns[n - 1].set()

        turns[3].set()
        async with anyio.create_task_group() as group:
            for n in range(4):
                group.start_soon(branch, n)
        await kortecx.aask("Go on?")
        return seen

    assert answered(memory, anyio.run(memory.arun, flow, backend=backend)).result() == [3, 2, 1, 0]


def test_the_sets_of_wait_go_in_the_order_in_which_their_members_were_made(memory):
    plain = step(lambda n: n, name="plain")

    @workflow
    async def flow():
        done, _ = await asyncio.wait([asyncio.create_task(echo(n)) for n in range(20)])
        with ThreadPoolExecutor(4) as pool:
            jobs, _ = wait([pool.submit(plain, n) for n in range(20)])
        return [done.pop().result(), *(task.result() for task in done)], [j.result() for j in jobs]

    assert memory.run(flow).result() == (list(range(20)), list(range(20)))


def test_as_completed_starts_its_coroutines_in_the_order_given(memory):
    @workflow
    async def flow():
        one_at_a_time = asyncio.Semaphore(1)

        async def fetch(n):
            async with one_at_a_time:
                return await echo(n)

        return [await each for each in asyncio.as_completed([fetch(n) for n in range(20)])]

    assert memory.run(flow).result() == list(range(20))


def by_result(job):
    return job.result(timeout=0.2)


def by_wait(job):
    if wait([job], timeout=0.2).not_done:
        raise TimeoutError
    return job.result()


def by_as_completed(job):
    return next(as_completed([job], timeout=0.2)).result()


@pytest.mark.parametrize("collect", [by_result, by_wait, by_as_completed])
def test_a_thread_that_stopped_waiting_for_a_job_stops_again(memory, collect):
    given_up = threading.Event()
    price = step(lambda: given_up.wait() and "live price", name="price")

    @workflow
    def flow():
        with ThreadPoolExecutor() as pool:
            try:
                result = collect(pool.submit(price))
            except TimeoutError:
                result = "list price"
            given_up.set()
        kortecx.ask("Go on?")
        return result

    assert answered(memory, memory.run(flow)).result() == "list price"


def test_a_timeout_keeps_its_place_after_any_number_of_sleeps(memory):
    given_up = asyncio.Event()
    search = step(given_up.wait, name="search")

    @workflow
    async def flow():
        task = asyncio.create_task(search())
        for _ in range(600):
            await asyncio.sleep(0.0001)
        _, late = await asyncio.wait([task], timeout=0.05)
        given_up.set()
        await task
        await kortecx.aask("Go on?")
        return len(late)

    assert answered(memory, memory.run(flow)).result() == 1


def test_a_removed_step_is_passed_over_beside_a_heartbeat(memory):
    steps = ["removed", "kept"]

    async def heartbeat():
        while True:
            await asyncio.sleep(0.05)

    @workflow
    async def flow():
        beating = asyncio.create_task(heartbeat())
        for name in steps:
            await echo(name)
        await kortecx.aask("Go on?")
        beating.cancel()

    run = memory.run(flow)
    del steps[0]
    assert answered(memory, run).status == "finished"


def test_a_pause_unwinds_a_workflow_that_waits_on_its_threads_queue(memory):
    @workflow
    def flow():
        jobs = queue.Queue()
        jobs.put("a")

        def work():
            kortecx.ask(jobs.get())
            jobs.task_done()

        with ThreadPoolExecutor(1) as pool:
            pool.submit(work)
            jobs.join()

    assert answered(memory, memory.run(flow)).status == "finished"


def test_a_retry_tries_a_failed_branch_again_although_a_sibling_fired(memory):
    fired = []
    outages = [OSError("down")]
    has_failed = threading.Event()

    @step
    async def fetch():
        if outages:
            raise outages.pop()

    @step(effect=True)
    async def send():
        fired.append(1)

    async def sibling(other):
        await asyncio.wait([other])
        await send()

    @step(retries=1, backoff_s=0)
    async def both():
        first = asyncio.create_task(fetch())
        outcomes = await asyncio.gather(first, sibling(first), return_exceptions=True)
        if isinstance(outcomes[0], Exception):
            has_failed.set()
            raise RuntimeError("a branch failed")

    @workflow
    async def flow():
        await both()

    assert (memory.run(flow).status, fired, has_failed.is_set()) == ("finished", [1], True)
