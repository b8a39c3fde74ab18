"""Noticing that a store has been restored from a dump.

The original went on after the dump was taken, so any run that had not ended may since have fired
its effects. Those runs are parked, as in a backup of our own.

One row holds a number made of its table's id and the id of the transaction that wrote it. A restore
writes the row again in another table and transaction, so the number no longer fits. Vacuuming and
physical replication keep both ids.
"""

import logging

from kortecx.storage.engine import Transaction
from kortecx.storage.engine.leases import park_unended

_log = logging.getLogger("kortecx")

_MARK = """INSERT INTO journal_meta VALUES
    ('home', CAST(CAST('journal_meta' AS regclass) AS bigint) + mod(txid_current(), 4294967296))
    ON CONFLICT (name) DO UPDATE SET value = excluded.value"""

_HAS_MOVED = """SELECT 1 FROM journal_meta WHERE name = 'home'
    AND value <> CAST(tableoid AS bigint) + CAST(CAST(xmin AS text) AS bigint)"""


def mark_home(tx: Transaction) -> None:
    tx.execute(_MARK)


def was_restored(tx: Transaction) -> bool:
    return bool(tx.query(_HAS_MOVED))


def hold_runs_back(tx: Transaction) -> None:
    """In the exclusive transaction, so that of several processes only the first does it."""
    if not was_restored(tx):
        return
    mark_home(tx)
    if parked := park_unended(tx):
        _log.warning(
            "This store was restored from a dump, so no worker will take its unended runs (%d). "
            "Check what each has done since the dump, then resume or cancel it.",
            parked,
        )
