"""A large value as a tree of chunks that other values can share.

Level 0 holds the bytes, cut where their content says. Each level above holds the ids of the one
below, grouped where the ids say. So an edit anywhere makes new nodes only on its path to the root.
A node is never stored without all that is beneath it.
"""

import re
from collections.abc import Collection, Iterator
from functools import cache
from typing import TYPE_CHECKING, TypeAlias

from blake3 import blake3

from kortecx.storage.engine.database import Reader, Transaction

if TYPE_CHECKING:
    from pyfastcdc import FastCDC

ID_BYTES = 16
SHARED_BYTES_MIN = 512
"""Below this, a chunk's own row would cost much of what sharing it saves."""
_UNCUT_BYTES_MAX = 2048
_CHUNK_BYTES = 1024
_HUGE_BYTES = 8 * 1024 * 1024
_HUGE_CHUNK_BYTES = 16 * 1024
_FANOUT = 8
_FANOUT_MAX = 64
_ELEMENT_END = re.compile(rb'\}(?=,\{"|\])')

Node: TypeAlias = tuple[int, bytes | memoryview]
"""A level and its data."""


def node_id(level: int, data: bytes | memoryview) -> bytes:
    return blake3(bytes((level,)) + data).digest(ID_BYTES)


def children(data: bytes | memoryview) -> list[bytes]:
    """The ids in a node above level 0."""
    ids = bytes(data)
    return [ids[at : at + ID_BYTES] for at in range(0, len(ids), ID_BYTES)]


class Tree:
    """One value, cut up."""

    def __init__(self, data: bytes) -> None:
        self.nodes: dict[bytes, Node] = {}
        ids = [self._add(0, chunk) for chunk in _cut(data)]
        level = 0
        while len(ids) > 1:
            level += 1
            ids = [self._add(level, group) for group in _groups(ids)]
        self.root = ids[0]

    def _add(self, level: int, data: bytes | memoryview) -> bytes:
        its_id = node_id(level, data)
        self.nodes[its_id] = (level, data)
        return its_id

    def store(self, tx: Transaction) -> None:
        """Add the nodes that are missing.

        What exists is asked under the write lock and never remembered, because a sweep in
        another process may remove any node between two transactions.
        """
        if len(self.nodes) == 1:
            sql = "INSERT INTO chunks VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
            tx.execute(sql, (self.root, *self.nodes[self.root]))
            return
        wanted = [self.root]
        while wanted:
            found = {row[0] for row in tx.query_in("SELECT id FROM chunks WHERE id IN (*)", wanted)}
            new = [(id, *self.nodes[id]) for id in dict.fromkeys(wanted) if id not in found]
            tx.many("INSERT INTO chunks VALUES (?, ?, ?)", new)
            wanted = [child for _, level, data in new if level for child in children(data)]


def assemble(db: Reader, root: bytes, size: int) -> bytes | None:
    """The `size` bytes under `root`, or None if the tree is broken."""
    ids, above = [root], None
    while len(ids) <= size:
        rows = db.query_in("SELECT id, level, data FROM chunks WHERE id IN (*)", set(ids))
        nodes = {id: data for id, _, data in rows if isinstance(data, bytes)}
        levels = {row[1] for row in rows}
        if len(levels) != 1 or not nodes.keys() >= set(ids):
            break
        level = levels.pop()
        if level == 0:
            return b"".join([nodes[id] for id in ids])
        if not isinstance(level, int) or above not in (None, level + 1):
            break
        ids, above = [child for id in ids for child in children(nodes[id])], level
    return None


def mark(db: Reader, roots: Collection[bytes], seen: set[bytes]) -> None:
    """Add to `seen` every node under `roots`, skipping subtrees that it has already.

    A node's id fixes what is beneath it, so marks made on a snapshot stay true, and a second
    pass under the write lock visits only what is new.
    """
    ids = set(roots) - seen
    while ids:
        seen |= ids
        rows = db.query_in("SELECT level, data FROM chunks WHERE level > 0 AND id IN (*)", ids)
        seen.update(child for level, data in rows if level == 1 for child in children(data))
        ids = {child for level, data in rows if level > 1 for child in children(data)} - seen


def _cut(data: bytes) -> Iterator[bytes | memoryview]:
    huge, view, start = len(data) > _HUGE_BYTES, memoryview(data), 0
    for end in (len(data),) if huge else (*_element_edges(data), len(data)):
        piece, start = view[start:end], end
        if len(piece) > _UNCUT_BYTES_MAX:
            chunker = _chunker(_HUGE_CHUNK_BYTES if huge else _CHUNK_BYTES)
            yield from (chunk.data for chunk in chunker.cut_buf(piece))
        elif piece:
            yield piece


def _element_edges(data: bytes) -> Iterator[int]:
    """Where the large objects of a JSON list seem to start and end.

    A message is stored as one step's result and again in every later history. Cut at its edges,
    it is the same chunks in both. A wrong guess costs only sharing.
    """
    start = 0
    for match in _ELEMENT_END.finditer(data):
        end = match.end()
        if end - start >= SHARED_BYTES_MIN:
            yield max(start, data.rfind(b'[{"', start, end)) + 1  # past a comma or a bracket
            yield end
        start = end


def _groups(ids: list[bytes]) -> Iterator[bytes]:
    start = 0
    for end, id in enumerate(ids, 1):
        size = end - start
        if (size > 1 and id[0] % _FANOUT == 0) or size == _FANOUT_MAX or end == len(ids):
            yield b"".join(ids[start:end])
            start = end


@cache
def _chunker(average_bytes: int) -> "FastCDC":
    from pyfastcdc import FastCDC  # not at the top: commands that only read never need it

    return FastCDC(average_bytes)
