"""What a walk has found out, beside the hashes."""

from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any, NamedTuple

from attrs import Factory, define

from kortecx.runtime._reuse.caches import EntryId, Ledger


class Write(NamedTuple):
    """A change that some code makes to the process's state, without reading what it changes."""

    label: str
    holder: int
    """The id of the container, instance or namespace."""
    member: object
    name: str | None
    """The variable or attribute by which other code would find it. None if it was handed in."""


@define
class Reach:
    """All that some code can read and change."""

    parts: dict[str, list[bytes]] = Factory(dict)
    """The hashes of what it reads, under the names that a person would use."""
    names: set[str] = Factory(set)
    """The attributes, variables and words by which the code may read anything."""
    places_read: set[tuple[int, object]] = Factory(set)
    """The members that it reads, each by its holder's id and its own name."""
    tallies: set[tuple[int, object]] = Factory(set)
    """The counters and logs that were left out of instances which otherwise count whole."""
    changes_on_results: set[str] = Factory(set)
    writes: list[Write] = Factory(list)
    context_used: set[str] = Factory(set)
    """Which of `deps` and `connections` it takes from anything."""
    imports: set[str] = Factory(set)
    """The modules that it imports inside functions, and that are loaded."""
    ledgers: dict[CodeType, Ledger] = Factory(dict)
    """Of the caches that it uses."""
    cache_entries: set[EntryId] = Factory(set)
    cached_files: list[Callable[[], Iterable[str]]] = Factory(list)
    """Each gives the files that a library's object has in its cache."""
    databases: set[str] = Factory(set)
    """The SQLite files that it holds connections to."""
    hidden_data: str | None = None
    """Says which of its databases has no file that shows what is in it."""
    lru_caches: list[Any] = Factory(list)
    has_other_caches: bool = False
    has_stateful_objects: bool = False
    uses_threads: bool = False
    open_because: str | None = None
    """What it uses that cannot be seen through, but that only the project's code can change."""
    unseen: str | None = None
    """Why nothing can show that it would do the same again."""
