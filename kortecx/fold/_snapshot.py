"""A run's state as bytes, so that a host can keep it and fold on from it."""

from typing import Any

import msgspec
from blake3 import blake3
from msgspec import Raw, Struct

from kortecx.errors import InvalidInput
from kortecx.fold._layers import Layers

# Raise this whenever the fold or the state changes. A snapshot from another release would
# otherwise go on to a state that folding the same facts no longer gives.
_FOLD_VERSION = 2


class _Snapshot(Struct):
    fold: int
    checksum: str
    state: Raw


def encode_state(state: Struct) -> bytes:
    data = msgspec.json.encode(state, enc_hook=dict)
    return msgspec.json.encode(_Snapshot(_FOLD_VERSION, _checksum(data), Raw(data)))


def decode_state(data: bytes, cls: type[Any]) -> Any:
    try:
        snapshot = msgspec.json.decode(data, type=_Snapshot)
        if snapshot.fold != _FOLD_VERSION:
            raise ValueError("another release of kortecx wrote it")
        if snapshot.checksum != _checksum(bytes(snapshot.state)):
            raise ValueError("it does not match its checksum")
        return msgspec.json.decode(snapshot.state, type=cls, dec_hook=_layers)
    except (msgspec.MsgspecError, ValueError, TypeError, RecursionError) as error:
        raise InvalidInput(
            f"This snapshot of a run cannot be used: {error!s:.200}. "
            "Fold the run's entries from the start."
        ) from error


def _checksum(data: bytes) -> str:
    return blake3(data).hexdigest(16)


def _layers(hint: Any, plain: Any) -> Layers[Any]:
    [value_type] = hint.__args__
    return Layers().extended(msgspec.convert(plain, dict[str, value_type]))  # type: ignore[valid-type]
