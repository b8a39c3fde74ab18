"""Walks a table in the order of its key, a bounded number of rows at a time."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from kortecx.errors import Corrupt
from kortecx.facts import Fact, decode
from kortecx.storage.engine.database import Reader, Row, marks

PAGE_ROWS = 1000


def check_progress(ends: set[Row], end: Row) -> None:
    """A damaged index can lead back to a page that was read already, and so on for ever."""
    if end in ends:
        raise Corrupt("An index of the store is out of order; restore it from a backup.")
    ends.add(end)


def pages(
    db: Reader,
    table: str,
    key: Sequence[str],
    more: Sequence[str] = (),
    *,
    where: str = "1 = 1",
    size: int = PAGE_ROWS,
) -> Iterator[list[Row]]:
    """Each row holds the `key` columns, then the `more`. No cursor stays open between pages."""
    order = ", ".join(key)
    select = f"SELECT {', '.join([*key, *more])} FROM {table} WHERE {where}"
    rows = db.query(f"{select} ORDER BY {order} LIMIT {size}")
    ends: set[Row] = set()
    while rows:
        check_progress(ends, rows[-1][: len(key)])
        yield rows
        if len(rows) < size:
            return
        after = f"AND ({order}) > ({marks(key)})"
        rows = db.query(f"{select} {after} ORDER BY {order} LIMIT {size}", rows[-1][: len(key)])


def facts_of_run(db: Reader, number: int) -> Iterator[Fact]:
    """Those of a run's facts that can be read, in order. Damage must stop no erasure."""
    for rows in pages(db, "facts", ("seq",), ("data",), where=f"run = {number:d}"):
        for _, data in rows:
            with suppress(Corrupt):
                yield decode(data)
