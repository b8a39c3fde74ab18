"""From a location to the backend that serves it."""

import os
import re
from typing import get_args

from kortecx.errors import InvalidInput
from kortecx.storage import sqlite
from kortecx.storage.engine import SqlBackend
from kortecx.storage.protocols import Durability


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
    # These may hold a password, which must reach neither a message nor the name of a new folder.
    if url := re.match(r"(\W*[A-Za-z][\w+.:-]{0,30})://", where):
        raise InvalidInput(f"A store is {_FORMS}, not a URL that starts {url[0]!r}.")
    if re.match(r"postgres(ql)?:|(.*\s)?password=", where):
        raise InvalidInput("Write a PostgreSQL store as postgresql://USER:PASSWORD@HOST/DATABASE.")
    return sqlite.FolderBackend(where, create=create, durability=durability)


_FORMS = 'a folder, ":memory:" or a postgresql:// URL'
