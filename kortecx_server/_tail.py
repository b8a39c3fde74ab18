"""The live tail. One thread reads the journal and encodes each fact once, for every open tail.

A tail has no queue, only a cursor. One that falls behind the shared window reads the journal for
itself, a page at a time, so a slow reader costs one page of memory and delays nobody.
"""

import asyncio
import contextlib
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, Iterator

import attrs
from starlette.requests import Request
from starlette.responses import Response

from kortecx.errors import KortecxError
from kortecx.operations.events import Event
from kortecx.operations.namespaces.events import POLL_S, Cursor, Events
from kortecx.operations.wire import RUN_HEADER
from kortecx_server._bodies import HEARTBEAT_S, EventStream, frame, log
from kortecx_server._routes import arguments_of
from kortecx_server._shared import Shared

_WINDOW_BATCHES = 256
_WINDOW_BYTES = 4 * 1024 * 1024
_PAGE = 250
_GATHER_S = 0.01  # a burst of facts becomes one write per tail
_WAKE_AT_ONCE = 4  # between groups the loop serves other requests


@attrs.frozen
class _Batch:
    """Every event with `after < seq <= through`."""

    after: int
    through: int
    events: list[Event]
    frames: list[bytes]
    joined: bytes

    def take(self, cursor: Cursor) -> bytes:
        since, cursor.seq = cursor.seq, self.through
        if since == self.after and cursor.run_id is None and not cursor.kinds:
            return self.joined
        pairs = zip(self.events, self.frames, strict=True)
        return b"".join(data for event, data in pairs if event.seq > since and cursor.wants(event))


class _Sleepers:
    """The tails of one event loop that have nothing to send."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.tails = 0
        self._waiting: set[asyncio.Future[None]] = set()

    async def sleep(self) -> None:
        future = self.loop.create_future()
        self._waiting.add(future)
        try:
            await future
        finally:
            self._waiting.discard(future)

    def wake(self, due: deque[asyncio.Future[None]] | None = None) -> None:
        if due is None:
            due, self._waiting = deque(self._waiting), set()
        for _ in range(min(len(due), _WAKE_AT_ONCE)):
            if not (future := due.popleft()).done():
                future.set_result(None)
        if due:
            self.loop.call_soon(self.wake, due)


class Tails:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._window: tuple[_Batch, ...] = ()
        self._lock = threading.Lock()
        self._sleepers: dict[asyncio.AbstractEventLoop, _Sleepers] = {}
        self._reader: threading.Thread | None = None

    async def answer(self, request: Request) -> Response:
        shared = self._shared
        site = await shared.admit(request, writes=False)
        arguments = arguments_of(Events.tail, request)
        if resumed := request.headers.get("last-event-id"):
            arguments["since"] = Events.tail.params["since"].from_wire(resumed, strict=False)
        cursor = await shared.off_loop(lambda: Cursor(site, **arguments))
        shared.streams.take()
        headers = {RUN_HEADER: cursor.run_id} if cursor.run_id else None
        return EventStream(
            self._frames(cursor), shared.limits.stall_s, shared.streams.give_back, headers
        )

    def close(self) -> None:
        """Once `closing` is set: end every tail and wait for the reader."""
        self.wake()
        if reader := self._reader:
            reader.join(5 * POLL_S)

    async def _frames(self, cursor: Cursor) -> AsyncGenerator[bytes, None]:
        yield b"retry: 1000\n\n"
        sent_at = time.monotonic()
        with self._following() as sleepers:
            while not self._shared.closing.is_set():
                window = self._window
                if window and window[0].after <= cursor.seq:
                    data, more = _from_window(window, cursor), cursor.seq < window[-1].through
                else:
                    data, more = await self._shared.off_loop(lambda: _page(cursor)), cursor.behind
                if data or time.monotonic() - sent_at >= HEARTBEAT_S:
                    # A bare id keeps proxies from hanging up, and moves a filtered tail's cursor.
                    yield data or f"id: {cursor.seq}\n\n".encode()
                    sent_at = time.monotonic()
                if more or self._window is not window:
                    await asyncio.sleep(0)
                elif not self._shared.closing.is_set():
                    await sleepers.sleep()

    @contextlib.contextmanager
    def _following(self) -> Iterator[_Sleepers]:
        """The reader runs only while someone follows."""
        with self._lock:
            sleepers = self._sleepers.setdefault(asyncio.get_running_loop(), _Sleepers())
            sleepers.tails += 1
            if self._reader is None:
                self._reader = threading.Thread(target=self._read, name="kortecx-tail", daemon=True)
                self._reader.start()
        try:
            yield sleepers
        finally:
            with self._lock:
                sleepers.tails -= 1
                if not sleepers.tails:
                    del self._sleepers[sleepers.loop]

    def wake(self) -> None:
        with self._lock:
            groups = list(self._sleepers.values())
        for sleepers in groups:
            with contextlib.suppress(RuntimeError):  # its loop has closed
                sleepers.loop.call_soon_threadsafe(sleepers.wake)

    def _wanted(self) -> bool:
        with self._lock:
            if self._sleepers and not self._shared.closing.is_set():
                return True
            self._reader, self._window = None, ()
            return False

    def _read(self) -> None:
        while True:
            try:
                return self._follow_the_head()
            except Exception as error:
                # With no window each tail reads for itself, and so reports the fault to its peer.
                log.warning(
                    "The tail cannot read: %s", error, exc_info=not isinstance(error, KortecxError)
                )
                self._window = ()
                self.wake()
                self._shared.closing.wait(1.0)
                if not self._wanted():
                    return None

    def _follow_the_head(self) -> None:
        journal = self._shared.store.journal
        cursor, woken_at = Cursor(self._shared.site, since=journal.head()), 0.0
        while self._wanted():
            after, events = cursor.seq, cursor.advance(_PAGE)
            moved = cursor.seq > after or not self._window
            if moved:
                self._publish(after, cursor.seq, events)
            if moved or time.monotonic() - woken_at >= HEARTBEAT_S / 2:
                self.wake()
                woken_at = time.monotonic()
            if not cursor.behind:
                time.sleep(_GATHER_S)
                journal.wait(cursor.seq, POLL_S)

    def _publish(self, after: int, through: int, events: list[Event]) -> None:
        older = self._window[1 - _WINDOW_BATCHES :]
        if events and events[0].kind == "gap":  # each tail must find that out for its own cursor
            older, after, events = (), through, []
        if any(event.kind in ("erased", "quotes_erased") for event in events):
            older, after, events = (), through, []  # the window may hold the erased run's fields
        frames = [frame(event, seq=event.seq) for event in events]
        window = (*older, _Batch(after, through, events, frames, b"".join(frames)))
        size = sum(len(batch.joined) for batch in window)
        while size > _WINDOW_BYTES and len(window) > 1:
            size, window = size - len(window[0].joined), window[1:]
        self._window = window


def _from_window(window: tuple[_Batch, ...], cursor: Cursor) -> bytes:
    """The cursor's next batches: at most about a page, and usually just the last."""
    start = len(window)
    while start and window[start - 1].through > cursor.seq:
        start -= 1
    pieces, count = [], 0
    for batch in window[start:]:
        pieces.append(batch.take(cursor))
        if (count := count + len(batch.events)) >= _PAGE:
            break
    return b"".join(pieces)


def _page(cursor: Cursor) -> bytes:
    return b"".join(frame(event, seq=event.seq) for event in cursor.advance(_PAGE))
