"""The backend that `kortecx.open` makes of a `Log`."""

from kortecx.errors import InvalidInput
from kortecx.storage.engine import Database, SqlBackend
from kortecx.storage.engine.schema import MIGRATIONS, migrate, start_telemetry
from kortecx.storage.log._database import LogDatabase
from kortecx.storage.protocols import Log
from kortecx.storage.sidecars import FEEDBACK_MIGRATIONS


class LogBackend(SqlBackend):
    """Every feature of a built-in store but pruning. It holds all of the log in memory."""

    def __init__(self, log: Log) -> None:
        self.log = log
        db = LogDatabase(log, f"<{type(log).__name__}>")
        try:
            migrate(db, "journal", MIGRATIONS, lambda tx: start_telemetry(tx, db.words))
            super().__init__(db)
            self.sidecar("feedback", FEEDBACK_MIGRATIONS)  # Ratings are logged, so it must exist.
            db.follow_log()
        except BaseException:
            db.close()
            raise

    def _sidecar_database(self, name: str) -> Database:
        return self.db


def refuse_on_a_log(store: SqlBackend, action: str) -> None:
    """Refuse what would have to change or remove a record."""
    if isinstance(store, LogBackend):
        raise InvalidInput(
            f"{action} cannot be done on the log {store.location}, whose records only ever grow. "
            "Erasing removes a run's content. For the rest, kx copy it to a built-in store."
        )
