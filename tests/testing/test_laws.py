"""`check_projection` passes lawful projections, and names the law that another breaks."""

import itertools
from dataclasses import dataclass

import pytest
from hypothesis import given, settings

import kortecx
from kortecx.errors import InvalidInput
from kortecx.facts import Own
from kortecx.fold import fold
from kortecx.fold.built_in import telemetry
from kortecx.testing import check_projection
from kortecx.testing.strategies import histories, journals
from tests.support.own import Dropped, Saved, memory


def test_lawful_projections_pass():
    check_projection(memory, [Saved, Dropped], max_examples=15)
    check_projection(telemetry, max_examples=15)


def mutates(state, entry):
    state.append(entry.seq)
    return state


def counts_outside(state, entry, calls=itertools.count()):  # noqa: B008
    return [*state, next(calls)]


def cannot_be_stored(state, entry):
    return [*state, len]


BEGUN = ["begun"]


def relies_on_identity(state, entry):
    """Its state starts with the module's list, until a checkpoint makes that a copy."""
    return [*state, entry.seq] if state and state[0] is BEGUN else [BEGUN]


@pytest.mark.parametrize(
    ("reducer", "law"),
    [
        (mutates, "is not pure.*changed the state"),
        (counts_outside, "is not pure.*another state"),
        (cannot_be_stored, r"can have no checkpoint.*state\[0\]"),
        (relies_on_identity, "differs from a checkpoint"),
    ],
)
def test_a_broken_law_is_named(reducer, law):
    with pytest.raises(AssertionError, match=f"{reducer.__name__} {law}"):
        check_projection(kortecx.projection(initial=list)(reducer), max_examples=20)


def test_a_fault_that_only_an_own_fact_reaches_is_found_from_the_projections_kinds():
    seen = kortecx.projection(initial=set, kinds=[Saved])(lambda s, e: s.add(e.fact.key) or s)
    with pytest.raises(AssertionError, match=r"test\.saved"):
        check_projection(seen)


@settings(max_examples=30)
@given(journals(own=[Saved]))
def test_a_journal_is_valid_histories_with_own_facts_among_them(entries):
    assert [entry.seq for entry in entries] == list(range(1, len(entries) + 1))
    for run_id in {entry.run_id for entry in entries}:
        of_run = [entry for entry in entries if entry.run_id == run_id]
        state = fold(of_run)
        assert state.registered == of_run[0].fact
        classes = {type(entry.fact) for entry in of_run if entry.kind == "test.saved"}
        assert classes <= {Own if state.erased else Saved}


def test_a_class_that_is_no_fact_is_refused():
    @dataclass
    class Plain:
        key: str

    with pytest.raises(InvalidInput, match="Plain is not a fact"):
        given(histories(own=[Plain]))(lambda entries: None)()
