"""An entry as a line of the live tail."""

from typing import Any

import msgspec
from msgspec import Struct

from kortecx.facts import Entry, Pointer, Unknown, kind_of

_LIFTED = frozenset({"at_ms", "step", "name"})


class Event(Struct, frozen=True):
    """A fact as the event tail delivers it. `data` holds the fields of its kind."""

    seq: int
    instance_id: str
    kind: str
    at_unix_ms: int | None
    mote_id: str | None
    name: str | None
    """Of the run or the step, on the event that starts it."""
    data: dict[str, Any]
    """The fact's other fields, where set. A pointer `x` appears as `x_ref` and `x_encoding`.

    In a page or a tail, an own fact also has `fields`: a preview, which is None once erased.
    """


def event(entry: Entry) -> Event:
    """An entry as the event tail delivers it."""
    fact = entry.as_stored().fact
    data: dict[str, Any] = {}
    for field in () if isinstance(fact, Unknown) else fact.__struct_fields__:
        if field in _LIFTED or (value := getattr(fact, field)) is None:
            continue
        if isinstance(value, Pointer):
            data[f"{field}_ref"], data[f"{field}_encoding"] = value.ref, value.encoding
        else:
            data[field] = msgspec.to_builtins(list(value) if isinstance(value, tuple) else value)
    return Event(
        seq=entry.seq,
        instance_id=entry.run_id,
        kind=kind_of(fact),
        at_unix_ms=fact.at_ms or None,
        mote_id=getattr(fact, "step", None),
        name=getattr(fact, "name", None),
        data=data,
    )
