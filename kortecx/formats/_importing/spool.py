"""A file's records, grouped by run, and the plans made from them: all on disk, not in memory."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any, overload

import msgspec

from kortecx.facts import Blob, Pointer
from kortecx.formats._planning import edits
from kortecx.formats._planning.plan import Item, Plan
from kortecx.formats._reading.source import Source

_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE runs (run TEXT, format TEXT, UNIQUE (run, format));
CREATE TABLE items (run TEXT, format TEXT, line INTEGER, data TEXT);
CREATE INDEX items_by_run ON items (run, format);
CREATE TABLE blobs (ref TEXT PRIMARY KEY, data BLOB, edit_of TEXT, depth INTEGER);
CREATE TABLE plans (plan BLOB);
"""
_KEEP = "INSERT OR IGNORE INTO blobs VALUES (?, ?, ?, ?)"
_EDITS_IN_A_ROW_MAX = 32
_RECENT_VALUES_MAX = 8
_RECENT_BYTES_MAX = 64 * 1024 * 1024


class Spool:
    def __init__(self, source: Source) -> None:
        self._source = source
        # With no name, SQLite makes a private file that is gone however the process ends.
        self._db = sqlite3.connect("")
        self._db.executescript(_SCHEMA)
        self._recent: dict[str, bytes] = {}
        """The values that edits last made, oldest first. The next edit is likely of one of them."""
        self.run_count = 0

    def close(self) -> None:
        self._db.close()

    def add(self, run_id: str, format: str, line: int, data: dict[str, Any]) -> None:
        added = self._db.execute("INSERT OR IGNORE INTO runs VALUES (?, ?)", (run_id, format))
        self.run_count += added.rowcount
        row = (run_id, format, line, json.dumps(data))
        self._db.execute("INSERT INTO items VALUES (?, ?, ?, ?)", row)

    def runs(self) -> Iterator[tuple[str, str]]:
        return self._db.execute("SELECT run, format FROM runs ORDER BY rowid")

    def items(self, run_id: str, format: str) -> Iterator[Item]:
        query = "SELECT line, data FROM items WHERE run = ? AND format = ? ORDER BY rowid"
        for line, data in self._db.execute(query, (run_id, format)):
            with self._source.at(line):
                item = Item(line, json.loads(data))
            yield item

    def stage(self, plan: Plan) -> None:
        self._db.execute("INSERT INTO plans VALUES (?)", (msgspec.msgpack.encode(plan),))

    def plans(self) -> Iterator[Plan]:
        for (data,) in self._db.execute("SELECT plan FROM plans ORDER BY rowid"):
            yield msgspec.msgpack.decode(data, type=Plan)

    def keep(self, blob: Blob) -> None:
        self._db.execute(_KEEP, (blob.pointer.ref, blob.data, None, 0))

    def keep_edit(self, ref: str, edit: edits.Edit, data: bytes) -> None:
        """Most are kept as edits, to save space. Now and then one is kept whole, to save time."""
        [(depth,)] = self._db.execute("SELECT depth + 1 FROM blobs WHERE ref = ?", (edit.like,))
        if depth > _EDITS_IN_A_ROW_MAX:
            self._db.execute(_KEEP, (ref, data, None, 0))
        else:
            self._db.execute(_KEEP, (ref, msgspec.msgpack.encode(edit.parts), edit.like, depth))
        self._remember(ref, data)

    def has(self, ref: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM blobs WHERE ref = ?", (ref,)).fetchone())

    def data(self, ref: str) -> bytes:
        if ref in self._recent:
            return self._recent[ref]
        query = "SELECT data, edit_of FROM blobs WHERE ref = ?"
        [(data, edit_of)] = self._db.execute(query, (ref,))
        if edit_of is None:
            return bytes(data)
        made = edits.apply(msgspec.msgpack.decode(data, type=list[edits.Part]), self.data(edit_of))
        self._remember(ref, made)
        return made

    def _remember(self, ref: str, data: bytes) -> None:
        recent = self._recent
        recent[ref] = data
        while len(recent) > _RECENT_VALUES_MAX or (
            len(recent) > 1 and sum(map(len, recent.values())) > _RECENT_BYTES_MAX
        ):
            del recent[next(iter(recent))]

    def blob(self, pointer: Pointer) -> Blob:
        return Blob(pointer, self.data(pointer.ref))


class SpooledBlobs(Sequence[Blob]):
    """Lets a run be written in one transaction without all its content in memory at once."""

    def __init__(self, spool: Spool, pointers: list[Pointer]) -> None:
        self._spool = spool
        self._pointers = pointers

    def __len__(self) -> int:
        return len(self._pointers)

    @overload
    def __getitem__(self, index: int) -> Blob: ...
    @overload
    def __getitem__(self, index: slice) -> "SpooledBlobs": ...
    def __getitem__(self, index: int | slice) -> "Blob | SpooledBlobs":
        if isinstance(index, slice):
            return SpooledBlobs(self._spool, self._pointers[index])
        return self._spool.blob(self._pointers[index])
