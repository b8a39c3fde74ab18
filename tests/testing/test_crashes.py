"""check_crashes passes sound workflows, and names what is wrong with the others."""

import asyncio
import functools
import itertools
import random
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date, datetime

import anyio
import pytest

import kortecx
from kortecx import testing
from kortecx.errors import InvalidInput
from kortecx.testing import CrashCheckFailed, acheck_crashes
from tests.support.planted import fire_again_when_in_doubt

# Other processes are slow to start, so only the test about them asks for any.
check_crashes = functools.partial(testing.check_crashes, hash_seeds=0)


@dataclass
class Shop:
    sent: list = field(default_factory=list)
    rows: dict = field(default_factory=dict)
    calls: int = 0


@dataclass
class Receipt:
    text: str


def shop():
    return kortecx.current().deps


def world(deps):
    return sorted(deps.sent), sorted(deps.rows.values())


@kortecx.step
def echo(value):
    return value


@kortecx.step(effect=True)
def send(text) -> Receipt:
    shop().sent.append(text)
    return Receipt(text)


@kortecx.step(effect=True, idempotent=True)
def upsert(text):
    shop().rows[kortecx.current().idempotency_key] = text


@kortecx.step(effect=True, approval=True)
def refund(amount):
    shop().sent.append(f"refund {amount}")


@kortecx.step(effect=True)
async def asend(text, delay_s):
    await anyio.sleep(delay_s)
    shop().sent.append(text)
    return text


def failure(workflow, **options):
    with pytest.raises(CrashCheckFailed) as caught:
        check_crashes(kortecx.workflow(workflow), deps=Shop, **options)
    return [(crash.when, crash.what) for crash in caught.value.schedule], str(caught.value)


def test_every_write_is_crashed_on_both_sides():
    shops = []

    @kortecx.workflow
    def order(item: str):
        upsert(echo(item))
        return send(item).text

    report = check_crashes(
        order, {"item": "tea"}, deps=Shop, observe=lambda deps: shops.append(deps) or world(deps)
    )
    assert report.run.result() == "tea"
    assert report.schedules == 2 * (1 + 3 * 2 + 1)
    assert report.settled == 2
    assert [world(each) for each in shops] == [(["tea"], ["tea"])] * (report.schedules + 1)


def test_nesting_retries_and_caught_failures_survive():
    @kortecx.step(retries=1, backoff_s=0)
    def inner(text):
        receipt = send(text)
        if kortecx.current().attempt == 1:
            raise TimeoutError
        return receipt.text

    @kortecx.step(effect=True)
    def declined():
        raise kortecx.NotApplied("no funds")

    @kortecx.workflow
    def flow():
        try:
            declined()
        except kortecx.StepFailed as error:
            return inner(error.message)

    assert check_crashes(flow, deps=Shop, observe=world).run.result() == "no funds"


def test_effect_survives_a_crash_during_the_recovery_from_another():
    flow = kortecx.workflow(lambda: send("once").text)
    once = check_crashes(flow, deps=Shop, observe=world)
    assert check_crashes(flow, deps=Shop, observe=world, crashes=2).schedules > 5 * once.schedules


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_concurrent_effects_are_settled_by_what_really_happened(backend):
    @kortecx.workflow
    async def flow():
        async with anyio.create_task_group() as group:
            for n in range(3):
                group.start_soon(asend, f"mail {n}", n * 0.002)

    report = anyio.run(lambda: acheck_crashes(flow, deps=Shop, observe=world), backend=backend)
    assert report.settled >= 3


def test_gathered_steps_survive():
    @kortecx.workflow
    async def flow():
        return await asyncio.gather(asend("a", 0.003), asend("b", 0), return_exceptions=True)

    assert check_crashes(flow, deps=Shop, observe=world).run.result() == ["a", "b"]


def test_threads_survive():
    @kortecx.workflow
    def flow():
        with ThreadPoolExecutor(3) as pool:
            return [receipt.text for receipt in pool.map(kortecx.bind(send), "abc")]

    assert check_crashes(flow, deps=Shop, observe=world).run.result() == ["a", "b", "c"]


@kortecx.workflow
def refunds():
    refused = []
    for amount in (10, kortecx.ask("How much more?")):
        try:
            refund(amount)
        except kortecx.Rejected:
            refused.append(amount)
    return refused


@pytest.mark.parametrize(
    ("approve", "refused"),
    [(True, []), (False, [10, 99]), (lambda name, args: args["amount"] < 50, [99])],
)
def test_approvals_and_questions_are_decided_as_told(approve, refused):
    report = check_crashes(
        refunds, deps=Shop, observe=world, approve=approve, answers={"How much more?": 99}
    )
    assert report.run.result() == refused


def test_question_without_an_answer_says_what_to_pass():
    with pytest.raises(InvalidInput, match=r"answers=\{'How much more\?': ...\}"):
        check_crashes(refunds, deps=Shop)


@pytest.mark.parametrize(
    "read",
    [
        time.time,
        time.monotonic,
        lambda: int(time.time()) // 3600,
        date.today,
        lambda: datetime.now().year,
        lambda: datetime.now().weekday() < 5,
        lambda: datetime.now().hour < 12,
        random.random,
        lambda: random.random() < 1e-12,
        secrets.token_hex,
    ],
)
@pytest.mark.parametrize("use", [echo, lambda value: value], ids=["argument", "result"])
def test_clock_or_dice_between_steps_is_caught(read, use):
    def flow():
        echo("first")
        return use(read())

    schedule, message = failure(flow)
    assert schedule == []
    assert "kortecx.now()" in message


def test_durable_clock_seeded_dice_and_timing_for_a_log_are_fine():
    @kortecx.workflow
    def flow():
        began = time.time()
        stamp = send(f"{kortecx.now()} {kortecx.uuid()} {random.Random(1).random()}")
        print(time.time() - began)
        return stamp.text

    assert check_crashes(flow, deps=Shop, observe=lambda deps: len(deps.sent)).settled == 2


def test_state_that_a_step_leaves_in_memory_is_caught():
    @kortecx.step
    def remember():
        shop().calls = 7

    def flow():
        remember()
        return shop().calls

    assert "returns another result" in failure(flow)[1]


def test_effect_that_is_not_declared_is_caught_at_its_commit():
    @kortecx.step(name="mail")
    def mail():
        shop().sent.append("hello")

    schedule, message = failure(lambda: echo(1) and mail(), observe=world)
    assert schedule == [("before", "committed mail")]
    assert "crash before write 5 (committed mail)" in message
    assert "['hello', 'hello']" in message


def test_idempotent_effect_that_ignores_its_key_is_caught():
    @kortecx.step(name="put", effect=True, idempotent=True)
    def put():
        shop().rows[secrets.token_hex()] = "row"

    assert failure(lambda: put(), observe=world)[0] == [("before", "committed put")]


def test_fault_that_takes_two_crashes_is_reported_with_two():
    @kortecx.step(name="count")
    def count():
        shop().calls += 1
        return shop().calls < 3

    assert check_crashes(kortecx.workflow(lambda: count()), deps=Shop).schedules == 8
    schedule, message = failure(lambda: count(), crashes=3)
    assert schedule == [("before", "committed count")] * 2
    assert "varies=['count']" in message


def test_step_may_vary_once_it_is_named():
    numbers = itertools.count()
    draft = kortecx.step(lambda: next(numbers), name="draft")

    def flow():
        return send(draft()).text

    assert "The step draft had another outcome" in failure(flow)[1]
    assert check_crashes(kortecx.workflow(flow), deps=Shop, varies=["draft"]).schedules == 12
    with pytest.raises(InvalidInput, match="varies names 'drat'"):
        check_crashes(kortecx.workflow(flow), deps=Shop, varies=["drat"])


def test_effect_that_a_faulty_runtime_fires_again_is_caught(monkeypatch):
    fire_again_when_in_doubt(monkeypatch)
    schedule, message = failure(lambda: send("once").text)
    assert schedule == [("before", "committed send")]
    assert "The effect send fired 2 times." in message


@pytest.mark.parametrize(("effect", "said"), [(False, "failed with"), (True, "is paused")])
def test_workflow_that_does_not_finish_is_not_passed(effect, said):
    broken = kortecx.step(lambda: 1 / 0, name="broken", effect=effect)
    assert said in failure(lambda: broken())[1]


@pytest.mark.parametrize(
    ("options", "said"),
    [({"crashes": 0}, "1 or more"), ({"deps": Shop(), "observe": world}, "fresh deps")],
)
def test_options_that_would_check_nothing_are_refused(options, said):
    with pytest.raises(InvalidInput, match=said):
        check_crashes(refunds, **options)


def test_a_loop_over_a_set_fails_in_another_process():
    post = kortecx.step(lambda text: text, name="post")

    def tagged(order):
        return kortecx.workflow(lambda: post(", ".join(order({"red", "green", "blue", "teal"}))))

    with pytest.raises(CrashCheckFailed, match="another process"):
        check_crashes(tagged(list), hash_seeds=3)
    assert check_crashes(tagged(sorted), hash_seeds=3).schedules
