"""A host keeps a run's state as bytes, and folds on from it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kortecx import facts
from kortecx.errors import InvalidInput
from kortecx.fold import RunState, fold
from kortecx.testing.strategies import histories


@settings(max_examples=60)
@given(histories(), st.data())
def test_folding_on_from_a_snapshot_equals_folding_the_whole(entries, data):
    at_seq = data.draw(st.sampled_from([entry.seq for entry in entries]))
    kept = fold(entries, at_seq=at_seq)

    restored = RunState.decode(kept.encode())
    carried_on = fold(entries, onto=restored)

    assert restored == kept
    assert carried_on == fold(entries)
    assert list(carried_on.steps) == list(fold(entries).steps)
    assert carried_on.digest == fold(entries).digest


@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        (lambda data: data.replace(b"flow", b"glow"), "checksum"),
        (lambda data: data.replace(b'{"fold":', b'{"fold":9'), "another release"),
        (lambda data: data[:-5], "truncated"),
        (lambda data: None, "bytes"),
    ],
)
def test_a_snapshot_that_cannot_be_trusted_is_refused(harm, reason):
    state = fold([facts.Entry(1, "a" * 32, facts.RunRegistered("flow"))])
    with pytest.raises(InvalidInput, match=f"{reason}.*from the start"):
        RunState.decode(harm(state.encode()))
