"""Slots under a throttle, shared by every process that has the store open.

Each attempt at a throttled step has a row. It counts as executing only while the lease under which
it was taken is alive, so a process that dies, freezes or pauses its run leaks nothing.
"""

from msgspec import Struct

from kortecx.errors import LeaseLost
from kortecx.storage.engine.clock import timed
from kortecx.storage.engine.database import Database, Reader, Transaction, escape
from kortecx.storage.engine.leases import new_number
from kortecx.storage.engine.schema import HELD
from kortecx.storage.protocols import Lease

MINUTE_MS = 60_000

_IS_LIVE = f"""EXISTS (
    SELECT 1 FROM runs r WHERE r.run = slots.run AND r.epoch = slots.epoch AND {HELD})"""
_EXECUTING = f"SELECT count(*) FROM slots WHERE name = ? AND given_back = 0 AND {_IS_LIVE}"
_NTH_LATEST_START = f"""SELECT taken_ms FROM slots
    WHERE name = ? AND taken_ms > now_ms() - {MINUTE_MS} ORDER BY taken_ms DESC LIMIT 1 OFFSET ?"""
_FORGET = f"""DELETE FROM slots WHERE name = ? AND taken_ms <= now_ms() - {MINUTE_MS}
    AND (given_back = 1 OR NOT {_IS_LIVE})"""
_TAKE = """INSERT INTO slots SELECT ?, ?, run, epoch, {taken_ms}, 0 FROM runs
    WHERE run_id = ? AND epoch = ? AND owner IS NOT NULL"""


class Full(Struct, frozen=True):
    """There is no slot to be had."""

    until_ms: int | None
    """When the rate allows another start. None if it is for some step to end first."""


class SqlThrottles:
    """Takes and gives back slots."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def take(
        self,
        name: str,
        lease: Lease,
        *,
        concurrent: int | None,
        per_minute: int | None,
        is_start: bool = True,
    ) -> int | Full:
        """The number of a new slot. One that is no start does not count towards the rate."""
        db = self._db
        stored_name = escape(name)
        # Those who wait ask often, and should neither write nor hold up those who do.
        if full := self._full(db, stored_name, concurrent, per_minute):
            return full
        slot = new_number()
        insert = _TAKE.format(taken_ms="now_ms()" if is_start else "0")

        def take(tx: Transaction) -> int | Full:
            # Not an exclusive transaction, which would hold up every append for its round trips.
            tx.query(db.words["lock_name"], (stored_name,))
            if tx.query("SELECT 1 FROM slots WHERE slot = ?", (slot,)):
                return slot  # An earlier try got through.
            if full := self._full(tx, stored_name, concurrent, per_minute):
                return full
            tx.execute(timed(db, _FORGET), (stored_name,))
            if not tx.execute(timed(db, insert), (slot, stored_name, lease.run_id, lease.epoch)):
                raise LeaseLost(f"This process no longer owns run {lease.run_id}.")
            return slot

        return db.write(take, flush=False, exclusive=False)

    def give_back(self, slot: int) -> None:
        """The step has ended. Its start counts towards the rate for the rest of its minute."""
        sql = "UPDATE slots SET given_back = 1 WHERE slot = ?"
        self._db.write(lambda tx: tx.execute(sql, (slot,)), flush=False, exclusive=False)

    def _full(
        self, tx: Reader, name: str, concurrent: int | None, per_minute: int | None
    ) -> Full | None:
        if per_minute is not None:
            rows = tx.query(timed(self._db, _NTH_LATEST_START), (name, per_minute - 1))
            if rows:
                return Full(rows[0][0] + MINUTE_MS)
        if concurrent is not None:
            [(executing,)] = tx.query(timed(self._db, _EXECUTING), (name,))
            if executing >= concurrent:
                return Full(None)
        return None
