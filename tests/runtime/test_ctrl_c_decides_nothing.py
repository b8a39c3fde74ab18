"""A run that Ctrl-C strikes goes on, when it is resumed, as if nothing had happened."""

import asyncio
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kortecx import step, workflow


@pytest.fixture
def ctrl_c():
    """Presses it the first time that it is called, from any thread."""
    presses = iter([True])

    def press():
        if is_first := next(presses, False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return is_first

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield press
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def struck_and_resumed(store, flow):
    with pytest.raises(KeyboardInterrupt):
        store.run(flow, key="once")
    return store.run(flow, key="once").result()


@pytest.mark.parametrize("in_a_step", [True, False])
def test_an_effect_in_a_finally_waits_for_the_resume(memory, ctrl_c, in_a_step):
    done = []
    act = step(lambda what: done.append(what), name="act", effect=True)
    build = step(lambda: ctrl_c(), name="build") if in_a_step else ctrl_c

    @workflow
    def flow():
        act("lock")
        try:
            build()
            act("deploy")
        finally:
            act("unlock")

    struck_and_resumed(memory, flow)
    assert done == ["lock", "deploy", "unlock"]


def test_a_workflow_that_catches_it_does_not_end_on_that(memory, ctrl_c):
    @workflow
    def flow():
        try:
            ctrl_c()
        except KeyboardInterrupt:
            return "given up"
        return "done"

    assert struck_and_resumed(memory, flow) == "done"


def test_a_step_that_calls_no_others_may_catch_it(memory, ctrl_c):
    @step
    def stream():
        try:
            ctrl_c()
        except KeyboardInterrupt:
            return "enough"

    assert memory.run(workflow(lambda: stream(), name="flow")).result() == "enough"


def test_queued_jobs_fire_no_effect_meanwhile(memory, ctrl_c):
    deployed = []
    submitted, struck = threading.Event(), threading.Event()
    deploy = step(lambda: deployed.append(True), name="deploy", effect=True)

    @step
    def canary():
        submitted.wait()
        ctrl_c()
        struck.wait()

    @workflow
    def flow():
        with ThreadPoolExecutor(1) as pool:
            try:
                jobs = [pool.submit(canary), pool.submit(deploy)]
                submitted.set()
                jobs[0].result()
            finally:
                struck.set()

    with pytest.raises(KeyboardInterrupt):
        memory.run(flow, key="once")
    assert not deployed


def test_a_loop_that_the_workflow_started_gives_up_on_nothing(memory, ctrl_c):
    @step
    async def fetch(name):
        if name == "b":
            pressed = asyncio.get_running_loop().create_future()
            asyncio.get_running_loop().call_soon(lambda: pressed.set_result(ctrl_c()))
            await pressed
        return name

    async def both():
        return await asyncio.gather(fetch("a"), fetch("b"))

    flow = workflow(lambda: asyncio.run(both()), name="flow")
    assert struck_and_resumed(memory, flow) == ["a", "b"]


def test_a_result_that_comes_after_the_deadline_does_not_beat_it_on_the_resume(memory, ctrl_c):
    over = threading.Event()

    @step
    async def slow():
        if ctrl_c():
            await asyncio.sleep(1.2)
        else:
            await asyncio.to_thread(over.wait)

    @workflow
    async def flow():
        timer = asyncio.create_task(asyncio.sleep(1))
        work = asyncio.create_task(slow())
        done, _ = await asyncio.wait([timer, work], return_when=asyncio.FIRST_COMPLETED)
        over.set()
        await work
        return "late" if timer in done else "in time"

    assert struck_and_resumed(memory, flow) == "late"


def test_nor_does_that_of_a_pools_job(memory, ctrl_c):
    over = threading.Event()

    @step
    def slow():
        time.sleep(0.2)
        if ctrl_c():
            time.sleep(1.2)
        else:
            over.wait()

    @workflow
    def flow():
        with ThreadPoolExecutor() as pool:
            try:
                return pool.submit(slow).result(timeout=1)
            except TimeoutError:
                over.set()
                return "late"

    assert struck_and_resumed(memory, flow) == "late"
