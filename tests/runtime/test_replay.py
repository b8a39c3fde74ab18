import asyncio
import contextlib
import itertools
from dataclasses import field, make_dataclass

import pytest

import kortecx
from kortecx import ReplayDiverged, current, step, workflow
from kortecx.errors import InvalidInput
from tests.runtime.reading import answered


@pytest.fixture
def calls():
    return []


@pytest.fixture
def model(calls):
    @step(name="model", ignore=("client",))
    def model(prompt, client=None):
        calls.append(prompt)
        return f"reply to {prompt}"

    return model


def replay_as(store, recorded, changed, **options):
    run = store.run(workflow(recorded, name="flow"))
    store.start(workflow(changed, name="flow"))
    head = store.journal.head()
    try:
        return store.replay(run.id, **options)
    finally:
        assert store.journal.head() == head


def test_a_replay_executes_nothing_and_writes_nothing(store, model, calls):
    send = step(lambda text: calls.append("sent"), name="send", effect=True)

    def flow():
        current().note("kind", "value")
        return [model("a"), send("b"), kortecx.now()]

    run = replay_as(store, flow, flow)
    assert (run.result()[0], run.executed, run.reused, calls) == ("reply to a", 0, 2, ["a", "sent"])


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (lambda m: [m("a"), m("B")], r'(?s)calls model differently.*"b"\n\+prompt: "B"'),
        (lambda m: [m("a"), m("b"), m("c")], "model more often than the recorded 2"),
        (lambda m: [m("a"), step(lambda: 1, name="new")()], "calls new .* Next there is model"),
        (lambda m: [m("a")], "no longer calls model"),
        (lambda m: [m("a"), m("b").upper()], r"(?s)another result.*REPLY TO B"),
        (lambda m: [m("a"), 1 / 0], "now fails with ZeroDivisionError"),
    ],
)
def test_a_divergence_names_the_step_and_shows_the_difference(memory, model, changed, message):
    with pytest.raises(ReplayDiverged, match=message):
        replay_as(memory, lambda: [model("a"), model("b")], lambda: changed(model))


def test_an_effect_that_is_moved_ahead_of_its_question_diverges(memory):
    pay = step(lambda: None, name="pay", effect=True)
    asks_first = workflow(lambda: [kortecx.ask("May I pay?"), pay()], name="flow")
    run = answered(memory, memory.run(asks_first))
    assert memory.replay(run.id).result() == ["yes", None]
    memory.start(workflow(lambda: [pay(), kortecx.ask("May I pay?")][::-1], name="flow"))
    with pytest.raises(ReplayDiverged, match=r"now calls pay .* before ask"):
        memory.replay(run.id)


def test_a_miss_cannot_be_caught(memory, model):
    def stubborn():
        with contextlib.suppress(BaseException):
            model("other")
        return "reply to a"

    with pytest.raises(ReplayDiverged):
        replay_as(memory, lambda: model("a"), stubborn)


def test_a_step_that_calls_steps_is_entered_and_checked(memory, model):
    old, new = (step(lambda s=s: model("a") + s, name="parent") for s in "!?")
    with pytest.raises(ReplayDiverged, match="parent returns another result"):
        replay_as(memory, lambda: old(), lambda: new())


def test_live_steps_really_execute(memory, model, calls):
    run = replay_as(memory, lambda: bool(model("a")), lambda: bool(model("b")), live=["model"])
    assert (run.result(), run.executed, calls) == (True, 1, ["a", "b"])


def test_an_effect_cannot_be_live(memory):
    send = step(lambda: 1, name="send", effect=True)
    with pytest.raises(InvalidInput, match="effect"):
        replay_as(memory, lambda: send(), lambda: send(), live=["send"])


def test_a_failed_run_replays_to_its_failure_and_a_fix_diverges(memory):
    @step
    async def slow():
        await asyncio.sleep(30)

    @step
    async def breaks():
        await asyncio.sleep(0.2)
        raise OSError("down")

    async def flow():
        async with asyncio.TaskGroup() as group:
            group.create_task(slow())
            group.create_task(breaks())

    async def fixed():
        with contextlib.suppress(kortecx.StepFailed):
            await breaks()

    assert replay_as(memory, flow, flow).status == "failed"
    with pytest.raises(ReplayDiverged, match="now succeeds"):
        replay_as(memory, flow, fixed)


def test_deps_that_are_only_handed_to_steps_are_not_needed(memory, model):
    flow = workflow(lambda: model("a", current().deps["client"]))
    assert memory.replay(memory.run(flow, deps={"client": object()}).id).result() == "reply to a"


def test_only_a_durable_run_that_has_ended_or_paused_replays(memory):
    flow = workflow(lambda: kortecx.ask("?"))
    with memory.record("mine") as recorded:
        pass
    for run, message in ((memory.start(flow), "is running"), (recorded, "recorded by a host")):
        with pytest.raises(InvalidInput, match=message):
            memory.replay(run.id)
    assert memory.replay(memory.run(flow).id).status == "paused"


def test_a_recorded_failure_does_not_overtake_what_settled_before_it(memory):
    @step
    async def breaks(name, delay_s):
        await asyncio.sleep(delay_s)
        raise OSError(name)

    @step
    async def echo(n):
        return n

    async def chain():
        for n in range(4):
            await asyncio.sleep(0.01)
            await echo(n)

    async def flow():
        try:
            await asyncio.gather(breaks("slow", 2), breaks("fast", 1), chain())
        except kortecx.StepFailed as error:
            await asyncio.sleep(0.1)
            return error.message

    assert replay_as(memory, flow, flow).result() == "fast"


@pytest.mark.parametrize("options", [{}, {"effect": True}])
def test_step_may_gain_a_parameter_that_is_left_at_its_default(store, options):
    def flow(send, **more):
        return lambda: [step(send, name="send", **options)(to, **more) for to in "aba"]

    replies = itertools.count()
    recorded = flow(lambda to: next(replies))
    for more in ({}, {"urgent": False}):
        first, *others = replay_as(
            store, recorded, flow(lambda to, urgent=False: 0, **more)
        ).result()
        assert others == [first + 1, first + 2]
    with pytest.raises(ReplayDiverged, match=r"\+urgent: true"):
        replay_as(store, recorded, flow(lambda to, urgent=False: 0, urgent=True))


def test_effects_default_that_was_changed_or_removed_diverges(store):
    def flow(send):
        return lambda: step(send, name="send", effect=True)()

    assert replay_as(store, flow(lambda: 1), flow(lambda fee=5: 2)).result() == 1
    for changed in (lambda fee=6: 2, lambda: 2):
        with pytest.raises(ReplayDiverged, match="-fee: 5"):
            replay_as(store, flow(lambda fee=5: 1), flow(changed))


def test_class_of_an_argument_may_gain_a_field_that_is_left_at_its_default(store):
    def flow(*fields, **more):
        mail = make_dataclass("Mail", [("to", str), *fields])

        @step(name="send", effect=True)
        def send(message: mail) -> str:
            return "sent"

        return lambda: send(mail("ann", **more))

    cc = ("cc", str, field(default=""))
    assert replay_as(store, flow(), flow(cc)).result() == "sent"
    with pytest.raises(ReplayDiverged, match="bob"):
        replay_as(store, flow(), flow(cc, cc="bob"))
    with pytest.raises(ReplayDiverged, match="bob"):
        replay_as(store, flow(cc, cc="bob"), flow())


def test_parent_that_gained_a_parameter_is_entered_and_finds_its_steps(store, model):
    def flow(write, **more):
        return lambda: step(write, name="write")("tides", **more)

    recorded = flow(lambda topic: model(topic))
    changed = flow(lambda topic, notes=(): model(topic), notes=())
    assert replay_as(store, recorded, changed).result() == "reply to tides"
