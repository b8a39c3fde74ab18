"""A value written as an edit of an earlier one: ranges of that, with new bytes between them.

Each turn of a chat is given all the turns before it. Written whole, those inputs would make an
export grow with the square of the chat.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress, count, repeat
from operator import ne
from typing import NamedTuple, TypeAlias

from kortecx.storage.engine.chunks import Tree
from kortecx.storage.engine.content import RecentTrees

Part: TypeAlias = tuple[int, int] | bytes
"""The start and end of a range of the earlier value, or new bytes."""

_EDITED_BYTES_MIN = 1024
_COPY_BYTES_MIN = 32
"""A shorter range takes about as much room as the bytes themselves."""
_REMEMBERED_CHUNKS_MAX = 40_000


class Edit(NamedTuple):
    """How to make a value from the one whose ref is `like`."""

    like: str
    parts: list[Part]


def fits(parts: Sequence[Part], earlier_size: int) -> bool:
    """Whether the ranges lie within the earlier value, and add up to no more than all of it.

    Without the second rule, a few short lines could double a value until it filled the memory.
    """
    ranges = [part for part in parts if not isinstance(part, bytes)]
    within = all(0 <= start < end <= earlier_size for start, end in ranges)
    return within and sum(end - start for start, end in ranges) <= earlier_size


def apply(parts: Sequence[Part], earlier: bytes) -> bytes:
    """The edited value."""
    view = memoryview(earlier)
    return b"".join([part if isinstance(part, bytes) else view[slice(*part)] for part in parts])


class _Outline:
    """The ids and places of a value's chunks, which is all that is kept of it."""

    def __init__(self, ref: str, tree: Tree, number: int) -> None:
        self.ref = ref
        self.number = number
        self.ids, ends = tree.chunks
        self.starts = [0, *ends]


class Editor:
    """Is shown the values of a run in order, and finds for each the earlier one that is most alike.

    Values are compared by the chunks that the store cuts them into, so an edit is found wherever
    the change is: a history that grows, one that drops its oldest turns, a new system prompt.
    """

    def __init__(self) -> None:
        self._latest_with: dict[bytes, _Outline] = {}
        self._remembered = 0
        self._numbers = count()
        self._recent_trees = RecentTrees()

    def edit_for(self, ref: str, data: bytes, *, is_text: bool) -> Edit | None:
        """None if the value is best written whole. With `is_text`, no part splits a character."""
        if len(data) < _EDITED_BYTES_MIN:
            return None
        tree = self._recent_trees.cut("", data)  # All are of one run, which needs no name.
        this = _Outline(ref, tree, next(self._numbers))
        sharers = Counter(filter(None, map(self._latest_with.get, dict.fromkeys(this.ids))))
        self._remember(this)
        if not sharers:
            return None
        [(like, _)] = sharers.most_common(1)
        parts = list(_parts(data, _copies(this, like), like.starts[-1], is_text))
        new_bytes = sum(len(part) for part in parts if isinstance(part, bytes))
        return Edit(like.ref, parts) if len(data) - new_bytes >= len(data) // 8 else None

    def _remember(self, value: _Outline) -> None:
        # An outline stays for as long as one chunk leads to it, so all of its ids count.
        self._remembered += len(value.ids)
        if self._remembered > _REMEMBERED_CHUNKS_MAX:
            self._forget_old()
        self._latest_with.update(zip(value.ids, repeat(value)))

    def _forget_old(self) -> None:
        """Keep the latest outlines, up to half of the limit."""
        outlines = sorted(set(self._latest_with.values()), key=lambda outline: outline.number)
        kept = set()
        self._remembered = 0
        while outlines and self._remembered < _REMEMBERED_CHUNKS_MAX // 2:
            self._remembered += len(outlines[-1].ids)
            kept.add(outlines.pop())
        self._latest_with = {id: to for id, to in self._latest_with.items() if to in kept}


class _Copy(NamedTuple):
    start: int
    end: int
    start_in_earlier: int


def _copies(this: _Outline, like: _Outline) -> Iterator[_Copy]:
    """The stretches of chunks that `this` has in common with `like`."""
    # A chunk that recurs, such as a comma, is looked for where it first comes.
    places = dict(zip(reversed(like.ids), reversed(range(len(like.ids))), strict=True))
    at = 0
    while at < len(this.ids):
        theirs = places.get(this.ids[at])
        if theirs is None:
            at += 1
            continue
        # No loop in Python, since this passes over the whole of every history.
        differs = map(ne, _from(this.ids, at), _from(like.ids, theirs))
        to_either_end = min(len(this.ids) - at, len(like.ids) - theirs)
        length = next(compress(count(), differs), to_either_end)
        yield _Copy(this.starts[at], this.starts[at + length], like.starts[theirs])
        at += length


def _from(ids: list[bytes], start: int) -> Iterator[bytes]:
    return map(ids.__getitem__, range(start, len(ids)))


def _parts(data: bytes, copies: Iterator[_Copy], copied_max: int, is_text: bool) -> Iterator[Part]:
    """Whatever no range covers is written out, and so are the ranges past what `fits`."""
    copied = 0
    written = 0
    for copy in copies:
        start = copy.start
        end = copy.end
        while is_text and start < end and _continues_a_character(data, start):
            start += 1
        while is_text and start < end and _continues_a_character(data, end):
            end -= 1
        if not _COPY_BYTES_MIN <= end - start <= copied_max - copied:
            continue
        copied += end - start
        if start > written:
            yield data[written:start]
        shift = copy.start_in_earlier - copy.start
        yield (start + shift, end + shift)
        written = end
    if written < len(data):
        yield data[written:]


def _continues_a_character(data: bytes, at: int) -> bool:
    return at < len(data) and data[at] & 0b1100_0000 == 0b1000_0000
