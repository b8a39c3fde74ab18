"""A run's entries and a pointer's value, with the errors that users should see."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from kortecx.errors import Corrupt, Gone, NotFound
from kortecx.facts import Entry, Pointer
from kortecx.storage.protocols import Backend, ContentStore


def read_run(backend: Backend, run_id: str) -> list[Entry]:
    """A run's entries, in order. Raises `NotFound` if there is no such run."""
    if not isinstance(run_id, str) or not (entries := backend.journal.read(run_id=run_id)):
        raise NotFound(f"There is no run {run_id!s:.80}. `kx runs list` shows the runs.")
    return entries


def read_bytes(content: ContentStore, ref: str) -> bytes:
    """The bytes stored under `ref`. Raises `Gone` if they have been erased or pruned."""
    try:
        return content.get(ref)
    except NotFound as error:
        raise Gone(f"The value {ref[:12]} has been erased or pruned.") from error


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
