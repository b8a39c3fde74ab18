"""Every view gives strict JSON for any facts in any order, whatever the notes hold."""

import datetime
import decimal
import json

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from kortecx import facts, views
from kortecx.facts import notes
from kortecx.fold import fold
from tests.support.given import Given

DEEP = []
for _ in range(150):
    DEEP = [DEEP]
ODD = [None, "", "\x00\udc00", b"\xff", float("nan"), 2**70, 10**5000, -1, True, DEEP, {(1,): {2}}]
ODD += [decimal.Decimal("1.5"), datetime.date(2020, 1, 1), {None: 1, "\udc00": 2}]
KEYS = "verdict ok detail action rows_returned title depth agent via status name attributes rule"
VALUES = [*ODD, *(dict.fromkeys(KEYS.split(), odd) for odd in ODD), ODD]
STORED = {facts.blob(bytes([n])).pointer: value for n, value in enumerate(VALUES)}

pointer = st.sampled_from([None, facts.blob(b"erased").pointer, *STORED])
step = st.sampled_from([letter * 64 for letter in "123"])
maybe_step = st.none() | step
name = st.sampled_from(["a", "b", ""])
count = st.none() | st.integers(0, 9)
NOTE_KINDS = [kind for name, kind in vars(notes).items() if name.isupper() and type(kind) is str]
note_kind = st.sampled_from(["own", *NOTE_KINDS])
fact = st.one_of(
    st.builds(facts.Proposed, step, name, pointer, kind=st.just("tool"), parent=maybe_step),
    st.builds(facts.Committed, step, pointer),
    st.builds(facts.Reused, step, pointer, st.just("b" * 32)),
    st.builds(facts.Failed, step, error=pointer, in_doubt=st.booleans()),
    st.builds(facts.Skipped, step, pointer),
    st.builds(facts.EffectStaged, step, name, st.booleans()),
    st.builds(facts.EffectSettled, step, st.booleans(), pointer),
    st.builds(facts.ApprovalRequested, step, name, st.booleans(), pointer),
    st.builds(facts.ApprovalDecided, step, name, st.booleans(), comment=pointer),
    st.builds(
        facts.ModelUsed,
        maybe_step,
        input_tokens=count,
        key=st.none() | name,
        withdrawn=st.booleans(),
    ),
    st.builds(facts.ToolUsed, maybe_step, name, pointer),
    st.builds(facts.TurnTaken, step, step, st.integers(0, 2), st.just("tool"), max_turns=count),
    st.builds(facts.Reranked, step, st.just("reranked"), st.just(0)),
    st.builds(facts.KickedBack, name, name, pointer),
    st.builds(facts.WriteProposed, maybe_step, name, pointer),
    st.builds(facts.Noted, note_kind, maybe_step, pointer),
    st.builds(facts.RunPaused, name, maybe_step, pointer),
    st.builds(facts.RunEnded, st.sampled_from(["finished", "failed"]), pointer, error=pointer),
    st.sampled_from([facts.RunResumed(), facts.RunInterrupted(), facts.CancelRequested()]),
    st.sampled_from([facts.Erased(), facts.Unknown("later", b"{}")]),
)


def every_view(entries, load, live):
    yield views.projection(entries, live=live)
    yield views.summarize_record(entries, load, live=live)
    yield (tree := views.trace(entries, live=live))
    yield from (views.span_detail(entries, span.mote_id, load) for span in tree.spans)
    yield from views.trace_lines(entries, load, live=live)
    yield views.receipt(entries, load, live=live)
    yield views.score(entries)
    yield views.diff(entries, entries[: len(entries) // 2], load)
    yield views.alert(entries, load)
    yield from views.approvals(entries, load)
    yield from views.effects(entries, load, live=live)
    yield from views.react_turns(entries)
    yield from views.rerank_turns(entries)
    yield from map(views.event, entries)
    yield views.render_record(entries, load, live=live)
    feed = views.TraceFeed("a" * 32, load)
    yield from (feed.feed(entry.fact) for entry in entries)


def assert_strict_json(view):
    wire = msgspec.json.encode(view)
    assert msgspec.json.decode(wire, type=type(view)) == view
    assert json.loads(wire) == msgspec.json.decode(wire)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(fact, max_size=25), st.sampled_from([True, False, None]))
def test_views_are_total_and_agree_with_the_fold(any_facts, live):
    run = Given(values=STORED, mode="imported")
    run.add(*any_facts)
    for view in every_view(run.entries, run.load, live):
        assert_strict_json(view)
    usage, folded = views.trace(run.entries).usage, fold(run.entries).usage
    assert (usage.calls, usage.input_tokens or 0) == (folded.calls, folded.input_tokens)


def test_every_known_note_may_hold_anything():
    for stored in STORED:
        run = Given(values=STORED)
        step = run.start("work")
        run.add(*(facts.Noted(kind, step, stored) for kind in NOTE_KINDS))
        run.add(facts.Committed(step, stored))
        for view in every_view(run.entries, run.load, None):
            assert_strict_json(view)


def test_no_entries_at_all():
    for view in every_view([], None, None):
        assert_strict_json(view)
