import pytest

from kortecx import facts, views
from tests.support.given import Given


def test_only_a_failed_run_is_an_alert():
    run = Given()
    step = run.start("fetch")
    run.add(facts.Failed(step, reason_class="timeout"))
    assert views.alert(run.entries) is None
    seq = run.add(facts.RunEnded("failed", None, "timeout", "Timeout", run.value("30 s"), step))
    alert = views.alert(run.entries, run.load)
    assert (alert.step_name, alert.reason_class, alert.error, alert.seq) == (
        "fetch",
        "timeout",
        "30 s",
        seq,
    )


def test_approvals_show_exact_arguments_and_the_first_decision():
    run = Given()
    small, large = run.start("refund", {"amount": 10}), run.start("refund", {"amount": "10"})
    run.add(facts.ApprovalRequested(small, "one"), facts.ApprovalRequested(large, "two"))
    run.add(facts.ApprovalDecided(small, "one", False, "ops", run.value("no")))
    run.add(facts.ApprovalDecided(small, "one", True, "late"))
    assert [
        (a.status, a.arguments.value, a.by, a.comment)
        for a in views.approvals(run.entries, run.load)
    ] == [("pending", {"amount": "10"}, None, None), ("rejected", {"amount": 10}, "ops", "no")]
    run.add(facts.RunEnded("cancelled"))
    assert views.approvals(run.entries)[0].status == "lapsed"


STEP = "5" * 64


@pytest.mark.parametrize(
    ("idempotent", "then", "live", "state"),
    [
        (False, [], True, "firing"),
        (False, [], False, "in_doubt"),
        (True, [], False, "will_refire"),
        (True, [facts.RunEnded("cancelled")], False, "in_doubt"),
        (False, [facts.Failed(STEP, in_doubt=True)], True, "in_doubt"),
        (False, [facts.Failed(STEP, reason_class="not_applied")], True, "not_applied"),
        (False, [facts.EffectSettled(STEP, True)], False, "committed"),
        (False, [facts.EffectSettled(STEP, False)], False, "not_applied"),
    ],
)
def test_where_an_effect_stands(idempotent, then, live, state):
    run = Given()
    run.add(facts.Proposed(STEP, "send"), facts.EffectStaged(STEP, "k", idempotent), *then)
    assert [effect.state for effect in views.effects(run.entries, live=live)] == [state]


def test_a_request_lapses_when_it_is_asked_anew_or_withdrawn():
    run = Given()
    ask = run.start("ask")
    run.add(facts.ApprovalRequested(ask, "old"), facts.ApprovalRequested(ask, "new"))
    diverged = run.start("diverged", {"topic": "effect"}, kind="divergence")
    run.add(facts.ApprovalRequested(diverged, "withdrawn"), facts.Skipped(diverged))
    rows = views.approvals(run.entries, run.load)
    assert [(row.approval_id, row.status, row.divergence, row.arguments) for row in rows] == [
        ("withdrawn", "lapsed", True, None),
        ("new", "pending", False, None),
        ("old", "lapsed", False, None),
    ]
