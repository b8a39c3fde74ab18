"""What a storage backend provides. Every method is blocking and safe to call from any thread.

A backend raises only kortecx errors: `StorageError` for its own faults, with nothing half-written.
No read may cost more because *other* runs have piled up.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Literal, Protocol, TypeAlias

from msgspec import Struct

from kortecx.facts import Blob, Entry, Fact, RunMode
from kortecx.fold import RunStatus

__all__ = [
    "Appended",
    "Backend",
    "ContentStore",
    "Durability",
    "Journal",
    "KeyRow",
    "Lease",
    "Leases",
    "Log",
    "Pending",
    "PendingKind",
    "RunQuery",
    "RunRow",
    "StoredFact",
    "Totals",
    "Unless",
]

Durability: TypeAlias = Literal["full", "process"]
"""What a flushed append survives: a power cut (full), or only a killed process."""
PendingKind: TypeAlias = Literal["approval", "effect"]
"""What can be pending: an approval's decision or an effect's outcome."""


class Lease(Struct, frozen=True):
    """The right to execute a run. Taking it raises `epoch`, which fences off earlier owners."""

    run_id: str
    epoch: int


class Unless(Struct, frozen=True):
    """Refuse an append if the run has a fact after `seq`: of these kinds, or with None of any."""

    seq: int
    kinds: tuple[str, ...] | None = None


class Appended(Struct, frozen=True):
    """Where a run stands after an append."""

    seq: int
    """Of the batch's last fact."""
    count: int
    """How many facts the run now has. An owner learns from this that someone else wrote."""


class StoredFact(Struct, frozen=True, gc=False):
    """A fact as it is kept, for export and verification."""

    seq: int
    run_id: str
    index: int
    data: bytes
    head: bytes
    """The run's chain hash after this fact."""


class RunRow(Struct, frozen=True):
    """A run in the index. All but `held` follows from its facts."""

    run_id: str
    name: str
    mode: RunMode
    status: RunStatus
    queued: bool
    held: bool
    """A live process owns it. A running run that is neither held nor queued is interrupted."""
    erased: bool
    registered_seq: int
    registered_ms: int
    last_seq: int
    ended_seq: int | None
    ended_ms: int | None
    count: int
    head: bytes
    family: str
    source_run: str | None
    parent_run: str | None
    session: str | None
    tags: tuple[str, ...]


class RunQuery(Struct, frozen=True, kw_only=True):
    """Which runs to list. Conditions are joined by *and*."""

    name: str | None = None
    status: RunStatus | None = None
    session: str | None = None
    tag: str | None = None
    family: str | None = None
    source_run: str | None = None
    parent_run: str | None = None
    id_prefix: str | None = None
    before_seq: int | None = None
    """Only runs registered before this; with `by_time`, those listed after the run at this seq."""
    by_time: bool = False
    """Order by when each run started, which for an imported run is not when it was stored."""


class KeyRow(Struct, frozen=True):
    """The run that took a key. It outlives a prune."""

    run_id: str
    args_ref: str | None
    pruned: bool


class Pending(Struct, frozen=True):
    """An undecided approval of an unended run, or a staged effect with no known outcome."""

    seq: int
    run_id: str
    step: str
    approval_id: str | None


class Totals(Struct, frozen=True):
    """Counts of all facts ever appended, up to `seq`. They outlive a prune."""

    seq: int
    by_kind: dict[str, int]
    failed_by_reason: dict[str, int]


class Journal(Protocol):
    """The log. `seq` is journal-wide, rises in commit order, may have gaps and is never reused."""

    def create(
        self,
        run_id: str,
        facts: Sequence[Fact | bytes],
        *,
        blobs: Sequence[Blob] = (),
        lease_s: float | None = None,
        flush: bool = True,
        park: bool = False,
    ) -> tuple[Appended, Lease | None]:
        """Start a run with a batch that opens with `RunRegistered`; with `lease_s`, own it too.

        Raises `Conflict` when the id, or the workflow's key, is taken.
        """

    def append(
        self,
        run_id: str,
        facts: Sequence[Fact | bytes],
        *,
        blobs: Sequence[Blob] = (),
        lease: Lease | None = None,
        unless: Unless | None = None,
        flush: bool = True,
        park: bool = False,
    ) -> Appended:
        """Add a batch and its content atomically. `bytes` are a fact that is already encoded.

        The run takes a hold on every value that the facts point to, and on every blob. A value
        must be among `blobs` or in the store already, else `Gone`; a batch with an `Erased` in it
        is exempt. Raises `NotFound` for no such run, `LeaseLost` for a stale `lease` and
        `Conflict` when `unless` is met. An unflushed batch is visible at once and survives the
        death of the process, but perhaps not a power cut.

        With `park`, no worker claims the run until someone has acquired it by its id. `blobs`
        that are neither a list nor a tuple are read one at a time, so they need not fit in memory.
        """

    def read(
        self,
        *,
        run_id: str | None = None,
        since: int = 0,
        until: int | None = None,
        kinds: Collection[str] | None = None,
        limit: int | None = None,
    ) -> list[Entry]:
        """Entries with `since < seq <= until`, oldest first."""

    def stored(
        self, *, run_id: str | None = None, since: int = 0, limit: int | None = None
    ) -> list[StoredFact]:
        """Like `read`, undecoded."""

    def head(self) -> int:
        """The highest `seq` committed, or 0. Nothing will ever appear at or below it."""

    def wait(self, since: int, timeout_s: float) -> int:
        """Block until the head passes `since` or the time is up, and return the head."""

    def pruned_through(self) -> int:
        """The highest `seq` that a prune has removed, or 0."""

    def run(self, run_id: str) -> RunRow | None: ...

    def runs(self, query: RunQuery, limit: int | None = None) -> list[RunRow]:
        """Newest registered first."""

    def failed_runs(self, *, before_seq: int | None = None, limit: int) -> list[RunRow]:
        """Runs that ended as failed, by `ended_seq`, newest first."""

    def key(self, name: str, key: str) -> KeyRow | None: ...

    def pending(
        self,
        kind: PendingKind,
        *,
        run_id: str | None = None,
        before_seq: int | None = None,
        limit: int | None = None,
    ) -> list[Pending]:
        """Newest first.

        An effect is pending from `EffectStaged` until its step is committed, reused, settled, or
        failed without doubt. So one that a live owner is firing right now is listed too.
        """

    def approval(self, id_prefix: str) -> list[Pending]:
        """Up to two approvals, decided or not, whose id starts with this."""

    def totals(self) -> Totals: ...


class Leases(Protocol):
    """One owner per run. An owner known to be dead holds nothing, whatever time it had left."""

    def acquire(self, run_id: str, lease_s: float) -> Lease:
        """Raises `RunHeld` while anyone owns the run, this process included."""

    def claim(self, names: Collection[str], lease_s: float, limit: int) -> list[Lease]:
        """Take durable runs of these workflows that have no owner and can go on, oldest first.

        `kortecx.fold.goes_on_at_ms` says which can. Never take one that is parked.
        """

    def renew(self, leases: Collection[Lease], lease_s: float) -> dict[str, int]:
        """Extend the leases. Returns the fact count of each run that is still ours."""

    def release(self, lease: Lease) -> None:
        """Let go. An owner's append that pauses, interrupts or ends its run does this too."""


class ContentStore(Protocol):
    """Values by the BLAKE3 of their bytes, checked on every read. Runs add them by appending."""

    def get(self, ref: str) -> bytes:
        """Raises `NotFound` or `Corrupt`."""

    def get_many(self, refs: Collection[str]) -> dict[str, bytes]:
        """Those of `refs` that are there."""

    def held_by(self, ref: str, run_id: str) -> bool: ...

    def upload(self, data: bytes, party: str) -> str:
        """Keep bytes for a party rather than a run, and return their ref."""

    def uploaded_by(self, ref: str, party: str) -> bool: ...


class Backend(Protocol):
    """One store. `kortecx.open` takes any object of this shape."""

    @property
    def location(self) -> str:
        """For messages. Never holds a password."""

    @property
    def journal(self) -> Journal: ...

    @property
    def leases(self) -> Leases: ...

    @property
    def content(self) -> ContentStore: ...

    def close(self) -> None: ...


class Log(Protocol):
    """A journal of your own. `kortecx.open` takes any object with these five methods.

    kortecx works out every index itself, and calls one method at a time. A record is one line of
    JSON in UTF-8, with no line break, and holds nothing that a person wrote or a model said.
    """

    def append(self, records: Sequence[bytes], expect: int) -> None:
        """Add the records at the end, all or none, and return once they are durable.

        Raise `kortecx.errors.Conflict`, and add nothing, unless the log holds exactly `expect`
        records. That check and the write are one step, also between processes.
        """

    def read(self, since: int) -> Iterable[bytes]:
        """The records after the first `since`, in order."""

    def put(self, ref: str, data: bytes) -> None:
        """Keep content durably under `ref`, which is hex digits, in place of any that is there."""

    def get(self, ref: str) -> bytes | None:
        """What was put under `ref`, or None."""

    def delete(self, ref: str) -> None:
        """Remove the content under `ref` for good. There may be none."""
