"""The rules of a store, written once in SQL that both SQLite and PostgreSQL run."""

from kortecx.storage.engine.backend import SqlBackend
from kortecx.storage.engine.database import Database, Reader, Transaction, escape, unescape
from kortecx.storage.engine.streams import PIECES_PER_OWNER, Piece
from kortecx.storage.engine.throttles import Full
from kortecx.storage.engine.turns import Turn

__all__ = [
    "PIECES_PER_OWNER",
    "Database",
    "Full",
    "Piece",
    "Reader",
    "SqlBackend",
    "Transaction",
    "Turn",
    "escape",
    "unescape",
]
