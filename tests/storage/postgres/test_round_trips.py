"""What each kind of append costs across a network, and what it holds meanwhile."""

import json
from contextlib import closing
from random import Random

import pytest

from kortecx.errors import Conflict, LeaseLost
from kortecx.facts import (
    ApprovalDecided,
    ApprovalRequested,
    CancelRequested,
    Committed,
    EffectStaged,
    Failed,
    Noted,
    Proposed,
    RunEnded,
    RunPaused,
    RunResumed,
    blob,
    derive_id,
)
from kortecx.storage import open_backend, upkeep
from kortecx.storage.engine.batch import Batch
from kortecx.storage.postgres import _database
from kortecx.storage.protocols import Unless
from kortecx.testing.contract._given import LONG_S, STEP, facts_of, new_run, owned_run
from tests.support.relay import Relay


@pytest.fixture
def relay(location):
    with closing(Relay(location)) as relay:
        yield relay


@pytest.fixture
def far(relay, monkeypatch):
    """A store behind the relay, with its connections made and its statements prepared."""
    monkeypatch.setattr(_database, "CONNECTIONS_MAX", 1)  # A pool that grows would be counted.
    with open_backend(relay.url) as backend:
        for _ in range(8):
            lease = owned_run(backend)
            backend.journal.append(lease.run_id, [Noted("a")], lease=lease)
            backend.journal._writer.admit(Batch(lease.run_id, [Noted("a")]))
        yield backend


def round_trips(relay, work):
    before = relay.round_trips
    work()
    return relay.round_trips - before


def result_of(size, seed=0):
    value = blob(Random(seed).randbytes(size))
    return {"facts": [Committed(STEP, value.pointer)], "blobs": [value]}


def start_of_effect():
    value = blob(b"to: someone")
    facts = [Proposed(STEP, "send", value.pointer), EffectStaged(STEP, "key")]
    return {"facts": facts, "blobs": [value]}


APPENDS = {
    "a step's start": [{"facts": [Proposed(STEP, "reply")], "flush": False}],
    "a small result": [result_of(200)],
    "a result of many chunks": [result_of(30_000)],
    "a result that goes apart": [result_of(3_000_000)],
    "a result that is stored already": [result_of(30_000), {**result_of(30_000), "blobs": []}],
    "many steps at once": [{"facts": [Committed(derive_id(n)) for n in range(100)]}],
    "an effect": [start_of_effect(), result_of(200)],
    "a request and its pause": [{"facts": [ApprovalRequested(STEP, "id"), RunPaused("approval")]}],
    "a run's end": [{"facts": [RunEnded("finished")]}],
    "a parked run": [{"facts": [Noted("a")], "park": True}],
}


@pytest.mark.parametrize("appends", APPENDS.values(), ids=APPENDS)
def test_owners_append_takes_one_round_trip(relay, far, appends):
    lease = owned_run(far)
    for append in appends:
        trips = round_trips(
            relay, lambda append=append: far.journal.append(lease.run_id, lease=lease, **append)
        )
        assert trips == 1
    assert facts_of(far, lease.run_id) == [fact for each in appends for fact in each["facts"]]
    assert upkeep.verify(far).ok


@pytest.mark.parametrize(
    "start",
    [
        owned_run,
        lambda backend: new_run(backend, queued=True, key="k", session="s", tags=("a", "b")),
        lambda backend: new_run(backend, Committed(STEP), RunEnded("failed")),
    ],
    ids=["owned", "queued with a key and tags", "whole"],
)
def test_start_of_a_run_takes_one_round_trip(relay, far, start):
    assert round_trips(relay, lambda: start(far)) == 1
    assert upkeep.verify(far).ok


@pytest.mark.parametrize(
    "fact", [ApprovalDecided(STEP, "id", True), CancelRequested()], ids=["decision", "cancel"]
)
def test_append_to_a_run_from_elsewhere_looks_once_and_writes_once(relay, far, backend, fact):
    run_id = new_run(backend, ApprovalRequested(STEP, "id"), RunPaused("approval"))
    unless = Unless(backend.journal.head())

    assert round_trips(relay, lambda: far.journal.append(run_id, [fact], unless=unless)) == 2
    assert far.leases.claim(["flow"], LONG_S, 1)[0].run_id == run_id


def test_owner_that_was_overtaken_looks_and_writes_again(relay, far, backend):
    lease = owned_run(far)
    backend.journal.append(lease.run_id, [CancelRequested()])

    def end():
        return far.journal.append(lease.run_id, [RunEnded("cancelled")], lease=lease)

    assert round_trips(relay, end) == 4
    assert facts_of(far, lease.run_id) == [CancelRequested(), RunEnded("cancelled")]
    assert upkeep.verify(far).ok


def test_what_a_process_remembers_of_a_run_excuses_no_condition(far, backend):
    lease = owned_run(far)
    seen = far.journal.head()
    far.journal.append(lease.run_id, [Noted("a")], lease=lease)
    with pytest.raises(Conflict):
        far.journal.append(lease.run_id, [Noted("b")], unless=Unless(seen))

    backend.leases.release(lease)
    taken = backend.leases.acquire(lease.run_id, LONG_S)
    append = result_of(30_000)
    with pytest.raises(LeaseLost):
        far.journal.append(lease.run_id, lease=lease, **append)

    assert backend.db.query("SELECT count(*) FROM chunks") == [(0,)]
    assert backend.journal.append(lease.run_id, [RunResumed()], lease=taken).count == 3


def test_history_is_not_sent_again_with_each_turn(relay, far):
    lease = owned_run(far)
    history = []
    sent = []
    for turn in range(40):
        history.append({"content": Random(turn).randbytes(1500).hex()})
        value = blob(json.dumps(history, separators=(",", ":")).encode(), "json")
        before = relay.bytes_sent
        fact = Proposed(derive_id(turn), "reply", value.pointer)
        far.journal.append(lease.run_id, [fact], blobs=[value], lease=lease)
        sent.append(relay.bytes_sent - before)

    assert max(sent) < 8000
    assert far.content.get(value.pointer.ref) == value.data


def test_chunks_that_were_swept_since_they_were_sent_are_sent_again(far, backend):
    append = result_of(30_000)
    first = new_run(far)
    far.journal.append(first, **append)
    upkeep.erase(backend, run_id=first)

    far.journal.append(new_run(far), **append)

    [value] = append["blobs"]
    assert backend.content.get(value.pointer.ref) == value.data
    assert upkeep.verify(backend).ok


def test_totals_count_each_fact_once_among_several_writers(far, backend):
    runs = {writer: new_run(writer) for writer in (far, backend)}
    for _ in range(4):
        for writer, run_id in runs.items():
            writer.journal.append(
                run_id, [Noted("a")] * 99 + [Failed(STEP, reason_class="timeout")]
            )

    totals = backend.journal.totals()
    assert (totals.by_kind["noted"], totals.failed_by_reason) == (8 + 8 * 99, {"timeout": 8})
    assert backend.db.query("SELECT sum(count) >= 768 FROM totals") == [(True,)]
    assert upkeep.verify(backend).ok


def test_leases_are_renewed_together(relay, far):
    leases = [owned_run(far) for _ in range(20)]
    far.leases.release(leases[0])
    renewed = {}

    assert round_trips(relay, lambda: renewed.update(far.leases.renew(leases, LONG_S))) == 3
    assert renewed == {lease.run_id: 1 for lease in leases[1:]}
