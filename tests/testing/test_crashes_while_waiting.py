import asyncio

import pytest

import kortecx
from kortecx.testing import CrashCheckFailed, check_crashes
from tests.support.waiting import DAY


@kortecx.step(effect=True, throttle=kortecx.Throttle("mail", concurrent=1, per_minute=1))
def mail(text: str) -> str:
    kortecx.current().deps.append(text)
    return text


@kortecx.workflow
def notify() -> str:
    return mail("hello")


@kortecx.workflow
def every_wait() -> list:
    kortecx.sleep(3 * DAY)
    got = [kortecx.receive("paid", timeout_s=DAY)]
    try:
        kortecx.receive("shipped", timeout_s=DAY)
    except TimeoutError:
        got.append("not shipped")
    return got + [child.result() for child in (kortecx.spawn(notify), kortecx.spawn(notify))]


def test_no_crash_changes_a_run_that_uses_every_wait():
    report = check_crashes(every_wait, deps=list, observe=list, messages=[("paid", 10)])
    assert report.run.result() == [10, "not shipped", "hello", "hello"]


def test_no_crash_changes_who_wins_a_race_of_waits():
    @kortecx.workflow
    async def race() -> str:
        waits = {asyncio.create_task(kortecx.asleep(days * DAY)): days for days in (2, 1)}
        done, pending = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        return f"{waits[done.pop()]} day"

    assert check_crashes(race).run.result() == "1 day"


def test_a_child_that_changes_the_world_outside_an_effect_is_found():
    careless = kortecx.step(lambda: kortecx.current().deps.append("sent"), name="careless")
    child = kortecx.workflow(lambda: careless(), name="child")
    parent = kortecx.workflow(lambda: kortecx.spawn(child).result(), name="parent")
    with pytest.raises(CrashCheckFailed, match="observe gives"):
        check_crashes(parent, deps=list, observe=list)


def test_a_message_that_nobody_sends_is_named():
    flow = kortecx.workflow(lambda: kortecx.receive("paid"), name="flow")
    with pytest.raises(CrashCheckFailed, match="waits for a message on paid"):
        check_crashes(flow)
