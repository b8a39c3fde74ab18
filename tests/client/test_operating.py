"""What an operator asks of a store: its projections, its subscriptions and a deploy check."""

import pytest

from kortecx import errors


def test_a_projection_is_read_now_and_at_an_earlier_moment(kx, store):
    first = store.run("essay", {"topic": "tides"})
    early = store.journal.head()
    store.run("essay", {"topic": "reefs"})

    assert "telemetry" in [each.name for each in kx.projections.list().projections]
    then = kx.projections.get("telemetry", at_seq=early)
    assert then.state == kx.projections.get("telemetry", instance_id=first.id).state
    assert then.state != kx.projections.get("telemetry").state
    with pytest.raises(errors.NotFound, match="no projection"):
        kx.projections.get("nothing")


def test_a_subscription_is_listed_and_removed(kx, store):
    store.run("essay", {"topic": "tides"})
    with store.subscribe("mailer") as feed:
        last = list(feed.poll())[-1]

    (row,) = kx.subscriptions.list().subscriptions
    assert (row.name, row.seq) == ("mailer", last.seq)
    assert kx.subscriptions.remove("mailer").subscriptions == []


def test_a_check_covers_the_unended_runs_and_writes_nothing(kx, store):
    store.run("essay", {"topic": "tides"})
    paused = store.run("refund", {"amount": 5})
    head = store.journal.head()

    (found,) = kx.runs.check().runs
    assert (found.instance_id, found.verdict) == (paused.id, "goes_on")
    assert store.journal.head() == head
