import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import kortecx


@kortecx.step
async def ask_model(n: int) -> int:
    await asyncio.sleep(0.005)
    kortecx.current().usage(input_tokens=100, cost_usd=0.01)
    return n


@kortecx.step
async def research(n: int) -> int:
    return await ask_model(n)


@kortecx.step
def ask_in_thread(n: int) -> int:
    kortecx.current().usage(input_tokens=100, cost_usd=0.01)
    return n


@kortecx.workflow
async def wide() -> int:
    return len(await asyncio.gather(*map(ask_model, range(60))))


@kortecx.workflow
async def nested() -> int:
    return len(await asyncio.gather(*map(research, range(60))))


@kortecx.workflow
def threaded() -> int:
    with ThreadPoolExecutor(20) as pool:
        return len(list(pool.map(kortecx.bind(ask_in_thread), range(60))))


@pytest.mark.parametrize("limits", [kortecx.Limits(cost_usd=0.05), kortecx.Limits(tokens=500)])
@pytest.mark.parametrize("flow", [wide, nested, threaded])
def test_a_limit_holds_under_a_wide_fan_out(memory, flow, limits):
    run = memory.run(flow, limits=limits)
    assert (run.state.paused.reason, run.state.usage.calls) == ("limit", 5)
    run = memory.resume(run.id, limits=kortecx.Limits(cost_usd=10, tokens=10**6))
    assert (run.result(), run.state.usage.calls) == (60, 60)


def test_steps_run_side_by_side_while_the_limit_is_far(memory):
    executing, most = set(), []

    @kortecx.step
    async def call(n: int) -> None:
        executing.add(n)
        most.append(len(executing))
        if n:
            await together.wait()
        kortecx.current().usage(cost_usd=0.01)
        executing.remove(n)

    together = asyncio.Barrier(2)

    @kortecx.workflow
    async def flow():
        await asyncio.gather(*map(call, range(5)))

    assert memory.run(flow, limits=kortecx.Limits(cost_usd=100)).status == "finished"
    assert most[:3] == [1, 1, 2]


@kortecx.step
def ask_unpriced(n: int) -> None:
    kortecx.current().usage(model="new", input_tokens=100, output_tokens=0)


@kortecx.workflow
def unpriced() -> None:
    for n in range(10):
        ask_unpriced(n)


def test_a_call_with_no_price_pauses_a_run_until_it_has_one(deploy):
    run = deploy(unpriced).run(unpriced, limits=kortecx.Limits(cost_usd=0.03))
    assert (run.state.paused.reason, run.state.usage.calls) == ("limit", 1)
    assert deploy(unpriced).resume(run.id).state.usage.calls == 1

    priced = deploy(unpriced, prices={"new": {"input": 100, "output": 100}})
    run = priced.resume(run.id)
    assert run.state.usage.calls == 3
    assert "cost $0.03," in priced.load(run.state.paused.detail)


def test_a_limit_on_tokens_bounds_the_calls_that_have_no_price(memory):
    run = memory.run(unpriced, limits=kortecx.Limits(cost_usd=0.03))
    assert "price is unknown" in memory.load(run.state.paused.detail)
    assert memory.resume(run.id, limits=kortecx.Limits(tokens=400)).state.usage.calls == 4


@kortecx.workflow
def leaf() -> int:
    return len([ask_in_thread(n) for n in range(3)])


@kortecx.workflow
def branch() -> int:
    return sum(child.result() for child in [kortecx.spawn(leaf), kortecx.spawn(leaf)])


@kortecx.workflow
def trunk() -> int:
    ask_in_thread(0)
    total = sum(child.result() for child in [kortecx.spawn(branch), kortecx.spawn(branch)])
    return 1 + total + ask_in_thread(1)


def calls_in(store):
    return len(store.journal.read(kinds=["model_used"]))


def work(store):
    store.worker(concurrency=1).run_until_idle()


@pytest.mark.parametrize("limits", [kortecx.Limits(cost_usd=0.05), kortecx.Limits(tokens=500)])
def test_a_limit_covers_all_the_runs_below_and_raising_it_lets_them_go_on(deploy, limits):
    store = deploy(trunk, branch, leaf)
    run = store.start(trunk, limits=limits)
    work(store)
    assert calls_in(store) == 5

    other = deploy(trunk, branch, leaf)
    other.resume(run.id, limits=kortecx.Limits(cost_usd=0.13, tokens=1300))
    work(other)
    assert calls_in(store) == 13
    assert "with the runs below it" in store.load(store.state(run.id).paused.detail)

    assert store.resume(run.id, limits=kortecx.Limits(cost_usd=1, tokens=9999)).result() == 14
    assert calls_in(store) == 14


@pytest.mark.parametrize(("own_usd", "calls"), [(0.01, 1), (5, 2)])
def test_a_child_keeps_the_lower_limit_until_a_person_gives_it_another(deploy, own_usd, calls):
    @kortecx.workflow
    def parent() -> str:
        return kortecx.spawn(leaf, limits=kortecx.Limits(cost_usd=own_usd)).id

    store = deploy(parent, leaf)
    child_id = store.run(parent, limits=kortecx.Limits(cost_usd=0.02)).result()
    work(store)
    assert (store.state(child_id).paused.reason, calls_in(store)) == ("limit", calls)
    assert store.resume(child_id, limits=kortecx.Limits(cost_usd=0.03)).result() == 3
