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
