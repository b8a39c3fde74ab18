from datetime import UTC, datetime

import pytest

import kortecx
from kortecx.errors import Conflict, InvalidInput
from kortecx.testing import ManualClock

HOUR_MS = 3_600_000


@kortecx.step(effect=True, approval=True, expires_s=3600)
def refund(amount: int) -> int:
    return amount


@kortecx.step
def reply(text: str) -> str:
    context = kortecx.current()
    context.emit(f"try {context.attempt}")
    if context.attempt == 1:
        raise ConnectionError
    return text


@kortecx.workflow
def checkout():
    return kortecx.receive("paid", timeout_s=3600)


@kortecx.workflow
def complaint() -> int:
    return refund(100)


@kortecx.workflow(cron="@daily", zone="Asia/Tokyo")
def flaky() -> str:
    return reply("ok")


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def store(tmp_path, clock):
    with kortecx.open(tmp_path / "store", app=[checkout, complaint, flaky], clock=clock) as opened:
        yield opened


def test_lists_say_what_a_run_waits_for_and_a_message_ends_that(kx, clock):
    run_id = kx.runs.run("checkout", key="order/7").instance_id
    [row] = kx.runs.list().runs
    [wait] = kx.runs.get(run_id).waits
    due_ms = clock.now_ms() + HOUR_MS
    assert (row.waiting_for, row.waiting_until_unix_ms) == ("message", due_ms)
    assert (wait.kind, wait.subject, wait.until_unix_ms) == ("message", "paid", due_ms)
    assert kx.runs.wait(run_id).status == "paused"
    first = kx.runs.send_to("checkout", "order/7", "paid", {"cents": 2**70}, key="evt")
    again = kx.runs.send(run_id[:8], "paid", key="evt")
    assert (first.instance_id, first.duplicate, again.duplicate) == (run_id, False, True)
    assert kx.runs.resume(run_id).status == "finished"
    with pytest.raises(Conflict, match="has ended"):
        kx.runs.send(run_id, "paid")


def test_a_start_time_needs_its_zone(kx):
    at = datetime(2031, 1, 1, tzinfo=UTC)
    kx.runs.start("checkout", at=at)
    [row] = kx.runs.list().runs
    assert (row.waiting_for, row.waiting_until_unix_ms) == ("start", at.timestamp() * 1000)
    with pytest.raises(InvalidInput, match="a time with its zone"):
        kx.runs.start("checkout", at=datetime(2031, 1, 1))
    assert {(w.cron, w.zone) for w in kx.workflows.list().workflows if w.cron} == {
        ("@daily", "Asia/Tokyo")
    }


def test_an_approval_shows_its_edits_and_its_expiry(kx, clock):
    edited, late = (kx.runs.run("complaint") for _ in range(2))
    with pytest.raises(InvalidInput, match="argument amount must be int"):
        kx.approvals.approve(edited.pause.approval_id, arguments={"amount": "ten"})
    approval = kx.approvals.approve(edited.pause.approval_id, arguments={"amount": 10})
    assert (approval.arguments.value, approval.edits.value) == ({"amount": 100}, {"amount": 10})
    assert approval.expires_unix_ms == clock.now_ms() + HOUR_MS
    clock.advance(3600)
    assert kx.approvals.list().approvals == []
    assert kx.approvals.get(late.pause.approval_id).status == "expired"
    assert kx.runs.resume(edited.instance_id).result == 10


def test_a_retried_run_leaves_the_alerts_and_its_text_replaces_the_failed_attempts(kx):
    run_id = kx.runs.run("flaky").instance_id
    before = kx.runs.follow(run_id)
    assert (len(kx.alerts.list().alerts), before.done) == (1, True)
    assert (kx.runs.retry(run_id).result, kx.alerts.list().alerts) == ("ok", [])
    after = kx.runs.follow(run_id, since=before.cursor)
    deltas = [item.delta for item in before.items + after.items if item.delta]
    assert [(d.text, d.attempt, d.offset) for d in deltas] == [("try 1", 1, 0), ("try 2", 2, 0)]
    assert [after.items[at].event.kind for at in (0, -1)] == ["run_retried", "run_ended"]
