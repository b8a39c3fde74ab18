"""`receive`."""

from collections.abc import Coroutine
from typing import Any

from kortecx import facts
from kortecx.errors import WorkflowError
from kortecx.facts import check_name
from kortecx.fold import StepState
from kortecx.runtime._define.spans import Span, span_ms
from kortecx.runtime._drive.script import Script
from kortecx.runtime._engine.call import Call
from kortecx.runtime._engine.wait_step import WaitStep
from kortecx.runtime._recorded.record import has_failed
from kortecx.runtime._waiting.waiting import Waiting


def receive(topic: str, timeout_s: Span | None = None) -> Any:
    """The body of the oldest message that was sent to this run on `topic` and not yet received.

    Raises `TimeoutError` if none is sent within `timeout_s`. One that is sent later stays in the
    mailbox. A wait longer than the store's `hold_s` pauses the run, and a worker wakes it.
    """
    _check(topic, timeout_s)
    return _RECEIVE(topic, timeout_s)


def areceive(topic: str, timeout_s: Span | None = None) -> Coroutine[Any, Any, Any]:
    """`receive`, for async code."""
    _check(topic, timeout_s)
    return _ARECEIVE(topic, timeout_s)


def _check(topic: str, timeout_s: Span | None) -> None:
    check_name(topic, "A topic")
    if timeout_s is not None:
        span_ms(timeout_s, "timeout_s")


class _Receipt(Waiting):
    kind = "message"

    def __init__(self, call: Call, start: facts.Proposed, recorded: StepState | None) -> None:
        self._topic: str = call.arguments["topic"]
        self.subject = self._topic
        super().__init__(call, start, recorded)

    def until_ms(self, now_ms: int) -> int | None:
        timeout_s = self.call.ignored["timeout_s"]
        if timeout_s is None:
            return None
        twin = self.twin()
        timed_out_before = twin is not None and has_failed(twin)
        return now_ms if timed_out_before else now_ms + span_ms(timeout_s, "timeout_s")

    def _message(self) -> tuple[int, facts.MessageSent] | None:
        """The oldest, if it was sent in time: before the deadline, or before the wait began."""
        found = self.waits.mailbox.first_on(self._topic)
        until_ms = self.started.until_ms
        if found is None or until_ms is None:
            return found
        sent_ms = found[1].at_ms
        return found if sent_ms < until_ms or sent_ms <= self.started.at_ms else None

    def ready_ms(self, now_ms: int) -> int | None:
        if found := self._message():
            return found[1].at_ms
        until_ms = self.started.until_ms
        return until_ms if until_ms is not None and until_ms <= now_ms else None

    def end(self) -> Script[Any]:
        found = self._message()
        if found is None:
            late = TimeoutError(f"No message on {self._topic} came in time.")
            return (yield from self.fail(late, "timeout"))
        number, message = found
        self.waits.mailbox.take(number, self.call.id)
        body = yield from self.execution.record.load(message.body)
        at_ms = self.execution.log.now_ms()
        received = facts.MessageReceived(step=self.call.id, number=number, at_ms=at_ms)
        yield from self.commit(message.body, received)
        return body


def _wait(call: Call, start: facts.Proposed, recorded: StepState | None) -> Script[Any]:
    return _Receipt(call, start, recorded).script()


def _receive(topic: str, timeout_s: Span | None) -> Any:
    raise WorkflowError("receive was called outside a run, where there is no mailbox.")


async def _areceive(topic: str, timeout_s: Span | None) -> Any:
    return _receive(topic, timeout_s)


_RECEIVE = WaitStep(_receive, _wait, name="receive", ignore=("timeout_s",), raises=(TimeoutError,))
_ARECEIVE = WaitStep(
    _areceive, _wait, name="receive", ignore=("timeout_s",), raises=(TimeoutError,)
)
