"""How checkpoints and writes are stored: as raw notes of the thread's run, which views leave out.

What LangGraph's serializer made is kept as bytes, and only the serializer reads those.
"""

import zlib
from typing import TypeAlias

import msgspec
from msgspec import Struct

from kortecx import facts
from kortecx.errors import Corrupt
from kortecx.facts import notes

HEADER_BYTES = 5
"""The most that MessagePack puts before a list's items. It changes as the list grows."""
_SHARED_BYTES_MIN = 16
_INLINE_BYTES_MAX = 2048
_COMMON = b"".join(
    msgspec.msgpack.encode(word)
    for word in """
        langchain_core.messages.ai AIMessage tool_calls invalid_tool_calls usage_metadata
        langchain_core.messages.human HumanMessage content additional_kwargs response_metadata type
        human name id model_validate_json ~__pregel_pull, ts channel_values channel_versions
        __start__ messages branch:to: versions_seen __input__ updated_channels msgpack source input
        loop step parents null
    """.split()  # noqa: SIM905
)
"""A record is too short to compress by itself. Stored records need these bytes: never edit them."""

Typed: TypeAlias = tuple[str, bytes]


class Value(Struct, frozen=True, array_like=True, omit_defaults=True):
    type: str
    data: bytes
    header: bytes | None = None
    """If set, the value is the parent checkpoint's with this header, and `data` added."""
    ref: str | None = None
    """Where the data is instead, if it is large."""


class Saved(Struct, frozen=True, array_like=True, tag=0):
    ns: str
    id: str
    parent: str | None
    checkpoint: Typed
    """Without its channels' values."""
    metadata: Typed
    values: dict[str, Value | None]
    """None stands for the parent's value."""
    is_last: bool
    """No node is due after it."""
    at_ms: int
    sent_to: list[str]
    """The node of each `Send`, which its task knows only by number."""


class Written(Struct, frozen=True, array_like=True, tag=1):
    ns: str
    id: str
    task: str
    path: str
    writes: list[tuple[int, str, Value]]


Record: TypeAlias = Saved | Written

_decoder = msgspec.msgpack.Decoder(Record)


def notes_for(record: facts.Blob, large: list[facts.Blob], at_ms: int) -> list[facts.Noted]:
    """A large value has a note only so that an export takes it along. Its note has no time."""
    values = [facts.Noted(notes.RAW, None, blob.pointer) for blob in large]
    return [*values, facts.Noted(notes.RAW, None, record.pointer, at_ms=at_ms)]


def record_ref(fact: facts.Fact) -> str | None:
    if isinstance(fact, facts.Noted) and fact.kind == notes.RAW and fact.at_ms and fact.ref:
        return fact.ref.ref
    return None


def packed(record: Record) -> facts.Blob:
    packer = zlib.compressobj(zdict=_COMMON)
    return facts.blob(packer.compress(msgspec.msgpack.encode(record)) + packer.flush())


def unpacked(data: bytes) -> Record:
    try:
        record: Record = _decoder.decode(zlib.decompressobj(zdict=_COMMON).decompress(data))
    except (zlib.error, msgspec.MsgspecError) as error:
        raise Corrupt(f"A stored LangGraph checkpoint cannot be read: {error}.") from error
    return record


def value_of(typed: Typed, blobs: list[facts.Blob], before: Typed | None = None) -> Value:
    """How to store `typed`: a list that grew from `before` as its new end. Adds to `blobs`."""
    (its_type, data), header = typed, None
    if before and len(kept := before[1][HEADER_BYTES:]) > _SHARED_BYTES_MIN:
        for at in (HEADER_BYTES, HEADER_BYTES + 2):  # The header grows at 16 and 65,536 items.
            if data.startswith(kept, at):
                header, data = data[:at], data[at + len(kept) :]
                break
    if len(data) <= _INLINE_BYTES_MAX:
        return Value(its_type, bytes(data), header)
    blobs.append(large := facts.blob(bytes(data)))
    return Value(its_type, b"", header, large.pointer.ref)
