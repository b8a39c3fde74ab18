"""What the routes of one gateway have in common."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from starlette.requests import HTTPConnection

from kortecx.operations.site import Site
from kortecx.store import Store
from kortecx_server._access import Access
from kortecx_server._limits import GatewayLimits, Slots

T = TypeVar("T")

DRAIN_S = 10.0
"""How long work in progress may go on once the gateway is closing."""
_THREADS = 16


class Shared:
    def __init__(self, store: Store, access: Access, limits: GatewayLimits) -> None:
        self.store = store
        self.access = access
        self.limits = limits
        self.streams = Slots(limits.streams, "open streams")
        self.slow_calls = Slots(limits.slow_calls, "calls that run or wait")
        self.site = Site(store, served=True, occupy=self.slow_calls.kept)
        self.closing = threading.Event()
        self._closing_since = math.inf
        # Threads of its own, so that a mounted gateway and its host cannot starve each other.
        self.threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="kortecx-gateway")

    def begin_closing(self) -> None:
        self._closing_since = min(self._closing_since, time.monotonic())
        self.closing.set()

    def left_of(self, grace_s: float) -> float:
        """What remains of a time that runs from the moment the gateway began to close."""
        return max(self._closing_since + grace_s - time.monotonic(), 0)

    async def admit(self, connection: HTTPConnection, *, writes: bool) -> Site:
        """The site as this caller sees it. Raises `Denied`."""
        caller = await self.access.admit(connection, writes=writes)
        return self.site.for_call(
            party=None if caller is self.access.local else caller.party,
            read_only=caller.read_only,
        )

    async def off_loop(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self.threads, work)
