"""Reading requests within limits, and writing answers, refusals and event streams."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from typing import Any, TypeVar

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from kortecx import errors
from kortecx.errors import InvalidInput, KortecxError, TooLarge
from kortecx.operations.wire import EVENT_STREAM, ErrorInfo, Refusal
from kortecx.values import DEPTH_MAX
from kortecx_server._access import Unidentified

T = TypeVar("T")

JSON = "application/json"
HEARTBEAT_S = 10.0

log = logging.getLogger("kortecx.gateway")

STATUSES: dict[type[KortecxError], int] = {
    errors.InvalidInput: 400,
    Unidentified: 401,
    errors.Denied: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.RunNotFinished: 409,
    errors.ReplayDiverged: 409,
    errors.Gone: 410,
    errors.TooLarge: 413,
    errors.WorkflowError: 422,
    errors.StepFailed: 422,
    errors.Rejected: 422,
    errors.Busy: 429,
    errors.Corrupt: 500,
    errors.MissingExtra: 501,
    errors.StorageError: 503,
    errors.Unreachable: 503,
}


def problem(error: BaseException) -> ErrorInfo:
    """What the caller is told. The text of an unforeseen error goes to the log alone."""
    if not isinstance(error, KortecxError):
        log.error("A request failed unexpectedly.", exc_info=error)
        error = KortecxError(f"The gateway failed with {type(error).__name__}. Its log has more.")
    return ErrorInfo.of(error)


def refusal(error: BaseException, status: int | None = None) -> Response:
    status = status or next((STATUSES[c] for c in type(error).__mro__ if c in STATUSES), 500)
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status)
    return Response(msgspec.json.encode(Refusal(problem(error))), status, headers, JSON)


def parse_json(data: bytes | str, as_type: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=as_type)
    except RecursionError:
        raise TooLarge(f"The request is nested more than {DEPTH_MAX} levels deep.") from None
    except ValueError as error:
        raise InvalidInput(f"The request is not the JSON expected: {error!s:.200}.") from None


async def chunks(request: Request, bytes_max: int, stall_s: float) -> AsyncIterator[bytes]:
    """The body. One that declares too great a length is refused before any of it is read."""
    too_large = TooLarge(f"This request's body may take {bytes_max:,} bytes, and it takes more.")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > bytes_max:
        raise too_large
    stream, seen = request.stream(), 0
    while True:
        try:
            async with asyncio.timeout(stall_s):
                chunk = await anext(stream, None)
        except TimeoutError:
            raise InvalidInput(f"The request's body stopped for {stall_s:g} seconds.") from None
        if chunk is None:
            return
        if (seen := seen + len(chunk)) > bytes_max:
            raise too_large
        yield chunk


async def body(request: Request, bytes_max: int, stall_s: float) -> bytes:
    return b"".join([chunk async for chunk in chunks(request, bytes_max, stall_s)])


async def while_connected(receive: Receive, work: Coroutine[Any, Any, T]) -> T:
    """Await `work`, unless the peer leaves first: then cancel it and raise `ClientDisconnect`."""

    async def departure() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    working = asyncio.ensure_future(work)
    tasks: list[asyncio.Future[Any]] = [working, asyncio.ensure_future(departure())]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    if working.cancelled():
        raise ClientDisconnect
    return working.result()


def frame(value: object, *, event: str = "", seq: int | None = None) -> bytes:
    """One server-sent event. Compact JSON holds no line break, so one `data` line is enough."""
    head = (f"event: {event}\n" if event else "") + ("" if seq is None else f"id: {seq}\n")
    return b"".join((head.encode(), b"data: ", msgspec.json.encode(value), b"\n\n"))


class EventStream(Response):
    """Sends frames until they end, the peer leaves or it stops reading. Then calls `after`."""

    def __init__(
        self,
        frames: AsyncGenerator[bytes, None],
        stall_s: float,
        after: Callable[[], None],
        headers: dict[str, str] | None = None,
    ) -> None:
        self.status_code = 200
        self.media_type = EVENT_STREAM
        self.init_headers({"X-Accel-Buffering": "no", **(headers or {})})
        self._frames = frames
        self._stall_s = stall_s
        self._after = after

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with contextlib.suppress(ClientDisconnect, OSError):  # a timeout is an OSError
                await while_connected(receive, self._pour(send))
        finally:
            self._after()

    async def _pour(self, send: Send) -> None:
        async def write(data: bytes, more: bool = True) -> None:
            async with asyncio.timeout(self._stall_s):
                await send({"type": "http.response.body", "body": data, "more_body": more})

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        async with contextlib.aclosing(self._frames):
            try:
                async for data in self._frames:
                    await write(data)
            except KortecxError as error:
                await write(frame(Refusal(problem(error)), event="error"))
        await write(b"", more=False)
