"""How the databases of one store are found and created."""

import os
import threading

from kortecx.errors import NotFound
from kortecx.storage.engine import Database, SqlBackend
from kortecx.storage.engine.schema import (
    MIGRATIONS,
    Migrations,
    format_version,
    migrate,
    start_telemetry,
)
from kortecx.storage.protocols import Durability
from kortecx.storage.sqlite._database import SqliteDatabase
from kortecx.storage.sqlite._faults import translate
from kortecx.storage.sqlite._file import FileDatabase
from kortecx.storage.sqlite._upgraded_copy import UpgradedCopy

JOURNAL_FILE = "journal.db"


class MemoryBackend(SqlBackend):
    """A store that lasts as long as this object."""

    def __init__(self) -> None:
        db = SqliteDatabase(":memory:")
        migrate(db, "journal", MIGRATIONS, lambda tx: start_telemetry(tx, db.words))
        super().__init__(db)

    def _sidecar_database(self, name: str) -> Database:
        return self.db


class FolderBackend(SqlBackend):
    """`journal.db`, and a file for each sidecar."""

    def __init__(self, location: str, *, create: bool, durability: Durability) -> None:
        self.folder = os.path.abspath(os.path.expanduser(location))
        self._sidecars: dict[str, FileDatabase] = {}
        self._upgraded_sidecars: dict[str, UpgradedCopy] = {}
        self._sidecars_lock = threading.Lock()
        self._durability = durability
        path = os.path.join(self.folder, JOURNAL_FILE)
        db = FileDatabase(path, location, durability)
        super().__init__(db)
        missing = NotFound(
            f"There is no store at {location}; check the path, or record a run there first."
        )
        try:
            if create:
                os.makedirs(self.folder, mode=0o700, exist_ok=True)
                db.create()
            elif not _exists(path) or db.read(lambda tx: format_version(tx, "journal")) is None:
                raise missing
            if _cannot_be_upgraded(db, "journal", MIGRATIONS):
                super().__init__(UpgradedCopy(db, "journal", MIGRATIONS))
                db.close()
            migrate(self.db, "journal", MIGRATIONS, lambda _: self._start_telemetry())
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise translate(error, location) from error
            raise

    def _start_telemetry(self) -> None:
        # This runs before the journal's tables commit, so no process sees one without the other.
        db = self._sidecar_database("telemetry")
        db.write(lambda tx: start_telemetry(tx, db.words))

    def sidecar(self, name: str, migrations: Migrations) -> Database:
        if name not in self._upgraded_sidecars:
            db = self._sidecar_database(name)
            if not _cannot_be_upgraded(db, name, migrations):
                return super().sidecar(name, migrations)
            self._upgraded_sidecars[name] = UpgradedCopy(db, name, migrations)
        return self._upgraded_sidecars[name]

    def _sidecar_database(self, name: str) -> FileDatabase:
        with self._sidecars_lock:
            if name not in self._sidecars:
                path = os.path.join(self.folder, f"{name}.db")
                self._sidecars[name] = FileDatabase(path, self.location, self._durability)
            db = self._sidecars[name]
        db.create()
        return db

    def close(self) -> None:
        for db in [*self._sidecars.values(), *self._upgraded_sidecars.values()]:
            db.close()
        super().close()


def _cannot_be_upgraded(db: FileDatabase, name: str, migrations: Migrations) -> bool:
    """Whether the file has an earlier format, and may only be read."""
    if all(os.access(path, os.W_OK) for path in (db.path, os.path.dirname(db.path))):
        return False
    found = db.read(lambda tx: format_version(tx, name))
    return found is not None and found < len(migrations)


def _exists(path: str) -> bool:
    """Unlike `os.path.exists`, this does not take a folder it may not enter for an empty one."""
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True
