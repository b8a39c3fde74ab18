"""A run's trace as a JSON Lines file, written as the run goes."""

import functools
import os
from pathlib import Path
from typing import BinaryIO

import msgspec

from kortecx.facts import Fact, RunResumed
from kortecx.runtime._write.writer import Delta
from kortecx.storage.protocols import Backend
from kortecx.storage.reading import load
from kortecx.views import TraceFeed


class TraceLog:
    """A listener. If it raises it is dropped with a warning, and the run goes on."""

    def __init__(self, backend: Backend, run_id: str, path: Path) -> None:
        self._journal, self._path = backend.journal, path
        self._feed = TraceFeed(run_id, functools.partial(load, backend.content))

    def __call__(self, run_id: str, item: Fact | Delta) -> None:
        if isinstance(item, RunResumed):  # The feed must know the steps that are still open.
            before = [entry.fact for entry in self._journal.read(run_id=run_id)]
            for fact in before[: len(before) - before[::-1].index(item)]:
                self._feed.feed(fact)
        elif not isinstance(item, Delta) and (line := self._feed.feed(item)):
            with _open(self._path) as file:
                file.write(msgspec.json.encode(line) + b"\n")


def can_write(path: Path) -> bool:
    """Whether a trace can be written there. The file is made if it is missing."""
    try:
        _open(path).close()
    except OSError:
        return False
    return True


def _open(path: Path) -> BinaryIO:
    path.parent.mkdir(parents=True, exist_ok=True)
    return open(path, "ab", opener=functools.partial(os.open, mode=0o600))
