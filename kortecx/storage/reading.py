"""A run's entries and a pointer's value, with the errors that users should see."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any

from kortecx.errors import Corrupt, Gone, NotFound
from kortecx.facts import Entry, Pointer
from kortecx.storage.engine import SqlBackend, restores
from kortecx.storage.engine.content import SqlContent
from kortecx.storage.protocols import Backend, ContentStore

_BATCH_VALUES_MAX = 64
_BATCH_BYTES = 4 * 1024 * 1024


def read_run(backend: Backend, run_id: str) -> list[Entry]:
    """A run's entries, in order. Raises `NotFound` if there is no such run."""
    if not isinstance(run_id, str) or not (entries := backend.journal.read(run_id=run_id)):
        raise NotFound(f"There is no run {run_id!s:.80}. `kx runs list` shows the runs.")
    return entries


def check_cursor(backend: Backend, seq: int) -> None:
    """Raises `Conflict` if a restore has lost the fact at which a reader stopped."""
    if seq and isinstance(backend, SqlBackend):
        restores.check_cursor(backend.db, seq)


def check_move(backend: Backend, seq: int, later_seq: int) -> None:
    """`check_cursor` for a live reader, which may outlive a failover. It rarely needs a query."""
    if restores.may_be_a_skip(seq, later_seq):
        check_cursor(backend, seq)


def read_bytes(content: ContentStore, ref: str) -> bytes:
    """The bytes stored under `ref`. Raises `Gone` if they have been erased or pruned."""
    try:
        return content.get(ref)
    except NotFound as error:
        raise Gone(f"The value {ref[:12]} has been erased or pruned.") from error


def series_reader(content: ContentStore) -> Callable[[str], bytes]:
    """`content.get`, for one thread that reads a run's values in order, such as its histories."""
    return content.series_reader() if isinstance(content, SqlContent) else content.get


def get_undamaged(content: ContentStore, refs: Collection[str]) -> dict[str, bytes]:
    """Those of `refs` that are there and whole, for reads that one bad value must not stop."""
    try:
        return content.get_many(refs)
    except Corrupt:
        found: dict[str, bytes] = {}
        for ref in refs:
            with suppress(Corrupt):
                found |= content.get_many([ref])
        return found


def load(
    content: ContentStore, pointer: Pointer | None, as_type: Any = Any, *, strict: bool = False
) -> Any:
    """The value behind a pointer, as `values.decode` gives it. No pointer stands for None."""
    from kortecx import values  # A command that only lists runs never needs it.

    if pointer is None:
        return None
    return values.decode(read_bytes(content, pointer.ref), pointer.encoding, as_type, strict=strict)


class ReadAhead:
    """A `load` for a reader that will ask for `expected`, in about that order.

    It fetches several at a time, since a query for each is a round trip for each on a server.
    A pointer does not tell its size, so batches grow only while the values stay small.
    """

    def __init__(self, content: ContentStore, expected: Iterable[Pointer]) -> None:
        self._content = content
        self._refs = list(dict.fromkeys(pointer.ref for pointer in expected))
        self._places = {ref: place for place, ref in enumerate(self._refs)}
        self._batch: dict[str, bytes] = {}
        self._batch_size = 1

    def __call__(self, pointer: Pointer) -> Any:
        from kortecx import values

        # A value is fetched ahead once. Asked for again, it must not displace the batch.
        place = self._places.pop(pointer.ref, None)
        if place is not None and pointer.ref not in self._batch:
            self._batch = get_undamaged(self._content, self._refs[place : place + self._batch_size])
            is_small = sum(map(len, self._batch.values())) < _BATCH_BYTES
            self._batch_size = min(2 * self._batch_size, _BATCH_VALUES_MAX) if is_small else 1
        if pointer.ref not in self._batch:
            return load(self._content, pointer)
        return values.decode(self._batch[pointer.ref], pointer.encoding)
