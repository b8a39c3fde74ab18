"""One owner per run."""

import os
from collections.abc import Collection
from random import SystemRandom

from kortecx.errors import InvalidInput, NotFound, RunHeld
from kortecx.storage.engine.clock_steps import ClockSteps
from kortecx.storage.engine.database import Changes, Database, Transaction, bounded, escape
from kortecx.storage.engine.schema import HELD
from kortecx.storage.protocols import Lease

LEASE_S_MAX = 365 * 24 * 3600

RELEASE = "UPDATE runs SET owner = NULL WHERE run_id = ? AND epoch = ?"
_TAKE = """UPDATE runs SET epoch = epoch + 1, owner = ?, owner_name = ?, ticket = ?, parked = 0,
    expires_ms = now_ms() + ? WHERE run_id = ?"""
_CLAIMABLE = "claimable = 1 AND parked = 0"
_FREE = f"{_CLAIMABLE} AND NOT {HELD}"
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

    def take(self, tx: Transaction, run_id: str) -> Lease:
        """Become the run's owner, whoever was."""
        [(epoch,)] = tx.query(f"{_TAKE} RETURNING epoch", self._taking(run_id))
        return Lease(run_id, epoch)

    def take_new(self, tx: Changes, run_id: str) -> Lease:
        """Become the first owner of a run that is being created."""
        tx.execute(_TAKE, self._taking(run_id))
        return Lease(run_id, 1)

    def _taking(self, run_id: str) -> tuple[object, ...]:
        return (self.owner, f"pid {os.getpid()}", self.ticket, self.lease_ms, run_id)

    def holds(self, tx: Transaction, run_ids: Collection[str]) -> bool:
        """Whether this request was the last to take any of these runs."""
        sql = "SELECT 1 FROM runs WHERE ticket = ? AND run_id IN (*)"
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
        return _OWNER_IS_ALIVE if self._clock.stepped_within(lease_s / 2) else HELD

    def acquire(self, run_id: str, lease_s: float) -> Lease:
        grant = Grant(self._db, lease_s)
        sql = (
            f"SELECT {self._held(lease_s)}, owner_name, ticket, epoch FROM runs r WHERE run_id = ? "
        )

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
        is_free = f"{_CLAIMABLE} AND NOT {self._held(lease_s)}"
        grant, most = Grant(self._db, lease_s), bounded(limit)
        # A query for each name walks that name's index in order, however long the queue is.
        free = f"""SELECT run, run_id FROM runs r WHERE name = ? AND {is_free}
            ORDER BY run LIMIT ? {self._db.words["skip_locked"]}"""
        taken: list[Lease] = []

        def take(tx: Transaction) -> list[Lease]:
            if not grant.holds(tx, [lease.run_id for lease in taken]):
                rows = sorted(row for name in waiting for row in tx.query(free, (name, most)))
                taken[:] = [grant.take(tx, run_id) for _, run_id in rows[:most]]
            return taken

        return self._db.write(take, exclusive=False)

    def _with_free_runs(self, names: Collection[str]) -> list[str]:
        if not names:
            return []
        sql = f"""WITH wanted (name) AS (VALUES {", ".join(["(?)"] * len(names))})
            SELECT DISTINCT name FROM wanted WHERE (SELECT run FROM runs r
                WHERE r.name = wanted.name AND {_FREE} ORDER BY run LIMIT 1) IS NOT NULL"""
        return [name for (name,) in self._db.query(sql, [escape(name) for name in names])]

    def renew(self, leases: Collection[Lease], lease_s: float) -> dict[str, int]:
        if not leases:
            return {}
        lease_ms, owner = _milliseconds(lease_s), self._db.owner()
        sql = """UPDATE runs SET expires_ms = now_ms() + ?, owner = ?
            WHERE run_id = ? AND epoch = ? AND owner IS NOT NULL RETURNING
            (SELECT idx + 1 FROM facts f WHERE f.run = runs.run ORDER BY seq DESC LIMIT 1)"""

        def extend(tx: Transaction) -> dict[str, int]:
            return {
                lease.run_id: count
                for lease in sorted(leases, key=lambda lease: lease.run_id)
                for (count,) in tx.query(sql, (lease_ms, owner, lease.run_id, lease.epoch))
            }

        return self._db.write(extend, flush=False, exclusive=False)

    def release(self, lease: Lease) -> None:
        params = (lease.run_id, lease.epoch)
        self._db.write(lambda tx: tx.execute(RELEASE, params), flush=False, exclusive=False)


def _milliseconds(lease_s: float) -> int:
    if not 0 < lease_s <= LEASE_S_MAX:
        raise InvalidInput(f"lease_s must be above 0 and at most a year, not {lease_s!r}.")
    return max(1, round(lease_s * 1000))
