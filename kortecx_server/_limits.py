"""What a gateway refuses, and the counters that enforce it."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import attrs

from kortecx.errors import Busy

_MIB = 1024 * 1024
_positive: Any = attrs.validators.gt(0)


@attrs.frozen(kw_only=True)
class GatewayLimits:
    """Past a size the answer is 413; past a count it is 429."""

    body_bytes: int = attrs.field(default=16 * _MIB, validator=_positive)
    """A JSON body, or a WebSocket message."""
    upload_bytes: int = attrs.field(default=256 * _MIB, validator=_positive)
    """A file to import or upload. It is spooled to disk."""
    traces_bytes: int = attrs.field(default=32 * _MIB, validator=_positive)
    """An OTLP request, before and after it is inflated."""
    streams: int = attrs.field(default=512, validator=_positive)
    """Tails and WebSockets open at once."""
    slow_calls: int = attrs.field(default=64, validator=_positive)
    """Calls in progress that execute or wait for a run, or do upkeep. Each takes a thread."""
    unread_bytes: int = attrs.field(default=16 * _MIB, validator=_positive)
    """How far the watcher of a run may fall behind before its stream is cut."""
    stall_s: float = attrs.field(default=60.0, validator=_positive)
    """How long a peer may stop sending its body, or stop reading its stream."""


class Slots:
    """A count with a ceiling. It refuses rather than queues."""

    def __init__(self, size: int, what: str) -> None:
        self._size = size
        self._what = what
        self._changed = threading.Condition()
        self.taken = 0

    def take(self) -> None:
        with self._changed:
            if self.taken >= self._size:
                raise Busy(
                    f"The gateway is at its limit of {self._size} {self._what}. Try again shortly."
                )
            self.taken += 1

    def give_back(self) -> None:
        with self._changed:
            self.taken -= 1
            self._changed.notify_all()

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Count work that a call, once let in, leaves behind."""
        with self._changed:
            self.taken += 1
        try:
            yield
        finally:
            self.give_back()

    def drain(self, timeout_s: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self.taken, timeout_s)
