"""A workflow's own facts are those of an undisturbed run, whatever disturbs it."""

import asyncio
import itertools
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from uuid import UUID, uuid4

import attrs
import msgspec
import pydantic
import pytest

import kortecx
from kortecx.errors import Unencodable, WorkflowError
from tests.support.own import ListLog, Saved, own_facts


@pytest.fixture
def store():
    with kortecx.open(":memory:") as opened:
        yield opened


def append(key, text=""):
    kortecx.current().append(Saved(key, text))


def keys(store, run):
    return [fact.key for fact in own_facts(store, run.id)]


def answered(store, run):
    [asked] = store.journal.pending("approval", run_id=run.id)
    store.approve(asked.approval_id, answer="yes")
    return store.resume(run.id)


@kortecx.step
def look_up(topic: str) -> str:
    append(f"looked up {topic}")
    return topic.upper()


@kortecx.step
def research(topic: str) -> str:
    append("research began")
    found = look_up(topic)
    kortecx.ask("Go on?")
    append("research ended")
    return found


@kortecx.workflow
def report(topic: str, title: str = "a") -> str:
    append("began")
    append("began")
    found = research(topic)
    append("began")
    kortecx.ask("Send?")
    append(f"ended {title}")
    return found


UNDISTURBED = [
    *("began", "began", "research began", "looked up tides", "research ended", "began", "ended a")
]


def test_each_append_is_stored_once_and_in_order_across_pauses(store):
    run = answered(store, answered(store, store.run(report, {"topic": "tides"})))
    assert run.result() == "TIDES"
    assert keys(store, run) == UNDISTURBED


def test_a_rerun_has_the_facts_of_the_steps_that_it_reuses(store):
    first = answered(store, answered(store, store.run(report, {"topic": "tides"})))
    second = store.rerun(first.id, {"title": "b"})
    while second.status == "paused":
        second = answered(store, second)
    reused = [step.name for step in store.state(second.id).steps.values() if step.reused_from]
    assert "look_up" in reused
    assert keys(store, second) == [*UNDISTURBED[:-1], "ended b"]
    assert keys(store, first) == UNDISTURBED


def test_a_replay_appends_nothing(store):
    run = answered(store, answered(store, store.run(report, {"topic": "tides"})))
    head = store.journal.head()
    assert store.replay(run.id).result() == "TIDES"
    assert store.journal.head() == head


def test_only_the_attempt_whose_outcome_stands_leaves_facts(store):
    @kortecx.step(retries=2, backoff_s=0)
    def flaky(succeeds_at: int) -> None:
        attempt = kortecx.current().attempt
        append(f"{succeeds_at}: attempt {attempt}")
        if attempt < succeeds_at:
            raise OSError("busy")

    @kortecx.workflow
    def flow() -> None:
        flaky(2)
        with pytest.raises(kortecx.StepFailed):
            flaky(9)

    assert keys(store, store.run(flow)) == ["2: attempt 2", "9: attempt 3"]


def test_a_parent_that_is_tried_again_does_not_repeat_its_facts(store):
    @kortecx.step(retries=1, backoff_s=0)
    def parent() -> None:
        append("before")
        look_up("tides")
        append("after")
        if kortecx.current().attempt == 1:
            raise OSError("busy")

    @kortecx.workflow
    def flow() -> None:
        parent()

    assert keys(store, store.run(flow)) == ["before", "looked up tides", "after"]


def test_an_interrupted_step_leaves_only_what_its_next_attempt_says(store):
    @kortecx.step
    def sample() -> None:
        append(f"attempt {kortecx.current().attempt}")
        if kortecx.current().attempt == 1:
            raise KeyboardInterrupt

    @kortecx.workflow
    def flow() -> None:
        append("began")
        sample()

    with pytest.raises(KeyboardInterrupt):
        store.run(flow, key="k")
    assert keys(store, store.run(flow, key="k")) == ["began", "attempt 2"]


def test_concurrent_branches_each_keep_their_facts(store):
    @kortecx.step
    async def fetch(page: int) -> int:
        await asyncio.sleep(0)
        append(f"fetched {page}")
        return page

    async def branch(page):
        append(f"got {await fetch(page)}")

    @kortecx.workflow
    async def flow() -> None:
        await asyncio.gather(*map(branch, range(5)))
        await kortecx.aask("Done?")

    run = answered(store, store.run(flow))
    assert run.status == "finished"
    assert sorted(keys(store, run)) == [
        f"{verb} {n}" for verb in ("fetched", "got") for n in range(5)
    ]


def test_a_deploy_that_changes_the_class_and_inserts_an_append_repeats_nothing(store):
    @kortecx.fact("test.deployed")
    @dataclass(frozen=True)
    class Old:
        text: str

    @kortecx.workflow(name="flow")
    def before() -> None:
        kortecx.current().append(Old("kept"))
        kortecx.ask("Go on?")

    run = store.run(before)

    @kortecx.fact("test.deployed", version=2, upgrade=lambda old, _: {"words": [old["text"]]})
    @dataclass(frozen=True)
    class New:
        words: list[str]

    @kortecx.workflow(name="flow")
    def after() -> None:
        kortecx.current().append(New(["inserted"]))
        kortecx.current().append(New(["kept"]))
        kortecx.ask("Go on?")

    with kortecx.open(Unclosed(store.backend), app=after) as deployed:
        assert answered(deployed, run).status == "finished"
    assert own_facts(store, run.id) == [New(["kept"]), New(["inserted"])]


@kortecx.fact("test.stamped.dataclass")
@dataclass(frozen=True)
class Stamped:
    key: str
    id: str = field(default_factory=lambda: uuid4().hex)
    tags: list[str] = field(default_factory=list)


@kortecx.fact("test.stamped.attrs")
@attrs.frozen
class StampedAttrs:
    key: str
    at: int = attrs.Factory(time.perf_counter_ns)


@kortecx.fact("test.stamped.struct")
class StampedStruct(msgspec.Struct, rename="camel"):
    key: str
    event_id: UUID = msgspec.field(default_factory=uuid4)


@kortecx.fact("test.stamped.model")
class StampedModel(pydantic.BaseModel):
    key: str
    made_at: datetime = pydantic.Field(default_factory=lambda: datetime.now(UTC), alias="madeAt")


@pytest.mark.parametrize("cls", [Stamped, StampedAttrs, StampedStruct, StampedModel])
def test_a_fact_that_stamps_itself_with_an_id_or_the_time_is_stored_once(store, cls):
    @kortecx.workflow
    def flow() -> None:
        for key in ("a", "b", "a"):
            kortecx.current().append(cls(key=key), cls(key="every time"))
            kortecx.ask("Go on?")

    run = store.run(flow)
    first = own_facts(store, run.id)
    assert answered(store, answered(store, answered(store, run))).status == "finished"
    assert keys(store, run) == ["a", "every time", "b", "every time", "a", "every time"]
    assert own_facts(store, run.id)[:2] == first


def test_a_fact_whose_id_the_code_gave_is_not_taken_for_another(store):
    facts = [Stamped("a", id="kept")]

    @kortecx.workflow
    def flow() -> None:
        kortecx.current().append(*facts)
        kortecx.ask("Go on?")

    run = store.run(flow)
    facts[:0] = [Stamped("a", id="tagged", tags=["new"]), Stamped("a", id="inserted")]
    answered(store, run)
    assert [fact.id for fact in own_facts(store, run.id)] == ["kept", "tagged", "inserted"]


def stamp(key):
    append(key, f"{time.time()} {uuid4()}")


def test_a_fact_with_another_value_in_each_pass_is_stored_once(store):
    @kortecx.step
    def parent() -> None:
        stamp("inside")
        look_up("tides")
        kortecx.ask("Go on?")

    @kortecx.workflow
    def flow() -> None:
        for key in ("a", "b"):
            stamp(key)
            stamp("every time")
            kortecx.ask("Go on?")
        parent()

    run = store.run(flow)
    first = own_facts(store, run.id)
    assert answered(store, answered(store, answered(store, run))).status == "finished"
    assert keys(store, run) == ["a", "every time", "b", "every time", "inside", "looked up tides"]
    assert own_facts(store, run.id)[:2] == first


def test_a_branch_that_overtakes_another_on_a_resume_does_not_take_its_fact(store):
    passes = itertools.count()

    @kortecx.workflow
    async def flow() -> None:
        is_first = next(passes) == 0
        turn = {"a": asyncio.Event(), "b": asyncio.Event()}
        turn["a" if is_first else "b"].set()

        async def branch(key):
            await turn[key].wait()
            stamp(key)
            if is_first:
                await kortecx.aask("Go on?")
            turn["a"].set()

        await asyncio.gather(branch("a"), branch("b"))

    run = store.run(flow)
    assert keys(store, run) == ["a"]
    answered(store, run)
    assert keys(store, run) == ["a", "b"]


def as_written() -> None:
    stamp("kept")
    kortecx.ask("Go on?")


def with_a_step_before() -> None:
    look_up("tides")
    stamp("kept")
    kortecx.ask("Go on?")


def with_an_append_before() -> None:
    stamp("inserted")
    stamp("kept")
    kortecx.ask("Go on?")


def with_the_line_edited() -> None:
    stamp(key="kept")
    kortecx.ask("Go on?")


def with_another_append_later_instead() -> None:
    kortecx.ask("Go on?")
    stamp("later")


@pytest.mark.parametrize(
    ("deployed", "added"),
    [
        (with_a_step_before, ["looked up tides"]),
        (with_an_append_before, ["inserted"]),
        (with_the_line_edited, []),
        (with_another_append_later_instead, ["later"]),
    ],
)
def test_a_deploy_neither_repeats_nor_loses_a_fact_that_differs_in_each_pass(
    store, deployed, added
):
    run = store.run(kortecx.workflow(as_written, name="flow"))
    flow = kortecx.workflow(deployed, name="flow")
    with kortecx.open(Unclosed(store.backend), app=flow) as later:
        while run.status == "paused":
            run = answered(later, run)
    assert keys(store, run) == ["kept", *added]


def test_what_a_retried_step_says_differently_is_stored_once(store):
    @kortecx.step(retries=1, backoff_s=0)
    def parent() -> None:
        attempt = kortecx.current().attempt
        stamp(f"attempt {attempt}")
        look_up("tides")
        if attempt == 1:
            raise OSError("busy")
        kortecx.ask("Go on?")

    run = answered(store, store.run(kortecx.workflow(lambda: parent(), name="flow")))
    assert keys(store, run) == ["attempt 1", "looked up tides", "attempt 2"]


def test_a_retried_run_stores_anew_only_what_came_after_its_failure(store):
    outcomes = [OSError("busy")]

    @kortecx.step
    def flaky() -> None:
        if outcomes:
            raise outcomes.pop()

    @kortecx.workflow
    def flow() -> None:
        stamp("began")
        status = "failed"
        try:
            flaky()
            status = "done"
        finally:
            stamp(status)
        kortecx.ask("Go on?")

    run = answered(store, store.retry(store.run(flow).id))
    assert (run.status, keys(store, run)) == ("finished", ["began", "failed", "done"])


class Unclosed:
    """A second handle on a store in memory."""

    def __init__(self, backend):
        self.location = backend.location
        self.journal = backend.journal
        self.leases = backend.leases
        self.content = backend.content

    def close(self):
        pass


def test_a_fact_that_cannot_be_stored_is_refused_where_it_is_appended(store):
    @kortecx.workflow
    def flow() -> None:
        with pytest.raises(Unencodable, match=r"Saved\.text"):
            kortecx.current().append(Saved("fine"), Saved("bad", object()))

    run = store.run(flow)
    assert (run.status, keys(store, run)) == ("finished", [])


def test_an_append_after_its_step_has_ended_is_refused_and_not_lost_in_silence(store):
    contexts = []

    @kortecx.step
    def leak() -> None:
        contexts.append(kortecx.current())

    @kortecx.workflow
    def flow() -> None:
        leak()
        with pytest.raises(WorkflowError, match=r"after the step .*leak had ended"):
            contexts[0].append(Saved("late"))

    assert store.run(flow).status == "finished"


def test_a_crash_at_any_write_leaves_the_facts_of_an_undisturbed_run():
    @kortecx.step
    def parent() -> None:
        stamp("before")
        look_up("waves")
        append("after")

    @kortecx.workflow
    def flow() -> None:
        append("began")
        look_up("tides")
        parent()
        append("began")
        stamp("ended")

    for writes in itertools.count():
        log = ListLog()
        with kortecx.open(log) as undisturbed:
            expected = keys(undisturbed, undisturbed.run(flow, key="k"))
        if writes > len(log.records):
            break
        del log.records[writes:]
        with kortecx.open(log) as resumed:
            assert keys(resumed, resumed.run(flow, key="k")) == expected
    assert len(expected) == 7
