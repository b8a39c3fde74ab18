"""The fold's laws, over histories that a run could leave and over any facts in any order."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict

from kortecx import facts
from kortecx.errors import InvalidInput
from kortecx.fold import fold
from kortecx.testing import strategies

RUN = "a" * 32

jumbles = st.lists(strategies.facts(), max_size=20).map(
    lambda drawn: [facts.Entry(seq, RUN, fact) for seq, fact in enumerate(drawn, 1)]
)
runs = strategies.histories() | jumbles


def contents(state):
    """A copy of all that a state says, the order of its steps included."""
    return asdict(state) | {
        "steps": list(state.steps.items()),
        "keyed_usage": dict(state.keyed_usage),
        "digest": state.digest,
    }


@given(runs)
def test_fold_split_anywhere_equals_the_whole(entries):
    whole = contents(fold(entries))
    for cut in range(len(entries) + 1):
        assert contents(fold(entries[cut:], onto=fold(entries[:cut]))) == whole


@given(runs)
def test_one_entry_at_a_time_equals_each_prefix_and_changes_no_earlier_state(entries):
    states = [fold([])]
    for entry in entries:
        states.append(fold([entry], onto=states[-1]))
    for cut, state in enumerate(states):
        assert contents(state) == contents(fold(entries[:cut]))


@given(runs)
def test_at_seq_equals_folding_the_prefix(entries):
    for seq in {entry.seq + near for entry in entries for near in (-1, 0, 1)}:
        prefix = [entry for entry in entries if entry.seq <= seq]
        assert fold(iter(entries), at_seq=seq) == fold(prefix)


@given(runs, st.data())
def test_onto_is_never_changed_and_what_it_covers_is_ignored(entries, data):
    cut = data.draw(st.integers(0, len(entries)))
    onto = fold(entries[:cut])
    before = contents(onto)
    later = fold(entries[data.draw(st.integers(0, cut)) :], onto=onto)
    assert contents(onto) == before
    assert contents(later) == contents(fold(entries))


@given(strategies.histories())
def test_any_prefix_folds_and_a_commit_is_for_good(entries):
    committed = {}
    for cut, entry in enumerate(entries, 1):
        state = fold(entries[:cut])
        assert (state.seq, state.run_id) == (entry.seq, entry.run_id)
        now = {id: step for id, step in state.steps.items() if step.state == "committed"}
        assert committed.items() <= now.items()
        committed = now


@given(strategies.histories())
def test_digest_changes_when_a_step_commits_and_at_no_other_time(entries):
    for cut, entry in enumerate(entries):
        commits = isinstance(entry.fact, facts.Committed | facts.Reused) or (
            isinstance(entry.fact, facts.EffectSettled) and entry.fact.happened
        )
        assert (fold(entries[:cut]).digest != fold(entries[: cut + 1]).digest) == commits


@given(runs)
def test_usage_counts_the_last_report_under_each_key(entries):
    calls = {
        entry.seq if entry.fact.key is None else entry.fact.key: entry.fact
        for entry in entries
        if isinstance(entry.fact, facts.ModelUsed)
    }
    standing = [call for call in calls.values() if not call.withdrawn]
    usage = fold(entries).usage
    assert usage.calls == len(standing)
    assert usage.input_tokens == sum(call.input_tokens or 0 for call in standing)


@given(strategies.histories(ended=True), st.data())
def test_entries_out_of_order_are_refused(entries, data):
    at = data.draw(st.integers(1, len(entries) - 1))
    entries[at - 1], entries[at] = entries[at], entries[at - 1]
    with pytest.raises(InvalidInput, match="out of order"):
        fold(entries)


@given(st.lists(strategies.facts(), min_size=1, max_size=10))
def test_facts_round_trip_through_their_bytes(drawn):
    for fact in drawn:
        data = facts.encode(fact)
        assert facts.decode(data) == fact
        assert facts.encode(facts.decode(data)) == data
