"""What one append does: find the run's end, check the conditions, change the index, add rows."""

from collections.abc import Sequence
from functools import partial
from typing import cast

from msgspec import Struct

from kortecx.errors import Conflict, Corrupt, Gone, LeaseLost
from kortecx.facts import CHAIN_START, RunRegistered
from kortecx.storage.engine import content, index, restores, totals
from kortecx.storage.engine.batch import Batch, Tip
from kortecx.storage.engine.database import (
    Changes,
    Database,
    Reader,
    Transaction,
    bounded,
    escape,
    marks,
)
from kortecx.storage.engine.leases import no_such_run
from kortecx.storage.protocols import Appended, Unless

# The next seq comes after both: the newest fact, and what was pruned or may have been lost.
_JOURNAL_END = """coalesce((SELECT max(seq) FROM facts), 0),
    (SELECT max(value) FROM journal_meta WHERE name IN ('seq_floor', 'pruned_through'))"""
_RUN_END = """SELECT r.run, CASE WHEN r.owner IS NOT NULL THEN r.epoch END,
    f.seq, f.idx + 1, f.head, {journal_end}, {state}
    FROM runs r LEFT JOIN facts f ON f.seq = (SELECT max(seq) FROM facts WHERE run = r.run)
    WHERE r.run_id = ? """
_WITH_STATE = _RUN_END.format(journal_end=_JOURNAL_END, state=", ".join(index.STATE_COLUMNS))
# Each column costs every step about a microsecond, and plain facts depend on only this one.
_FOR_PLAIN_FACTS = _RUN_END.format(journal_end=_JOURNAL_END, state="staged_effects")
# An owner that has outlived a failover gets this far only if the store has all that it wrote. So
# nothing of its run was lost, and there is no need to hold that.
_LET_GO = f"""UPDATE runs SET owner = NULL, parked = coalesce(nullif(parked, {restores.HOLD}), 0)
    WHERE run_id = ? AND epoch = ?"""


class RunEnd(Struct, gc=False):
    """All that the next append to a run has to know about it."""

    run: int
    seq: int
    """Of its last fact."""
    count: int
    head: bytes
    state: index.State


class Appender:
    """The steps of an append. `write` takes them all in one transaction."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._locked_with_state = _WITH_STATE + db.words["for_update"]
        self._locked_for_plain_facts = _FOR_PLAIN_FACTS + db.words["for_update"]

    def write(self, tx: Transaction, batch: Batch) -> Appended:
        """Add the batch, in an exclusive transaction. A repeat finds it there and adds nothing."""
        if batch.attempt is not None and (seq := _landed(tx, batch, batch.attempt)):
            return Appended(seq, batch.attempt.count)
        if batch.registered is None:
            sql = self._locked_for_plain_facts if batch.plain else self._locked_with_state
            end, newest, floor = self._admit(tx, batch, sql)
        else:
            end = None
            [(newest, floor)] = tx.query(f"SELECT {_JOURNAL_END}")
        if floor > newest:
            floor = restores.skip_again_if_unused(tx) or floor
        first = (newest if newest > floor else floor) + 1
        seqs = range(first, first + len(batch.facts))
        tx.reserve(seqs[-1])
        self.change_index(tx, batch, end, seqs)
        if end is None:
            appended = _add_rows(tx, batch, first, seqs, 0, CHAIN_START)
        else:
            appended = _add_rows(tx, batch, end.run, seqs, end.count, end.head)
        if totals.is_due(newest, appended.seq):
            totals.roll_up(tx)
        return appended

    def admit(self, batch: Batch) -> RunEnd:
        """Where the batch's run ends now. Raises if the batch may not be added there.

        This takes no lock, so the caller must make sure that the run still ends there.
        """
        return self._admit(self._db, batch, _WITH_STATE)[0]

    def _admit(self, tx: Reader, batch: Batch, sql: str) -> tuple[RunEnd, int, int]:
        """The run's end, and the two numbers of `_JOURNAL_END`, which come in the same query."""
        run_id = batch.run_id
        rows = tx.query(sql, (escape(run_id),))
        if not rows:
            raise no_such_run(self._db, run_id)
        run, owners_epoch, seq, count, head, newest, floor, *columns = rows[0]
        if batch.lease is not None and batch.lease.epoch != owners_epoch:
            raise LeaseLost(
                f"This process no longer owns run {run_id}: its lease ended or was taken over."
            )
        if head is None:
            raise Corrupt(f"Run {run_id} in the store at {self._db.location} has lost its facts.")
        if batch.follows and batch.follows.head != head and not _find(tx, run_id, batch.follows):
            raise LeaseLost(
                f"The database crashed and lost the latest unflushed facts of run {run_id}; "
                "resume the run."
            )
        if batch.unless is not None and batch.unless.seq < seq:
            _check_unless(tx, run, run_id, batch.unless)
        if len(columns) == 1:
            state = index.State(staged_effects=columns[0])
        else:
            state = index.State(*columns)
        return RunEnd(run, seq, count, head, state), newest, floor

    def change_index(
        self, tx: Changes, batch: Batch, end: RunEnd | None, seqs: Sequence[int]
    ) -> index.State:
        """Make every change but the rows of facts and content, and return the run's new state.

        `end` is None for the batch that creates its run.
        """
        lease = batch.lease
        if end is not None:
            run = end.run
            if batch.plain and not (end.state.staged_effects or batch.park):
                return end.state
            state = index.apply(tx, run, end.state, seqs, batch.facts)
        else:
            run = seqs[0]
            state = self._register(tx, batch.run_id, run, cast(RunRegistered, batch.registered))
            state = index.apply(tx, run, state, seqs[1:], batch.facts[1:])
            if batch.grant is not None:
                lease = batch.grant.take_new(tx, batch.run_id)
        if lease is not None and batch.lets_go:
            tx.execute(_LET_GO, (lease.run_id, lease.epoch))
        if batch.park:
            tx.execute("UPDATE runs SET parked = 1 WHERE run = ?", (run,))
        return state

    def _register(self, tx: Changes, run_id: str, run: int, fact: RunRegistered) -> index.State:
        if tx.query("SELECT 1 FROM runs WHERE run_id = ?", (run_id,)):
            raise Conflict(f"The store at {self._db.location} already has a run {run_id}.")
        return index.register(tx, run, run_id, fact)


def _add_rows(
    tx: Transaction, batch: Batch, run: int, seqs: Sequence[int], count: int, head: bytes
) -> Appended:
    """Store the batch's content and facts, in a run that has `count` facts ending in `head`."""
    if batch.streamed:
        cut = partial(content.RecentTrees().cut, batch.run_id)  # It may be every turn of a chat.
        for blob in batch.streamed:
            content.put(tx, (content.Value.checked(blob, cut),), run)
    if batch.needs:
        _hold_needs(tx, run, batch)
    if batch.values:
        content.put(tx, batch.values, run)
    heads = batch.heads(count, head)
    size = len(heads)
    places = range(count, count + size)
    tx.many(
        "INSERT INTO facts VALUES (?, ?, ?, ?, ?, ?)",
        zip(seqs, [run] * size, places, batch.kinds, batch.data, heads, strict=True),
    )
    batch.attempt = Tip(count + size, heads[-1])
    return Appended(seqs[-1], count + size)


def _landed(tx: Transaction, batch: Batch, attempt: Tip) -> int | None:
    """The last seq of an earlier try at this batch, if it committed."""
    # Two processes may create the same run from the same bytes, and only one of them owns it.
    if batch.grant is not None and not batch.grant.holds(tx, [batch.run_id]):
        return None
    return _find(tx, batch.run_id, attempt)


def _find(tx: Reader, run_id: str, tip: Tip) -> int | None:
    """The seq at which the run's chain reached `tip`, if it did."""
    rows = tx.query(
        """SELECT seq FROM facts WHERE run = (SELECT run FROM runs WHERE run_id = ?)
        AND idx = ? AND head = ? ORDER BY seq DESC LIMIT 1""",
        (run_id, tip.count - 1, tip.head),
    )
    return rows[0][0] if rows else None


def _check_unless(tx: Reader, run: int, run_id: str, unless: Unless) -> None:
    kinds = [escape(kind) for kind in unless.kinds or ()]
    among = "" if unless.kinds is None else f"AND kind IN ({marks(kinds)})"
    for seq, kind in tx.query(
        f"SELECT seq, kind FROM facts WHERE run = ? AND seq > ? {among} ORDER BY seq LIMIT 1",
        (run, bounded(unless.seq), *kinds),
    ):
        raise Conflict(f"Run {run_id} has changed ({kind} at seq {seq}); read it again.")


def _hold_needs(tx: Transaction, run: int, batch: Batch) -> None:
    rows = tx.query_in("SELECT ref FROM contents WHERE ref IN (*)", batch.needs)
    missing = set(batch.needs).difference(ref for (ref,) in rows)
    if missing and not batch.erases:
        raise Gone(
            f"Run {batch.run_id} points to content {min(missing).hex()}, which is not in the "
            "store: it was erased, pruned or never added."
        )
    tx.many(content.HOLD, [(ref, run) for (ref,) in rows])
