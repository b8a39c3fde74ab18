"""A fact's stored bytes: one compact JSON object, tagged by its `type` key."""

from collections.abc import Iterator
from typing import get_args

import msgspec

from kortecx.errors import Corrupt, InvalidInput, TooLarge
from kortecx.facts._declared import label_of
from kortecx.facts._types import RESERVED_KINDS, Fact, KnownFact, Own, Pointer, UnixMs, Unknown

FACT_BYTES_MAX = 256 * 1024

_TAGS: dict[type, str] = {cls: cls.__struct_config__.tag for cls in get_args(KnownFact)}
KINDS: tuple[str, ...] = tuple(_TAGS.values())
"""The kind of every built-in fact."""

_POINTER_FIELDS = {
    cls: tuple(name for name, hint in cls.__annotations__.items() if Pointer in get_args(hint))
    for cls in (*_TAGS, Unknown)
}


class _Envelope(msgspec.Struct):
    type: str
    at_ms: UnixMs = 0


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(KnownFact).decode


def kind_of(fact: Fact) -> str:
    """What a fact is filed under, which is the `kind` of its event. For an own fact, its tag."""
    kind = _TAGS.get(type(fact))
    if kind is None:
        return fact.tag if isinstance(fact, Unknown) else label_of(type(fact))[0]
    # An imported fact may have a tag that no class could have been declared with.
    if type(fact) is Own and fact.kind not in RESERVED_KINDS and fact.kind.isprintable():
        return fact.kind
    return kind


def pointers(fact: Fact) -> Iterator[Pointer]:
    """The values that a fact points to."""
    for name in _POINTER_FIELDS[type(fact)]:
        if (pointer := getattr(fact, name)) is not None:
            yield pointer


def encode(fact: Fact) -> bytes:
    """The bytes to store. A fact that could not be read back is refused."""
    if isinstance(fact, Unknown):
        return fact.data
    try:
        data = _encode(fact)
        _decode(data)
    except (msgspec.MsgspecError, TypeError, ValueError, OverflowError) as error:
        raise InvalidInput(f"This {type(fact).__name__} cannot be stored: {error}.") from error
    if len(data) > FACT_BYTES_MAX:
        raise TooLarge(
            f"This {type(fact).__name__} takes {len(data):,} bytes; "
            f"a fact may take {FACT_BYTES_MAX:,}."
        )
    return data


def decode(data: bytes) -> Fact:
    """The fact in `data`. One with a tag that this release does not know is an `Unknown`."""
    try:
        fact: Fact = _decode(data)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        return _unknown(data, error)
    return fact


def _unknown(data: bytes, cause: Exception) -> Unknown:
    try:
        envelope = msgspec.json.decode(data, type=_Envelope)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        envelope = None
    if envelope is None or envelope.type in KINDS:
        raise Corrupt(f"A stored fact cannot be read: {cause}.") from cause
    return Unknown(envelope.type, bytes(data), envelope.at_ms)
