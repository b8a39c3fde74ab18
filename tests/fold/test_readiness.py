import pytest

from kortecx import facts
from kortecx.fold import goes_on_at_ms, readiness, wait_mark

STEP, CHILD = "a" * 64, "b" * 32
STARTED = facts.RunRegistered("flow", mode="durable")
AS_CHILD = facts.RunRegistered("flow", mode="durable", parent_run=CHILD)
SLEEPING = facts.RunPaused("timer", wake_ms=50)
FOR_PAID = facts.RunPaused("message", wake_ms=50, awaits=(wait_mark("message", "paid"),))
FOR_CHILD = facts.RunPaused("child", awaits=(wait_mark("child", CHILD),))
PAID = facts.MessageSent("paid")
APPROVED = facts.ApprovalDecided(STEP, "id", True)
SPAWNED = facts.ChildSpawned(STEP, CHILD)


@pytest.mark.parametrize(
    ("history", "from_ms"),
    [
        ([STARTED], 0),
        ([facts.RunRegistered("loop")], None),
        ([facts.RunRegistered("flow", mode="durable", queued=True, start_ms=9)], 9),
        ([STARTED, facts.RunPaused("approval")], None),
        ([STARTED, facts.RunPaused("approval"), APPROVED], 0),
        ([STARTED, APPROVED, facts.RunResumed(), facts.RunPaused("approval")], None),
        ([STARTED, SLEEPING], 50),
        ([STARTED, SLEEPING, PAID], 50),
        ([STARTED, SLEEPING, facts.CancelRequested()], 0),
        ([STARTED, SLEEPING, facts.Erased()], None),
        ([STARTED, FOR_PAID, PAID], 0),
        ([STARTED, FOR_PAID, facts.MessageSent("shipped")], 50),
        ([STARTED, PAID, FOR_PAID], 0),
        ([STARTED, FOR_CHILD], None),
        ([STARTED, FOR_CHILD, facts.ChildEnded(CHILD, "finished")], 0),
        ([STARTED, facts.RunEnded("failed")], None),
        ([STARTED, facts.RunEnded("failed"), facts.RunRetried()], 0),
        ([STARTED, SPAWNED, facts.RunEnded("finished")], None),
        ([STARTED, SPAWNED, facts.RunEnded("cancelled")], 0),
        ([AS_CHILD, facts.RunEnded("finished")], 0),
        ([AS_CHILD, facts.RunEnded("finished"), facts.EndAnnounced()], None),
    ],
)
def test_when_a_run_can_go_on(history, from_ms):
    entries = [facts.Entry(seq, "c" * 32, fact) for seq, fact in enumerate(history, 1)]
    assert goes_on_at_ms(readiness(entries)) == from_ms
