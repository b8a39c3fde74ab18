"""A request to a person that loses a race is withdrawn, and holds up the run no longer."""

import asyncio
from itertools import permutations

import pytest

import kortecx
from kortecx import step, workflow
from kortecx.errors import Conflict
from kortecx.testing import ManualClock
from tests.runtime.reading import waiting


async def first_of(**rivals):
    tasks = {name: asyncio.create_task(rival) for name, rival in rivals.items()}
    done, late = await asyncio.wait(tasks.values(), return_when=asyncio.FIRST_COMPLETED)
    for task in late:
        task.cancel()
    await asyncio.gather(*late, return_exceptions=True)
    return next(name for name, task in tasks.items() if task in done)


def lost_to_a_message(store, flow):
    run = store.run(flow)
    (request,) = waiting(store)
    store.send(run.id, "settled", True)
    return store.resume(run.id), request


def test_a_question_that_a_message_beats_lets_the_run_end(store):
    @workflow
    async def flow():
        return await first_of(person=kortecx.aask("Refund?"), bank=kortecx.areceive("settled"))

    run, _ = lost_to_a_message(store, flow)
    assert run.result() == store.replay(run.id).result() == "bank"


def test_a_withdrawn_approval_cannot_be_given_and_its_effect_never_fires(store):
    fired = []

    @step(effect=True, approval=True)
    async def refund():
        fired.append(True)

    @workflow
    async def flow():
        winner = await first_of(person=refund(), bank=kortecx.areceive("settled"))
        return [winner, await kortecx.aask("Close the case?")]

    run, request = lost_to_a_message(store, flow)
    with pytest.raises(Conflict, match="stopped waiting"):
        store.approve(request.approval_id)
    (question,) = waiting(store)
    store.approve(question.approval_id, answer="yes")
    assert store.resume(run.id).result() == ["bank", "yes"]
    assert not fired


def test_a_withdrawn_question_is_asked_anew_if_an_edit_waits_for_it_after_all(memory):
    is_raced = True

    @workflow
    async def flow():
        asked = kortecx.aask("Refund?")
        if is_raced:
            await first_of(person=asked, bank=kortecx.areceive("settled"))
            await kortecx.areceive("closed")
        return await asked

    run, request = lost_to_a_message(memory, flow)
    assert not waiting(memory)
    is_raced = False
    memory.resume(run.id)
    (anew,) = waiting(memory)
    assert anew.approval_id != request.approval_id
    memory.approve(anew.approval_id, answer="yes")
    assert memory.resume(run.id).result() == "yes"


DAY_S = 86400


@pytest.mark.parametrize("events", list(permutations(["ann", "bob", "refund", "timer", "bank"], 2)))
def test_the_first_to_be_ready_wins_however_late_a_worker_comes(events):
    fired = []

    @step(effect=True, approval=True)
    async def refund():
        await asyncio.sleep(0.02)
        fired.append(True)

    @workflow
    async def flow():
        return await first_of(
            ann=kortecx.aask("ann"),
            bob=kortecx.aask("bob"),
            refund=refund(),
            timer=kortecx.asleep(DAY_S),
            bank=kortecx.areceive("settled"),
        )

    clock = ManualClock()
    with kortecx.open(":memory:", clock=clock, app=[flow]) as store:
        run = store.run(flow)
        requests = kortecx.KxClient(store).approvals.list().approvals
        ids = {request.prompt or "refund": request.approval_id for request in requests}
        for event in events:
            clock.advance(DAY_S if event == "timer" else 600)
            if event == "bank":
                store.send(run.id, "settled", True)
            elif event != "timer":
                store.approve(ids[event], answer=None if event == "refund" else "yes")
        assert store.resume(run.id).result() == events[0]
    assert bool(fired) == (events[0] == "refund")
