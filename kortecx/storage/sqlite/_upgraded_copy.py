"""Reading a file of an earlier format that may not be written, such as a backup."""

import sqlite3
from collections.abc import Callable
from typing import cast

from kortecx.storage.engine.database import T, Transaction
from kortecx.storage.engine.schema import Migrations, migrate
from kortecx.storage.sqlite import _faults
from kortecx.storage.sqlite._database import Connection, SqliteDatabase


class UpgradedCopy(SqliteDatabase):
    """A private copy of `original` as it is now, in the current format. It refuses writes."""

    def __init__(self, original: SqliteDatabase, name: str, migrations: Migrations) -> None:
        super().__init__(original.location)
        self._upgraded = False
        copy = self._opened(self._writer)
        original.read(lambda tx: cast(sqlite3.Connection, cast(Connection, tx).raw).backup(copy))
        migrate(self, name, migrations, lambda _: None)
        self._upgraded = True

    def write(
        self, work: Callable[[Transaction], T], *, flush: bool = True, exclusive: bool = True
    ) -> T:
        if self._upgraded:
            raise _faults.read_only(self.location)
        return super().write(work)

    def _connect(self, connection: Connection) -> sqlite3.Connection:
        # With no name, SQLite makes a private file that is gone however the process ends.
        return sqlite3.connect("", isolation_level=None, check_same_thread=False)

    def _liveness(self) -> Callable[[object], bool]:
        """No process can own a run in a copy."""
        return lambda owner: False
