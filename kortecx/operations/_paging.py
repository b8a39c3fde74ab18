"""Pages that run from newest to oldest."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Protocol, TypeVar

T = TypeVar("T")


class _Sequenced(Protocol):
    @property
    def seq(self) -> int: ...


S = TypeVar("S", bound=_Sequenced)


def page(rows: Iterable[T], limit: int) -> tuple[list[T], bool]:
    """The first `limit` rows, and whether there are more."""
    taken = list(islice(rows, limit + 1))
    return taken[:limit], len(taken) > limit


def before(rows: Iterable[S], seq: int | None) -> Iterator[S]:
    return (row for row in rows if seq is None or row.seq < seq)


def walk(
    fetch: Callable[[int | None, int], list[T]],
    seq_of: Callable[[T], int],
    before_seq: int | None,
    size: int,
) -> Iterator[T]:
    """Every row of an index, fetched as needed, for lists that leave some of them out."""
    while True:
        rows = fetch(before_seq, size)
        yield from rows
        if len(rows) < size:
            return
        before_seq, size = seq_of(rows[-1]), max(size, 200)
