import subprocess
import sys
from collections import namedtuple

import pytest

from kortecx import facts
from kortecx.errors import InvalidInput
from kortecx.facts import Committed, Entry, ModelUsed, Proposed, RunRegistered
from kortecx.fold import fold

RUN, A, B = "0" * 32, "a" * 64, "b" * 64
ONE, TWO = facts.blob(b"1", "json").pointer, facts.blob(b"2", "json").pointer


def given(*history):
    return [Entry(seq, RUN, fact) for seq, fact in enumerate((RunRegistered("r"), *history), 1)]


def test_a_run_can_be_read_at_any_moment():
    entries = given(Proposed(A, "draft"), Committed(A, ONE), facts.RunEnded("finished"))
    step = fold(entries).steps[A]
    assert (step.name, step.result_ref, step.committed_seq) == ("draft", ONE.ref, 3)
    moments = [fold(entries, at_seq=seq) for seq in range(5)]
    assert [[s.state for s in m.steps.values()] for m in moments] == [
        *([], [], ["running"], ["committed"], ["committed"])
    ]
    assert [m.status for m in moments[3:]] == ["running", "finished"]


def test_any_object_with_a_seq_and_a_fact_is_an_entry():
    row = namedtuple("row", "seq fact")
    assert fold([row(1, RunRegistered("r")), row(9, Proposed(A, "a"))]).seq == 9


def test_entries_that_a_state_already_covers_are_ignored():
    entries = given(ModelUsed(input_tokens=5), ModelUsed(input_tokens=7))
    assert fold(entries, onto=fold(entries[:2])).usage.input_tokens == 12


def test_another_runs_entries_and_entries_out_of_order_are_refused():
    entries = given(Proposed(A, "a"))
    with pytest.raises(InvalidInput, match="out of order"):
        fold(entries[::-1])
    with pytest.raises(InvalidInput, match="one run's entries"):
        fold([Entry(9, "1" * 32, Committed(A))], onto=fold(entries))


def test_the_digest_covers_committed_results_in_no_order_and_nothing_else():
    digest = fold(given(Committed(A, ONE), Committed(B, TWO))).digest
    busier = given(Committed(B, TWO, at_ms=9), ModelUsed(), facts.Reused(A, ONE, RUN))
    assert fold(busier).digest == digest
    for other in (TWO, facts.Pointer(ONE.ref, "text"), None):
        assert fold(given(Committed(A, other), Committed(B, TWO))).digest != digest


def test_a_later_usage_fact_replaces_one_with_the_same_key():
    entries = given(
        ModelUsed(input_tokens=5, key="k"),
        ModelUsed(input_tokens=8, key="k"),
        ModelUsed(key="k", withdrawn=True),
    )
    assert [fold(entries, at_seq=seq).usage.input_tokens for seq in (2, 3, 4)] == [5, 8, 0]


def test_an_unknown_fact_changes_nothing_but_is_named():
    state = fold(given(Proposed(A, "a"), facts.Unknown("teleported", b"{}")))
    assert (state.seq, state.unknown_kinds, state.status) == (3, ("teleported",), "running")


def test_importing_the_fold_loads_nothing_heavy():
    heavy = [
        "sqlite3",
        "anyio",
        "attrs",
        "cattrs",
        "click",
        "starlette",
        "httpx2",
        "http",
        "asyncio",
    ]
    code = f"import sys, kortecx.fold; print([m for m in {heavy} if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
