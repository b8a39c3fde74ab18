"""What a store does on finding that it has gone back in time, as after a restore or a failover.

The original went on, and nothing here says how far. That has two consequences:

- Any run that had not ended may since have fired its effects. It is *held*: parked, so that no
  worker takes it, until a person resumes or releases it.
- Readers may have cursors from the part that is lost. So seq skips ahead, past any that the
  original can have reached, and a cursor in the stretch that was skipped is refused.
"""

import time

from kortecx.errors import Conflict
from kortecx.storage.engine.database import Database, Reader, Transaction, escape
from kortecx.storage.engine.schema import HEAD, HELD

HOLD = 2
"""The value of `runs.parked` for a held run. Any other reason for parking is 1."""

ADVICE = "Check what each has done since, then resume or cancel it, or use kx runs release."

_SKIPPED = "skipped after "
"""With a seq, the name of a row of `journal_meta`, whose value is the last seq that was skipped."""
_SKIP_MIN = 10**9


def go_on_after_restore(tx: Transaction) -> int:
    """Call this in an exclusive transaction. Returns how many runs have not ended."""
    _skip_ahead(tx)
    # A schedule then begins anew, and does not fire a slot that the original may have fired.
    tx.execute("DELETE FROM schedules")
    unended = "mode = 'durable' AND ended_seq IS NULL"
    tx.execute(f"UPDATE runs SET parked = {HOLD} WHERE {unended} AND parked = 0")
    return int(tx.query(f"SELECT count(*) FROM runs WHERE {unended}")[0][0])


def _skip_ahead(tx: Transaction) -> int:
    """To the time in microseconds, which is also past what an earlier restore has led to."""
    [(head, floor)] = tx.query(f"SELECT {HEAD}, value FROM journal_meta WHERE name = 'seq_floor'")
    floor = int(max(head + _SKIP_MIN, floor, time.time_ns() // 1000))
    tx.execute("UPDATE journal_meta SET value = ? WHERE name = 'seq_floor'", (floor,))
    _note_skip(tx, head, floor)
    return floor


def _note_skip(tx: Transaction, after: int, through: int) -> None:
    tx.execute(
        "INSERT INTO journal_meta VALUES (?, ?) "
        "ON CONFLICT (name) DO UPDATE SET value = excluded.value",
        (f"{_SKIPPED}{after}", through),
    )


def _skips(db: Reader) -> dict[int, int]:
    sql = "SELECT name, value FROM journal_meta WHERE name LIKE ?"
    rows = db.query(sql, (f"{_SKIPPED}%",))
    return {int(name.removeprefix(_SKIPPED)): through for name, through in rows}


def skip_again_if_unused(tx: Transaction) -> int:
    """One backup may be restored many times, and each needs seqs of its own.

    Returns the new floor, or 0 if the store has had a fact since it last skipped.
    """
    [(head,)] = tx.query(f"SELECT {HEAD}")
    return _skip_ahead(tx) if head in _skips(tx) else 0


def copy_skips(source: Reader, tx: Transaction) -> None:
    """Make a copy refuse the cursors that its source does."""
    for after, through in _skips(source).items():
        _note_skip(tx, after, through)
    skip_again_if_unused(tx)


def check_cursor(db: Reader, seq: int) -> None:
    """Raise `Conflict` for a cursor from a part of the journal that a restore has lost."""
    for after, through in _skips(db).items():
        # `through` itself is how a reader asks to begin with the first fact that followed.
        if after < seq < through:
            raise Conflict(
                f"Seq {seq} is not in this journal: a restore or a failover lost the facts after "
                f"seq {after}. Go on from seq {after}, or read it again from 0."
            )


def may_be_a_skip(seq: int, later_seq: int) -> bool:
    """Whether the two are further apart than a journal grows while a reader looks away."""
    return later_seq - seq > _SKIP_MIN // 2


def held_runs(db: Reader) -> list[str]:
    """Their ids, oldest first."""
    sql = f"""SELECT run_id FROM runs
        WHERE status IN ('running', 'paused') AND parked = {HOLD} ORDER BY run"""
    return [run_id for (run_id,) in db.query(sql)]


def release(tx: Transaction) -> list[str]:
    """Let workers take the held runs again. Returns their ids."""
    run_ids = held_runs(tx)
    tx.execute(f"UPDATE runs SET parked = 0 WHERE parked = {HOLD}")
    return run_ids


def refuse_if_held(db: Database, run_id: str) -> None:
    """For a request that would resume a run without a person having asked for that."""
    is_free = f"SELECT 1 FROM runs r WHERE run_id = ? AND ended_seq IS NULL AND NOT {HELD}"
    params = (escape(run_id),)
    if not db.query(is_free, params):
        return
    # Only a connection that may write notices a failover, and so far this process may have had
    # none: a standby's connections outlive its promotion. Becoming an owner makes one.
    db.owner()
    if db.query(f"{is_free} AND parked = {HOLD}", params):
        raise Conflict(
            f"Run {run_id[:8]} had not ended when the store was restored or failed over, and may "
            f"since have fired effects. Check that, then use kx runs resume {run_id[:8]}."
        )
