import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import kortecx
from kortecx import current, step, workflow
from kortecx.errors import Conflict
from tests.runtime.reading import kinds, named
from tests.support.gateway import eventually


def status_of(store, run_id):
    return store.journal.run(run_id).status


def test_a_worker_bounds_its_concurrency(store):
    together, inside, most = threading.Barrier(3), [], []

    @step
    def work(n):
        inside.append(n)
        most.append(len(inside))
        together.wait(60)
        inside.remove(n)
        return n

    flow = workflow(lambda n: work(n))
    queued = [store.start(flow, {"n": n}) for n in range(9)]
    assert all(run.state.queued for run in queued)
    store.worker(concurrency=3).run_until_idle()
    assert [store.get(run.id).result() for run in queued] == list(range(9))
    assert max(most) == 3


def test_a_worker_takes_up_a_run_once_it_is_approved(store):
    @workflow
    async def flow():
        return await kortecx.aask("Go on?")

    run = store.start(flow)
    with store.worker():
        eventually(lambda: status_of(store, run.id) == "paused")
        store.approve(store.journal.pending("approval")[0].approval_id, answer="yes")
        eventually(lambda: status_of(store, run.id) == "finished")
    assert kinds(store, run).count("run_resumed") == 2


def test_stopping_lets_the_step_in_hand_commit_and_leaves_the_rest(store):
    done = []
    seconds = 0.05

    @step
    def work(n):
        time.sleep(seconds)
        done.append(n)

    run = store.start(workflow(lambda: [work(n) for n in range(300)]))
    worker = store.worker()
    worker.start()
    eventually(lambda: done)
    worker.stop(timeout_s=9)
    assert kinds(store, run)[-2:] == ["committed", "run_interrupted"]
    seconds = 0
    store.worker().run_until_idle()
    assert done == list(range(300))


def test_a_run_that_keeps_killing_its_worker_is_dead_lettered_alone(deployment, store):
    deployment.deploy("""
        @step
        def work(poison):
            if poison: die(times=99)
            time.sleep(0.5)
        @workflow
        def flow(poison): work(poison)
    """)
    ids = deployment.do(
        "for p in (False, True): print(store.start(flow, {'poison': p}).id)"
    ).split()
    for _ in range(12):
        eventually(lambda: not any(store.journal.run(run_id).held for run_id in ids))
        with deployment.process("store.worker().run_until_idle()") as worker:
            if worker.wait() == 0:
                break
    assert [status_of(store, run_id) for run_id in ids] == ["finished", "failed"]
    assert store.state(ids[1]).ended.reason_class == "dead_letter"
    assert [row.run_id for row in store.journal.failed_runs(limit=5)] == ids[1:]


def test_a_run_that_exits_reaches_the_alerts(store):
    def flow():
        raise SystemExit("leaving")

    run = store.start(workflow(flow))
    store.worker(max_crashes=2).run_until_idle()
    with pytest.raises(kortecx.RunNotFinished, match=r"DeadLetter.*leaving"):
        store.get(run.id).result()


def test_a_run_waits_for_deps_that_cannot_be_made_yet(location, caplog):
    outage = [True]

    def deps():
        password = "correct horse"
        if outage:
            raise ConnectionError(f"refused {password}")
        return 7

    with kortecx.open(location, deps=deps) as store:
        run = store.start(workflow(lambda: kortecx.current().deps, name="flow"))
        for _ in range(3):
            store.worker(max_crashes=1).run_until_idle()
        assert store.state(run.id).queued
        assert "ConnectionError: refused [redacted]" in caplog.text
        outage.clear()
        store.worker(max_crashes=1).run_until_idle()
        assert store.get(run.id).result() == 7


def test_a_run_without_an_owner_is_cancelled_at_once(store):
    flow = workflow(lambda: step(lambda: 1, name="gate", approval=True)())
    for run in (store.start(flow), store.run(flow)):
        assert store.cancel(run.id).status == store.cancel(run.id).status == "cancelled"
        assert store.resume(run.id).status == "cancelled"
    assert store.journal.pending("approval") == []
    with pytest.raises(Conflict, match="finished"):
        store.cancel(store.run(workflow(lambda: 1)).id)


def test_another_process_can_cancel_an_async_step_that_hangs(deployment, store):
    deployment.deploy("""
        @step
        async def hang():
            log(current().run_id)
            await asyncio.Event().wait()
        @workflow
        async def flow(): await asyncio.gather(hang(), asyncio.sleep(3600))
    """)
    with deployment.process("print(store.run(flow).status)") as owner:
        store.cancel(eventually(lambda: deployment.log)[0])
        assert owner.communicate()[0].strip() == "cancelled"


@pytest.mark.parametrize("is_async", [False, True])
def test_a_cancel_lets_an_effect_finish_and_stops_at_the_next_step(store, is_async):
    running, cancelled = [], threading.Event()

    def fire():
        running.append(current().run_id)
        cancelled.wait()

    async def afire():
        await asyncio.to_thread(fire)
        await asyncio.sleep(0.1)

    send = step(afire if is_async else fire, name="send", effect=True)
    after = step(lambda: 1, name="after")

    async def aflow():
        await send()
        after()

    with ThreadPoolExecutor() as pool:
        future = pool.submit(store.run, workflow(aflow if is_async else lambda: [send(), after()]))
        store.cancel(eventually(lambda: running)[0])
        cancelled.set()
        run = future.result()
    assert (run.status, named(run, "send")[0].state) == ("cancelled", "committed")
    assert named(run, "after") == []


def test_closing_a_store_stops_its_workers(location):
    with kortecx.open(location, app=[workflow(lambda: kortecx.ask("?"), name="flow")]) as store:
        store.worker().start()
        run = store.start("flow")
        eventually(lambda: status_of(store, run.id) == "paused")
    with kortecx.open(location) as store:
        store.approve(store.journal.pending("approval")[0].approval_id, answer=1)
        eventually(lambda: "kortecx-worker" not in {t.name for t in threading.enumerate()})
        assert status_of(store, run.id) == "paused"


def test_closing_a_store_lets_an_effect_commit_and_starts_no_further_step(location):
    firing = []

    @step(effect=True)
    def send(n):
        firing.append(current().run_id)
        time.sleep(0.5)

    with ThreadPoolExecutor() as pool, kortecx.open(location) as store:
        pool.submit(store.run, workflow(lambda: [send(n) for n in range(99)]))
        eventually(lambda: firing)
    with kortecx.open(location) as store:
        steps = store.state(firing[0]).steps.values()
    assert [step.state for step in steps] == ["committed"] * len(firing)
    assert len(firing) < 99
