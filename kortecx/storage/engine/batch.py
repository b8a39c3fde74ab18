"""An append, checked and encoded before any lock is taken."""

from collections.abc import Sequence

from blake3 import blake3

from kortecx.errors import InvalidInput
from kortecx.facts import (
    Blob,
    Erased,
    Fact,
    RunRegistered,
    Unknown,
    chain,
    decode,
    encode,
    kind_of,
    pointers,
)
from kortecx.storage.engine.content import Value, ref_bytes
from kortecx.storage.engine.database import escape
from kortecx.storage.engine.leases import Grant
from kortecx.storage.protocols import Appended, Lease, Unless


class Batch:
    """Facts for one run, with their content and the conditions under which they may be added."""

    __slots__ = (
        "attempt",
        "data",
        "facts",
        "flush",
        "grant",
        "kinds",
        "lease",
        "needs",
        "run_id",
        "unless",
        "values",
    )

    def __init__(
        self,
        run_id: str,
        facts: Sequence[Fact | bytes],
        blobs: Sequence[Blob] = (),
        lease: Lease | None = None,
        unless: Unless | None = None,
        flush: bool = True,
    ) -> None:
        if not facts:
            raise InvalidInput(f"An append to run {run_id} needs at least one fact.")
        if lease is not None and lease.run_id != run_id:
            raise InvalidInput(f"The lease is for run {lease.run_id}, not run {run_id}.")
        self.run_id, self.lease, self.unless, self.flush = run_id, lease, unless, flush
        self.grant: Grant | None = None
        self.attempt: tuple[Appended, bytes] | None = None
        """What the last try wrote and the head it ended on, in case its commit did arrive."""
        self.facts: list[Fact] = []
        self.data: list[bytes] = []
        self.kinds: list[str] = []
        refs = self._take(facts)
        self.values: list[Value] = []
        for ref, data in {blob.pointer.ref: blob.data for blob in blobs}.items():
            digest = blake3(data).digest()
            if digest.hex() != ref:
                raise InvalidInput(f"The bytes given as content {ref} have another hash.")
            self.values.append(Value(digest, data))
            refs.discard(ref)
        self.needs = [ref_bytes(ref) for ref in refs]
        """The values pointed to that the batch does not bring."""

    def _take(self, facts: Sequence[Fact | bytes]) -> set[str]:
        refs = set()
        for given in facts:
            if isinstance(given, bytes):
                fact, data = decode(given), given
            elif isinstance(given, Unknown):
                fact, data = decode(given.data), given.data
            else:
                fact, data = given, encode(given)
            self.facts.append(fact)
            self.data.append(data)
            self.kinds.append(escape(fact.tag) if type(fact) is Unknown else kind_of(fact))
            for pointer in pointers(fact):
                refs.add(pointer.ref)
        return refs

    @property
    def registered(self) -> RunRegistered | None:
        first = self.facts[0]
        return first if type(first) is RunRegistered else None

    @property
    def erases(self) -> bool:
        return any(type(fact) is Erased for fact in self.facts)

    def heads(self, count: int, head: bytes) -> list[bytes]:
        """The chain's head after each fact, for a run that has `count` facts ending in `head`."""
        heads = []
        for index, data in enumerate(self.data, count):
            head = chain(head, self.run_id, index, data)
            heads.append(head)
        return heads
