"""A large value as a tree of chunks that other values can share.

Level 0 holds the bytes, cut where their content says. Each level above holds the ids of the one
below, grouped where the ids say. So an edit anywhere makes new nodes only on its path to the root.
A node is never stored without all that is beneath it.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Container, Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from blake3 import blake3

from kortecx.storage.engine.database import Reader, Transaction

if TYPE_CHECKING:
    from pyfastcdc import FastCDC

ID_BYTES = 16
SHARED_BYTES_MIN = 512
"""Below this, a chunk's own row would cost much of what sharing it saves."""
_UNCUT_BYTES_MAX = 4096
"""Most messages fit. Cut up, one would take five rows instead of one."""
_CHUNK_BYTES = 1024
_SETTLED_BYTES = 16 * _CHUNK_BYTES
"""What comes this far after a cut by FastCDC has no say in where that falls."""
_HUGE_BYTES = 8 * 1024 * 1024
_HUGE_CHUNK_BYTES = 16 * 1024
_FANOUT = 8
_FANOUT_MAX = 64
LEVELS_MAX = 64
_ELEMENT_END = re.compile(rb'\}(?=,\{"|\])')

Node: TypeAlias = tuple[int, bytes | memoryview]
"""A level and its data."""


def node_id(level: int, data: bytes | memoryview) -> bytes:
    """What a node is stored under."""
    return blake3(bytes((level,)) + data).digest(ID_BYTES)


def children(data: bytes | memoryview) -> list[bytes]:
    """The ids in a node above level 0."""
    ids = bytes(data)
    return [ids[at : at + ID_BYTES] for at in range(0, len(ids), ID_BYTES)]


class _Level(NamedTuple):
    ids: list[bytes]
    ends: list[int]
    """Where each node ends: in the value's bytes at level 0, and else among the ids below."""


class Tree:
    """One value, cut up.

    `like` is the tree of a value that may begin the same way, as a chat's history does from turn
    to turn. What the two share is not cut and hashed again. The tree is the same without it.
    """

    def __init__(self, data: bytes, like: "Tree | None" = None) -> None:
        self.data = data
        self._levels: list[_Level] = []
        # Where each object in a list ends, and where each large one does.
        self._element_ends: list[int] = []
        self._edges: list[int] = []
        shared = self._add_leaves(like)
        while len(self._levels[-1].ids) > 1:
            shared = self._add_level(like, shared)
        self.root = self._levels[-1].ids[0]

    def _add_leaves(self, like: "Tree | None") -> int:
        """Returns how many were taken from `like`."""
        leaves = _Level([], []) if like is None else self._take_leaves(like)
        self._levels.append(leaves)
        taken = len(leaves.ids)
        start = leaves.ends[-1] if taken else 0
        view = memoryview(self.data)
        for end in _chunk_ends(self.data, start, self._find_cuts()):
            leaves.ids.append(node_id(0, view[start:end]))
            leaves.ends.append(end)
            start = end
        return taken

    def _take_leaves(self, like: "Tree") -> _Level:
        """The first leaves of `like`, as far as this value is sure to be cut in the same way."""
        self._element_ends = like._element_ends_shared_with(self.data)
        shared_bytes = self._element_ends[-1] if self._element_ends else 0
        self._edges = like._edges[: bisect_right(like._edges, shared_bytes)]
        last_edge = self._edges[-1] if self._edges else 0
        theirs = like._levels[0]
        if not like._element_ends:
            shared_bytes = like._text_shared_with(self.data)
        taken = bisect_right(theirs.ends, max(last_edge, shared_bytes - _SETTLED_BYTES))
        return _Level(theirs.ids[:taken], theirs.ends[:taken])

    def _text_shared_with(self, data: bytes) -> int:
        """How many bytes of whole leaves begin `data` too, if only FastCDC cuts both."""
        if max(len(data), len(self.data)) > _HUGE_BYTES or _ELEMENT_END.search(data):
            return 0
        ours = memoryview(self.data)
        ends = self._levels[0].ends
        shared = bisect_left(ends, True, key=lambda end: not data.startswith(ours[:end]))
        return ends[shared - 1] if shared else 0

    def _element_ends_shared_with(self, data: bytes) -> list[int]:
        """Those of this tree's at which an element of `data` ends too, after the same bytes."""
        ours = memoryview(self.data)

        def differs(end: int) -> bool:
            return not (data.startswith(ours[:end]) and _ELEMENT_END.match(data, end - 1))

        ends = self._element_ends
        if not ends or len(data) > _HUGE_BYTES:
            return []
        if not differs(ends[-1]):
            return ends.copy()
        return ends[: bisect_left(ends, True, key=differs)]

    def _find_cuts(self) -> list[int]:
        """Where the large objects of a JSON list seem to start and end, past those that are known.

        A message is stored as one step's result and again in every later history. Cut at its
        edges, it is the same chunks in both. A wrong guess costs only sharing.
        """
        data = self.data
        if len(data) > _HUGE_BYTES:
            return []
        cuts: list[int] = []
        start = self._element_ends[-1] if self._element_ends else 0
        for match in _ELEMENT_END.finditer(data, start):
            end = match.end()
            if end - start >= SHARED_BYTES_MIN:
                past_comma_or_bracket = max(start, data.rfind(b'[{"', start, end)) + 1
                cuts += (past_comma_or_bracket, end)
                self._edges.append(end)
            self._element_ends.append(end)
            start = end
        return cuts

    def _add_level(self, like: "Tree | None", shared_below: int) -> int:
        """Group the highest level's ids. Returns how many groups were taken from `like`."""
        number = len(self._levels)
        below = self._levels[-1].ids
        level = _Level([], [])
        self._levels.append(level)
        if like is not None and number < len(like._levels):
            theirs = like._levels[number]
            # Not a group that ends with the last shared id: it may have ended for want of more.
            shared = bisect_left(theirs.ends, shared_below)
            level.ids.extend(theirs.ids[:shared])
            level.ends.extend(theirs.ends[:shared])
        taken = len(level.ids)
        start = level.ends[-1] if taken else 0
        for end in _group_ends(below, start):
            level.ids.append(node_id(number, b"".join(below[start:end])))
            level.ends.append(end)
            start = end
        return taken

    @property
    def chunks(self) -> tuple[list[bytes], list[int]]:
        """The ids of level 0 in order, and where in the value each of those chunks ends."""
        return self._levels[0]

    def missing(self, stored_among: Callable[[list[bytes]], Container[bytes]]) -> dict[bytes, Node]:
        """The nodes that a store lacks, by id. `stored_among` is asked once for each level.

        Nothing beneath a stored node is asked about, so the cost follows what is new.
        """
        new: dict[bytes, Node] = {}
        wanted = [0]
        for number in reversed(range(len(self._levels))):
            ids, ends = self._levels[number]
            stored = stored_among([ids[place] for place in wanted])
            beneath: list[int] = []
            for place in wanted:
                if ids[place] in stored or ids[place] in new:
                    continue
                start = ends[place - 1] if place else 0
                end = ends[place]
                if number == 0:
                    new[ids[place]] = (0, memoryview(self.data)[start:end])
                else:
                    new[ids[place]] = (number, b"".join(self._levels[number - 1].ids[start:end]))
                    beneath += range(start, end)
            if not beneath:
                break
            wanted = beneath
        return new

    def store(self, tx: Transaction) -> None:
        """Add the nodes that are missing.

        What exists is asked under the write lock and never remembered, because a sweep in
        another process may remove any node between two transactions.
        """
        if len(self._levels) == 1:
            sql = "INSERT INTO chunks VALUES (?, 0, ?) ON CONFLICT DO NOTHING"
            tx.execute(sql, (self.root, self.data))
            return

        def stored_among(ids: list[bytes]) -> set[bytes]:
            return {row[0] for row in tx.query_in("SELECT id FROM chunks WHERE id IN (*)", ids)}

        new = self.missing(stored_among)
        tx.many("INSERT INTO chunks VALUES (?, ?, ?)", [(id, *node) for id, node in new.items()])


def assemble(db: Reader, roots: Mapping[bytes, tuple[Node, int]]) -> dict[bytes, bytes]:
    """The bytes under each root, given its node and its value's size. A broken tree is left out.

    All the trees are read together, with one query for each level below the highest root.
    """
    nodes = {root: node for root, (node, _) in roots.items()}
    # For each tree, the ids of the level that it has reached.
    reached = {root: [root] for root, (level, _) in nodes.items() if level in range(LEVELS_MAX)}
    whole = {}
    for depth in range(LEVELS_MAX):
        wanted = {id for ids in reached.values() for id in ids}.difference(nodes)
        rows = db.query_in("SELECT id, level, data FROM chunks WHERE id IN (*)", wanted)
        nodes.update((id, (level, data)) for id, level, data in rows)
        beneath = {}
        for root, ids in reached.items():
            (top, _), size = roots[root]
            if len(ids) > size or not all(_is_sound(nodes.get(id), top - depth) for id in ids):
                continue
            if depth == top:
                whole[root] = b"".join([nodes[id][1] for id in ids])
            else:
                beneath[root] = [child for id in ids for child in children(nodes[id][1])]
        if not beneath:
            break
        reached = beneath
    return whole


def _is_sound(node: Node | None, level: int) -> bool:
    return node is not None and node[0] == level and isinstance(node[1], bytes)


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


def _chunk_ends(data: bytes, start: int, cuts: list[int]) -> Iterator[int]:
    """Where the chunks from `start` on end: at each of `cuts`, and by FastCDC between them."""
    huge = len(data) > _HUGE_BYTES
    for end in (*cuts, len(data)):
        if end - start > _UNCUT_BYTES_MAX:
            chunker = _chunker(_HUGE_CHUNK_BYTES if huge else _CHUNK_BYTES)
            for chunk in chunker.cut_buf(memoryview(data)[start:end]):
                yield start + chunk.offset + chunk.length
        elif end > start:
            yield end
        start = end


def _group_ends(ids: list[bytes], start: int) -> Iterator[int]:
    for end, id in enumerate(ids[start:], start + 1):
        size = end - start
        if (size > 1 and id[0] % _FANOUT == 0) or size == _FANOUT_MAX or end == len(ids):
            yield end
            start = end


@cache
def _chunker(average_bytes: int) -> "FastCDC":
    from pyfastcdc import FastCDC  # not at the top: commands that only read never need it

    return FastCDC(average_bytes)
