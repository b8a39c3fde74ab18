"""Finding or creating a store's schema."""

from kortecx.errors import NotFound
from kortecx.storage.engine import Database, SqlBackend, Transaction, schema
from kortecx.storage.postgres import _schema
from kortecx.storage.postgres._address import Address
from kortecx.storage.postgres._database import PostgresDatabase
from kortecx.storage.postgres._journal import PostgresJournal
from kortecx.storage.protocols import Durability


class PostgresBackend(SqlBackend):
    """The journal, its content and its sidecars, as the tables of one schema."""

    def __init__(self, url: str, *, create: bool, durability: Durability) -> None:
        db = PostgresDatabase(Address(url), durability)
        super().__init__(db, PostgresJournal(db))
        self.schema = db.schema
        try:
            if db.read(lambda tx: schema.format_version(tx, "journal")) is None:
                if not create:
                    raise NotFound(
                        f"There is no store at {db.location}; "
                        "check the URL, or record a run there first."
                    )
                db.write(self._create_schema)
            schema.migrate(
                db, "journal", schema.MIGRATIONS, lambda tx: schema.start_telemetry(tx, db.words)
            )
            schema.migrate(db, "postgres", _schema.MIGRATIONS, lambda _: None)
        except BaseException:
            db.close()
            raise

    def _create_schema(self, tx: Transaction) -> None:
        # IF NOT EXISTS would still need the right to create, which a schema's owner may lack.
        if not tx.query("SELECT 1 FROM pg_namespace WHERE nspname = ?", (self.schema,)):
            tx.execute(f'CREATE SCHEMA "{self.schema}"')

    def _sidecar_database(self, name: str) -> Database:
        return self.db
