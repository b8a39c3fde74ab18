"""A journal as a JSON Lines file, with its content in files beside it. For POSIX systems."""

import fcntl
import os
from itertools import accumulate
from pathlib import Path

from kortecx.errors import Conflict


class JsonLinesLog:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.path = self.folder / "log.jsonl"
        self.path.touch()
        self.starts = [0]  # where each line that has been read starts, and then the next

    def read(self, since):
        known = min(since, len(self.starts) - 1)
        with self.path.open("rb") as file:
            file.seek(self.starts[known])
            *lines, _half_written = file.read().split(b"\n")
        sizes = (len(line) + 1 for line in lines)
        self.starts[known:] = accumulate(sizes, initial=self.starts[known])
        return lines[since - known :]

    def append(self, records, expect):
        with self.path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if self.read(expect) or len(self.starts) - 1 != expect:
                raise Conflict(f"{self.path} does not hold {expect} records.")
            file.truncate(self.starts[-1])  # drops a line that a crash left half-written
            self.write_durably(file, b"".join(record + b"\n" for record in records))

    def put(self, ref, data):
        with (self.folder / ref).open("wb") as file:
            self.write_durably(file, data)

    def get(self, ref):
        return (self.folder / ref).read_bytes() if (self.folder / ref).exists() else None

    def delete(self, ref):
        (self.folder / ref).unlink(missing_ok=True)

    def write_durably(self, file, data):
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
        folder = os.open(self.folder, os.O_RDONLY)  # A new file's name must last too.
        os.fsync(folder)
        os.close(folder)
