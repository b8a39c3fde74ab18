import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import kortecx
from kortecx.agents import Reply, react
from kortecx.errors import InvalidInput
from kortecx.storage.engine import Full
from tests.support.waiting import DAY, work

ONE = kortecx.Throttle("model", concurrent=1)


def is_free(store, throttle=ONE):
    run = store.start(kortecx.workflow(lambda: None, name="probe"))
    lease = store.backend.leases.acquire(run.id, 30)
    slot = store.backend.throttles.take(throttle.name, lease, concurrent=1, per_minute=None)
    store.backend.leases.release(lease)
    return not isinstance(slot, Full)


def test_no_more_execute_at_once_than_allowed_across_runs_and_hosts(deploy):
    room = threading.Semaphore(2)
    pair = threading.Barrier(2, timeout=60)

    @kortecx.step(throttle=kortecx.Throttle("model", concurrent=2))
    def call() -> bool:
        had_room = room.acquire(blocking=False)
        pair.wait()
        room.release()
        return had_room

    flow = kortecx.workflow(lambda: call(), name="flow")
    stores = [deploy(flow) for _ in range(3)]
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(lambda store: store.run(flow).result(), stores * 2))


def test_a_rate_pauses_runs_until_its_minute_has_passed(deploy, clock):
    started = []

    @kortecx.step(throttle=kortecx.Throttle("model", per_minute=4))
    async def call(n: int) -> None:
        started.append(n)

    @kortecx.workflow
    async def flow():
        await asyncio.gather(*map(call, range(5)))

    store = deploy(flow)
    runs = [store.run(flow), store.run(flow)]
    assert [run.state.paused.reason for run in runs] == ["throttle"] * 2
    counts = []
    for seconds in (59, 1, 60):
        clock.advance(seconds)
        work(store)
        counts.append(len(started))
    assert counts == [4, 8, 10]
    assert [store.get(run.id).status for run in runs] == ["finished"] * 2


def test_threads_that_all_wait_for_a_rate_pause_their_run(deploy, clock):
    started = []

    @kortecx.step(throttle=kortecx.Throttle("model", concurrent=1, per_minute=3))
    def call(n: int) -> int:
        started.append(n)
        return n

    @kortecx.workflow
    async def flow():
        return await asyncio.gather(*(asyncio.to_thread(call, n) for n in range(6)))

    store = deploy(flow)
    run = store.run(flow)
    assert (run.state.paused.reason, len(started)) == ("throttle", 3)
    clock.advance(60)
    assert work(store, run).result() == sorted(started) == list(range(6))


HOLDER = """
import sys, time, kortecx

@kortecx.step(throttle=kortecx.Throttle("model", concurrent=1))
def call():
    print("holding", flush=True)
    time.sleep(600)

kortecx.open(sys.argv[1], lease_s=600).run(kortecx.workflow(lambda: call(), name="holder"))
"""


def test_a_killed_worker_frees_its_slot(store, location):
    call = kortecx.step(lambda: "through", name="call", throttle=ONE)
    command = [sys.executable, "-c", HOLDER, location]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            assert not is_free(store)
        finally:
            holder.kill()
    assert store.run(kortecx.workflow(lambda: call(), name="flow")).result() == "through"


def test_a_step_that_fails_or_is_cancelled_gives_its_slot_back(deploy):
    @kortecx.step(throttle=ONE, retries=1, backoff_s=0)
    async def call(how: str) -> str:
        if how == "fail":
            raise ConnectionError
        if how == "hang":
            await asyncio.Event().wait()
        return how

    @kortecx.workflow
    async def flow() -> str:
        await asyncio.gather(
            call("fail"), asyncio.wait_for(call("hang"), 0.2), return_exceptions=True
        )
        return await call("through")

    assert deploy().run(flow).result() == "through"


def test_a_step_holds_no_slot_against_the_steps_inside_it_or_while_it_waits(deploy):
    inner = kortecx.step(lambda: "inner", name="inner", throttle=ONE)

    @kortecx.step(throttle=ONE)
    async def sleeper() -> None:
        await kortecx.asleep(DAY)

    @kortecx.step(throttle=ONE)
    async def outer() -> str:
        return inner()

    @kortecx.workflow
    async def flow():
        await asyncio.gather(sleeper(), outer())

    run = deploy().run(flow)
    states = {step.name.rpartition(".")[2]: step.state for step in run.state.steps.values()}
    assert (run.state.paused.reason, states["outer"]) == ("timer", "committed")


@pytest.mark.parametrize("options", [{}, {"concurrent": 0}, {"per_minute": 1.5}])
def test_a_throttle_needs_a_sound_limit(options):
    with pytest.raises(InvalidInput, match="Throttle model"):
        kortecx.Throttle("model", **options)


def test_a_model_keeps_its_throttle_in_the_tool_loop(deploy):
    @kortecx.step(throttle=kortecx.Throttle("model", per_minute=1))
    def model(messages, tools):
        return Reply("hello")

    flow = kortecx.workflow(lambda: react(model, "hi").answer, name="flow")
    store = deploy(flow)
    assert [store.run(flow).status for _ in range(2)] == ["finished", "paused"]
