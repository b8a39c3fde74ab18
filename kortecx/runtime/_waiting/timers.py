"""`sleep`."""

import time
from collections.abc import Coroutine
from datetime import datetime
from typing import Any

from kortecx import facts
from kortecx.fold import StepState
from kortecx.runtime._define.spans import Span, deadline_ms
from kortecx.runtime._drive.clock import now_ms
from kortecx.runtime._drive.script import Script, Sleep
from kortecx.runtime._engine.call import Call, active_execution
from kortecx.runtime._engine.wait_step import WaitStep
from kortecx.runtime._waiting.waiting import Waiting


def sleep(until: Span | datetime) -> None:
    """Wait for so many seconds, for a timedelta, or until an aware datetime.

    The deadline is recorded when the wait begins, so neither a crash nor an edit to its length
    starts it again. A wait longer than the store's `hold_s` pauses the run, and a worker wakes it.
    A replay or a re-run does not wait. Outside a run this just sleeps.
    """
    deadline_ms(until, 0, "sleep")
    _SLEEP(until)


def asleep(until: Span | datetime) -> Coroutine[Any, Any, None]:
    """`sleep`, for async code."""
    deadline_ms(until, 0, "sleep")
    return _ASLEEP(until)


class _Timer(Waiting):
    kind = "timer"

    def until_ms(self, now_ms: int) -> int:
        if self.execution.registered.source_run:
            return now_ms
        return deadline_ms(self.call.ignored["until"], now_ms, "sleep")

    def ready_ms(self, now_ms: int) -> int | None:
        until_ms = self.started.until_ms or 0
        return until_ms if until_ms <= now_ms else None

    def end(self) -> Script[None]:
        yield from self.commit(None)


def _wait(call: Call, start: facts.Proposed, recorded: StepState | None) -> Script[None]:
    return _Timer(call, start, recorded).script()


def _seconds_outside_a_run(until: Span | datetime) -> float:
    if active_execution():  # A replay has been told to execute it.
        return 0
    began_ms = now_ms()
    return max(deadline_ms(until, began_ms, "sleep") - began_ms, 0) / 1000


def _sleep(until: Span | datetime) -> None:
    time.sleep(_seconds_outside_a_run(until))


async def _asleep(until: Span | datetime) -> None:
    await Sleep(_seconds_outside_a_run(until)).arun()


_SLEEP = WaitStep(_sleep, _wait, name="sleep", ignore=("until",))
_ASLEEP = WaitStep(_asleep, _wait, name="sleep", ignore=("until",))
