"""One owner per run."""

import os
from collections.abc import Collection
from random import SystemRandom

from kortecx.errors import InvalidInput, NotFound, RunHeld
from kortecx.storage.engine.clock import timed
from kortecx.storage.engine.clock_steps import ClockSteps
from kortecx.storage.engine.database import Changes, Database, Transaction, bounded, escape, marks
from kortecx.storage.engine.schema import HELD
from kortecx.storage.engine.turns import HAS_ITS_TURN
from kortecx.storage.protocols import Lease

LEASE_S_MAX = 365 * 24 * 3600

_RELEASE = "UPDATE runs SET owner = NULL WHERE run_id = ? AND epoch = ?"
_TAKE = """UPDATE runs SET epoch = epoch + 1, owner = ?, owner_name = ?, grant_ticket = ?,
    parked = 0, expires_ms = now_ms() + ? WHERE run_id = ?"""
# One statement for many leases, since the runs' appends wait for as long as their rows are locked.
# They are locked in the order of their ids, as appends lock them.
_RENEW = """UPDATE runs SET expires_ms = now_ms() + ?, owner = ?
    WHERE run_id IN ({each}) AND run IN (SELECT run FROM runs r WHERE run_id IN ({each})
        AND run_id || ' ' || epoch IN ({each}) AND owner IS NOT NULL ORDER BY run_id {for_update})
    RETURNING run_id,
        (SELECT idx + 1 FROM facts f WHERE f.run = runs.run ORDER BY seq DESC LIMIT 1)"""
_RENEWED_AT_ONCE = 200
# The two ways in which a run can be ready, each with the order of its index. The time is a subquery
# because PostgreSQL searches no index by a function whose value may change from row to row.
_READY = (
    ("claimable = 1 AND parked = 0", "run"),
    ("wake_ms <= (SELECT now_ms()) AND parked = 0", "wake_ms"),
)
_OWNER_IS_ALIVE = "(r.owner IS NOT NULL AND alive(r.owner))"


def new_number() -> int:
    """One that no other process draws, however the host has seeded `random`."""
    return SystemRandom().getrandbits(63)


def no_such_run(db: Database, run_id: str) -> NotFound:
    return NotFound(f"The store at {db.location} has no run {escape(run_id):.80}.")


class Grant:
    """One request for ownership. Its ticket tells a retry that the first try got through."""

    def __init__(self, db: Database, lease_s: float) -> None:
        self.lease_ms = _milliseconds(lease_s)
        self.owner = db.owner()
        self.ticket = new_number()
        self._take = timed(db, _TAKE)

    def take(self, tx: Transaction, run_id: str) -> Lease:
        """Become the run's owner, whoever was."""
        [(epoch,)] = tx.query(f"{self._take} RETURNING epoch", self._taking(run_id))
        return Lease(run_id, epoch)

    def take_new(self, tx: Changes, run_id: str) -> Lease:
        """Become the first owner of a run that is being created."""
        tx.execute(self._take, self._taking(run_id))
        return Lease(run_id, 1)

    def _taking(self, run_id: str) -> tuple[object, ...]:
        return (self.owner, f"pid {os.getpid()}", self.ticket, self.lease_ms, run_id)

    def holds(self, tx: Transaction, run_ids: Collection[str]) -> bool:
        """Whether this request was the last to take any of these runs."""
        sql = "SELECT 1 FROM runs WHERE grant_ticket = ? AND run_id IN (*)"
        return bool(tx.query_in(sql, run_ids, (self.ticket,)))


class SqlLeases:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._clock = ClockSteps(db)

    def _held(self, lease_s: float) -> str:
        """The condition under which the run `r` may not be taken.

        Just after a jump of the clock, an expired lease says nothing of its owner. Owners renew
        four times in a lease, so half of one is enough for all that are not frozen.
        """
        if self._db.clock is not None:  # It is meant to jump.
            return timed(self._db, HELD)
        return _OWNER_IS_ALIVE if self._clock.stepped_within(lease_s / 2) else HELD

    def acquire(self, run_id: str, lease_s: float) -> Lease:
        grant = Grant(self._db, lease_s)
        sql = f"""SELECT {self._held(lease_s)}, owner_name, grant_ticket, epoch
            FROM runs r WHERE run_id = ? """

        def take(tx: Transaction) -> Lease:
            rows = tx.query(sql + self._db.words["for_update"], (escape(run_id),))
            if not rows:
                raise no_such_run(self._db, run_id)
            held, owner_name, ticket, epoch = rows[0]
            if ticket == grant.ticket:
                return Lease(run_id, epoch)
            if held:
                raise RunHeld(
                    f"Run {run_id} is held by a live process ({owner_name}). "
                    f"Wait, or cancel it with kx runs cancel {run_id}."
                )
            return grant.take(tx, run_id)

        return self._db.write(take, exclusive=False)

    def claim(self, names: Collection[str], lease_s: float, limit: int) -> list[Lease]:
        # An idle worker asks often, and should neither write nor hold up those who do.
        waiting = self._with_free_runs(names)
        if not waiting:
            self._clock.start()
            return []
        is_free = self._is_free(self._held(lease_s))
        grant = Grant(self._db, lease_s)
        most = bounded(limit)
        # A query for each name walks that name's index in order, however long the queue is.
        queries = [
            f"""SELECT run, run_id FROM runs r WHERE name = ? AND {ready} AND {is_free}
            ORDER BY {order} LIMIT ? {self._db.words["skip_locked"]}"""
            for ready, order in _READY
        ]
        taken: list[Lease] = []

        def take(tx: Transaction) -> list[Lease]:
            if not grant.holds(tx, [lease.run_id for lease in taken]):
                rows = sorted(
                    row
                    for name in waiting
                    for sql in queries
                    for row in tx.query(timed(self._db, sql), (name, most))
                )
                taken[:] = [grant.take(tx, run_id) for _, run_id in rows[:most]]
            return taken

        return self._db.write(take, exclusive=False)

    def _is_free(self, held: str) -> str:
        """The condition under which a worker may take the run `r`, once it is ready."""
        free = f"NOT {held} AND {HAS_ITS_TURN}"
        if self._db.clock is None:
            return free
        # Moving a test's clock must not make a worker take away the runs that it is executing.
        return f"{free} AND (r.owner IS NULL OR r.owner != {self._db.owner():d})"

    def _with_free_runs(self, names: Collection[str]) -> list[str]:
        if not names:
            return []
        is_free = self._is_free(HELD)
        has_one = " OR ".join(
            f"""(SELECT run FROM runs r WHERE r.name = wanted.name AND {ready} AND {is_free}
            ORDER BY {order} LIMIT 1) IS NOT NULL"""
            for ready, order in _READY
        )
        sql = f"""WITH wanted (name) AS (VALUES {", ".join(["(?)"] * len(names))})
            SELECT DISTINCT name FROM wanted WHERE {has_one}"""
        rows = self._db.query(timed(self._db, sql), [escape(name) for name in names])
        return [name for (name,) in rows]

    def renew(self, leases: Collection[Lease], lease_s: float) -> dict[str, int]:
        if not leases:
            return {}
        lease_ms = _milliseconds(lease_s)
        owner = self._db.owner()
        ordered = sorted(leases, key=lambda lease: lease.run_id)

        def extend(tx: Transaction) -> dict[str, int]:
            counts: dict[str, int] = {}
            for start in range(0, len(ordered), _RENEWED_AT_ONCE):
                some = ordered[start : start + _RENEWED_AT_ONCE]
                run_ids = [lease.run_id for lease in some]
                names = [f"{lease.run_id} {lease.epoch}" for lease in some]
                sql = _RENEW.format(each=marks(some), **self._db.words)
                params = (lease_ms, owner, *run_ids, *run_ids, *names)
                counts.update(tx.query(timed(self._db, sql), params))
            return counts

        return self._db.write(extend, flush=False, exclusive=False)

    def release(self, lease: Lease) -> None:
        params = (lease.run_id, lease.epoch)
        self._db.write(lambda tx: tx.execute(_RELEASE, params), flush=False, exclusive=False)


def _milliseconds(lease_s: float) -> int:
    if not 0 < lease_s <= LEASE_S_MAX:
        raise InvalidInput(f"lease_s must be above 0 and at most a year, not {lease_s!r}.")
    return max(1, round(lease_s * 1000))
