"""Operations carried out in this process."""

from __future__ import annotations

import threading
from collections.abc import AsyncGenerator, Generator
from typing import TYPE_CHECKING, Any

from kortecx.operations.declaration import Arguments, Declared
from kortecx.operations.params import LISTENER
from kortecx.operations.site import Site

if TYPE_CHECKING:
    from kortecx.store import Store


class LocalTransport:
    """Opens a location at the first call, because only some operations may create a store."""

    def __init__(self, target: str | Store, app: Any) -> None:
        self._target = target
        self._app = app
        self._site = None if isinstance(target, str) else Site(target)
        self._opening = threading.Lock()

    def site(self, declared: Declared) -> Site:
        with self._opening:
            if self._site is None:
                from kortecx.store import open as open_store

                create = declared.creates or self._target == ":memory:"
                self._site = Site(open_store(str(self._target), app=self._app, create=create))
            return self._site

    def call(self, declared: Declared, arguments: Arguments) -> Any:
        return declared.execute(self.site(declared), arguments)

    def stream(self, declared: Declared, arguments: Arguments) -> Generator[Any, None, None]:
        for batch in self.call(declared, arguments):
            yield from batch

    def close(self) -> None:
        with self._opening:
            if self._site is not None and isinstance(self._target, str):
                self._site.store.close()
                self._site = None


class AsyncLocalTransport:
    """The same, in worker threads. A cancelled wait stops; a cancelled run goes on unwatched."""

    def __init__(self, target: str | Store, app: Any) -> None:
        self._local = LocalTransport(target, app)

    async def call(self, declared: Declared, arguments: Arguments) -> Any:
        from anyio import CapacityLimiter, from_thread, lowlevel, to_thread

        left, loop = threading.Event(), lowlevel.current_token()
        if listener := arguments.get(LISTENER):

            def on_the_loop(item: Any) -> None:
                if not left.is_set():
                    from_thread.run_sync(listener, item, token=loop)

            arguments = {**arguments, LISTENER: on_the_loop}

        def execute() -> Any:
            return declared.execute(self._local.site(declared).for_call(left=left), arguments)

        # A call that waits must not use up the threads that the host's other work needs.
        limiter = CapacityLimiter(1) if declared.slow else None
        try:
            return await to_thread.run_sync(execute, abandon_on_cancel=True, limiter=limiter)
        finally:
            left.set()

    async def stream(self, declared: Declared, arguments: Arguments) -> AsyncGenerator[Any, None]:
        from anyio import CapacityLimiter, to_thread

        batches = await self.call(declared, arguments)
        own_thread = CapacityLimiter(1)
        while True:
            for item in await to_thread.run_sync(
                next, batches, abandon_on_cancel=True, limiter=own_thread
            ):
                yield item

    async def close(self) -> None:
        from anyio import to_thread

        await to_thread.run_sync(self._local.close)
