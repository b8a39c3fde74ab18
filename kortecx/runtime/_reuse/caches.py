"""Caches: which entries a step filled by itself, and what was read to fill them.

A cache is empty in one process and full in the next, and a step gives the same result either way.
So an entry that was seen being filled inside a step does not count by its value. What counts is
the code that filled it, and the files and variables which that code read at the time. Every other
entry (filled at import, or changed since) counts by its value, like any data.
"""

import functools
import gc
import weakref
from collections.abc import Iterator
from types import CodeType
from typing import Any, TypeAlias

from attrs import Factory, define

LRU_CACHE = type(functools.cache(len))
ENTRIES_MAX = 100_000

EntryId: TypeAlias = tuple[int, int]
"""The ids of an entry's key and value. Holding the objects would keep the host's memory alive."""


@define
class Ledger:
    """What this process has seen of the caches that one function fills."""

    filled: dict[EntryId, bytes] = Factory(dict)
    """The hash that each entry had when the step which filled it ended."""
    reads: dict[str, str] = Factory(dict)

    def adopt(self, entry: EntryId, digest: bytes) -> None:
        """Note that a step has filled this entry."""
        if len(self.filled) >= ENTRIES_MAX:
            self.filled.clear()  # They count by their values from now on, which is safe.
        self.filled[entry] = digest


_ledgers: weakref.WeakKeyDictionary[CodeType, Ledger] = weakref.WeakKeyDictionary()


def ledger_of(filler: CodeType) -> Ledger:
    """The ledger of the function with this code."""
    return _ledgers.setdefault(filler, Ledger())


def lru_entries(cached: Any) -> list[tuple[object, object]]:
    """The keys and results in a `functools.lru_cache`, which shows them only to the collector."""
    held = gc.get_referents(cached)
    table = [each for each in held if type(each) is dict and each is not cached.__dict__][-1]
    if cached.cache_info().maxsize is None:
        return list(table.items())
    entries = list(_linked(iter(held), set(map(id, table))))
    if len(entries) != len(table):
        raise LookupError("This version of Python lays its caches out in another way.")
    return entries


def _linked(held: Iterator[object], keys: set[int]) -> Iterator[tuple[object, object]]:
    """A bounded cache lists each key and then its result."""
    for each in held:
        if id(each) in keys:
            keys.remove(id(each))
            yield each, next(held)
