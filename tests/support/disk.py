"""A simulated power cut for a store in a folder."""

import shutil

from kortecx.storage import open_backend


class Disk:
    """The files of a store as they were at the last commit that SQLite was told to flush."""

    def __init__(self, backend, folder):
        self._backend, self._folder, self._flushing, self._due = backend, folder, False, False
        self.files = None
        backend.db._writer.flushing = None
        backend.db._writer.raw.set_trace_callback(self._see)

    def _see(self, statement):
        if self._due:
            self._due = False
            self.files = {path.name: path.read_bytes() for path in self._folder.glob("*.db-wal")}
        if statement.startswith("PRAGMA synchronous"):
            self._flushing = statement.endswith("FULL")
        self._due = statement == "COMMIT" and self._flushing

    def after_power_cut(self, copy):
        self._see("")
        shutil.copytree(self._folder, copy)
        (copy / "journal.db-shm").unlink()
        (copy / "journal.db-wal").write_bytes(self.files["journal.db-wal"])
        return open_backend(copy)
