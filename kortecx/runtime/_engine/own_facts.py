"""The host's own facts in a durable run, each stored once however often its code runs.

Two kinds of code append them:

- A step's attempt may be killed or tried again, and then may say something else. So its facts are
  held, and stored in one batch with the outcome that its caller gets. No other attempt leaves any.
- Workflow code, which includes a step that has called steps, is entered again on every resume and
  does the same each time. Its facts are stored at once, unless the record has them already.

A fact is known by its step and its fields, and not by its position, so that neither the order of
concurrent branches nor an append that a deploy inserts can mistake one for another.

Many classes stamp each instance with an id or the time, through a `default_factory`, so the same
code makes another fact in every pass. Facts that differ only in their stamps are therefore counted
together, and one is stored only when the code has appended more of them than the record has.
"""

import dataclasses
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from functools import cached_property, lru_cache
from typing import Any, TypeAlias
from uuid import UUID

import attrs
import msgspec

from kortecx import values
from kortecx.errors import KortecxError
from kortecx.facts import Blob, Entry, Own, declaration, derive_id
from kortecx.runtime._write.writer import Batch
from kortecx.storage.protocols import ContentStore

Encoded: TypeAlias = tuple[Own, Blob]
Identity: TypeAlias = tuple[str | None, str, str | None]
"""A fact's step, its tag and the hash of its fields."""

_STAMP_TYPES = (str, int, float, date, UUID)
"""A factory's list or dict is a field that waits to be filled, and no stamp."""


def _identity(own: Own) -> Identity:
    return own.step, own.kind, own.fields.ref if own.fields else None


def _likeness(own: Own, data: bytes) -> Identity | None:
    """The identity of a fact without its stamps, or None if it has none."""
    declared = declaration(own.kind)
    made = _made_by_factories(declared.cls) if declared else ()
    if not made:
        return None
    fields = values.decode(data, "json")
    if type(fields) is not dict:
        return None
    unstamped = {
        name: value
        for name, value in fields.items()
        if not (name in made and isinstance(value, _STAMP_TYPES))
    }
    if len(unstamped) == len(fields):
        return None
    return own.step, own.kind, derive_id("unstamped", values.encode(unstamped).pointer.ref)


@lru_cache(maxsize=1024)
def _made_by_factories(cls: Any) -> frozenset[str]:
    """The names of the fields that have a `default_factory`."""
    factories: dict[str, object]
    if dataclasses.is_dataclass(cls):
        factories = {field.name: field.default_factory for field in dataclasses.fields(cls)}
    elif attrs.has(cls):
        factories = {f.name: getattr(f.default, "factory", None) for f in attrs.fields(cls)}
    elif issubclass(cls, msgspec.Struct):
        factories = {field.name: field.default_factory for field in msgspec.structs.fields(cls)}
    else:
        model_fields = getattr(cls, "model_fields", {})
        factories = {name: field.default_factory for name, field in model_fields.items()}
    return frozenset(name for name, factory in factories.items() if callable(factory))


class OwnFacts:
    """Which own facts the run's code has stored, in earlier passes and in this one."""

    def __init__(self, recorded: list[Entry], content: ContentStore) -> None:
        self._recorded = recorded
        self._content = content
        self._lock = threading.Lock()
        self._asked_for: set[Identity] = set()
        self._brought_up_to_date: set[str] = set()
        self._unmatched: dict[Identity, list[Encoded]] = defaultdict(list)
        """By likeness, the facts that were taken for recorded ones with other stamps."""

    def new_among(self, encoded: Iterable[Encoded], said: Counter[Identity]) -> Batch:
        """Those that are to be stored. `said` counts what the calling attempt has appended."""
        batch = Batch()
        with self._lock:
            for own, fields in encoded:
                if new := self._to_store(own, fields, said):
                    self._stored[_identity(new[0])] += 1
                    batch.add(new[0]).blobs.append(new[1])
        return batch

    def _to_store(self, own: Own, fields: Blob, said: Counter[Identity]) -> Encoded | None:
        identity = _identity(own)
        likeness = _likeness(own, fields.data)
        said[identity] += 1
        self._asked_for.add(identity)
        if likeness or said[identity] > self._stored[identity]:
            self._bring_up_to_date(own.kind)
        is_new = said[identity] > self._stored[identity]
        if likeness is None:
            return (own, fields) if is_new else None
        said[likeness] += 1
        unmatched = self._unmatched[likeness]
        if is_new:
            unmatched.append((own, fields))
        if not unmatched or said[likeness] <= self._stored[likeness]:
            return None
        # Where the code gave the ids itself, this fact may be the recorded one, and the one that
        # was taken for it is then the new one.
        self._stored[likeness] += 1
        return unmatched.pop()

    @cached_property
    def _earlier(self) -> list[Own]:
        facts = (entry.fact for entry in self._recorded)
        return [fact for fact in facts if isinstance(fact, Own) and not fact.from_outside]

    @cached_property
    def _stored(self) -> Counter[Identity]:
        return Counter(map(_identity, self._earlier))

    def _bring_up_to_date(self, kind: str) -> None:
        """Know recorded facts by the bytes that they would have today, as their class may differ.

        Otherwise a deploy that adds a field would have a resumed run append each of them again.
        """
        declared = declaration(kind)
        if kind in self._brought_up_to_date or declared is None:
            return
        from kortecx.values.own import OwnDecoder, encode_own

        self._brought_up_to_date.add(kind)
        decoder = OwnDecoder(declared)
        for own in self._earlier:
            if own.kind != kind or own.fields is None:
                continue
            with suppress(KortecxError):  # One that cannot be read is like nothing that is new.
                instance = decoder.decode(own, self._content.get(own.fields.ref))
                today, fields = encode_own(instance, step=own.step)
                if likeness := _likeness(today, fields.data):
                    self._stored[likeness] += 1
                if _identity(own) not in self._asked_for:
                    self._stored[_identity(own)] -= 1
                    self._stored[_identity(today)] += 1
