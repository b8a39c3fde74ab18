"""The portable export: a header, then a run's stored facts and their content, a line each."""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from kortecx import facts
from kortecx.errors import Conflict, Corrupt, InvalidInput, NotFound, RunHeld
from kortecx.facts import Entry, Fact, Pointer
from kortecx.fold import RunState, fold
from kortecx.formats._planning import edits
from kortecx.formats._planning.plan import Context, Format, Item, Plan, Shares, pointers_in
from kortecx.formats._reading.fields import shown
from kortecx.formats._reading.scan import RECORD_CHARS_MAX
from kortecx.storage.protocols import Backend, Journal, RunRow, StoredFact
from kortecx.storage.reading import series_reader

VERSION = 2
"""Exports of every version up to this one are read."""

_PAGE = 2000
_EXPORT_AGAIN = "Export the run again, and do not edit or reformat the file."
_RUN_ID = re.compile("[0-9a-f]{32}")


class _Header(msgspec.Struct):
    kortecx_export: int
    run: str
    name: str
    facts: int
    head: str


class _Line(msgspec.Struct, omit_defaults=True):
    """A fact or a value. `Raw` keeps the very bytes, which is what the hashes cover."""

    fact: msgspec.Raw = msgspec.Raw()
    fact_base64: bytes | None = None
    ref: str | None = None
    json: msgspec.Raw = msgspec.Raw()
    text: str | None = None
    base64: bytes | None = None
    like: str | None = None
    """The ref of a value on an earlier line, of which this one is an edit."""
    text_parts: list[tuple[int, int] | str] | None = None
    base64_parts: list[edits.Part] | None = None


def export_run(backend: Backend, run_id: str) -> Iterator[bytes]:
    """The lines of a file that holds the run as it is now. An erased run has no content."""
    return _lines(backend, existing_run(backend, run_id))


def existing_run(backend: Backend, run_id: str) -> RunRow:
    if (row := backend.journal.run(run_id)) is None:
        raise NotFound(f"There is no run {run_id!r:.80} in {backend.location}.")
    return row


def _lines(backend: Backend, row: RunRow) -> Iterator[bytes]:
    header = _Header(VERSION, row.run_id, row.name, row.count, row.head.hex())
    yield msgspec.json.encode(header) + b"\n"
    head = facts.CHAIN_START
    written: set[str] = set()
    editor = edits.Editor()
    read = series_reader(backend.content)
    for entry in backend.journal.read(run_id=row.run_id, kinds=["quotes_erased"]):
        if isinstance(entry.fact, facts.QuotesErased):
            written.update(entry.fact.refs)  # They are gone, and the file says so itself.
    for index, stored in enumerate(_stored(backend.journal, row)):
        head = facts.chain(head, row.run_id, index, stored.data)
        if _fits_a_line(stored.data):
            yield b'{"fact":%b}\n' % stored.data
        else:
            yield b'{"fact_base64":"%b"}\n' % base64.b64encode(stored.data)
        for pointer in () if row.erased else facts.pointers(facts.decode(stored.data)):
            if pointer.ref not in written:
                written.add(pointer.ref)
                data = read(pointer.ref)
                yield _edit_line(editor, pointer, data) or _value_line(pointer, data)
    if head != row.head:
        raise Corrupt(
            f"Run {row.run_id} does not match its chain, or was pruned during the export. "
            "Check the store with kx verify."
        )


def _stored(journal: Journal, row: RunRow) -> Iterator[StoredFact]:
    since = 0
    while since < row.last_seq and (
        page := journal.stored(run_id=row.run_id, since=since, limit=_PAGE)
    ):
        yield from (stored for stored in page if stored.seq <= row.last_seq)
        since = page[-1].seq


def _fits_a_line(data: bytes) -> bool:
    if b"\n" in data or b"\r" in data or data != data.strip():
        return False
    try:
        json.loads(data.decode())
        msgspec.json.decode(data, type=msgspec.Raw)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return False
    return True


def _edit_line(editor: edits.Editor, pointer: Pointer, data: bytes) -> bytes | None:
    """None unless the value has much in common with one that has been written."""
    is_text = pointer.encoding != "bytes"
    edit = editor.edit_for(pointer.ref, data, is_text=is_text)
    if edit is None:
        return None
    line = _Line(ref=pointer.ref, like=edit.like)
    if not is_text:
        line.base64_parts = edit.parts
    else:
        try:
            line.text_parts = [
                part.decode() if isinstance(part, bytes) else part for part in edit.parts
            ]
        except UnicodeError:
            return None
    encoded = msgspec.json.encode(line) + b"\n"
    return encoded if len(encoded) < RECORD_CHARS_MAX else None


def _value_line(pointer: Pointer, data: bytes) -> bytes:
    line = b'{"ref":"%b","%b":%b}\n'
    ref = pointer.ref.encode()
    if pointer.encoding == "json" and _fits_a_line(data):
        return line % (ref, b"json", data)
    if pointer.encoding == "text":
        try:
            text = msgspec.json.encode(data.decode())
        except UnicodeError:
            text = None
        if text and len(text) < RECORD_CHARS_MAX - 100:
            return line % (ref, b"text", text)
    return line % (ref, b"base64", msgspec.json.encode(data))


class Portable(Format):
    name = "kortecx"
    _run_id: str | None = None

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        keys = record.keys()
        if "kortecx_export" in keys or keys in ({"fact"}, {"fact_base64"}):
            return True
        if keys in ({"ref", "like", "text_parts"}, {"ref", "like", "base64_parts"}):
            return True
        return keys in ({"ref", "json"}, {"ref", "text"}, {"ref", "base64"})

    def split(self, record: dict[str, Any], text: str) -> Shares:
        if "kortecx_export" in record:
            self._run_id = _header(record).run
            return [(self._run_id, {"header": record})]
        if self._run_id is None:
            raise InvalidInput(f"the export's first line, its header, is missing. {_EXPORT_AGAIN}")
        try:
            line = msgspec.json.decode(text, type=_Line)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise InvalidInput(f"this line is damaged: {error}. {_EXPORT_AGAIN}") from None
        if line.ref is None:
            return [(self._run_id, {"fact": (bytes(line.fact) or line.fact_base64 or b"").hex()})]
        if line.like is None:
            whole = bytes(line.json) or line.base64 or (line.text or "").encode()
            self.context.blobs.keep(_checked(line.ref, whole))
        else:
            self._keep_edited(line.ref, line.like, line.text_parts or line.base64_parts or [])
        return ()

    def _keep_edited(self, ref: str, like: str, written: Iterable[edits.Part | str]) -> None:
        blobs = self.context.blobs
        if not blobs.has(like):
            raise InvalidInput(f"the value {shown(like)} is missing. {_EXPORT_AGAIN}")
        earlier = blobs.data(like)
        parts = [part.encode() if isinstance(part, str) else part for part in written]
        if not edits.fits(parts, len(earlier)):
            raise InvalidInput(f"this value's ranges do not fit. {_EXPORT_AGAIN}")
        blob = _checked(ref, edits.apply(parts, earlier))
        blobs.keep_edit(ref, edits.Edit(like, parts), blob.data)

    def plan(self, run_id: str, items: Iterable[Item]) -> Plan:
        return _plan(self.context, run_id, items)


def _checked(ref: str, data: bytes) -> facts.Blob:
    blob = facts.blob(data)
    if blob.pointer.ref != ref:
        raise InvalidInput(f"this value does not match its hash. {_EXPORT_AGAIN}")
    return blob


def _header(record: dict[str, Any]) -> _Header:
    if (version := record["kortecx_export"]) not in range(1, VERSION + 1):
        raise InvalidInput(
            f"this export has format {shown(version)}, and this release reads up to {VERSION}. "
            "Upgrade kortecx."
        )
    try:
        header = msgspec.convert(record, _Header)
    except (msgspec.ValidationError, ValueError) as error:
        raise InvalidInput(f"the header is damaged: {error}. {_EXPORT_AGAIN}") from None
    if not _RUN_ID.fullmatch(header.run):
        raise InvalidInput(f"{shown(header.run)} is not a run id. {_EXPORT_AGAIN}")
    return header


def _plan(context: Context, run_id: str, items: Iterable[Item]) -> Plan:
    line, data, decoded = _longest_copy(context, run_id, items)
    with context.source.at(line):
        state = fold(Entry(seq, run_id, fact) for seq, fact in enumerate(decoded, 1))
        registered = decoded[0]
        if not isinstance(registered, facts.RunRegistered) or state.registered is not registered:
            raise InvalidInput(f"a run must begin with its one registration. {_EXPORT_AGAIN}")
        pointers = _still_held(state, decoded)
        # Content that only this store has must not fill a gap: it may be someone else's.
        if missing := next((p for p in pointers if not context.blobs.has(p.ref)), None):
            raise InvalidInput(f"the value {missing.ref} is missing. {_EXPORT_AGAIN}")
        row = context.journal.run(run_id)
        known = _shared_history(context, run_id, row, data, registered)
        if row and known < len(data) and (row.erased or state.erased):
            context.source.warn(
                f"run {run_id} was erased here, so nothing is added to it."
                if row.erased
                else f"run {run_id} was erased where this file was made, but not here. "
                f"Nothing is added; to erase it here too, run: kx erase --instance {run_id}"
            )
            known = len(data)
        goes_on = registered.mode == "durable" and not state.ended and known < len(data)
        if goes_on:
            context.source.warn(
                f"run {run_id} has not ended. No worker here will take it, as the store it came "
                f"from may carry on with it. To move it here, run: kx runs resume {run_id}"
            )
    new = _still_held(state, decoded[known:])
    return Plan(
        run_id, state.name, "kortecx", row.last_seq if row else None, data[known:], new, goes_on
    )


def _still_held(state: RunState, some: list[Fact]) -> list[Pointer]:
    """What `some` of a run's facts point to, less what has been erased."""
    gone = set(state.erased_quotes)
    return [] if state.erased else [at for at in pointers_in(some) if at.ref not in gone]


def _longest_copy(
    context: Context, run_id: str, items: Iterable[Item]
) -> tuple[int, list[bytes], list[Fact]]:
    """Exports joined into one stream may hold a run more than once."""
    copies: list[tuple[Item, list[bytes], list[Fact]]] = []
    for item in items:
        if "header" in item.data:
            copies.append((item, [], []))
            continue
        _, data, decoded = copies[-1]
        data.append(bytes.fromhex(item.data["fact"]))
        with context.source.at(item.line):
            try:
                decoded.append(facts.decode(data[-1]))
                facts.encode(decoded[-1])
            except Corrupt as error:
                raise InvalidInput(f"{error!s:.200} {_EXPORT_AGAIN}") from None
    first, longest, decoded = max(copies, key=lambda copy: len(copy[1]))
    for item, data, _ in copies:
        with context.source.at(item.line):
            header = _header(item.data["header"])
            if len(data) != header.facts or not data:
                raise InvalidInput(
                    f"the run should have {header.facts} facts, and the file has {len(data)}. "
                    + _EXPORT_AGAIN
                )
            if _head(run_id, data).hex() != header.head:
                raise InvalidInput(f"the facts do not match their hash chain. {_EXPORT_AGAIN}")
            if data != longest[: len(data)]:
                raise InvalidInput(f"the file holds two different histories of run {run_id}.")
    return first.line, longest, decoded


def _head(run_id: str, data: Iterable[bytes]) -> bytes:
    head = facts.CHAIN_START
    for index, fact in enumerate(data):
        head = facts.chain(head, run_id, index, fact)
    return head


def _shared_history(
    context: Context,
    run_id: str,
    row: RunRow | None,
    data: list[bytes],
    registered: facts.RunRegistered,
) -> int:
    """How many of the file's facts the store has. One history must be the start of the other."""
    name = context.source.name
    if row is None:
        taken = registered.key and context.journal.key(registered.name, registered.key)
        if taken and (taken.run_id != run_id or taken.pruned):
            raise Conflict(
                f"{name}: the key {registered.key!r} of {registered.name} was taken here by run "
                f"{taken.run_id}. Import the file into another store."
            )
        return 0
    for stored, given in zip(_stored(context.journal, row), data, strict=False):
        if facts.without_labels(stored.data) != facts.without_labels(given):
            raise Conflict(
                f"{name}: run {run_id} has another history in this store, from its fact "
                f"{stored.index + 1} on. Import the file into another store."
            )
    if row.held and row.count < len(data):
        raise RunHeld(f"{name}: run {run_id} is being executed here, so it cannot be extended.")
    return min(row.count, len(data))
