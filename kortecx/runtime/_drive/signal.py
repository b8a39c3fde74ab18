"""Commands for taking turns: waking a script from any thread, and shielding it."""

import threading
from typing import Any

from attrs import define

from kortecx.runtime._drive.branches import unobserved
from kortecx.runtime._drive.script import Script, adrive, drive
from kortecx.runtime._drive.threads import loop_caller


class Signal:
    """Wakes one waiting script. A wake that comes before the wait is not lost."""

    def __init__(self) -> None:
        self._is_set = False
        self._wake: Any = None
        self._timeout_s: float | None = None

    def set(self) -> None:
        self._is_set = True
        if wake := self._wake:
            wake()

    def wait(self, timeout_s: float | None) -> "Signal":
        """The command that waits."""
        self._timeout_s = timeout_s
        return self

    def run(self) -> None:
        event = threading.Event()
        self._wake = event.set
        if not self._is_set:
            event.wait(self._timeout_s)
        self._wake = None
        self._is_set = False

    async def arun(self) -> None:
        import anyio

        event = anyio.Event()
        call_soon = loop_caller()
        home = threading.get_ident()
        self._wake = lambda: event.set() if threading.get_ident() == home else call_soon(event.set)
        try:
            if not self._is_set:
                await self._wait_for(event)
            self._is_set = False  # A wait that is cancelled leaves the wake for the next.
        finally:
            self._wake = None

    async def _wait_for(self, event: Any) -> None:
        import anyio

        if self._timeout_s is None:
            await event.wait()
            return
        with unobserved(), anyio.move_on_after(self._timeout_s):
            await event.wait()


@define
class Shielded:
    """Plays a script that no cancel scope can stop. asyncio's own `Task.cancel` still can."""

    script: Script[Any]

    def run(self) -> Any:
        return drive(self.script)

    async def arun(self) -> Any:
        import anyio

        with anyio.CancelScope(shield=True):
            return await adrive(self.script)
