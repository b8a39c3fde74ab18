"""A re-run in which a person has given a step's result."""

import asyncio
import io
from dataclasses import dataclass

import pytest

import kortecx
from kortecx import formats, views
from kortecx.errors import Conflict, InvalidInput

executed = []


@dataclass
class Stock:
    item: str
    count: int


@kortecx.step
def lookup(item: str) -> Stock:
    executed.append(f"lookup {item}")
    kortecx.current().usage(model="m", input_tokens=10, cost_usd=0.5)
    if item == "broken":
        raise ValueError(item)
    return Stock(item, len(item))


@kortecx.step
def describe(stock: Stock) -> str:
    executed.append(f"describe {stock.item}")
    return f"{stock.count} {stock.item}"


@kortecx.step
def line(item: str) -> str:
    return describe(lookup(item))


@kortecx.step(effect=True)
def send(text: str) -> int:
    executed.append("send")
    return 1


@kortecx.workflow
def report(items: list[str]) -> str:
    return ", ".join([describe(lookup(item)) for item in items])


@kortecx.workflow
def nested(item: str) -> str:
    return line(item)


@kortecx.workflow
def mail(text: str) -> int:
    return send(text)


@kortecx.workflow
def with_a_step_of_its_own(n: int) -> int:
    @kortecx.step(name="made_inside")
    def double(n: int) -> int:
        return 2 * n

    return double(n) + 1


@kortecx.step
async def fetch(n: int) -> int:
    return n


@kortecx.workflow
async def together() -> list[int]:
    return list(await asyncio.gather(fetch(1), fetch(2), fetch(3)))


NONE_LEFT = {"item": "pear", "count": 0}


@pytest.fixture
def store(tmp_path):
    with kortecx.open(tmp_path / "store") as opened:
        yield opened


@pytest.fixture
def source(store):
    run = store.run(report, {"items": ["fig", "pear"]})
    executed.clear()
    return run


@pytest.mark.parametrize("value", [NONE_LEFT, Stock("pear", 0)])
def test_only_what_depends_on_the_edit_executes(store, source, value):
    fork = store.rerun(source.id, results={"lookup#2": value})
    assert fork.result() == "3 fig, 0 pear"
    assert executed == ["describe pear"]
    assert (fork.executed, fork.reused) == (1, 2)
    assert store.get(source.id).result() == "3 fig, 4 pear"


def test_a_step_is_also_named_by_its_id(store, source):
    step_id = list(source.state.steps)[2]
    assert store.rerun(source.id, results={step_id[:8]: NONE_LEFT}).result() == "3 fig, 0 pear"


@pytest.mark.parametrize(
    ("results", "words"),
    [
        ({"lookup#2": {"item": "pear", "count": "none"}}, r"lookup#2.count must be"),
        ({"lookup#2": None}, "lookup#2 must be"),
        ({"describe#1": 3}, "describe#1 must be"),
        ({"lokup#2": NONE_LEFT}, "not a step of this run"),
        ({"lookup#3": NONE_LEFT}, "lookup#1 to lookup#2"),
        ({"lookup#0": NONE_LEFT}, "lookup#1 to lookup#2"),
        ({"lookup": NONE_LEFT}, "lookup#1 to lookup#2"),
        ({"lookup#2": NONE_LEFT, "lookup#02": NONE_LEFT}, "twice"),
        ({2: NONE_LEFT}, "by text"),
        (["lookup#2"], "maps steps to values"),
    ],
)
@pytest.mark.parametrize("wait", [True, False])
def test_bad_edit_is_refused_before_a_run_starts(store, source, results, words, wait):
    head = store.journal.head()
    with pytest.raises(InvalidInput, match=words):
        store.rerun(source.id, results=results, wait=wait)
    assert store.journal.head() == head
    assert executed == []


def test_step_that_exists_only_inside_the_workflow_is_checked_too(store, monkeypatch):
    run = store.run(with_a_step_of_its_own, {"n": 2})
    # Whether such a step is still loaded depends on when the garbage was collected.
    monkeypatch.setattr("kortecx.runtime.runs._fork.find_step", lambda *_: None)
    head = store.journal.head()
    with pytest.raises(InvalidInput, match="made_inside must be"):
        store.rerun(run.id, results={"made_inside": "ten"})
    assert store.journal.head() == head
    assert store.rerun(run.id, results={"made_inside": 10}).result() == 11


def test_edit_is_never_reused_as_the_codes_own(store, source):
    fork = store.rerun(source.id, results={"lookup#2": NONE_LEFT})
    again = store.rerun(fork.id)
    assert again.result() == source.result()
    whys = [step.proposed.why for step in again.state.steps.values()]
    assert "its recorded result was an edit" in whys
    assert store.replay(fork.id).result() == fork.result()


def test_edit_is_marked_in_every_view(store, source):
    fork = store.rerun(source.id, results={"lookup#2": NONE_LEFT})
    entries = store.entries(fork.id)
    third = [False, False, True, False]
    assert [span.edited for span in views.trace(entries).spans] == third
    assert [mote.edited for mote in views.projection(entries).motes] == third
    assert views.receipt(entries, store.load).edited == ["lookup#2"]
    assert "edited" in views.render_record(views.summarize_record(entries, store.load))
    assert "edited" in [line.action for line in views.trace_lines(entries, store.load)]
    assert b"kortecx.step.edit" in b"".join(formats.export_otlp(store.backend, fork.id))
    diff = views.diff(store.entries(source.id), entries, store.load)
    assert [step.b.edited for step in diff.steps] == third
    assert diff.delta.cost_usd == 0
    assert diff.b.usage.cost_usd == 0


def test_edit_holds_when_another_edit_changes_the_steps_arguments(store, source):
    fork = store.rerun(source.id, results={"lookup#2": NONE_LEFT, "describe#2": "sold out"})
    assert fork.result() == "3 fig, sold out"
    assert executed == []


def test_edit_follows_its_call_when_the_order_changes(store, source):
    fork = store.rerun(source.id, {"items": ["pear", "fig"]}, results={"lookup#2": NONE_LEFT})
    assert fork.result() == "0 pear, 3 fig"


def test_edit_that_the_fork_never_came_to_is_reported(store, source):
    fork = store.rerun(source.id, {"items": ["fig"]}, results={"lookup#2": NONE_LEFT})
    receipt = views.receipt(store.entries(fork.id), store.load)
    assert (receipt.edited, receipt.edits_unreached) == ([], ["lookup#2"])


def test_failed_step_can_be_given_a_result(store):
    failed = store.run(report, {"items": ["broken"]})
    assert store.rerun(failed.id, results={"lookup": NONE_LEFT}).result() == "0 pear"


def test_edited_parent_runs_nothing_inside_it(store):
    run = store.run(nested, {"item": "fig"})
    executed.clear()
    assert store.rerun(run.id, results={"line": "none"}).result() == "none"
    assert executed == []
    with pytest.raises(InvalidInput, match="lookup is inside line"):
        store.rerun(run.id, results={"line": "none", "lookup": NONE_LEFT})


def test_edited_effect_does_not_fire_and_is_not_taken_for_fired(store):
    run = store.run(mail, {"text": "hello"})
    executed.clear()
    fork = store.rerun(run.id, results={"send": 7}, effects="fire")
    assert fork.result() == 7
    assert store.rerun(fork.id, effects="fire").state.paused.reason == "approval"
    assert executed == []


def test_concurrent_call_is_edited_by_what_it_is(store):
    run = store.run(together)
    assert store.rerun(run.id, results={"fetch#2": 20}).result() == [1, 20, 3]


def test_key_stands_for_one_fork(store, source):
    fork = store.rerun(source.id, results={"lookup#2": NONE_LEFT}, key="k")
    assert store.rerun(source.id, results={"lookup#2": NONE_LEFT}, key="k").id == fork.id
    with pytest.raises(Conflict):
        store.rerun(source.id, results={"lookup#1": NONE_LEFT}, key="k")


def test_queued_fork_keeps_its_edit_even_without_its_source(store, source):
    queued = store.rerun(source.id, results={"lookup#2": NONE_LEFT}, wait=False)
    export = io.BytesIO(b"".join(formats.export_run(store.backend, queued.id)))
    with kortecx.open(":memory:", app=report) as other:
        formats.import_runs(other.backend, export)
        assert other.resume(queued.id).result() == "3 fig, 0 pear"
