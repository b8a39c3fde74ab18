"""The bytes here are the stored format. A later release must still read and write each of them."""

import json
from pathlib import Path

import pytest

from kortecx import facts
from kortecx.errors import Corrupt, InvalidInput, TooLarge
from kortecx.facts import Pointer

STEP, RUN, VALUE = "a" * 64, "b" * 32, Pointer("c" * 64, "json")
LIMITS = facts.Limits(1, 2.5, 3)
EVERY_FIELD = [
    facts.RunRegistered(
        "flow",
        VALUE,
        "durable",
        key="key",
        session="session",
        tags=("tag",),
        queued=True,
        parent_run=RUN,
        source_run=RUN,
        family=RUN,
        redo=("draft",),
        effects="fire",
        limits=LIMITS,
        needs_connections=True,
        had_deps=True,
        on_trio=True,
        app="app.py",
        origin="otlp",
        origin_id="id",
        at_ms=5,
    ),
    facts.RunResumed(LIMITS),
    facts.RunPaused("approval", STEP, VALUE),
    facts.RunInterrupted(),
    facts.CancelRequested("by"),
    facts.RunEnded("failed", VALUE, "timeout", "Error", VALUE, STEP),
    facts.Erased("by"),
    facts.QuotesErased(("d" * 64,), "by"),
    facts.Proposed(
        STEP,
        "naïve",
        VALUE,
        "read",
        "tool",
        "agent",
        STEP,
        2,
        (STEP,),
        STEP,
        "call",
        1,
        "fp",
        "why",
    ),
    facts.EffectStaged(STEP, "key", True),
    facts.EffectSettled(STEP, True, VALUE, "by"),
    facts.Committed(STEP, VALUE),
    facts.Reused(STEP, VALUE, RUN),
    facts.Failed(STEP, "OSError", VALUE, "crash", True, True, VALUE),
    facts.Abandoned(STEP, STEP),
    facts.CancelReceived(STEP, 2, STEP),
    facts.TimerFired(STEP, "timer", STEP),
    facts.Overtaken(STEP, "work"),
    facts.Served(STEP, STEP),
    facts.Skipped(STEP, VALUE),
    facts.ModelUsed(STEP, "model", "provider", "role", 9, 8, 7, 6, 0.5, 4, "key", True),
    facts.ToolUsed(STEP, "tool", VALUE, 3, True),
    facts.TurnTaken(STEP, STEP, 1, "tool", ("search",), 8, 9),
    facts.Reranked(STEP, "reranked", 2, "model", (1, 0)),
    facts.KickedBack("judge", "draft", VALUE, 2, 3, False, STEP),
    facts.ApprovalRequested(STEP, "id", True, VALUE),
    facts.ApprovalDecided(STEP, "id", True, "by", VALUE, VALUE),
    facts.WriteProposed(STEP, "create", VALUE, "api", "erp", "clerk"),
    facts.Noted("verdict", STEP, VALUE),
    facts.Own("memory.saved", VALUE, 2, STEP),
    facts.RunRetried("by"),
    facts.MessageSent("paid", VALUE, "key", "by"),
    facts.MessageReceived(STEP, 3),
    facts.WaitStarted(STEP, "message", "paid", 7),
    facts.ChildSpawned(STEP, RUN),
    facts.ChildEnded(RUN, "failed", VALUE, "Error", VALUE),
    facts.EndAnnounced(),
]


def golden():
    lines = Path(__file__).with_name("golden.jsonl").read_bytes().splitlines()
    return {json.loads(line)["type"]: line for line in lines}


def stored_type(fact):
    return "own" if isinstance(fact, facts.Own) else facts.kind_of(fact)


def test_every_kind_has_golden_bytes():
    assert set(golden()) == set(facts.KINDS) == set(map(stored_type, EVERY_FIELD))


@pytest.mark.parametrize("fact", EVERY_FIELD, ids=facts.kind_of)
def test_a_fact_is_its_golden_bytes(fact):
    data = golden()[stored_type(fact)]
    assert (facts.encode(fact), facts.decode(data)) == (data, fact)
    assert len(list(facts.pointers(fact))) == data.count(b"c" * 64)


def test_ids_and_the_chain_never_change():
    call = facts.call_id("draft", VALUE, "scope")
    assert call == "87bc56c365d3cf22d3d2b9d140a5db14"
    assert facts.step_id(call, STEP, 1) == (
        "ac4ddfa58ebe7232e23d62cfc80731147829b667969d29522294b8690de42e52"
    )
    assert facts.chain(facts.CHAIN_START, RUN, 0, b"{}").hex() == (
        "668e80350f413b70e7df13116c90dd1ca8c5b781cced6f11c4a28a167b2493d8"
    )


def test_the_parts_of_an_id_cannot_run_together():
    parts = [("ab", "c"), ("a", "bc"), ("abc",), ("abc", None), ("abc", ""), ("abc", "-")]
    assert len({facts.derive_id(*given) for given in parts}) == len(parts)


def test_a_fact_from_a_later_release_is_kept_byte_for_byte():
    data = b'{"type":"teleported", "at_ms":7,"where":[1]}'
    fact = facts.decode(data)
    assert (facts.kind_of(fact), fact.at_ms, facts.encode(fact)) == ("teleported", 7, data)


@pytest.mark.parametrize("data", [b"", b"[]", b'{"type":"committed"}', b"\xff", b"[" * 100_000])
def test_damaged_bytes_are_corrupt(data):
    with pytest.raises(Corrupt):
        facts.decode(data)


def test_a_fact_that_could_not_be_read_back_is_refused():
    with pytest.raises(InvalidInput, match="step"):
        facts.encode(facts.Committed("short"))
    with pytest.raises(TooLarge):
        facts.encode(facts.RunRegistered("flow", tags=("x" * 500,) * 1000))


LABELLED = facts.RunRegistered("flow", key="k", session='ann,"sealed":"', tags=("t",))


def test_labels_come_out_of_a_registration_and_its_chain_hash_stays():
    whole = facts.stored_form(LABELLED)
    bare = facts.without_labels(whole)
    assert (facts.decode(whole), facts.decode(bare)) == (LABELLED, facts.RunRegistered("flow"))
    assert facts.chain(b"", RUN, 0, whole) == facts.chain(b"", RUN, 0, bare)
    assert [facts.lost_its_labels(data) for data in (whole, bare)] == [False, True]


def test_the_chain_covers_labels_however_they_were_stored():
    for data in (facts.stored_form(LABELLED), facts.encode(LABELLED)):
        changed = data.replace(b"ann", b"bob")
        assert facts.without_labels(changed) == changed
        assert facts.chain(b"", RUN, 0, changed) != facts.chain(b"", RUN, 0, data)
