import pytest

from kortecx import errors


def test_approved_run_resumes_and_the_first_decision_stands(kx):
    paused = kx.runs.run("refund", {"amount": 10})
    assert (paused.status, paused.pause.reason) == ("paused", "approval")
    [waiting] = kx.approvals.list().approvals
    assert waiting.approval_id == paused.pause.approval_id
    assert (waiting.step_name, waiting.arguments.value) == ("pay", {"amount": 10})
    assert kx.runs.wait(paused.instance_id).status == "paused"

    decided = kx.approvals.approve(waiting.approval_id[:8], by="on call", comment="fine")
    assert (decided.status, decided.by, decided.comment) == ("approved", "on call", "fine")
    with pytest.raises(errors.Conflict):
        kx.approvals.reject(waiting.approval_id)
    assert kx.approvals.list().approvals == []
    assert kx.runs.resume(paused.instance_id).result == "paid 10"


def test_rejection_reaches_its_own_run(kx):
    kept, refused = (kx.runs.run("refund", {"amount": amount}) for amount in (1, 2))
    [waiting] = kx.approvals.list(instance_id=refused.instance_id).approvals
    assert kx.approvals.reject(waiting.approval_id, comment="too much").status == "rejected"
    assert kx.runs.resume(refused.instance_id).result == "refused: too much"
    assert [row.instance_id for row in kx.approvals.list().approvals] == [kept.instance_id]
    with pytest.raises(errors.NotFound):
        kx.approvals.approve("0" * 32)


def test_effect_in_doubt_is_settled_with_its_result(kx):
    paused = kx.runs.run("wire", {"amount": 5})
    assert paused.pause.reason == "in_doubt"
    [doubt] = kx.effects.list().effects
    assert (doubt.step_name, doubt.error) == ("transfer", "the line dropped")

    settled = kx.effects.settle("latest", doubt.mote_id[:6], happened=True, result="receipt 7")
    assert settled.state == "committed"
    assert kx.effects.list().effects == []
    assert kx.runs.resume(paused.instance_id).result == "receipt 7"


def test_one_approval_or_effect_is_read_after_it_has_left_the_list(kx, store):
    approval_id = kx.runs.run("refund", {"amount": 5}).pause.approval_id
    kx.approvals.reject(approval_id, comment="no")
    decided = kx.approvals.get(approval_id[:12])
    assert (decided.status, decided.comment) == ("rejected", "no")
    with pytest.raises(errors.NotFound, match="no approval"):
        kx.approvals.get("unheard-of")

    run = kx.runs.run("wire", {"amount": 5})
    forms = kx.workflows.step_forms(run.instance_id, run.pause.mote_id)
    assert (forms.result.kind, forms.arguments["amount"].kind) == ("text", "integer")
    kx.effects.settle(run.instance_id, run.pause.mote_id, happened=True, result="sent")
    assert kx.effects.get(run.instance_id, run.pause.mote_id[:8]).state == "committed"


def test_a_settlement_that_is_sent_twice_does_not_settle_the_next_firing(kx):
    run_id = kx.runs.run("wire", {"amount": 5}).instance_id
    [first] = kx.effects.list().effects
    kx.effects.settle(run_id, first.mote_id, happened=False, staged_seq=first.seq)
    assert kx.runs.resume(run_id).pause.reason == "in_doubt"
    with pytest.raises(errors.Conflict, match="has fired again"):
        kx.effects.settle(run_id, first.mote_id, happened=False, staged_seq=first.seq)
