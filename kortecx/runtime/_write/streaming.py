"""Streamed text on its way to the store, where other processes follow it."""

import threading
from collections.abc import Callable
from typing import Literal

from attrs import frozen

from kortecx.storage.engine import PIECES_PER_OWNER, Piece, SqlBackend
from kortecx.storage.protocols import Lease

_GATHER_S = 0.05
"""Tokens that come within this time are one row, and one write."""


@frozen
class Delta:
    """A piece of streamed output. It is no fact, and stays outside the run's chain."""

    step: str | None
    kind: Literal["token", "narration"]
    text: str
    attempt: int = 1
    offset: int = 0
    """How many characters of this kind the attempt had streamed before. At 0, this replaces all
    that the step has streamed of that kind."""


class TextBuffer:
    """Gathers one run's deltas. Adding one never blocks."""

    def __init__(self, backend: SqlBackend, store_soon: Callable[[], None]) -> None:
        self._streams = backend.streams
        self._store_soon = store_soon
        self._lock = threading.Lock()
        self._deltas: list[Delta] = []
        self._is_scheduled = False
        self._count = 0

    def add(self, delta: Delta) -> None:
        with self._lock:
            self._deltas.append(delta)
            was_scheduled = self._is_scheduled
            self._is_scheduled = True
        if not was_scheduled:
            timer = threading.Timer(_GATHER_S, self._on_timer)
            timer.daemon = True
            timer.start()

    def _on_timer(self) -> None:
        self._is_scheduled = False
        self._store_soon()

    def store(self, lease: Lease, after_seq: int) -> None:
        """Write what has gathered. If that fails, it is kept for the next time."""
        deltas = self._deltas[:]
        if not deltas:
            return
        first_number = lease.epoch * PIECES_PER_OWNER + self._count
        pieces = [
            Piece(
                number=number,
                after_seq=after_seq,
                step=group[0].step,
                kind=group[0].kind,
                attempt=group[0].attempt,
                offset=group[0].offset,
                text="".join(delta.text for delta in group),
            )
            for number, group in enumerate(_unbroken(deltas), first_number)
        ]
        self._streams.add(lease, pieces)
        self._count += len(pieces)
        with self._lock:
            del self._deltas[: len(deltas)]


def _unbroken(deltas: list[Delta]) -> list[list[Delta]]:
    """The deltas, in groups that each go on with one text."""
    groups: list[list[Delta]] = []
    latest: dict[tuple[str | None, str], list[Delta]] = {}
    for delta in deltas:
        text_key = (delta.step, delta.kind)
        if delta.offset == 0 or text_key not in latest:
            latest[text_key] = []
            groups.append(latest[text_key])
        latest[text_key].append(delta)
    return groups
