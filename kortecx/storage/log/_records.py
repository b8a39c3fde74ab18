"""What is written to a log: lines of JSON, each chained by a hash to the one before."""

from typing import Any

import msgspec
from blake3 import blake3
from msgspec import Raw, Struct

from kortecx.errors import Corrupt, StorageError

FORMAT = 2
"""That of the store, whose facts and rows the records hold."""

_HASH_BYTES = 16


class LoggedFact(Struct, frozen=True, gc=False):
    seq: int
    run_id: str
    index: int
    fact: str
    """Its stored bytes, which the run's chain covers exactly."""
    head: str


class LoggedRow(Struct, frozen=True, array_like=True, gc=False):
    """A row that no fact determines, as it now is."""

    table: str
    key: list[Any]
    values: list[Any] | None
    """None when it has been deleted."""
    has_content: bool = False


class Record(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One transaction, or a step of putting or deleting its content."""

    writer: str
    """A number that stands for one opening of the store, as text since JSON's are inexact."""
    busy: bool = False
    """The writer is executing a run, or has more to write."""
    facts: list[LoggedFact] = []
    rows: list[LoggedRow] = []
    putting: list[str] = []
    """Content that is about to be put. It is litter until a row claims it."""
    dropping: list[str] = []
    """Content that no row has any more. It is litter until it has been deleted."""
    tidied: bool = False
    """All litter so far has been deleted."""


class _Line(Struct, frozen=True):
    kortecx: int
    hash: str
    record: Raw


_encode = msgspec.json.Encoder().encode
_decode_line = msgspec.json.Decoder(_Line).decode
_decode_record = msgspec.json.Decoder(Record).decode


class Position(Struct, frozen=True):
    """The end of what has been read or written."""

    count: int = 0
    hash: str = ""

    def after(self, body: bytes) -> "Position":
        return Position(self.count + 1, blake3(self.hash.encode() + body).hexdigest(_HASH_BYTES))


def encode(record: Record, position: Position) -> tuple[bytes, Position]:
    """The line that follows `position`, and the position after it."""
    body = _encode(record)
    after = position.after(body)
    return _encode(_Line(FORMAT, after.hash, Raw(body))), after


def decode(data: bytes, position: Position, location: str) -> tuple[Record, Position]:
    """The record that follows `position`, and the position after it."""
    where = f"Record {position.count + 1} of the log {location}"
    try:
        line = _decode_line(data)
        if line.kortecx > FORMAT:
            raise StorageError(
                f"{where} has format {line.kortecx}, and this release of kortecx reads up to "
                f"{FORMAT}; upgrade kortecx to open it."
            )
        after = position.after(bytes(line.record))
        if after.hash != line.hash:
            raise Corrupt(
                f"{where} does not match its hash: it was changed, or one before it is missing "
                "or repeated. Restore the log from a backup."
            )
        return _decode_record(line.record), after
    except (msgspec.MsgspecError, TypeError, ValueError, RecursionError) as error:
        raise Corrupt(
            f"{where} is not one that kortecx wrote ({error!s:.100}). A log must give back each "
            "record whole and as it got it, and hold nothing else."
        ) from error
