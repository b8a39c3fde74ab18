"""Removes the content that nothing holds, safely beside live writers.

A writer checks for a value or a chunk, and takes its hold, in one exclusive transaction. So what is
found unheld in another exclusive transaction can go.
"""

from functools import partial

from kortecx.storage.engine import chunks
from kortecx.storage.engine.database import Database, Reader, Row, Transaction
from kortecx.storage.upkeep._pages import pages

CONTENT_TABLES = ("contents", "chunks")

_RUN_IS_GONE = "NOT EXISTS (SELECT 1 FROM runs r WHERE r.run = holds.run)"
_UNHELD = """NOT EXISTS (SELECT 1 FROM holds h WHERE h.ref = contents.ref)
    AND NOT EXISTS (SELECT 1 FROM uploads u WHERE u.ref = contents.ref)"""


def sweep(db: Database) -> int:
    """Returns how many rows went. It also finishes what an interrupted erase or prune left."""
    removed = 0
    for rows in pages(db, "holds", ("ref", "run"), where=_RUN_IS_GONE):
        removed += db.write(partial(_drop_holds, rows), flush=False)
    for rows in pages(db, "contents", ("ref",), where=_UNHELD):
        removed += db.write(partial(_drop_values, rows), flush=False)
    # The long walk is done on a snapshot, which leaves only what is new to do under the lock.
    reachable = db.read(lambda tx: _mark(tx, set()))
    return removed + db.write(lambda tx: _drop_chunks(tx, _mark(tx, set(reachable))))


def _drop_holds(rows: list[Row], tx: Transaction) -> int:
    tx.many("DELETE FROM holds WHERE ref = ? AND run = ?", rows)
    return len(rows)


def _drop_values(rows: list[Row], tx: Transaction) -> int:
    sql = f"DELETE FROM contents WHERE {_UNHELD} AND ref IN (*) RETURNING 1"
    return len(tx.query_in(sql, [ref for (ref,) in rows]))


def _mark(tx: Reader, seen: set[bytes]) -> set[bytes]:
    for rows in pages(tx, "contents", ("ref",), ("root",), where="root IS NOT NULL"):
        chunks.mark(tx, [root for _, root in rows], seen)
    return seen


def _drop_chunks(tx: Transaction, reachable: set[bytes]) -> int:
    """All in one transaction: a writer that finds a node relies on everything beneath it."""
    removed = 0
    for rows in pages(tx, "chunks", ("id",)):
        garbage = [id for (id,) in rows if id not in reachable]
        removed += len(tx.query_in("DELETE FROM chunks WHERE id IN (*) RETURNING 1", garbage))
    return removed
