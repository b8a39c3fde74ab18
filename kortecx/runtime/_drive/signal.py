"""Commands for taking turns: waking a script from any thread, and letting others run first."""

import threading
from typing import Any

from attrs import define

from kortecx.runtime._drive.activity import SETTLE_TURNS_MAX, loop_is_idle, polling
from kortecx.runtime._drive.branches import unobserved
from kortecx.runtime._drive.script import Script, adrive, drive
from kortecx.runtime._drive.threads import current_task, loop_caller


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
            if self._is_set:
                return
            if self._timeout_s is None:
                await event.wait()
                return
            with unobserved(), polling(current_task()), anyio.move_on_after(self._timeout_s):
                await event.wait()
        finally:
            self._wake = None
            self._is_set = False


class Settle:
    """Lets the event loop turn until all that the last outcome set off has happened."""

    def run(self) -> None:
        pass

    async def arun(self) -> None:
        from anyio.lowlevel import checkpoint

        task = current_task()
        for _ in range(SETTLE_TURNS_MAX):
            await checkpoint()
            if loop_is_idle(task):
                return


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
