"""The rows that must outlast the process: noticed as they change, and put back from records.

Facts are appended and never change. Of the other tables, those that follow from the facts are
worked out again by the engine's own rules, and caches are left to fill themselves.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

from msgspec import Struct

from kortecx.errors import InvalidInput
from kortecx.facts import RunRegistered, decode, derive_id, kind_of
from kortecx.storage.engine import index
from kortecx.storage.engine.database import INT_MAX, Transaction, escape, marks
from kortecx.storage.log._records import LoggedFact, LoggedRow

Key = tuple[Any, ...]

_BLOB_COLUMNS = frozenset({"ref", "root", "id"})


class Table(Struct, frozen=True):
    """A table whose rows are logged. Its columns, in this order, are part of the stored format."""

    name: str
    key: tuple[str, ...]
    columns: tuple[str, ...] = ()
    content: str | None = None
    """The column that is put as content, and so is in no record."""
    when: str = "1"
    """Which rows are logged, as a condition on `{row}`."""

    def content_name(self, key: Key) -> str:
        """A value goes by its hash, and so does a chunk of a large one."""
        return key[0].hex() if isinstance(key[0], bytes) else derive_id(self.name, *key)

    @property
    def where(self) -> str:
        return " AND ".join(f"{column} = ?" for column in self.key)


_RUNS = Table("runs", ("run",), ("parked", "owner", "owner_name"))
"""The rest of a run's row follows from its facts."""
_RATING = ("message_id", "rating", "run_id", "submitted_by", "at_ms", "run_known")
TABLES = {
    table.name: table
    for table in (
        _RUNS,
        Table("chunks", ("id",), ("level",), content="data"),
        Table("contents", ("ref",), ("size", "root"), content="data"),
        Table("holds", ("ref", "run")),
        Table("uploads", ("ref", "party"), ("at_ms",)),
        Table("subscriptions", ("name", "kind"), ("seq", "reader")),
        Table("schedules", ("name",), ("rule", "since_ms")),
        Table("journal_meta", ("name",), ("value",), when="{row}.name = 'removals'"),
        Table("feedback_meta", ("name",), ("value",), when="{row}.name = 'seq'"),
        Table("feedback_rows", ("seq",), _RATING, content="comment"),
    )
}


def triggers() -> Iterator[str]:
    """Statements after which the SQL function `touched` gets the table and key of each change."""
    template = (
        "CREATE TEMP TRIGGER {0}_{1} AFTER {2} ON {0} WHEN {3} BEGIN SELECT touched({4}); END"
    )
    events = {
        "added": ("INSERT", "NEW"),
        "gone": ("DELETE", "OLD"),
        "was": ("UPDATE", "OLD"),
        "is": ("UPDATE", "NEW"),
    }
    for table in TABLES.values():
        for label, (event, row) in events.items():
            when = table.when.format(row=row)
            if table is _RUNS:
                when = _run_is_touched(event)
            key = ", ".join([f"'{table.name}'", *(f"{row}.{column}" for column in table.key)])
            yield template.format(table.name, label, event, when, key)
    for event in ("UPDATE", "DELETE"):
        yield template.format("facts", event, event, "1", "'facts'")


def _run_is_touched(event: str) -> str:
    if event == "INSERT":
        return "NEW.parked OR NEW.owner IS NOT NULL"
    if event == "UPDATE":
        return "OLD.parked IS NOT NEW.parked OR OLD.owner IS NOT NEW.owner"
    return "0"


class Changes(Struct):
    """What a transaction did that must be logged."""

    facts: list[LoggedFact] = []
    rows: list[LoggedRow] = []
    content: dict[str, bytes] = {}
    dropped: list[str] = []
    owners: dict[int, int | None] = {}
    """By run, who now owns it."""


def changes_in(tx: Transaction, touched: dict[tuple[str, Key], None], since_seq: int) -> Changes:
    """Each touched row is read as it now is, since a statement may have been taken back."""
    changes = Changes(facts=_facts_after(tx, since_seq))
    for name, key in touched:
        if name not in TABLES:
            raise InvalidInput("A fact in a Log cannot be changed or removed.")
        table = TABLES[name]
        selected = ", ".join([*table.columns, table.content or "NULL"])
        found = tx.query(f"SELECT {selected} FROM {name} WHERE {table.where}", key)
        *values, content = found[0] if found else [None]
        if content is not None and content != "":
            data = content.encode() if isinstance(content, str) else bytes(content)
            changes.content[table.content_name(key)] = data
        elif table.content and not (found and content is None):
            changes.dropped.append(table.content_name(key))
        if table is _RUNS:
            changes.owners[key[0]] = values[1] if found else None
        has_content = table.content_name(key) in changes.content if table.content else False
        changes.rows.append(
            LoggedRow(name, _plain(key), _plain(values) if found else None, has_content)
        )
    return changes


def _facts_after(tx: Transaction, seq: int) -> list[LoggedFact]:
    sql = """SELECT seq, (SELECT run_id FROM runs r WHERE r.run = f.run), idx, data, head
        FROM facts f WHERE seq > ? ORDER BY seq"""
    try:
        return [
            LoggedFact(its_seq, run_id, place, data.decode(), head.hex())
            for its_seq, run_id, place, data, head in tx.query(sql, (seq,))
        ]
    except UnicodeDecodeError as error:
        raise InvalidInput("A fact that is not UTF-8 cannot be stored in a Log.") from error


def _plain(values: Sequence[Any]) -> list[Any]:
    return [value.hex() if isinstance(value, bytes) else value for value in values]


def _stored(columns: Sequence[str], values: Sequence[Any]) -> Key:
    return tuple(
        bytes.fromhex(value) if column in _BLOB_COLUMNS and value is not None else value
        for column, value in zip(columns, values, strict=True)
    )


def restore_facts(tx: Transaction, logged: Sequence[LoggedFact]) -> None:
    """Insert facts as they were, and give them to the code that keeps the indexes."""
    for run_id, group in groupby(logged, lambda each: each.run_id):
        batch = list(group)
        seqs = [each.seq for each in batch]
        data = [each.fact.encode() for each in batch]
        facts = [decode(each) for each in data]
        if isinstance(facts[0], RunRegistered):
            run = seqs[0]
            index.register(tx, run, run_id, facts[0])
            index.update(tx, run, seqs[1:], facts[1:], has_effects=False)
        else:
            sql = "SELECT run, staged_effects FROM runs WHERE run_id = ?"
            [(run, has_effects)] = tx.query(sql, (run_id,))
            index.update(tx, run, seqs, facts, has_effects)
        tx.many(
            "INSERT INTO facts VALUES (?, ?, ?, ?, ?, ?)",
            [
                (each.seq, run, each.index, escape(kind_of(fact)), stored, bytes.fromhex(each.head))
                for each, fact, stored in zip(batch, facts, data, strict=True)
            ],
        )


def restore_row(tx: Transaction, row: LoggedRow, get: Callable[[str], bytes | None]) -> str | None:
    """Make a row what the record says. Returns the name of its content, if it has any."""
    table = TABLES[row.table]
    key = _stored(table.key, row.key)
    if table is _RUNS:
        _restore_owner(tx, key[0], *(row.values or (0, None, None)))
        return None
    tx.execute(f"DELETE FROM {table.name} WHERE {table.where}", key)
    if row.values is None:
        return None
    columns = [*table.key, *table.columns]
    values: list[Any] = [*key, *_stored(table.columns, row.values)]
    name = table.content_name(key) if row.has_content else None
    if table.content:
        # Content that is missing has been erased by a later record, or else `verify` reports it.
        data = None if name is None else get(name) or b""
        columns.append(table.content)
        values.append(
            (data or b"").decode(errors="replace") if table.content == "comment" else data
        )
    insert = f"INSERT OR REPLACE INTO {table.name} ({', '.join(columns)}) VALUES ({marks(values)})"
    tx.execute(insert, values)
    return name


def _restore_owner(
    tx: Transaction, run: int, parked: int, owner: int | None, owner_name: str | None
) -> None:
    """A new epoch fences off the earlier owner. No renewal is logged, so no lease runs out."""
    tx.execute(
        """UPDATE runs SET epoch = epoch + (owner IS NOT ?), parked = ?, owner = ?, owner_name = ?,
        expires_ms = ? WHERE run = ?""",
        (owner, parked, owner, owner_name, INT_MAX, run),
    )
