"""A store put together from the engine's parts."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

from kortecx.storage.engine.clock import now_ms
from kortecx.storage.engine.content import SqlContent
from kortecx.storage.engine.database import Database
from kortecx.storage.engine.journal import SqlJournal
from kortecx.storage.engine.leases import SqlLeases
from kortecx.storage.engine.schedules import SqlSchedules
from kortecx.storage.engine.schema import Migrations, migrate
from kortecx.storage.engine.streams import SqlStreams
from kortecx.storage.engine.throttles import SqlThrottles
from kortecx.storage.engine.turns import SqlTurns


class SqlBackend(ABC):
    """The `Backend` of every built-in store. Sidecars and upkeep build on `db` and `sidecar`."""

    def __init__(self, db: Database, journal: SqlJournal | None = None) -> None:
        self.db = db
        self.location = db.location
        self.journal = journal or SqlJournal(db)
        self.leases = SqlLeases(db)
        self.content = SqlContent(db)
        self.turns = SqlTurns(db)
        self.throttles = SqlThrottles(db)
        self.schedules = SqlSchedules(db)
        self.streams = SqlStreams(db)

    def use_clock(self, clock: Callable[[], int]) -> None:
        """From now on, leases end and runs wake by this clock's milliseconds since 1970."""
        self.db.clock = clock

    def now_ms(self) -> int:
        """The time by which leases end and runs wake."""
        return now_ms(self.db)

    def sidecar(self, name: str, migrations: Migrations) -> Database:
        """The database that holds a sidecar's tables, whose names must start with `name`.

        Ask for it at each use, since it may have been deleted. The row `origin` of the table
        `<name>_meta` is the journal's head when the sidecar came to be: 0 for the telemetry that
        is made with the store.
        """
        db = self._sidecar_database(name)
        origin = f"INSERT INTO {name}_meta VALUES ('origin', ?)"
        migrate(db, name, migrations, lambda tx: tx.execute(origin, (self.journal.head(),)))
        return db

    @abstractmethod
    def _sidecar_database(self, name: str) -> Database: ...

    def close(self) -> None:
        self.db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
