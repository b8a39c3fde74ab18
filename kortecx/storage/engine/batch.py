"""An append, checked and encoded before any lock is taken."""

from collections.abc import Sequence

from msgspec import Struct

from kortecx.errors import InvalidInput
from kortecx.facts import (
    Blob,
    Erased,
    Fact,
    QuotesErased,
    RunEnded,
    RunInterrupted,
    RunPaused,
    RunRegistered,
    Unknown,
    chain,
    check_name,
    decode,
    kind_of,
    pointers,
    stored_form,
)
from kortecx.storage.engine.chunks import Tree
from kortecx.storage.engine.content import Cut, Value, ref_bytes
from kortecx.storage.engine.database import escape
from kortecx.storage.engine.index import is_plain
from kortecx.storage.engine.leases import Grant
from kortecx.storage.protocols import Lease, Unless

_ENCODED = (bytes, Unknown)
_IN_MEMORY = (list, tuple)
_LETS_GO = frozenset({RunPaused, RunInterrupted, RunEnded})


class Tip(Struct, frozen=True, gc=False):
    """The end of a run's chain."""

    count: int
    head: bytes


class Batch:
    """Facts for one run, with their content and the conditions under which they may be added."""

    grant: Grant | None = None
    follows: Tip | None = None
    """What this owner last wrote, where a server could have lost that and kept the lease."""
    attempt: Tip | None = None
    """Where the last try left the run, in case its commit arrived and its answer did not."""
    streamed: Sequence[Blob] = ()

    def __init__(
        self,
        run_id: str,
        facts: Sequence[Fact | bytes],
        blobs: Sequence[Blob] = (),
        lease: Lease | None = None,
        unless: Unless | None = None,
        flush: bool = True,
        park: bool = False,
        cut: Cut = Tree,
    ) -> None:
        if not facts:
            raise InvalidInput(f"An append to run {run_id} needs at least one fact.")
        if lease is not None and lease.run_id != run_id:
            raise InvalidInput(f"The lease is for run {lease.run_id}, not run {run_id}.")
        self.run_id, self.lease, self.unless = run_id, lease, unless
        self.flush, self.park = flush, park
        self.facts: list[Fact] = []
        self.data: list[bytes] = []
        self.kinds: list[str] = []
        refs = set()
        for given in facts:
            if isinstance(given, _ENCODED):
                data = given if isinstance(given, bytes) else given.data
                fact = decode(data)
            else:
                fact, data = given, stored_form(given)
            self.facts.append(fact)
            self.data.append(data)
            self.kinds.append(_unknown_kind(fact) if type(fact) is Unknown else kind_of(fact))
            for pointer in pointers(fact):
                refs.add(pointer.ref)
        first = self.facts[0]
        self.registered = first if type(first) is RunRegistered else None
        self.plain = is_plain(self.facts)
        self.values: list[Value] = []
        if isinstance(blobs, _IN_MEMORY):
            for blob in blobs:
                self.values.append(Value.checked(blob, cut))
                refs.discard(blob.pointer.ref)
        else:
            self.streamed = blobs
        self.needs = list(map(ref_bytes, refs))
        """The values pointed to that are not among `values`."""

    @property
    def lets_go(self) -> bool:
        """Whether an owner that writes this is done with the run, and gives up its lease."""
        return not _LETS_GO.isdisjoint(map(type, self.facts))

    @property
    def erases(self) -> bool:
        """Whether this marks the run as erased, and so may point to content that is gone."""
        return any(type(fact) in (Erased, QuotesErased) for fact in self.facts)

    def heads(self, count: int, head: bytes) -> list[bytes]:
        """The chain's head after each fact, for a run that has `count` facts ending in `head`."""
        heads = []
        for index, data in enumerate(self.data, count):
            head = chain(head, self.run_id, index, data)
            heads.append(head)
        return heads


def _unknown_kind(fact: Unknown) -> str:
    # Kinds are counted in an index, and PostgreSQL bounds the size of an index's keys.
    return escape(check_name(fact.tag, "The kind of a fact"))
