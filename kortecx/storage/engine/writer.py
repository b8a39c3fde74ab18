"""What one append does inside its transaction."""

from collections.abc import Sequence

from kortecx import facts
from kortecx.errors import Conflict, Corrupt, Gone, LeaseLost
from kortecx.facts import CHAIN_START
from kortecx.storage.engine import content, index, totals
from kortecx.storage.engine.batch import Batch, Tip
from kortecx.storage.engine.database import Database, Transaction, bounded, escape, marks
from kortecx.storage.engine.leases import RELEASE, no_such_run
from kortecx.storage.protocols import Appended, Lease, Unless

_LAST_SEQ = """coalesce((SELECT max(seq) FROM facts), 0),
    (SELECT max(value) FROM journal_meta WHERE name IN ('seq_floor', 'pruned_through'))"""
_TIP = f"""SELECT r.run, r.epoch, r.owner, r.has_effects, f.idx + 1, f.head, {_LAST_SEQ}
    FROM runs r LEFT JOIN facts f ON f.seq = (SELECT max(seq) FROM facts WHERE run = r.run)
    WHERE r.run_id = ? """
_LETS_GO = frozenset({facts.RunPaused, facts.RunInterrupted, facts.RunEnded})


class Appender:
    """Call these in an exclusive transaction. `seqs` is for facts that keep those they had."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._tip = _TIP + db.words["for_update"]

    def write(self, tx: Transaction, batch: Batch, seqs: Sequence[int] | None = None) -> Appended:
        if batch.attempt is not None and (seq := _landed(tx, batch, batch.attempt)):
            return Appended(seq, batch.attempt.count)
        if registered := batch.registered:
            return self._create(tx, batch, registered, seqs)
        return self._append(tx, batch, seqs)

    def _create(
        self,
        tx: Transaction,
        batch: Batch,
        registered: facts.RunRegistered,
        seqs: Sequence[int] | None,
    ) -> Appended:
        [(taken, *ends)] = tx.query(
            f"SELECT (SELECT run FROM runs WHERE run_id = ?), {_LAST_SEQ}", (batch.run_id,)
        )
        if taken is not None:
            raise Conflict(f"The store at {self._db.location} already has a run {batch.run_id}.")
        last = max(ends)
        seqs = seqs or range(last + 1, last + 1 + len(batch.facts))
        tx.reserve(seqs[-1])
        index.register(tx, seqs[0], batch.run_id, registered)
        index.update(tx, seqs[0], seqs[1:], batch.facts[1:], has_effects=False)
        if batch.grant is not None:
            _let_go_if_done(tx, batch, batch.grant.take(tx, batch.run_id))
        return self._insert(tx, batch, seqs[0], seqs, ends[0], 0, CHAIN_START)

    def _append(self, tx: Transaction, batch: Batch, seqs: Sequence[int] | None) -> Appended:
        run_id, lease = batch.run_id, batch.lease
        rows = tx.query(self._tip, (escape(run_id),))
        if not rows:
            raise no_such_run(self._db, run_id)
        run, epoch, owner, has_effects, count, head, newest, floor = rows[0]
        if lease is not None and (lease.epoch != epoch or owner is None):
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
        if batch.unless is not None:
            _check_unless(tx, run, run_id, batch.unless)
        last = newest if newest > floor else floor
        seqs = seqs or range(last + 1, last + 1 + len(batch.facts))
        tx.reserve(seqs[-1])
        if has_effects or not batch.plain:
            index.update(tx, run, seqs, batch.facts, has_effects)
            if lease is not None:
                _let_go_if_done(tx, batch, lease)
        return self._insert(tx, batch, run, seqs, newest, count, head)

    def _insert(
        self,
        tx: Transaction,
        batch: Batch,
        run: int,
        seqs: Sequence[int],
        newest: int,
        count: int,
        head: bytes,
    ) -> Appended:
        if batch.park:
            tx.execute("UPDATE runs SET parked = 1 WHERE run = ?", (run,))
        for blob in batch.streamed:
            content.put(tx, (content.Value.checked(blob),), run)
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
        if totals.is_due(newest, seqs[-1]):
            totals.roll_up(tx)
        batch.attempt = Tip(count + size, heads[-1])
        return Appended(seqs[-1], count + size)


def _let_go_if_done(tx: Transaction, batch: Batch, lease: Lease) -> None:
    if not _LETS_GO.isdisjoint(map(type, batch.facts)):
        tx.execute(RELEASE, (lease.run_id, lease.epoch))


def _landed(tx: Transaction, batch: Batch, attempt: Tip) -> int | None:
    """The last seq of an earlier try at this batch, if it committed."""
    # Two processes may create the same run from the same bytes, and only one of them owns it.
    if batch.grant is not None and not batch.grant.holds(tx, [batch.run_id]):
        return None
    return _find(tx, batch.run_id, attempt)


def _find(tx: Transaction, run_id: str, tip: Tip) -> int | None:
    """The seq at which the run's chain reached `tip`, if it did."""
    rows = tx.query(
        """SELECT seq FROM facts WHERE run = (SELECT run FROM runs WHERE run_id = ?)
        AND idx = ? AND head = ? ORDER BY seq DESC LIMIT 1""",
        (run_id, tip.count - 1, tip.head),
    )
    return rows[0][0] if rows else None


def _check_unless(tx: Transaction, run: int, run_id: str, unless: Unless) -> None:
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
