"""Stores on SQLite: a folder of files, or memory.

A folder's files are in WAL mode and are shared between processes. SQLite's own locks are not
enough for a library inside somebody else's process, so three rules are added:

- A write or a checkpoint first takes the file's turn (`_locks`). The two therefore never overlap,
  which rules out the bug by which SQLite before 3.51.3 can lose commits as it resets the log.
- Connections open and close one at a time, under the folder's lock, because the last to close
  deletes the log.
- The shared locks that SQLite loses when the host closes one of the files are held a second time,
  in a way that lasts (`_guard`).

Beside the two backends, this exports what sidecars and upkeep need to handle a folder's files.
"""

from kortecx.storage.sqlite._backends import JOURNAL_FILE, FolderBackend, MemoryBackend
from kortecx.storage.sqlite._database import SqliteDatabase
from kortecx.storage.sqlite._faults import translate
from kortecx.storage.sqlite._locks import TURN_SUFFIX, flush_folder, locked
from kortecx.storage.sqlite._presence import Presence

__all__ = [
    "JOURNAL_FILE",
    "TURN_SUFFIX",
    "FolderBackend",
    "MemoryBackend",
    "Presence",
    "SqliteDatabase",
    "flush_folder",
    "locked",
    "translate",
]
