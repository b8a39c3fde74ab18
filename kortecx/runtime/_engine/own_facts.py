"""The host's own facts in a durable run, each stored once however often its code runs.

Two kinds of code append them:

- A step's attempt may be killed or tried again, and then may say something else. So its facts are
  held, and stored in one batch with the outcome that its caller gets. No other attempt leaves any.
- Workflow code, which includes a step that has called steps, is entered again on every resume and
  does the same each time. Its facts are stored at once, unless the record has them already.

A fact is known by its step and its fields, and not by its position, so that neither the order of
concurrent branches nor an append that a deploy inserts can mistake one for another.
"""

import threading
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import TypeAlias

from kortecx.errors import KortecxError
from kortecx.facts import Blob, Entry, Own, declaration
from kortecx.runtime._write.writer import Batch
from kortecx.storage.protocols import ContentStore

Encoded: TypeAlias = tuple[Own, Blob]
Identity: TypeAlias = tuple[str | None, str, str | None]
"""A fact's step, its tag and the hash of its fields."""


def _identity(own: Own) -> Identity:
    return own.step, own.kind, own.fields.ref if own.fields else None


class OwnFacts:
    """Which own facts the run's code has stored, in earlier passes and in this one."""

    def __init__(self, recorded: list[Entry], content: ContentStore) -> None:
        self._recorded = recorded
        self._content = content
        self._lock = threading.Lock()
        self._asked_for: set[Identity] = set()
        self._brought_up_to_date: set[str] = set()

    def new_among(self, encoded: Iterable[Encoded], said: Counter[Identity]) -> Batch:
        """Those that are to be stored. `said` counts what the calling attempt has appended."""
        batch = Batch()
        with self._lock:
            for own, fields in encoded:
                identity = _identity(own)
                said[identity] += 1
                self._asked_for.add(identity)
                if said[identity] > self._stored[identity]:
                    self._bring_up_to_date(own.kind)
                if said[identity] > self._stored[identity]:
                    self._stored[identity] += 1
                    batch.add(own).blobs.append(fields)
        return batch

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
            if own.kind != kind or own.fields is None or _identity(own) in self._asked_for:
                continue
            with suppress(KortecxError):  # One that cannot be read is like nothing that is new.
                instance = decoder.decode(own, self._content.get(own.fields.ref))
                today, _ = encode_own(instance, step=own.step)
                self._stored[_identity(own)] -= 1
                self._stored[_identity(today)] += 1
