"""Transports for the openai and anthropic SDKs. Each request is a step, with its usage."""

import contextlib
import copy
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Self

from kortecx import credentials
from kortecx.errors import MissingExtra, Rejected
from kortecx.integrations import _steps
from kortecx.integrations._relay import AsyncRelay, Relay, interrupted
from kortecx.integrations._steps import Location, Reporter, Unsuccessful
from kortecx.runtime import current, extending

try:
    import httpx2
except ImportError as error:
    raise MissingExtra.named("openai", "The HTTP transport") from error

from kortecx.integrations._http.exchange import Exchange
from kortecx.integrations._http.kept import Kept
from kortecx.integrations._http.request import Request
from kortecx.integrations._http.routes import DefaultRoutes, record_routes

__all__ = ["AsyncKortecxTransport", "KortecxTransport"]

_TOKEN_FOR_REPLAY = {
    "access_token": credentials.REDACTED,
    "token_type": "Bearer",
    "expires_in": 1,  # so that a client which is used again after the replay gets a real one
}


class _Recording:
    """What the two transports share."""

    def __init__(self, inner: Any, default: DefaultRoutes, store: "Location | None") -> None:
        self._given_inner = inner
        self._inner = inner or default
        self._store = None if store is None else _steps.opened(store)

    def _around(self, inner: Any) -> Self:
        twin = copy.copy(self)
        twin._given_inner = inner
        twin._inner = inner
        return twin

    def _is_recording(self) -> bool:
        return not _steps.in_model_step() and bool(_steps.in_run() or self._store)


class KortecxTransport(_Recording, httpx2.BaseTransport):
    """Use as `OpenAI(http_client=httpx2.Client(transport=KortecxTransport()))`.

    inner: the transport that really sends. Without one, requests leave as they would have without
        kortecx, by the client's own `verify`, `proxy` and other settings and by `HTTPS_PROXY`.
    store: outside a workflow, record each request as a run here. Without it, they pass untouched.
    """

    _inner: httpx2.BaseTransport

    def __init__(
        self, inner: httpx2.BaseTransport | None = None, *, store: "Location | None" = None
    ) -> None:
        super().__init__(inner, DefaultRoutes(httpx2.Client), store)

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        """Send the request as a step, or answer it from the run's record."""
        if not self._is_recording():
            return self._inner.handle_request(request)
        request.read()
        exchange = _exchange_for(request)
        if exchange.request.is_token_exchange:
            return _token_for_replay() or self._inner.handle_request(request)
        if exchange.request.is_read_as_it_arrives:
            relay = Relay()
            relay.start(lambda: self._step(exchange, relay.send))
            if (head := next(relay, None)) is not None:
                return _with_body(head, _Live(relay, exchange))
            reply = relay.outcome.result(0)
        else:
            reply = self._step(exchange, lambda _: None)
        if "in_doubt" in reply:
            try:
                _steps.approve_repeat(exchange.request.name)
            except Rejected as refusal:
                return _not_sent_again(refusal)
            return self.handle_request(request)
        if _must_be_sent_again(exchange, reply):
            return self._inner.handle_request(request)
        return exchange.response(reply)

    def _step(self, exchange: Exchange, forward: Callable[[object], None]) -> Kept:
        def work(reporter: Reporter) -> Kept:
            _fail_if_in_doubt(exchange)
            with exchange.receiving(reporter, forward):
                response = self._inner.handle_request(exchange.request.sent)
                with contextlib.closing(response):
                    exchange.opened(response)
                    for chunk in response.iter_bytes():
                        exchange.received(chunk)
            return exchange.result()

        operation = exchange.operation
        try:
            if _steps.in_run() or self._store is None:
                reply: Kept = operation.run(work)
            else:
                run = _steps.new_run(self._store, operation.name, "http")
                with run, _steps.recording_to(run):
                    reply = operation.run(work)
        except Unsuccessful as failure:
            reply = failure.reply
        _count_once(exchange, reply)
        return reply

    def close(self) -> None:
        """Close the transport that really sends."""
        self._inner.close()


class AsyncKortecxTransport(_Recording, httpx2.AsyncBaseTransport):
    """`KortecxTransport`, for `httpx2.AsyncClient`."""

    _inner: httpx2.AsyncBaseTransport

    def __init__(
        self, inner: httpx2.AsyncBaseTransport | None = None, *, store: "Location | None" = None
    ) -> None:
        super().__init__(inner, DefaultRoutes(httpx2.AsyncClient), store)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        """Send the request as a step, or answer it from the run's record."""
        if not self._is_recording():
            return await self._inner.handle_async_request(request)
        await request.aread()
        exchange = _exchange_for(request)
        if exchange.request.is_token_exchange:
            return _token_for_replay() or await self._inner.handle_async_request(request)
        if exchange.request.is_read_as_it_arrives:
            relay = AsyncRelay()
            relay.start(self._step(exchange, relay.send))
            if (head := await anext(relay, None)) is not None:
                return _with_body(head, _AsyncLive(relay, exchange))
            reply = relay.outcome.result(0)
        else:
            reply = await self._step(exchange, lambda _: None)
        if "in_doubt" in reply:
            try:
                await _steps.aapprove_repeat(exchange.request.name)
            except Rejected as refusal:
                return _not_sent_again(refusal)
            return await self.handle_async_request(request)
        if _must_be_sent_again(exchange, reply):
            return await self._inner.handle_async_request(request)
        return exchange.response(reply)

    async def _step(self, exchange: Exchange, forward: Callable[[object], None]) -> Kept:
        async def work(reporter: Reporter) -> Kept:
            _fail_if_in_doubt(exchange)
            with exchange.receiving(reporter, forward):
                response = await self._inner.handle_async_request(exchange.request.sent)
                async with contextlib.aclosing(response):
                    exchange.opened(response)
                    async for chunk in response.aiter_bytes():
                        exchange.received(chunk)
            return exchange.result()

        operation = exchange.operation
        try:
            if _steps.in_run() or self._store is None:
                reply: Kept = await operation.arun(work)
            else:
                async with _steps.new_run(self._store, operation.name, "http") as run:
                    with _steps.recording_to(run):
                        reply = await operation.arun(work)
        except Unsuccessful as failure:
            reply = failure.reply
        _count_once(exchange, reply)
        return reply

    async def aclose(self) -> None:
        """Close the transport that really sends."""
        await self._inner.aclose()


record_routes(httpx2.Client, KortecxTransport)
record_routes(httpx2.AsyncClient, AsyncKortecxTransport)


def _exchange_for(request: httpx2.Request) -> Exchange:
    # Not those of `deps`: they change as the run goes, and with them the request's identity would.
    known = credentials.find(current().connections, all_secret=True)
    return Exchange(Request(request, extending.rules(), known))


def _token_for_replay() -> httpx2.Response | None:
    """A replay sends nothing, so any token will do."""
    return httpx2.Response(200, json=_TOKEN_FOR_REPLAY) if extending.is_replay() else None


def _must_be_sent_again(exchange: Exchange, reply: Kept) -> bool:
    """The record lacks the credential that the reply issued, and later requests will need one."""
    return "withheld" in reply and not exchange.was_sent and not extending.is_replay()


def _fail_if_in_doubt(exchange: Exchange) -> None:
    """A request that makes a file or a job, and was in flight at a crash, is not sent unasked."""
    if exchange.request.creates_something and _steps.is_durable() and extending.was_cut_short():
        raise Unsuccessful("The process ended while the request was in flight.", {"in_doubt": True})


def _not_sent_again(refusal: Rejected) -> httpx2.Response:
    """A reply and not an exception, which the SDKs would take for a network error and retry."""
    message = f"The request was in doubt after a crash, and was not sent again. {refusal}"
    return httpx2.Response(httpx2.codes.BAD_REQUEST, json={"error": {"message": message}})


def _count_once(exchange: Exchange, reply: Kept) -> None:
    """The code that made the request may go on to report its usage too."""
    if "counted" in reply:
        input_tokens, cached_tokens, output_tokens = reply["counted"]
        call = extending.CountedCall(
            model=exchange.request.model,
            input_tokens=input_tokens,
            cached_tokens=cached_tokens,
            output_tokens=output_tokens,
            recorded=exchange.recorded,
        )
        extending.already_counted(call)


def _with_body(head: httpx2.Response, body: "_Live | _AsyncLive") -> httpx2.Response:
    return httpx2.Response(head.status_code, headers=head.headers, stream=body)


class _Live(httpx2.SyncByteStream):
    """Closing it waits for the step to settle: the SDKs stop reading at the last event."""

    def __init__(self, relay: Relay, exchange: Exchange) -> None:
        self._relay = relay
        self._exchange = exchange

    def __iter__(self) -> Iterator[bytes]:
        yield from self._relay
        self._relay.outcome.result(0)
        if self._exchange.error:
            raise self._exchange.error

    def close(self) -> None:
        if interrupted():
            self._relay.abort()
            return
        self._exchange.reader_closed()
        for _ in self._relay:
            pass


class _AsyncLive(httpx2.AsyncByteStream):
    def __init__(self, relay: AsyncRelay, exchange: Exchange) -> None:
        self._relay = relay
        self._exchange = exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._relay:
            yield chunk
        self._relay.outcome.result(0)
        if self._exchange.error:
            raise self._exchange.error

    async def aclose(self) -> None:
        if interrupted():
            self._relay.abort()
            return
        self._exchange.reader_closed()
        async for _ in self._relay:
            pass
