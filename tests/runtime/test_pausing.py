import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import anyio
import pytest
import trio

import kortecx
from kortecx import Limits, Rejected, current, step, workflow
from kortecx.errors import Conflict, InvalidInput, NotFound
from tests.runtime.reading import approve_all, kinds, named, pause_detail, said, waiting

STATUS = "print(store.run(flow, key='k').status)"


@step(approval=True)
def gate(name="gate"):
    return f"passed {name}"


@step(approval=True)
async def agate(name="gate"):
    return f"passed {name}"


@step
def plain(n=0):
    return n


def test_a_paused_run_survives_a_deploy_that_inserts_a_step(deployment, store):
    source = """
        @step
        def extra(): log("extra")
        @step(effect=True, approval=True)
        def refund(amount): log(amount)
        @workflow
        def flow():
            {}
            refund(10)
    """
    deployment.deploy(source.format("pass"))
    assert deployment.do(STATUS) == "paused"
    deployment.deploy(source.format("extra()"))
    approve_all(store)
    assert deployment.do(STATUS) == "finished"
    assert deployment.log == ["extra", "10"]


def test_an_approval_does_not_cover_other_arguments(deployment, store):
    source = """
        @step(effect=True, approval=True)
        def refund(amount={}): log(amount)
        @workflow
        def flow(): refund()
    """
    deployment.deploy(source.format(10))
    deployment.do(STATUS)
    approve_all(store)
    deployment.deploy(source.format(1000))
    assert deployment.do(STATUS) == "paused"
    (again,) = waiting(store)
    detail = pause_detail(store, store.get(again.run_id))
    assert "-amount: 10\n+amount: 1000" in detail
    assert deployment.log == []


def test_parallel_approvals_answered_in_reverse_each_reach_their_own_step(deployment, store):
    deployment.deploy("""
        @step(effect=True, approval=True)
        async def pay(who):
            log(who)
            return who
        @workflow
        async def flow():
            paid = await asyncio.gather(*map(pay, "abc"), return_exceptions=True)
            return [getattr(p, "comment", p) for p in paid]
    """)
    assert deployment.do(STATUS) == "paused"
    asked = waiting(store)
    assert len(asked) == 3
    for pending in reversed(asked):
        who = store.load(store.state(pending.run_id).steps[pending.step].proposed.input)["who"]
        (store.reject if who == "b" else store.approve)(pending.approval_id, comment=f"not {who}")
    assert deployment.do("print(store.run(flow, key='k').result())") == "['a', 'not b', 'c']"
    assert sorted(deployment.log) == ["a", "c"]


def test_the_first_decision_wins(store):
    run = store.run(workflow(lambda: gate()))
    (pending,) = waiting(store)

    def decide(n):
        with contextlib.suppress(Conflict):
            return (store.approve if n % 2 else store.reject)(pending.approval_id, by=str(n))

    with ThreadPoolExecutor(8) as pool:
        assert len([won for won in pool.map(decide, range(8)) if won]) == 1
    assert len(said(store, run, "approval_decided")) == 1
    with pytest.raises(NotFound):
        store.approve("0" * 32)


def test_a_rejection_can_be_caught_and_is_not_retried(memory):
    parent = step(lambda: gate(), name="parent", retries=3)

    @workflow
    def flow():
        try:
            parent()
        except Rejected as error:
            return error.by, error.comment

    run = memory.run(flow)
    memory.reject(waiting(memory)[0].approval_id, by="reviewer", comment="too dear")
    assert memory.resume(run.id).result() == memory.replay(run.id).result()
    assert memory.get(run.id).result() == ("reviewer", "too dear")
    assert len(said(memory, run, "failed")) == 2


@pytest.mark.parametrize(
    "rule", [lambda amount: amount > 99, lambda a, b: b > 99, lambda **kw: kw["amount"] > 99]
)
def test_approval_can_depend_on_the_arguments(memory, rule):
    pay = step(lambda who, amount: amount, name="pay", effect=True, approval=rule)
    flow = workflow(lambda amount: pay("a", amount))
    assert [memory.run(flow, {"amount": n}).status for n in (5, 500)] == ["finished", "paused"]


def test_a_question_returns_its_answer(store):
    run = store.run(workflow(lambda: kortecx.ask("Which colour?")))
    assert "Which colour?" in pause_detail(store, run)
    (pending,) = waiting(store)
    with pytest.raises(InvalidInput, match="answer"):
        store.approve(pending.approval_id)
    store.approve(pending.approval_id, answer={"colour": "teal"})
    assert store.resume(run.id).result() == store.replay(run.id).result() == {"colour": "teal"}


def test_a_pause_holds_under_except_base_exception(store):
    @step
    def swallows():
        with contextlib.suppress(BaseException):
            return gate()
        return "made up"

    @workflow
    def flow():
        found = []
        for call in (swallows, plain):
            with contextlib.suppress(BaseException):
                found.append(call())
        current().note("after", found)
        return found

    run = store.run(flow)
    assert kinds(store, run)[1:] == ["proposed", "proposed", "approval_requested", "run_paused"]
    approve_all(store)
    assert store.resume(run.id).result() == ["passed gate", 0]


async def by_gather(*branches):
    await asyncio.gather(*(branch() for branch in branches))


async def by_gather_keeping_errors(*branches):
    await asyncio.gather(*(branch() for branch in branches), return_exceptions=True)


async def by_asyncio_group(*branches):
    async with asyncio.TaskGroup() as group:
        for branch in branches:
            group.create_task(branch())


async def by_anyio_group(*branches):
    async with anyio.create_task_group() as group:
        for branch in branches:
            group.start_soon(branch)


@pytest.mark.parametrize(
    ("together", "backend"),
    [
        (by_gather, "asyncio"),
        (by_gather_keeping_errors, "asyncio"),
        (by_asyncio_group, "asyncio"),
        (by_anyio_group, "asyncio"),
        (by_anyio_group, "trio"),
    ],
)
def test_a_pause_lets_executing_siblings_commit(store, together, backend):
    fired = []

    @step(effect=True)
    async def send():
        await anyio.sleep(0.3)
        fired.append(1)

    @step
    async def think():
        await anyio.sleep(0.2)

    @workflow
    async def flow():
        await together(agate, send, think)

    run = anyio.run(store.arun, flow, backend=backend)
    assert sorted(s.state for s in run.state.steps.values()) == ["committed"] * 2 + ["waiting"]
    assert run.status == "paused"
    approve_all(store)
    assert (anyio.run(store.aresume, run.id, backend=backend).status, fired) == ("finished", [1])


def test_approvals_in_threads_are_all_asked(store):
    together = threading.Barrier(3)
    meet = step(lambda name: together.wait() and None, name="meet")

    def branch(name):
        meet(name)
        return gate(name)

    @workflow
    def flow():
        with ThreadPoolExecutor(3) as pool:
            return list(pool.map(kortecx.bind(branch), "abc"))

    run = store.run(flow)
    assert len(waiting(store)) == 3
    approve_all(store)
    assert store.resume(run.id).result() == ["passed a", "passed b", "passed c"]


def test_a_parent_that_a_pause_unwound_goes_on_with_the_same_attempt(memory):
    run = memory.run(workflow(lambda: step(lambda: [plain(), gate()], name="parent")()))
    approve_all(memory)
    run = memory.resume(run.id)
    assert [f.name for f in said(memory, run, "proposed")].count("parent") == 1
    assert (run.executed, run.reused) == (1, 1)


@pytest.mark.parametrize(
    ("low", "high", "words"),
    [
        (Limits(tokens=250), Limits(tokens=900), "300 tokens"),
        (Limits(cost_usd=0.25), Limits(cost_usd=1.0), "$0.3,"),
    ],
)
def test_reaching_a_limit_pauses_and_a_resume_can_raise_it(store, low, high, words):
    @step
    def spend(n):
        current().usage(model="m", input_tokens=90, output_tokens=10, cost_usd=0.1)

    run = store.run(workflow(lambda: [spend(n) for n in range(5)]), limits=low)
    assert (run.state.paused.reason, run.executed) == ("limit", 3)
    assert words in pause_detail(store, run)
    assert store.resume(run.id).executed == 0
    run = store.resume(run.id, limits=high)
    assert (run.status, run.executed) == ("finished", 2)


@pytest.mark.parametrize("inside_a_step", [False, True])
def test_too_many_kickbacks_pause_and_a_resume_can_allow_more(memory, inside_a_step):
    def judge(n):
        current().kickback("plain", f"draft {n} is wrong", sender="judge", limit=2)

    send_back = step(judge) if inside_a_step else judge
    run = memory.run(workflow(lambda: [(plain(n), send_back(n)) for n in range(4)]))
    assert (run.state.paused.reason, len(named(run, "plain"))) == ("limit", 3)
    run = memory.resume(run.id, limits=Limits(kickbacks=4))
    assert run.status == "finished"
    assert [k.count for k in said(memory, run, "kicked_back") if k.accepted] == [1, 2, 3, 4]


def test_a_pause_ends_a_workflow_that_waits_on_its_unwound_workers(memory):
    async def queued():
        queue = asyncio.Queue()
        queue.put_nowait("a")

        async def work():
            await agate(await queue.get())
            queue.task_done()

        worker = asyncio.create_task(work())
        worker.add_done_callback(lambda task: task.exception())
        await queue.join()

    def pooled():
        with ThreadPool(2) as pool:
            pool.map(kortecx.bind(gate), "ab")

    assert [memory.run(workflow(flow)).status for flow in (queued, pooled)] == ["paused"] * 2


def test_a_run_that_began_under_trio_goes_on_under_trio(memory):
    @workflow
    async def flow():
        await agate()
        await trio.sleep(0)

    run = trio.run(memory.arun, flow)
    approve_all(memory)
    memory.worker().run_until_idle()
    assert memory.replay(run.id).status == "finished"


def test_arguments_that_change_after_the_call_are_not_fired(memory):
    paid = []

    @step(effect=True, approval=True)
    async def pay(order):
        paid.append(order)

    @workflow
    async def flow():
        call = pay(order := {"amount": 10})
        order["amount"] = 1000
        await call

    run = memory.run(flow)
    approve_all(memory)
    assert (memory.resume(run.id).status, paid) == ("failed", [])


def test_a_child_workflow_reports_its_usage_once_across_a_pause(memory):
    child = workflow(lambda: [current().usage(input_tokens=100), gate()], name="child")
    run = memory.run(workflow(lambda: child()))
    approve_all(memory)
    assert memory.resume(run.id).state.usage.input_tokens == 100
