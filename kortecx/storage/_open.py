"""From a location to the backend that serves it."""

import os
import re
from typing import cast, get_args

from kortecx.errors import InvalidInput
from kortecx.storage import sqlite
from kortecx.storage.engine import SqlBackend
from kortecx.storage.protocols import Backend, ContentStore, Durability, Journal, Leases, Log


def open_backend(
    location: str | os.PathLike[str], *, create: bool = True, durability: Durability = "full"
) -> SqlBackend:
    """Open a folder, ":memory:" or a postgresql:// URL.

    With `create=False` a store that is not there is `NotFound`, and nothing is made.
    """
    if durability not in get_args(Durability):
        raise InvalidInput(f'durability must be "full" or "process", not {durability!r}.')
    where = os.fspath(location) if isinstance(location, os.PathLike) else location
    if not isinstance(where, str) or not where or "\0" in where:
        raise InvalidInput(f"A store is {_FORMS}, not {location!r:.80}.")
    if where == ":memory:":
        return sqlite.MemoryBackend()
    if where.startswith(("postgresql://", "postgres://")):
        from kortecx.storage.postgres import PostgresBackend

        return PostgresBackend(where, create=create, durability=durability)
    if named_in_app(where):
        raise InvalidInput(f"{where} names a store in your code, which kortecx.open() can open.")
    # These may hold a password, which must reach neither a message nor the name of a new folder.
    if url := re.match(r"(\W*[A-Za-z][\w+.:-]{0,30})://", where):
        raise InvalidInput(f"A store is {_FORMS}, not a URL that starts {url[0]!r}.")
    if re.match(r"postgres(ql)?:|(.*\s)?password=", where):
        raise InvalidInput("Write a PostgreSQL store as postgresql://USER:PASSWORD@HOST/DATABASE.")
    return sqlite.FolderBackend(where, create=create, durability=durability)


def named_in_app(location: object) -> tuple[str, str] | None:
    """The code and the name in `FILE.py:NAME` or `python:MODULE:NAME`; None for other locations."""
    if not isinstance(location, str) or "://" in location:
        return None
    found = re.fullmatch(r"(?:(.+\.py)|python:([\w.]+)):([^\W\d]\w*)", location)
    return (found[1] or found[2], found[3]) if found else None


def backend_of(given: object) -> Backend:
    """A host's own `Backend` as it is, or one made of its `Log`.

    What lacks a method is refused now, by name, and not halfway through some later run.
    """
    if isinstance(given, type):
        raise InvalidInput(f"Open an instance of {given.__name__}, not the class itself.")
    title = f"This {type(given).__name__}"
    if hasattr(given, "journal"):
        lacking = _lacking(given, Backend)
        for part, protocol in _PARTS.items():
            if part not in lacking:
                lacking += [f"{part}.{name}" for name in _lacking(getattr(given, part), protocol)]
        if lacking:
            raise InvalidInput(
                f"{title} cannot be a backend: it lacks {', '.join(lacking)}. "
                "See kortecx.storage.protocols, whose Log takes only five methods."
            )
        return cast(Backend, given)
    lacking = _lacking(given, Log)
    if len(lacking) == len(_members(Log)):
        raise InvalidInput(
            f"A store is {_FORMS}, a Backend, or a Log with the methods {', '.join(lacking)}; "
            f"not {given!r:.80}."
        )
    if lacking:
        raise InvalidInput(
            f"{title} cannot be a Log: it lacks {', '.join(lacking)}. "
            "See Log in kortecx.storage.protocols."
        )
    from kortecx.storage.log import LogBackend

    return LogBackend(cast(Log, given))


def _members(protocol: type) -> dict[str, object]:
    return {name: member for name, member in vars(protocol).items() if not name.startswith("_")}


def _lacking(given: object, protocol: type) -> list[str]:
    return [
        name
        for name, member in _members(protocol).items()
        if not hasattr(given, name) or (callable(member) and not callable(getattr(given, name)))
    ]


_PARTS = {"journal": Journal, "leases": Leases, "content": ContentStore}
_FORMS = 'a folder, ":memory:" or a postgresql:// URL'
