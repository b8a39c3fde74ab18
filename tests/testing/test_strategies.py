"""The strategies reach what they promise, and their histories keep the runtime's own order."""

import itertools

import pytest
from hypothesis import Phase, find, given, settings

import kortecx
from kortecx import facts
from kortecx.errors import InvalidInput
from kortecx.fold import fold
from kortecx.runtime.extending import drive
from kortecx.storage import open_backend
from kortecx.storage.upkeep import verify
from kortecx.testing import strategies
from kortecx.testing._trial import Subject, Trial
from tests.testing.test_crashes import Shop, refund, send, upsert

UNSHRUNK = settings(phases=[Phase.generate], max_examples=1000)


def assert_in_order(entries):
    """Each fact comes only where the run, and its step, could have had it."""
    assert isinstance(entries[0].fact, facts.RunRegistered)
    state = fold(entries[:1])
    for entry in entries[1:]:
        fact, kind = entry.fact, facts.kind_of(entry.fact)
        step = state.steps.get(getattr(fact, "step", None))
        assert bool(state.ended) == (kind == "erased")
        if kind not in ("approval_decided", "effect_settled", "run_resumed", "erased"):
            assert state.owned or kind == "cancel_requested" or state.cancel_requested
        match fact:
            case facts.Proposed():
                assert step is None or step.state not in ("committed", "in_doubt")
                assert step is None or step.staged is None or step.staged.idempotent
                assert step is None or step.request is None or step.decision.approved
                assert fact.parent is None or state.steps[fact.parent].state == "running"
            case facts.Failed(reason_class="rejected"):
                assert not step.decision.approved
            case facts.Committed() | facts.Reused() | facts.Failed() | facts.EffectStaged():
                assert step.state == "running"
            case facts.ApprovalDecided():
                assert (step.request.approval_id, step.decision) == (fact.approval_id, None)
            case facts.EffectSettled():
                assert step.state == "in_doubt"
        state = fold([entry], onto=state)


@given(strategies.histories())
def test_histories_are_in_order(entries):
    assert_in_order(entries)


def test_crashed_runs_of_the_real_runtime_are_in_that_same_order():
    @kortecx.workflow
    def flow():
        kortecx.step(lambda: upsert("row"), name="parent")()
        refund(10)
        send("done")

    subject = Subject(flow, None, Shop, True, None, (), {})
    for crash in itertools.product(["before", "after"], range(1, 14)):
        with open_backend(":memory:") as backend:
            drive((trial := Trial(subject, (crash,), backend)).play())
            assert trial.crashes
            # The trial puts an effect's own result back, after settling it as a person would.
            entries = backend.journal.read()
            put_back = [e.seq + 1 for e in entries if getattr(e.fact, "happened", False)]
            assert_in_order([entry for entry in entries if entry.seq not in put_back])


@settings(max_examples=30)
@given(strategies.histories(ended=True))
def test_store_accepts_a_history_and_indexes_it_as_the_fold_has_it(entries):
    blobs = [facts.blob(text, "text") for text in (b"tides", b"waves", b"no")]
    kept = [entry for entry in entries if not isinstance(entry.fact, facts.Erased)]
    with open_backend(":memory:") as backend:
        journal, run_id = backend.journal, entries[0].run_id
        journal.create(run_id, [kept[0].fact], blobs=blobs)
        for entry in kept[1:]:
            journal.append(run_id, [entry.fact])
            assert journal.run(run_id).status == fold(entries, at_seq=entry.seq).status
        assert journal.run(run_id).ended_seq
        assert verify(backend).problems == []


def steps(state, status):
    return [step for step in state.steps.values() if step.state == status]


@pytest.mark.parametrize(
    "holds",
    [
        pytest.param(lambda s: sum(not x.parent for x in steps(s, "running")) > 1, id="concurrent"),
        pytest.param(lambda s: any(x.parent for x in steps(s, "committed")), id="nested"),
        pytest.param(lambda s: any(x.retries for x in steps(s, "committed")), id="retried"),
        pytest.param(lambda s: any(x.decision for x in steps(s, "committed")), id="approved"),
        pytest.param(lambda s: any(x.reused_from for x in s.steps.values()), id="reused"),
        pytest.param(lambda s: steps(s, "in_doubt"), id="in doubt"),
        pytest.param(lambda s: s.crashes, id="killed"),
        *(
            pytest.param(lambda s, status=status: s.status == status, id=status)
            for status in ("paused", "finished", "failed", "cancelled")
        ),
    ],
)
def test_histories_reach(holds):
    found = find(strategies.histories(), lambda entries: holds(fold(entries)), settings=UNSHRUNK)
    assert holds(fold(found))


@pytest.mark.parametrize("kind", [kind for kind in facts.KINDS if kind != "own"])
def test_facts_can_be_narrowed_to_each_kind(kind):
    assert facts.kind_of(find(strategies.facts(kind), bool, settings=UNSHRUNK)) == kind


def test_misspelt_kind_is_refused():
    with pytest.raises(InvalidInput, match="'comitted' is not one of the kinds"):
        strategies.facts("comitted")
