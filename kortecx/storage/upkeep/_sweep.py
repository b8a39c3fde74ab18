"""Removes the content that nothing holds, safely beside live writers.

A writer checks for a value or a chunk, and takes its hold, in one exclusive transaction. So what is
found unheld in another exclusive transaction can go.
"""

from collections.abc import Collection, Sequence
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
    return removed + _sweep_chunks(db)


def sweep_values(db: Database, refs: Collection[bytes]) -> None:
    """Remove those of `refs` that nothing holds. Only a large one sets off a walk of the store."""
    sql = f"DELETE FROM contents WHERE {_UNHELD} AND ref IN (*) RETURNING root"
    if any(root for (root,) in db.write(lambda tx: tx.query_in(sql, refs))):
        _sweep_chunks(db)


def rewrite_tables(db: Database, tables: Sequence[str]) -> list[str]:
    """Leave no copy of deleted rows in `tables`. Returns those that the database left alone.

    PostgreSQL skips a table that the role does not own, and raises no error.
    """
    if db.dialect != "postgres":
        db.compact(tables)
        return []

    def file_of(table: str) -> list[Row]:
        return db.query(f"SELECT pg_relation_filenode('{table}')")

    before = {table: file_of(table) for table in tables}
    db.compact(tables)
    return [table for table in tables if file_of(table) == before[table]]


def _sweep_chunks(db: Database) -> int:
    # The long walk is done on a snapshot, which leaves only what is new to do under the lock.
    reachable = db.read(lambda tx: _mark(tx, set()))
    return db.write(lambda tx: _drop_chunks(tx, _mark(tx, set(reachable))))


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
