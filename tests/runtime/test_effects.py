import asyncio

import pytest

import kortecx
from kortecx import StepFailed, current, step, workflow
from kortecx.errors import Conflict, WorkflowError
from tests.runtime.reading import approve_all, kinds, named, pause_detail, said

STATUS = "print(store.run(flow, key='k').status)"
RESULT = "print(store.run(flow, key='k').result())"
SEND = """
    @step(effect=True, idempotent={idempotent})
    def send(text):
        log(f"{{text}} {{current().idempotency_key}}")
        die()
        return "sent"
    @workflow
    def flow(): return send("{text}")
"""


def in_doubt(store):
    (pending,) = store.journal.pending("effect")
    return pending.run_id, pending.step


def test_an_effect_is_staged_before_it_fires(store):
    seen = step(lambda: kinds(store, store.get(current().run_id)), name="seen", effect=True)
    assert store.run(workflow(lambda: seen())).result()[-2:] == ["proposed", "effect_staged"]


def test_a_killed_idempotent_effect_fires_again_with_the_same_key(deployment):
    deployment.deploy(SEND.format(idempotent=True, text="hi"))
    deployment.do(RESULT, killed=True)
    assert deployment.do(RESULT) == "sent"
    first, second = deployment.log
    assert first == second


@pytest.mark.parametrize(
    ("happened", "result", "firings"), [(True, "found", 1), (False, "sent", 2)]
)
def test_a_killed_effect_is_held_in_doubt_until_settled(
    deployment, store, happened, result, firings
):
    deployment.deploy(SEND.format(idempotent=False, text="hi"))
    deployment.do(RESULT, killed=True)
    assert [deployment.do(STATUS) for _ in range(2)] == ["paused"] * 2
    assert len(deployment.log) == 1
    effect = in_doubt(store)
    store.settle(*effect, happened=happened, result=result if happened else None)
    with pytest.raises(Conflict, match="not in doubt"):
        store.settle(*effect, happened=False)
    assert deployment.do(RESULT) == result
    assert len(deployment.log) == firings


def test_an_edited_effect_pauses_as_diverged_and_names_both(deployment, store):
    deployment.deploy(SEND.format(idempotent=True, text="pay 10"))
    deployment.do(RESULT, killed=True)
    deployment.deploy(SEND.format(idempotent=True, text="pay 1000"))
    assert deployment.do(STATUS) == "paused"
    run = store.get(store.journal.key("flow", "k").run_id)
    detail = pause_detail(store, run)
    assert run.state.paused.reason == "diverged"
    for part in ("send", '"pay 10"', "pay 1000", named(run, "send")[0].id[:8]):
        assert part in detail
    assert len(deployment.log) == 1
    deployment.deploy(SEND.format(idempotent=True, text="pay 10"))
    assert deployment.do(RESULT) == "sent"


def test_a_new_effect_waits_for_a_recorded_one_that_comes_later(deployment):
    deployment.deploy("""
        @step(effect=True)
        async def send(text): log(text)
        async def branch(text, first):
            await asyncio.sleep(0 if first else 0.5)
            await send(text)
            die()
        @workflow
        async def flow():
            resumed = os.path.exists("died")
            await asyncio.gather(branch("a", not resumed), branch("b", resumed))
    """)
    deployment.do(STATUS, killed=True)
    assert deployment.do(STATUS) == "finished"
    assert deployment.log == ["a", "b"]


@pytest.mark.parametrize("options", [{}, {"timeout_s": 0.05}])
def test_an_effect_that_raises_or_times_out_is_in_doubt_whatever_is_caught(memory, options):
    @step(effect=True, **options)
    async def send():
        await asyncio.sleep(5 if options else 0)
        raise OSError("connection reset")

    @workflow
    async def flow():
        try:
            await send()
        except BaseException:
            return "carried on"

    run = memory.run(flow)
    assert (run.status, run.state.paused.reason) == ("paused", "in_doubt")


def test_not_applied_is_an_ordinary_failure(memory):
    @step(effect=True)
    def send():
        raise kortecx.NotApplied("no such address")

    @workflow
    def flow():
        try:
            send()
        except StepFailed as error:
            return error.message

    assert memory.run(flow).result() == "no such address"
    assert memory.journal.pending("effect") == []


def test_retries_keep_the_key_and_other_calls_have_others(memory):
    keys = []

    @step(effect=True, idempotent=True, retries=1, backoff_s=0)
    def send():
        keys.append(current().idempotency_key)
        if len(keys) == 1:
            raise OSError

    flow = workflow(lambda: [send(), send()])
    memory.run(flow)
    memory.run(flow)
    assert keys[0] == keys[1]
    assert len(set(keys)) == 4


def test_an_effect_outside_a_run_raises_rather_than_firing():
    fired = []
    send = step(lambda: fired.append(1), name="send", effect=True)
    with pytest.raises(WorkflowError, match=r"kortecx\.bind"):
        send()
    assert fired == []
    send.fn()
    assert fired == [1]


@pytest.mark.parametrize("scoped", [False, True])
def test_identical_effects_in_concurrent_branches_each_fire_under_their_own_key(memory, scoped):
    @step(effect=True)
    async def send(text):
        return current().idempotency_key

    async def branch(n):
        with kortecx.scope(n if scoped else "same"):
            return await send("hi")

    @workflow
    async def flow():
        return await asyncio.gather(branch(0), branch(1))

    run = memory.run(flow)
    assert len(set(run.result())) == len(said(memory, run, "effect_staged")) == 2
    assert memory.replay(run.id).result() == run.result()


def test_an_effect_calls_no_steps(memory):
    inner = step(lambda: 1, name="inner")
    run = memory.run(workflow(lambda: step(lambda: inner(), name="outer", effect=True)()))
    assert "calls no steps" in memory.load(said(memory, run, "failed")[0].error)
    assert named(run, "inner") == []


def test_a_sibling_that_fails_does_not_cut_an_effect_short(memory):
    started = asyncio.Event()

    @step(effect=True)
    async def send():
        started.set()
        await asyncio.sleep(0.2)

    async def breaks():
        await started.wait()
        raise OSError

    @workflow
    async def flow():
        async with asyncio.TaskGroup() as group:
            group.create_task(send())
            group.create_task(breaks())

    run = memory.run(flow)
    assert (run.status, named(run, "send")[0].state) == ("failed", "committed")


def test_a_proposed_write_fires_nothing_and_names_the_sub_agent(memory):
    @step(propose=True)
    def create(title, draft=True):
        raise AssertionError

    @kortecx.agent
    def clerk(message) -> str:
        proposal = create(message)
        assert proposal == kortecx.Proposal(create.name, {"draft": True, "title": message})
        return "proposed"

    run = memory.run(kortecx.agent(lambda message: clerk(message), name="boss"), {"message": "a"})
    (write,) = said(memory, run, "write_proposed")
    assert (write.via, memory.load(write.arguments)["title"]) == ("clerk", "a")
    assert memory.replay(run.id).result() == "proposed"


def test_a_def_effect_in_async_code_asks_when_it_cannot_wait_for_a_recorded_one(deployment, store):
    deployment.deploy("""
        @step(effect=True)
        def send(text): log(text)
        async def branch(text, first):
            await asyncio.sleep(0 if first else 0.2)
            send(text)
            die()
        @workflow
        async def flow():
            resumed = os.path.exists("died")
            await asyncio.gather(branch("a", not resumed), branch("b", resumed))
    """)
    deployment.do(STATUS, killed=True)
    assert (deployment.do(STATUS), deployment.log) == ("paused", ["a"])
    approve_all(store)
    assert (deployment.do(STATUS), deployment.log) == ("finished", ["a", "b"])
