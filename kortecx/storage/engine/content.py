"""Values by their hash: small ones in their row, large ones as shared chunks."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

from blake3 import blake3

from kortecx.errors import Corrupt, InvalidInput, NotFound
from kortecx.facts import Blob
from kortecx.storage.engine import chunks
from kortecx.storage.engine.database import Database, Reader, Transaction, escape
from kortecx.storage.engine.subtrees import Subtrees

HOLD = "INSERT INTO holds VALUES (?, ?) ON CONFLICT DO NOTHING"

_RECENT_BYTES_MAX = 64 * 1024 * 1024
_RECENT_VALUE_BYTES_MIN = 4096
_RECENT_VALUES_MAX = 8
"""Of one run."""

Cut: TypeAlias = Callable[[bytes], chunks.Tree]
"""Makes a value's tree."""
Assemble: TypeAlias = Callable[
    [Reader, Mapping[bytes, tuple[chunks.Node, int]]], dict[bytes, bytes]
]
"""Puts values together from their trees."""


class Value:
    """Bytes ready to be stored. Making one does the slow work, so do that outside the lock."""

    __slots__ = ("data", "ref", "tree")

    def __init__(self, ref: bytes, data: bytes, cut: Cut = chunks.Tree) -> None:
        self.ref = ref
        self.data = data
        self.tree = cut(data) if len(data) >= chunks.SHARED_BYTES_MIN else None

    @classmethod
    def checked(cls, blob: Blob, cut: Cut = chunks.Tree) -> "Value":
        """A wrong ref would spoil that value for every run, so it is not taken on trust."""
        ref = blake3(blob.data).digest()
        if ref.hex() != blob.pointer.ref:
            raise InvalidInput(f"The bytes given as content {blob.pointer.ref} have another hash.")
        return cls(ref, blob.data, cut)


class RecentTrees:
    """The large values that executing runs last stored, to cut their next ones by.

    A chat's history is stored at every turn. With this, a turn cuts and hashes only what it added.
    """

    def __init__(self) -> None:
        # By run, oldest first.
        self._trees: dict[str, tuple[chunks.Tree, ...]] = {}
        self._bytes = 0

    def cut(self, run_id: str, data: bytes) -> chunks.Tree:
        """The tree of one of the run's values."""
        if not _RECENT_VALUE_BYTES_MIN <= len(data) <= _RECENT_BYTES_MAX // 8:
            return chunks.Tree(data)
        # Threads may race here. That costs at most some reuse, and the count starts anew.
        if self._bytes > _RECENT_BYTES_MAX:
            self._trees = {}
            self._bytes = 0
        trees = self._trees.get(run_id, ())
        # Half tells one history from another, even if their first messages are the same.
        alike = (t for t in trees if data.startswith(memoryview(t.data)[: len(t.data) // 2]))
        like = max(alike, key=lambda tree: len(tree.data), default=None)
        tree = chunks.Tree(data, like)
        kept = (*(each for each in trees if each is not like), tree)[-_RECENT_VALUES_MAX:]
        self._trees[run_id] = kept
        self._bytes += _bytes_in(kept) - _bytes_in(trees)
        return tree

    def forget(self, run_id: str) -> None:
        """Drop the values of a run that has stopped."""
        self._bytes -= _bytes_in(self._trees.pop(run_id, ()))


def _bytes_in(trees: Sequence[chunks.Tree]) -> int:
    return sum([len(tree.data) for tree in trees])


def ref_bytes(ref: str) -> bytes:
    """A ref as it is stored. Text that is no ref gives bytes that match nothing."""
    try:
        return bytes.fromhex(ref)
    except ValueError:
        return b""


def put(tx: Transaction, values: Sequence[Value], run: int | None = None) -> None:
    """Store those that are new, held by `run`. What nothing holds, a sweep takes."""
    rows: list[tuple[bytes, int, bytes | None, bytes | None]] = []
    holds = []
    for value in values:
        if value.tree is None:
            rows.append((value.ref, len(value.data), None, value.data))
        else:
            value.tree.store(tx)
            rows.append((value.ref, len(value.data), value.tree.root, None))
        holds.append((value.ref, run))
    tx.many("INSERT INTO contents VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", rows)
    if run is not None:
        tx.many(HOLD, holds)


def load(
    tx: Reader, refs: Collection[bytes], location: str, assemble: Assemble = chunks.assemble
) -> dict[str, bytes]:
    """Those of `refs` that are there, by hex ref, each checked against its hash."""
    sql = """SELECT ref, size, root, (SELECT level FROM chunks WHERE id = root),
        CASE WHEN root IS NULL THEN data ELSE (SELECT k.data FROM chunks k WHERE k.id = root) END
        FROM contents WHERE ref IN (*)"""
    rows = tx.query_in(sql, refs)
    roots = {root: ((level, data), size) for _, size, root, level, data in rows if level}
    assembled = assemble(tx, roots) if roots else {}
    found = {}
    for ref, _, root, level, whole in rows:
        data = assembled.get(root) if level else whole
        if not isinstance(data, bytes) or blake3(data).digest() != ref:
            raise Corrupt(
                f"Content {ref.hex()} in the store at {location} does not match its hash; "
                "restore the store from a backup."
            )
        found[ref.hex()] = data
    return found


class SqlContent:
    def __init__(self, db: Database) -> None:
        self._db = db

    def get(self, ref: str) -> bytes:
        for data in self.get_many((ref,)).values():
            return data
        raise NotFound(f"The store at {self._db.location} has no content {escape(ref):.80}.")

    def get_many(self, refs: Collection[str]) -> dict[str, bytes]:
        wanted, location = {ref_bytes(ref) for ref in refs}, self._db.location
        try:
            return load(self._db, wanted, location)
        except Corrupt:
            # A sweep between two statements looks like damage. Only a snapshot can tell.
            return self._db.read(lambda tx: load(tx, wanted, location))

    def series_reader(self) -> Callable[[str], bytes]:
        """A `get` for one thread that reads many values with much in common."""
        subtrees = Subtrees()

        def get(ref: str) -> bytes:
            with suppress(Corrupt):
                found = load(self._db, (ref_bytes(ref),), self._db.location, subtrees.assemble)
                if ref in found:
                    return found[ref]
            return self.get(ref)  # It tells damage from a sweep, and raises the right error.

        return get

    def held_by(self, ref: str, run_id: str) -> bool:
        sql = "SELECT 1 FROM holds WHERE ref = ? AND run = (SELECT run FROM runs WHERE run_id = ?)"
        return bool(self._db.query(sql, (ref_bytes(ref), escape(run_id))))

    def upload(self, data: bytes, party: str) -> str:
        value = Value(blake3(data).digest(), data)

        def keep(tx: Transaction) -> None:
            put(tx, (value,))
            tx.execute(
                "INSERT INTO uploads VALUES (?, ?, now_ms()) "
                "ON CONFLICT (ref, party) DO UPDATE SET at_ms = excluded.at_ms",
                (value.ref, escape(party)),
            )

        self._db.write(keep)
        return value.ref.hex()

    def uploaded_by(self, ref: str, party: str) -> bool:
        sql = "SELECT 1 FROM uploads WHERE ref = ? AND party = ?"
        return bool(self._db.query(sql, (ref_bytes(ref), escape(party))))
