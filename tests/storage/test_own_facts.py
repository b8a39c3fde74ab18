"""A host's facts in a store: appended, read back, upgraded, shown and erased."""

import io
import json
import math
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import Enum

import attrs
import msgspec
import pydantic
import pytest

import kortecx
from kortecx import formats
from kortecx.errors import Conflict, Corrupt, Gone, InvalidInput, NotFound, Unencodable
from kortecx.facts import Own, blob
from kortecx.storage import upkeep
from kortecx.testing.contract._given import at_once
from tests.support.own import Saved, own_facts, recorded


@pytest.fixture
def memory():
    with kortecx.open(":memory:") as opened:
        yield opened


class Mood(Enum):
    CALM = "calm"


@kortecx.fact("kinds.attrs")
@attrs.frozen
class Doubled:
    text: str = attrs.field(converter=lambda text: text * 2)


@kortecx.fact("kinds.struct")
class Counted(msgspec.Struct, frozen=True):
    count: float
    pair: tuple = ()


@kortecx.fact("kinds.model")
class Felt(pydantic.BaseModel, frozen=True):
    mood: Mood
    at: datetime
    notes: list[Saved] = []


@kortecx.fact("kinds.empty")
@dataclass(frozen=True)
class Ticked:
    pass


def stored_as(store, kind, version, **fields):
    """A run with a fact that another release of the host's program wrote."""
    run_id = recorded(store)
    value = blob(json.dumps(fields).encode(), "json")
    store.journal.append(run_id, [Own(kind, value.pointer, version)], blobs=[value])
    return run_id


def test_every_kind_of_class_comes_back_equal(store):
    facts = [
        Saved("a", "nul\0 and \udc00"),
        Doubled("ab"),
        Counted(1),
        Counted(math.inf, (2**70, {"$kx": "int"})),
        Felt(mood=Mood.CALM, at=datetime(2026, 3, 1, tzinfo=UTC), notes=[Saved("b")]),
        Ticked(),
    ]
    run_id = recorded(store, *facts)
    assert repr(own_facts(store, run_id)) == repr(facts)
    assert own_facts(store, run_id) == facts


def test_an_entry_has_the_tag_time_and_step_of_an_own_fact(memory):
    with memory.record("chat") as run, run.step("think") as step:
        step.append(Saved("a"))
    [entry] = [entry for entry in memory.entries(run.id) if entry.own]
    assert (entry.kind, entry.own.step) == ("test.saved", step.id)
    assert entry.at_ms >= memory.state(run.id).registered.at_ms
    assert kortecx.fold.fold(memory.entries(run.id)) == memory.state(run.id)


def test_append_after_a_seq_conflicts_only_with_a_later_fact_of_that_run(store):
    run_id = recorded(store)
    seen = store.entries(run_id)[-1].seq
    recorded(store, Saved("another run's"))
    added = store.append(run_id, Saved("a"), Saved("b"), after_seq=seen)
    with pytest.raises(Conflict, match="read it again"):
        store.append(run_id, Saved("stale"), after_seq=seen)
    assert store.append(run_id, Saved("c"), after_seq=added) == store.entries(run_id)[-1].seq
    assert own_facts(store, run_id) == [Saved("a"), Saved("b"), Saved("c")]


def test_of_racing_appends_after_one_seq_exactly_one_is_stored(store):
    run_id = recorded(store)
    seen = store.journal.head()

    def attempt(number):
        try:
            return store.append(run_id, Saved("same"), after_seq=seen)
        except Conflict:
            return None

    assert len(list(filter(None, at_once(6, attempt)))) == len(own_facts(store, run_id)) == 1


def test_a_fact_from_outside_stops_no_resume_and_is_not_taken_for_the_workflows(memory):
    @kortecx.workflow
    def flow() -> None:
        kortecx.ask("Go on?")
        kortecx.current().append(Saved("same"))

    run = memory.run(flow)
    memory.append(run.id, Saved("same"))
    [asked] = memory.journal.pending("approval")
    memory.approve(asked.approval_id, answer="yes")
    memory.worker().run_until_idle()
    assert memory.get(run.id).status == "finished"
    assert own_facts(memory, run.id) == [Saved("same")] * 2


@pytest.mark.parametrize(
    ("fact", "options", "error", "message"),
    [
        ({"key": "a"}, {}, InvalidInput, "dict is not a fact of your own"),
        (kortecx.facts.Erased(), {}, InvalidInput, "Erased is not a fact of your own"),
        (Saved, {}, InvalidInput, "not the class"),
        (Saved("a", object()), {}, Unencodable, r"Saved\.text"),
        (Saved("a"), {"after_seq": -1}, InvalidInput, "after_seq"),
    ],
)
def test_a_bad_append_is_refused_whole(memory, fact, options, error, message):
    run_id = recorded(memory)
    with pytest.raises(error, match=message):
        memory.append(run_id, Saved("fine"), fact, **options)
    assert own_facts(memory, run_id) == []


def test_a_run_that_is_not_there_is_not_found(memory):
    with pytest.raises(NotFound):
        memory.append("f" * 32, Saved("a"))
    with pytest.raises(NotFound):
        memory.entries("f" * 32)


def test_a_tag_that_the_program_has_not_declared_stays_as_it_is_stored(memory):
    run_id = stored_as(memory, "os.system", 1, command="true")
    fact = memory.entries(run_id)[-1].fact
    assert (type(fact), fact.kind, memory.load(fact.fields)) == (
        Own,
        "os.system",
        {"command": "true"},
    )


def upgrade(fields, version):
    if version == 1:
        fields = {"words": fields["text"].split()}
    return fields | {"at": datetime(2020, 1, 1, tzinfo=UTC)}


@kortecx.fact("versions.said", version=3, upgrade=upgrade)
@dataclass(frozen=True)
class Said:
    words: list[str]
    at: datetime
    by: list[Saved] = field(default_factory=list)


def test_each_earlier_version_is_read_through_the_upgrade(memory):
    then = datetime(2020, 1, 1, tzinfo=UTC)
    first = stored_as(memory, "versions.said", 1, text="high tide")
    second = stored_as(memory, "versions.said", 2, words=["low"], by=[{"key": "k"}])
    assert own_facts(memory, first) == [Said(["high", "tide"], then)]
    assert own_facts(memory, second) == [Said(["low"], then, [Saved("k")])]


def test_a_class_may_lose_a_field_or_gain_one_with_a_default(memory):
    assert own_facts(memory, stored_as(memory, "test.saved", 1, key="a")) == [Saved("a")]
    wider = stored_as(memory, "test.saved", 1, key="a", text="b", gone=1)
    assert own_facts(memory, wider) == [Saved("a", "b")]


@pytest.mark.parametrize(
    ("kind", "version", "fields", "message"),
    [
        ("versions.said", 4, {}, "version 4.*Run the newer code"),
        ("versions.said", 1, {}, "upgrade from version 1 raised KeyError"),
        ("versions.said", 2, {"words": [], "bye": []}, "returned bye, which Said does not have"),
        ("test.saved", 1, {"text": "a"}, "has no key.*raise its version"),
    ],
)
def test_a_fact_that_does_not_fit_its_class_is_refused_by_its_seq(
    memory, kind, version, fields, message
):
    run_id = stored_as(memory, kind, version, **fields)
    with pytest.raises(kortecx.KortecxError, match=rf"{kind} at seq 3 of run {run_id}.*{message}"):
        memory.entries(run_id)


def test_fields_that_are_lost_and_not_erased_are_reported(memory):
    run_id = recorded(memory, Saved("a"))
    memory.backend.db.write(lambda tx: tx.execute("DELETE FROM contents"))
    with pytest.raises(Corrupt, match=r"seq 2 .* lost its fields"):
        memory.entries(run_id)


def everything_shown(store, run_id, step_id):
    client = kortecx.KxClient(store)
    return {
        "events": repr(client.events.list(run_id, kinds=["test.saved"]).events),
        "record": kortecx.render_record(client.runs.record(run_id)),
        "span": repr(client.runs.span(run_id, step_id).events),
        "otlp": client.runs.export(run_id, format="otlp").decode(),
    }


def test_fields_are_in_every_view_until_they_are_erased_even_if_another_run_has_them(store):
    with store.record("chat") as run, run.step("think") as step:
        step.append(Saved("pin", "7391-quartz"))
    other = recorded(store, Saved("pin", "7391-quartz"))
    for view, text in everything_shown(store, run.id, step.id).items():
        assert "test.saved" in text, view
        assert "7391-quartz" in text, view

    upkeep.erase(store.backend, run_id=run.id)

    for view, text in everything_shown(store, run.id, step.id).items():
        assert "7391-quartz" not in text, view
    assert [type(e.fact) for e in store.entries(run.id) if e.kind == "test.saved"] == [Own]
    assert own_facts(store, other) == [Saved("pin", "7391-quartz")]
    with pytest.raises(Gone, match="erased"):
        store.append(run.id, Saved("again"))
    assert upkeep.verify(store.backend).ok


def test_an_export_carries_own_facts_to_another_store(memory):
    run_id = recorded(memory, Saved("a", "b"))
    exported = b"".join(formats.export_run(memory.backend, run_id))
    with kortecx.open(":memory:") as other:
        formats.import_runs(other.backend, io.BytesIO(exported), name="export")
        assert own_facts(other, run_id) == [Saved("a", "b")]
