"""A quick way to tell that nothing a walk looked at has changed since."""

from collections.abc import Callable, Collection, Mapping, Sequence, Sized
from functools import partial
from operator import call, is_
from typing import Any

MISSING: Any = object()
"""Stands for a name that has no value."""


class Snapshot:
    """Every look that a walk takes goes through here, so that it can be taken again.

    Looking again compares by identity, in C. That is a hundred times quicker than hashing, and is
    what lets every call have a fingerprint of its own.
    """

    def __init__(self) -> None:
        self._lookups: list[Callable[[], object]] = []
        self._found: list[object] = []
        self._collections: list[tuple[Collection[Any], tuple[Any, ...]]] = []
        self._sized: list[Sized] = []
        self._sizes: list[int] = []
        self._measures: list[tuple[Callable[[], object], object]] = []

    def look(self, lookup: Callable[..., Any], *args: object) -> Any:
        """`lookup(*args)`, which must give the very same object later."""
        bound = partial(lookup, *args)
        found = bound()
        self._lookups.append(bound)
        self._found.append(found)
        return found

    def look_at_all(self, lookups: Sequence[Callable[[], object]]) -> list[object]:
        """`look` for each of very many, which have been bound beforehand."""
        found = list(map(call, lookups))
        self._lookups += lookups
        self._found += found
        return found

    def get(self, table: Mapping[Any, Any], key: object) -> Any:
        """The value under `key`, or `MISSING`."""
        return self.look(table.get, key, MISSING)

    def members(self, collection: Collection[Any]) -> tuple[Any, ...]:
        """What is in a list, a set or a view of a dict, which must stay the very same objects."""
        found = tuple(collection)
        self._collections.append((collection, found))
        return found

    def sizes(self, collections: Sequence[Sized]) -> None:
        """Each of these must stay as long as it is."""
        self._sized += collections
        self._sizes += map(len, collections)

    def measure(self, measure: Callable[..., Any], *args: object) -> Any:
        """`measure(*args)`, which must give an equal value later."""
        bound = partial(measure, *args)
        found = bound()
        self._measures.append((bound, found))
        return found

    def holds(self) -> bool:
        """Whether every look still finds what it found."""
        try:
            if not all(map(is_, map(call, self._lookups), self._found)):
                return False
            if self._sized and list(map(len, self._sized)) != self._sizes:
                return False
            for collection, found in self._collections:
                if len(collection) != len(found) or not all(map(is_, collection, found)):
                    return False
            return not self._measures or all(again() == found for again, found in self._measures)
        except Exception:  # A variable was deleted, or a thread is changing a dict.
            return False
