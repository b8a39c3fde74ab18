"""Putting together a series of values that share most of their chunks, as a chat's histories do.

Read one by one, each would fetch all of its chunks again. A node's id fixes the bytes beneath it,
so with those remembered a value fetches only the nodes that it added.
"""

from collections.abc import Mapping

from kortecx.storage.engine import chunks
from kortecx.storage.engine.chunks import Node
from kortecx.storage.engine.database import Reader

_REMEMBERED_LEVELS = (1, 2)
"""The nodes above these are few, and each turn would leave a large one that is never used again."""
_ROOM_IN_VALUES = 8
"""What is remembered may take this many times the room of the largest value so far."""
_ROOM_BYTES_MIN = 4 * 1024 * 1024
_VALUE_BYTES_MAX = 8 * 1024 * 1024
"""A larger one is not worth the memory, since its chunks are large and few."""


class Subtrees:
    """The bytes beneath the nodes that one reader has met. Not for several threads."""

    def __init__(self) -> None:
        self._beneath: dict[bytes, bytes] = {}
        self._bytes = 0
        self._room_bytes = _ROOM_BYTES_MIN

    def assemble(self, db: Reader, roots: Mapping[bytes, tuple[Node, int]]) -> dict[bytes, bytes]:
        """As `chunks.assemble`, except that a broken tree may also give wrong bytes."""
        if any(size > _VALUE_BYTES_MAX for _, size in roots.values()):
            return chunks.assemble(db, roots)
        if self._bytes > self._room_bytes:
            self._beneath.clear()
            self._bytes = 0
        whole: dict[bytes, bytes] = {}
        for root, ((level, data), size) in roots.items():
            self._room_bytes = max(self._room_bytes, _ROOM_IN_VALUES * size)
            if level in range(1, chunks.LEVELS_MAX):
                whole |= self._joined(db, {root: data}, level, size)
        return whole

    def _joined(
        self, db: Reader, nodes: Mapping[bytes, object], level: int, bytes_max: int
    ) -> dict[bytes, bytes]:
        """The bytes beneath each of these nodes of one level. A damaged node is left out."""
        sound = {id: data for id, data in nodes.items() if isinstance(data, bytes)}
        if level == 0:
            return sound
        children = {id: chunks.children(data) for id, data in sound.items()}
        new = {child for ids in children.values() for child in ids if child not in self._beneath}
        fetched: dict[bytes, bytes] = {}
        if new:
            rows = db.query_in("SELECT id, data FROM chunks WHERE id IN (*)", new)
            fetched = self._joined(db, dict(rows), level - 1, bytes_max)
        if level - 1 in _REMEMBERED_LEVELS:
            self._beneath |= fetched
            self._bytes += sum(map(len, fetched.values()))
        parts = {
            id: [fetched.get(child) or self._beneath.get(child, b"") for child in ids]
            for id, ids in children.items()
        }
        # A damaged tree that names a node over and over must not fill the memory.
        if sum(sum(map(len, each)) for each in parts.values()) > bytes_max:
            return {}
        return {id: b"".join(each) for id, each in parts.items()}
