"""The host's own facts in a durable run, each stored once however often its code runs.

Two kinds of code append them:

- A step's attempt may be killed or tried again, and then may say something else. So its facts are
  held, and stored in one batch with the outcome that its caller gets. No other attempt leaves any.
- Workflow code, which includes a step that has called steps, is entered again on every resume.
  Its facts are stored at once, unless the record has them already.

The same append may make another fact in every pass, with the time in it or a random id. So a fact
has several *keys*, and repeats a stored fact of its step and tag that shares one. From the surest:

1. Its fields.
2. Its fields without the stamps that its class makes with a `default_factory`.
3. Its `places`, which say where the code appended it.

A stored fact stands for one append only. If a later append has a surer claim to it, the earlier one
was something else, such as an append that a deploy has inserted, and is judged again.
"""

import dataclasses
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias
from uuid import UUID

import attrs
import msgspec

from kortecx import facts, values
from kortecx.errors import KortecxError
from kortecx.facts import Blob, Entry, Own, declaration, derive_id
from kortecx.runtime._define.call_sites import call_site
from kortecx.runtime._drive.branches import Branch
from kortecx.runtime._write.writer import Batch
from kortecx.storage.protocols import ContentStore

Encoded: TypeAlias = tuple[Own, Blob]

_STAMP_TYPES = (str, int, float, date, UUID)
"""A factory's list or dict is a field that waits to be filled, and no stamp."""
_PLACE_DIGITS = 12


class _Key(NamedTuple):
    rank: int
    """The lower, the surer."""
    step: str | None
    kind: str
    mark: str


class Claims:
    """Which stored facts the appends of one attempt have been taken for."""

    def __init__(self) -> None:
        self.by_fact: dict[int, tuple[int, Encoded | None]] = {}
        """By the stored fact's number, the rank of the key that they share, and the append.

        A claim of rank 0 is final, so its append is not kept.
        """
        self.passed: Counter[_Key] = Counter()
        """How many of the facts with a key are past claiming by it."""


def places_in(branch: Branch, attempt: int) -> tuple[str, ...]:
    """Where the calling code is, in ways that outlast different changes. The surest comes first.

    Each attempt has places of its own. A step is tried again in the hope of another outcome, so
    what it then says differently is news.
    """
    places: list[tuple[str | int, ...]] = []
    if site := call_site():
        places.append(("line after step", site.mark, branch.origin))
        places.append(("line in branch", site.mark, branch.path))  # if a step is put before it
    calls = sum(branch.calls_since_origin.values())
    places.append(("after step", branch.origin, calls))  # if its line is edited
    return tuple(derive_id(attempt, *place)[:_PLACE_DIGITS] for place in places)


def _keys(own: Own, data: bytes | None) -> list[_Key]:
    unstamped = None if data is None else _unstamped(own.kind, data)
    marks = (own.fields.ref if own.fields else None, unstamped, *own.places)
    return [_Key(rank, own.step, own.kind, mark) for rank, mark in enumerate(marks) if mark]


def _unstamped(kind: str, data: bytes) -> str | None:
    """The hash of a fact's fields without its stamps, or None if it has none."""
    declared = declaration(kind)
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
    return None if len(unstamped) == len(fields) else values.encode(unstamped).pointer.ref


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


def _of_the_code(entries: Iterable[Entry]) -> list[Own]:
    """The facts that the run's code has appended.

    Those that may tell of a failure lose their places once the run is retried, since the same
    append may then tell of success. They are the ones after a step failed, or after the last step.
    """
    appended: list[Own] = []
    sound = 0
    has_failed = False
    for entry in entries:
        match entry.fact:
            case Own(from_outside=False) as own:
                appended.append(own)
            case facts.Committed() | facts.Reused() if not has_failed:
                sound = len(appended)
            case facts.Failed(will_retry=False) if not has_failed:
                sound = len(appended)
                has_failed = True
            case facts.RunRetried():
                appended[sound:] = [msgspec.structs.replace(o, places=()) for o in appended[sound:]]
                has_failed = False
    return appended


class OwnFacts:
    """Which own facts the run's code has stored, in earlier passes and in this one."""

    def __init__(self, recorded: list[Entry], content: ContentStore) -> None:
        self._recorded = recorded
        self._content = content
        self._lock = threading.Lock()
        self._count = 0
        self._stored: dict[_Key, list[int]] = defaultdict(list)
        """The numbers of the stored facts that have each key."""
        self._kinds_read: set[str] = set()

    def new_among(self, encoded: Iterable[Encoded], claims: Claims) -> Batch:
        """Those that are to be stored. `claims` are those of the calling attempt."""
        batch = Batch()
        with self._lock:
            for appended in encoded:
                self._read_earlier(appended[0].kind)
                if new := self._to_store(appended, claims):
                    batch.add(new[0]).blobs.append(new[1])
        return batch

    def _to_store(self, appended: Encoded, claims: Claims) -> Encoded | None:
        """This append if it is new, or an earlier one that it shows to be new."""
        own, fields = appended
        keys = _keys(own, fields.data)
        for key in keys:
            number = self._claimable(key, claims)
            if number is not None:
                _, displaced = claims.by_fact.get(number, (0, None))
                claims.by_fact[number] = (key.rank, appended if key.rank else None)
                return self._to_store(displaced, claims) if displaced else None
        claims.by_fact[self._add(keys)] = (0, None)
        return appended

    def _claimable(self, key: _Key, claims: Claims) -> int | None:
        """The first stored fact with this key to which no append has as sure a claim."""
        numbers = self._stored.get(key, ())
        while claims.passed[key] < len(numbers):
            number = numbers[claims.passed[key]]
            claims.passed[key] += 1
            if number not in claims.by_fact or claims.by_fact[number][0] > key.rank:
                return number
        return None

    def _add(self, keys: Iterable[_Key]) -> int:
        self._count += 1
        for key in set(keys):
            self._stored[key].append(self._count)
        return self._count

    @cached_property
    def _earlier(self) -> list[Own]:
        return _of_the_code(self._recorded)

    def _read_earlier(self, kind: str) -> None:
        if kind not in self._kinds_read:
            self._kinds_read.add(kind)
            for keys in self._keys_of_earlier(kind):
                self._add(keys)

    def _keys_of_earlier(self, kind: str) -> Iterator[list[_Key]]:
        """A recorded fact is also known by the bytes that it would have today.

        Otherwise a deploy that adds a field would have a resumed run append each of them again.
        """
        from kortecx.values.own import OwnDecoder, encode_own

        declared = declaration(kind)
        decoder = OwnDecoder(declared) if declared else None
        for own in self._earlier:
            if own.kind != kind:
                continue
            keys = _keys(own, None)
            if decoder and own.fields:
                with suppress(KortecxError):  # One that cannot be read still has its places.
                    instance = decoder.decode(own, self._content.get(own.fields.ref))
                    today, fields = encode_own(instance, step=own.step)
                    keys += _keys(today, fields.data)
            yield keys
