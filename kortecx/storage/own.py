"""A host's own facts in a store: appended from outside a run, and read back as their classes."""

import time
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from kortecx.errors import Corrupt, Gone, InvalidInput, NotFound
from kortecx.facts import Entry, Own, QuotesErased, declaration
from kortecx.storage._read_ahead import get_in_order
from kortecx.storage.engine import SqlBackend
from kortecx.storage.protocols import Backend, RunRow, Unless
from kortecx.values.own import OwnDecoder, encode_own


def run_row(backend: Backend, run_id: str) -> RunRow:
    """A run's row in the index. Raises `NotFound` if there is no such run."""
    row = backend.journal.run(run_id) if isinstance(run_id, str) else None
    if row is None:
        raise NotFound(f"There is no run {run_id!s:.80}. `kx runs list` shows the runs.")
    return row


def check_seq(seq: object, what: str) -> None:
    """Refuse anything but None or a place in a journal."""
    if seq is not None and (type(seq) is not int or seq < 0):
        raise InvalidInput(f"{what} must be a whole number from 0 up, not {seq!r:.40}.")


def append_own(
    backend: Backend, run_id: str, instances: Sequence[object], after_seq: int | None
) -> int:
    """Add own facts to a run, all or none, and return the `seq` of the last."""
    check_seq(after_seq, "after_seq")
    at_ms = time.time_ns() // 1_000_000
    encoded = [encode_own(instance, at_ms=at_ms) for instance in instances]
    row = run_row(backend, run_id)
    if row.erased:
        raise Gone(f"Run {run_id} has been erased, and takes no more content. Use another run.")
    # Either condition also fails if an erasure comes between the check above and the append.
    if after_seq is None:
        unless = Unless(row.last_seq, ("erased",))
    else:
        unless = Unless(min(after_seq, row.last_seq))
    facts = [replace(own, from_outside=True) for own, _ in encoded]
    blobs = [fields for _, fields in encoded]
    return backend.journal.append(run_id, facts, blobs=blobs, unless=unless).seq


class OwnReader:
    """Turns the own facts among entries into instances of their declared classes."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._decoders: dict[str, OwnDecoder | None] = {}

    @property
    def kinds_met(self) -> set[str]:
        """The tags of all own facts so far, whether or not this program declares them."""
        return set(self._decoders)

    def read(self, entries: Sequence[Entry]) -> Iterator[Entry]:
        """The entries in order. A fact that does not fit its class raises when its turn comes.

        The store is read at once, and the host's classes and upgrades run as each entry is taken.
        """
        refs, run_ids = self._wanted(entries)
        contents = get_in_order(self._backend, refs)
        # Asked after the content was read, so that an erasure in between is not taken for damage.
        # It is asked at all because another run may hold the same bytes as an erased one.
        readable = self._unerased(run_ids) if refs else set()
        return self._decoded(entries, contents, readable)

    def _decoded(
        self, entries: Sequence[Entry], contents: Mapping[str, bytes], readable: set[str]
    ) -> Iterator[Entry]:
        decoders = self._decoders
        for entry in entries:
            own = entry.fact
            if type(own) is not Own or entry.run_id not in readable:
                yield entry
                continue
            decoder = decoders[own.kind]
            if decoder is None or own.fields is None:
                yield entry
                continue
            data = contents.get(own.fields.ref)
            if data is None and self._was_erased_as_quote(entry.run_id, own.fields.ref):
                yield entry
                continue
            if data is None:
                raise Corrupt(f"{_title(entry)} has lost its fields. Check the store: kx verify.")
            try:
                instance = decoder.decode(own, data)
            except InvalidInput as error:
                message = f"{_title(entry)} cannot be read: {error}."
                raise InvalidInput(message) from error.__cause__
            yield Entry(entry.seq, entry.run_id, instance, own)

    def _wanted(self, entries: Sequence[Entry]) -> tuple[list[str], set[str]]:
        """The refs of the fields that have a class to be read as, and the ids of their runs."""
        refs = []
        run_ids = set()
        decoders = self._decoders
        for entry in entries:
            own = entry.fact
            if type(own) is not Own:
                continue
            if own.kind not in decoders:
                declared = declaration(own.kind)
                decoders[own.kind] = OwnDecoder(declared) if declared else None
            if own.fields is not None and decoders[own.kind] is not None:
                refs.append(own.fields.ref)
                run_ids.add(entry.run_id)
        return refs, run_ids

    def _was_erased_as_quote(self, run_id: str, ref: str) -> bool:
        erasures = self._backend.journal.read(run_id=run_id, kinds=["quotes_erased"])
        return any(isinstance(e.fact, QuotesErased) and ref in e.fact.refs for e in erasures)

    def _unerased(self, run_ids: set[str]) -> set[str]:
        backend = self._backend
        if isinstance(backend, SqlBackend):  # One statement, where the protocol takes one a run.
            sql = "SELECT run_id FROM runs WHERE erased = 0 AND run_id IN (*)"
            return {run_id for (run_id,) in backend.db.query_in(sql, run_ids)}
        rows = map(backend.journal.run, run_ids)
        return {row.run_id for row in rows if row is not None and not row.erased}


def _title(entry: Entry) -> str:
    return f"The {entry.kind} at seq {entry.seq} of run {entry.run_id}"
