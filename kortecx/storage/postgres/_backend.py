"""Finding or creating a store's schema."""

from psycopg.errors import InsufficientPrivilege, ReadOnlySqlTransaction

from kortecx.errors import NotFound, StorageError
from kortecx.storage.engine import Database, SqlBackend, Transaction, schema
from kortecx.storage.postgres import _restores, _schema
from kortecx.storage.postgres._address import Address
from kortecx.storage.postgres._database import PostgresDatabase
from kortecx.storage.postgres._journal import PostgresJournal
from kortecx.storage.protocols import Durability

_PARTS = {"journal": schema.MIGRATIONS, "postgres": _schema.MIGRATIONS}
_MAY_NOT_WRITE = (InsufficientPrivilege, ReadOnlySqlTransaction)


class PostgresBackend(SqlBackend):
    """The journal, its content and its sidecars, as the tables of one schema."""

    def __init__(self, url: str, *, create: bool, durability: Durability) -> None:
        db = PostgresDatabase(Address(url), durability)
        super().__init__(db, PostgresJournal(db))
        self.schema = db.schema
        try:
            self._find_or_make(db, create)
        except BaseException:
            db.close()
            raise

    def _find_or_make(self, db: PostgresDatabase, create: bool) -> None:
        found = db.read(lambda tx: [schema.known_version(db, tx, *part) for part in _PARTS.items()])
        if found == [len(migrations) for migrations in _PARTS.values()]:
            return
        if found[0] is None and not create:
            raise NotFound(
                f"There is no store at {db.location}; check the URL, or record a run there first."
            )
        timeline = db.timeline()
        try:
            db.write(lambda tx: self._upgrade(tx, timeline))
        except StorageError as error:
            if found[0] is None or not isinstance(error.__cause__, _MAY_NOT_WRITE):
                raise
            raise StorageError(
                f"The store at {db.location} has format {found[0]}, and this session may not "
                "upgrade it; open it once on the primary, as the role that owns its tables."
            ) from error

    def _upgrade(self, tx: Transaction, timeline: int) -> None:
        """All in one transaction, so that the tables and the procedures are never at odds."""
        # IF NOT EXISTS would still need the right to create, which a schema's owner may lack.
        if not tx.query("SELECT 1 FROM pg_namespace WHERE nspname = ?", (self.schema,)):
            tx.execute(f'CREATE SCHEMA "{self.schema}"')
        if schema.upgrade(self.db, tx, "journal", schema.MIGRATIONS):
            schema.start_telemetry(tx, self.db.words)
        schema.upgrade(self.db, tx, "postgres", _schema.MIGRATIONS)
        _restores.mark_home(tx, timeline)

    def _sidecar_database(self, name: str) -> Database:
        return self.db
