"""Stores on SQLite: a folder of files, or memory.

Beside the two backends, this exports what sidecars and upkeep need to handle a folder's files.
"""

from kortecx.storage.sqlite._backends import JOURNAL_FILE, FolderBackend, MemoryBackend
from kortecx.storage.sqlite._database import SqliteDatabase
from kortecx.storage.sqlite._faults import translate
from kortecx.storage.sqlite._presence import locked

__all__ = [
    "JOURNAL_FILE",
    "FolderBackend",
    "MemoryBackend",
    "SqliteDatabase",
    "locked",
    "translate",
]
