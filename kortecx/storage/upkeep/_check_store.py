"""The checks that belong to no one run: every content byte, the totals and the file itself."""

from collections.abc import Callable, Collection
from functools import partial

import msgspec

from kortecx.errors import Corrupt
from kortecx.facts import clean_name
from kortecx.storage.engine import chunks, content
from kortecx.storage.engine.database import Database, Reader, Transaction, escape
from kortecx.storage.upkeep._findings import Problems
from kortecx.storage.upkeep._pages import pages
from kortecx.storage.upkeep._reports import Problem

_CHUNKS_PER_PAGE = 250
_ORPHANS = {
    "An upload has lost its content.": "uploads u WHERE NOT EXISTS "
    "(SELECT 1 FROM contents c WHERE c.ref = u.ref)",
    "A run holds content that is not there.": "holds h JOIN runs USING (run) WHERE NOT EXISTS "
    "(SELECT 1 FROM contents c WHERE c.ref = h.ref)",
}


def damaged_values(tx: Reader, refs: Collection[bytes]) -> set[bytes]:
    """Large values are put together one at a time, so that only one is ever in memory."""
    damaged: set[bytes] = set()
    sql = "SELECT ref, size, root IS NULL FROM contents WHERE ref IN (*)"
    rows = tx.query_in(sql, refs)
    sizes = {ref: size for ref, size, _ in rows}
    groups = [[ref for ref, _, inline in rows if inline]]
    groups += [[ref] for ref, _, inline in rows if not inline]
    while groups:
        group = groups.pop()
        try:
            found = content.load(tx, group, "")
            damaged.update(ref for ref in group if len(found[ref.hex()]) != sizes[ref])
        except (Corrupt, TypeError, AttributeError):  # SQLite lets any column hold any type.
            if len(group) == 1:
                damaged.update(group)
            else:
                groups += [[ref] for ref in group]
    return damaged


def check_values(db: Database, progress: Callable[[str, int], None]) -> tuple[int, set[bytes]]:
    """How many values there are, and those that do not match their hash."""
    count, damaged = 0, set()
    for rows in pages(db, "contents", ("ref",)):
        refs = [ref for (ref,) in rows]
        count += len(refs)
        damaged |= db.read(partial(damaged_values, refs=refs))
        progress("values", count)
    return count, damaged


def check_chunks(db: Database, problems: Problems) -> None:
    """Even one that no value uses: a writer would take it for the chunk that its id names."""
    for rows in pages(db, "chunks", ("id",), ("level", "data"), size=_CHUNKS_PER_PAGE):
        for id, level, data in rows:
            if (
                not (level in range(256) and type(data) is bytes)
                or chunks.node_id(level, data) != id
            ):
                problems.add(Problem("content", f"Chunk {show(id)} does not match its hash."))


def check_tables(tx: Transaction) -> list[Problem]:
    problems = [
        Problem("content", message)
        for message, source in _ORPHANS.items()
        if tx.query(f"SELECT 1 FROM {source} LIMIT 1")
    ]
    tags_of_run = "(SELECT tags FROM runs r WHERE r.run = t.run)"
    for rows in pages(tx, "run_tags t", ("tag", "run"), (tags_of_run,)):
        if any(tag not in _tags(listed) for tag, _, listed in rows):
            problems.append(Problem("index", "The index of tags lists a tag that a run lacks."))
            break
    return problems + _check_totals(tx)


def _tags(listed: str | None) -> list[str]:
    try:
        return [escape(tag) for tag in msgspec.json.decode(listed or "[]", type=list[str])]
    except (msgspec.DecodeError, TypeError):
        return []


def _check_totals(tx: Transaction) -> list[Problem]:
    """Totals outlive a prune, so after one they can only be checked from below."""
    meta: dict[str, int] = dict(tx.query("SELECT name, value FROM journal_meta"))
    sql = "SELECT kind, count(*) FROM facts WHERE seq <= ? GROUP BY kind"
    present: dict[str, int] = dict(tx.query(sql, (meta.get("totals_seq", 0),)))
    sql = "SELECT kind, CAST(coalesce(sum(count), 0) AS BIGINT) FROM totals GROUP BY kind"
    counted: dict[str, int] = dict(tx.query(sql))
    for kind in sorted(present.keys() | counted.keys(), key=str):
        here, ever = present.get(kind, 0), counted.get(kind, 0)
        if ever < here or (ever > here and not meta.get("pruned_through")):
            message = f"The totals count {ever:,} facts of kind {kind!r:.40}; there are {here:,}."
            return [Problem("index", message)]
    return []


def check_file(db: Database, problems: Problems, sound: Reader) -> None:
    """`sound` is a new database, which has the tables that `db` should have."""
    for (finding,) in db.query("PRAGMA integrity_check(10)"):
        if finding != "ok":
            problems.add(Problem("database", f"SQLite reports: {clean_name(finding)}."))
    columns = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
    for table, column in set(sound.query(columns)).difference(db.query(columns)):
        problems.add(Problem("database", f"The table {table} has lost its column {column}."))


def show(ref: object) -> str:
    return ref.hex() if isinstance(ref, bytes) else f"{ref!r:.80}"
