"""A step that is cancelled does on a resume what it did then: it undoes as much, or returns."""

import asyncio

import anyio
import pytest

import kortecx
from kortecx import step, workflow
from tests.runtime.reading import answered, named, waiting


@pytest.fixture
def streaming():
    """A step that returns what it has if it is cancelled, and what steers it."""
    state = {"begun": None, "ends": False}

    @step(name="stream", version="1")
    async def stream():
        try:
            if not state["ends"]:
                state["begun"]()
                await asyncio.Event().wait()
        except asyncio.CancelledError:
            return "half"
        return "whole"

    return stream, state


def cut_short(stream, state):
    @workflow(name="flow")
    async def flow():
        if state["ends"]:
            return await stream()
        begun = asyncio.Event()
        state["begun"] = begun.set
        task = asyncio.create_task(stream())
        await step(begun.wait, name="has_begun", version="1")()
        task.cancel()
        text = await task
        await kortecx.aask("Go on?")
        return text

    return flow


def test_a_step_that_caught_its_cancellation_gives_its_result_again(memory, streaming):
    run = answered(memory, memory.run(cut_short(*streaming)))
    assert run.result() == memory.replay(run.id).result() == "half"


def test_a_re_run_does_not_reuse_a_result_that_was_cut_short(memory, streaming):
    stream, state = streaming
    run = answered(memory, memory.run(cut_short(stream, state)))
    state["ends"] = True
    again = memory.rerun(run.id)
    assert again.result() == "whole"
    assert named(again, "stream")[0].proposed.why == "its caller had cut it short"


def test_a_timeout_that_a_step_caught_does_not_meet_the_next_step(memory):
    @step
    async def search():
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return "partial"

    @step
    async def rank(found):
        return f"{found}, ranked"

    @workflow
    async def flow():
        async with asyncio.timeout(1) as limit:
            ranked = await rank(await search())
        await kortecx.aask("Go on?")
        return [ranked, limit.expired()]

    assert answered(memory, memory.run(flow)).result() == ["partial, ranked", True]


def test_what_a_step_makes_of_an_interrupted_caller_is_not_kept(memory, streaming):
    stream, state = streaming

    @workflow
    async def flow():
        return await stream()

    async def interrupted():
        task = asyncio.create_task(memory.arun(flow, key="once"))
        state["begun"] = task.cancel
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(interrupted())
    state["ends"] = True
    assert memory.run(flow, key="once").result() == "whole"


@step
async def apologise():
    pass


async def cancel_the_task(work, signal):
    task = asyncio.create_task(work())
    await signal()
    task.cancel()
    await apologise()
    await asyncio.wait([task])


async def cancel_the_scope(work, signal):
    async with anyio.create_task_group() as group:
        group.start_soon(work)
        await signal()
        group.cancel_scope.cancel()
        with anyio.CancelScope(shield=True):
            await apologise()


@pytest.mark.parametrize(
    ("cancel", "backend"),
    [(cancel_the_task, "asyncio"), (cancel_the_scope, "asyncio"), (cancel_the_scope, "trio")],
)
def test_a_parent_that_paused_as_it_cleaned_up_undoes_all_that_it_had_done(memory, cancel, backend):
    released = []
    events = {}

    @step
    async def reserve(seat):
        return seat

    @step
    async def pay():
        events["paying"].set()
        await anyio.sleep_forever()

    @step(effect=True, approval=True)
    async def release(seats):
        released.append(seats)

    @step
    async def book():
        seats = []
        try:
            for seat in range(20):
                async with anyio.create_task_group() as group:
                    group.start_soon(reserve, seat)
                seats.append(seat)
            await pay()
        finally:
            with anyio.CancelScope(shield=True):
                await release(seats)

    @step
    async def customer_leaves():
        await events["paying"].wait()

    @workflow
    async def flow():
        events["paying"] = anyio.Event()
        await cancel(book, customer_leaves)

    run = anyio.run(memory.arun, flow, backend=backend)
    (pending,) = waiting(memory)
    memory.approve(pending.approval_id)
    assert memory.resume(run.id).status == "finished"
    assert released == [list(range(20))]


def test_a_parent_that_runs_out_of_time_cleans_up_and_a_resume_goes_on_from_there(memory):
    done = []

    @step(effect=True)
    async def start():
        done.append("start")

    @step(effect=True, approval=True)
    async def stop():
        done.append("stop")

    @step(timeout_s=1)
    async def job():
        try:
            await start()
            await step(anyio.sleep_forever, name="build")()
        finally:
            await stop()

    @workflow
    async def flow():
        with pytest.raises(kortecx.StepFailed, match="took longer than 1 s"):
            await job()

    run = memory.run(flow)
    (pending,) = waiting(memory)
    memory.approve(pending.approval_id)
    assert memory.resume(run.id).status == "finished"
    assert done == ["start", "stop"]


def test_a_run_goes_no_further_than_an_effect_in_doubt_that_it_has_cancelled(memory):
    events = {}
    after = []

    @step(effect=True)
    async def pay():
        events["firing"].set()
        await events["cancelled"].wait()
        raise OSError("no reply")

    @step
    async def has_begun():
        await events["firing"].wait()

    @step
    async def go_on():
        after.append(True)

    @workflow
    async def flow():
        events.update(firing=asyncio.Event(), cancelled=asyncio.Event())
        task = asyncio.create_task(pay())
        await has_begun()
        task.cancel()
        events["cancelled"].set()
        await asyncio.wait([task])
        await go_on()

    assert memory.run(flow).state.paused.reason == "in_doubt"
    assert not after
