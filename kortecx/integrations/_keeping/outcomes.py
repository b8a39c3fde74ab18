"""Running a framework's operation so that its caller gets the same, executed or served."""

import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, TypeAlias

import anyio

from kortecx.errors import StepFailed
from kortecx.integrations import _steps
from kortecx.integrations._keeping import errors
from kortecx.integrations._relay import AsyncRelay
from kortecx.integrations._steps import FailedAs, Operation, Reporter, Unsuccessful
from kortecx.runtime.extending import active_execution, stands_for

_GIVING_UP_S = 5.0


def unsuccessful(error: BaseException, reply: dict[str, Any]) -> Unsuccessful:
    """Fails a step under the name and text of `error`, and keeps `reply` for its caller."""
    if isinstance(error, StepFailed):
        failure = FailedAs(error.type_name, error.message, reply)
    else:
        failure = FailedAs(type(error).__name__, str(error), reply)
    failure.__cause__ = error
    return failure


@contextlib.contextmanager
def _storing_errors(**more: Any) -> Iterator[None]:
    """Inside a step. `more` goes into the record beside the error."""
    try:
        yield
    except Unsuccessful:
        raise
    except Exception as error:
        raise unsuccessful(error, {"error": errors.pack(error), **more}) from error


def _error_in(failure: Unsuccessful) -> BaseException:
    if "error" not in failure.reply:
        return failure
    error = errors.unpack(failure.reply["error"])
    stands_for(error, failure)
    original: BaseException = failure
    while isinstance(original, Unsuccessful) and original.__cause__:
        original = original.__cause__
    return error.with_traceback(original.__traceback__)


def run(operation: Operation, work: Callable[[Reporter], Any]) -> Any:
    """`operation.run`, where an exception of any class reaches the caller as itself."""
    if not _steps.is_durable():
        return operation.run(work)

    def storing(reporter: Reporter) -> Any:
        with _storing_errors():
            return work(reporter)

    try:
        return operation.run(storing)
    except Unsuccessful as failure:
        error = _error_in(failure)
    raise error


async def arun(operation: Operation, work: Callable[[Reporter], Awaitable[Any]]) -> Any:
    """`run`, for async code."""
    if not _steps.is_durable():
        return await operation.arun(work)

    async def storing(reporter: Reporter) -> Any:
        with _storing_errors():
            return await work(reporter)

    try:
        return await operation.arun(storing)
    except Unsuccessful as failure:
        error = _error_in(failure)
    raise error


Produce: TypeAlias = Callable[[Reporter, "Stream"], Awaitable[dict[str, Any]]]
"""Sends the events of a stream, and returns what else the step's result holds."""


class Stream:
    """A step whose events reach the reader as they happen, or from the record when it is served.

    The step goes on in a task of its own. Use this as `async with`, and iterate over it inside.
    """

    def __init__(self, operation: Operation, produce: Produce) -> None:
        self.events: list[Any] = []
        """What has been sent or held, as data."""
        self.result: dict[str, Any] | None = None
        """Set once all events have been read, unless the stream was cut short."""
        self._operation = operation
        self._produce = produce
        self._is_durable = _steps.is_durable()
        self._relay = AsyncRelay()
        self._producing = anyio.CancelScope()
        self._holding = False
        self._released = 0
        """How many events the reader may have before the step ends."""
        self._news = anyio.Event()
        self._ended = anyio.Event()
        self._began = time.monotonic()
        self._cancelled_after_s: float | None = None
        self._reading = self._read()

    def send(self, event: Any) -> None:
        """Add an event, which the reader gets at once unless one before it is held."""
        self.events.append(event)
        if not self._holding:
            self._released += 1
            self._news.set()

    def hold(self, event: Any) -> None:
        """Add an event that the reader acts on, and so must not get before the step commits."""
        self._holding = True
        self.send(event)

    def stop(self) -> None:
        """The reader wants no more. What has come so far is recorded, as a failed step."""
        self._producing.cancel()

    async def __aenter__(self) -> "Stream":
        self._relay.start(self._to_its_end(self._operation.arun(self._work)))
        return self

    async def __aexit__(self, cls: type[BaseException] | None, *_: object) -> None:
        execution = active_execution()
        is_cancelled = cls is not None and issubclass(cls, anyio.get_cancelled_exc_class())
        # The workflow may act on what it read before it gave up, so that must be in the record.
        # A pause or Ctrl-C is no outcome, and a resume then executes the step again.
        gave_up = is_cancelled and execution is not None and not execution.stopping.is_under_way
        try:
            if gave_up:
                self._cancelled_after_s = time.monotonic() - self._began
            if gave_up or cls is None or issubclass(cls, Exception | GeneratorExit):
                self.stop()
                with anyio.CancelScope(shield=True):
                    await self._ended.wait()
        finally:
            self._relay.abort()

    def __aiter__(self) -> AsyncIterator[Any]:
        return self._reading

    async def _to_its_end(self, step: Awaitable[Any]) -> Any:
        try:
            return await step
        finally:
            self._ended.set()
            self._news.set()

    async def _work(self, reporter: Reporter) -> dict[str, Any]:
        storing = _storing_errors(events=self.events)
        with storing if self._is_durable else contextlib.nullcontext(), self._producing:
            return await self._produce(reporter, self) | {"events": self.events}
        reply = {"events": self.events, "cancelled_after_s": self._cancelled_after_s}
        raise Unsuccessful("Its reader left before the stream ended.", reply)

    async def _read(self) -> AsyncIterator[Any]:
        count = 0
        while not self._ended.is_set():
            if count < self._released:
                count += 1
                yield self.events[count - 1]
            else:
                self._news = anyio.Event()
                await self._news.wait()
        result = None
        error = None
        try:
            result = reply = self._relay.outcome.result(0)
        except Unsuccessful as failure:
            reply = failure.reply
            error = _error_in(failure) if "error" in reply else None
        for event in reply["events"][count:]:
            yield event
        if error is not None:
            raise error
        if (cancelled_after_s := reply.get("cancelled_after_s")) is not None:
            # The reader is about to give up again. If it does not, the stream ends as cut short.
            await anyio.sleep(cancelled_after_s + _GIVING_UP_S)
        self.result = result
