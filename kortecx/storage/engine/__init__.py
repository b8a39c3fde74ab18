"""The rules of a store, written once in SQL that both SQLite and PostgreSQL run."""

from kortecx.storage.engine.backend import SqlBackend
from kortecx.storage.engine.database import Database, Reader, Transaction, escape, unescape

__all__ = ["Database", "Reader", "SqlBackend", "Transaction", "escape", "unescape"]
