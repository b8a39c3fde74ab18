"""A step that workflow code hands to a thread or process is recorded or refused, never missed."""

import asyncio
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

import kortecx
from kortecx import current, step, workflow
from kortecx.errors import WorkflowError
from kortecx.storage.protocols import RunQuery
from tests.runtime.reading import named


@pytest.fixture
def calls():
    return []


@pytest.fixture
def summarize(calls):
    return step(lambda n: calls.append(n) or f"summary {n}", name="summarize")


@pytest.fixture
def warm_pool():
    """Its threads were started outside any run."""
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(abs, range(8)))
        yield pool


def test_jobs_of_an_executor_are_recorded_and_not_executed_by_a_replay(
    store, summarize, calls, warm_pool
):
    run = store.run(workflow(lambda: list(warm_pool.map(summarize, range(6)))))
    assert store.replay(run.id).result() == [f"summary {n}" for n in range(6)]
    assert (len(named(run, "summarize")), sorted(calls)) == (6, list(range(6)))


def test_run_in_executor_is_recorded(memory, summarize, calls):
    @workflow
    async def flow():
        return await asyncio.get_running_loop().run_in_executor(None, summarize, 1)

    run = memory.run(flow)
    assert (memory.replay(run.id).result(), calls) == ("summary 1", [1])


def test_an_effect_in_an_executor_fires_once(memory, warm_pool):
    fired = []
    send = step(lambda: fired.append(1), name="send", effect=True)
    run = memory.run(workflow(lambda: warm_pool.submit(send).result()))
    assert (memory.replay(run.id).status, fired) == ("finished", [1])


def test_a_pool_that_a_run_has_used_serves_other_code_as_before(memory, summarize):
    inside = threading.Event()
    done = threading.Event()
    with ThreadPoolExecutor(1) as pool, ThreadPoolExecutor(1) as runner:

        @workflow
        def flow():
            pool.submit(summarize, 1).result()
            inside.set()
            done.wait()

        running = runner.submit(memory.run, flow)
        inside.wait()
        unrelated = pool.submit(lambda: (summarize(2), current().run_id)).result()
        done.set()
        assert unrelated == ("summary 2", None)
        assert len(running.result().state.steps) == 1


def in_a_bare_thread(fn, *args):
    outcome = []

    def work():
        try:
            outcome.append(fn(*args))
        except WorkflowError as error:
            outcome.append(error)

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    return str(outcome[0])


def test_a_bare_thread_is_refused_even_if_it_swallows_that_and_bind_mends_it(
    memory, summarize, calls
):
    with pytest.raises(WorkflowError, match=r"summarize .* kortecx\.bind"):
        memory.run(workflow(lambda: in_a_bare_thread(summarize, 1), name="flow"), key="k")
    assert (calls, memory.journal.runs(RunQuery())[0].status) == ([], "running")
    mended = workflow(lambda: in_a_bare_thread(kortecx.bind(summarize), 1), name="flow")
    assert memory.run(mended, key="k").result() == "summary 1"


@pytest.mark.parametrize("is_effect", [False, True])
def test_a_step_that_is_recorded_whole_may_use_threads_as_it_likes(memory, summarize, is_effect):
    whole = step(lambda: in_a_bare_thread(summarize, 1), name="whole", effect=is_effect)
    run = memory.run(workflow(lambda: whole()))
    assert (run.result(), len(run.state.steps)) == ("summary 1", 1)


def test_a_step_in_another_process_is_refused(memory):
    @workflow
    def flow():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(abs, -1).result(), pool.submit(kortecx.uuid).result()

    assert "called in another process" in memory.load(memory.run(flow).state.ended.error)
