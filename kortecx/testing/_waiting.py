"""What the test helpers do in place of time, of a sender of messages, and of a worker."""

import time
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from kortecx.errors import InvalidInput
from kortecx.fold import open_waits
from kortecx.runtime import Run
from kortecx.runtime.extending import Script
from kortecx.store import Store
from kortecx.testing._driving import BY, call

Messages: TypeAlias = Iterable[tuple[str, Any]]
"""Pairs of a topic and a body. Each is sent once, when a run is found waiting on its topic."""

_SKIPS_MAX = 1000


class Surroundings:
    """Ends the waits of a paused run, one at a time. It is also its store's clock."""

    def __init__(self, messages: Messages) -> None:
        self._unsent = list(messages)
        self._skipped_ms = 0
        self._skips = 0

    def now_ms(self) -> int:
        """The real time, and all that has been skipped."""
        return time.time_ns() // 1_000_000 + self._skipped_ms

    def to_its_end(
        self, store: Store, run: Run[Any], decide: Callable[[Run[Any]], bool], **supplies: Any
    ) -> Script[Run[Any]]:
        """Resume `run` until it ends, or waits for what neither this nor `decide` can give."""
        while run.status == "paused":
            if not (decide(run) or (yield from self._end_a_wait(store, run, decide, supplies))):
                break
            run = yield from call(store, "resume", run.id, **supplies)
        return run

    def _end_a_wait(
        self,
        store: Store,
        run: Run[Any],
        decide: Callable[[Run[Any]], bool],
        supplies: dict[str, Any],
    ) -> Script[bool]:
        for wait in open_waits(run.state):
            if wait.kind == "child" and wait.subject:
                child = yield from call(store, "resume", wait.subject, **supplies)
                if (yield from self.to_its_end(store, child, decide, **supplies)).state.ended:
                    return True
            elif wait.kind == "message" and self._send(store, run.id, wait.subject or ""):
                return True
        wake_ms = run.state.paused.wake_ms if run.state.paused else None
        if wake_ms is None:
            return False
        self._skips += 1
        if self._skips > _SKIPS_MAX:
            raise InvalidInput(
                f"{run.state.name} still waits after {_SKIPS_MAX:,} timers have run out."
            )
        self._skipped_ms += max(wake_ms - self.now_ms(), 0)
        return True

    def _send(self, store: Store, run_id: str, topic: str) -> bool:
        for place, (its_topic, body) in enumerate(self._unsent):
            if its_topic == topic:
                store.send(run_id, topic, body, by=BY)
                del self._unsent[place]
                return True
        return False
