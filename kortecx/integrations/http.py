"""Transports for the openai and anthropic SDKs. Each request is a step, with its usage."""

import contextlib
import json
import re
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from kortecx.errors import MissingExtra
from kortecx.facts import blob
from kortecx.integrations import _steps
from kortecx.integrations._relay import AsyncRelay, Relay, interrupted
from kortecx.integrations._replies import Reading
from kortecx.integrations._steps import Location, Operation, Reporter, Unsuccessful

try:
    import httpx2
except ImportError as error:
    raise MissingExtra.named("openai", "The HTTP transport") from error

__all__ = ["AsyncKortecxTransport", "KortecxTransport"]

_SECRET_NAME = re.compile("auth|cookie|credential|key|password|secret|sig|token", re.IGNORECASE)
_KEPT_HEADER = re.compile(
    r"content-type|location|(x-)?request-id|retry-after(-ms)?|x-should-retry|\w+-ratelimit-.*"
)
_PROVIDERS = {"api.openai.com": "openai", "api.anthropic.com": "anthropic"}
_ERRORS = {cls.__name__: cls for cls in _steps.with_subclasses(httpx2.RequestError)}


class KortecxTransport(httpx2.BaseTransport):
    """Use as `OpenAI(http_client=httpx2.Client(transport=KortecxTransport()))`.

    inner: the transport that really sends; give one to set a proxy, certificates or limits.
    store: outside a workflow, record each request as a run here. Without it, they pass untouched.
    """

    def __init__(
        self, inner: httpx2.BaseTransport | None = None, *, store: "Location | None" = None
    ) -> None:
        self._inner = inner or httpx2.HTTPTransport()
        self._store = None if store is None else _steps.opened(store)

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        if _steps.in_model_step() or not (_steps.in_run() or self._store):
            return self._inner.handle_request(request)
        request.read()
        exchange = _Exchange(request)
        if not exchange.is_stream:
            return _response(self._step(exchange, lambda _: None))
        relay = Relay()
        relay.start(lambda: self._step(exchange, relay.send))
        if (head := next(relay, None)) is None:
            return _response(relay.outcome.result(0))
        return httpx2.Response(head["status"], headers=head["headers"], stream=_Live(relay))

    def _step(self, exchange: "_Exchange", send: Callable[[Any], None]) -> Any:
        def work(reporter: Reporter) -> dict[str, Any]:
            with exchange.receiving(reporter, send):
                response = self._inner.handle_request(exchange.request)
                with contextlib.closing(response):
                    exchange.opened(response)
                    for chunk in response.iter_bytes():
                        exchange.received(chunk)
            return exchange.reply()

        try:
            if _steps.in_run() or self._store is None:
                return exchange.operation.run(work)
            run = _steps.new_run(self._store, exchange.operation.name, "http")
            with run, _steps.recording_to(run):
                return exchange.operation.run(work)
        except Unsuccessful as failure:
            return failure.reply

    def close(self) -> None:
        self._inner.close()


class AsyncKortecxTransport(httpx2.AsyncBaseTransport):
    """`KortecxTransport`, for `httpx2.AsyncClient`."""

    def __init__(
        self, inner: httpx2.AsyncBaseTransport | None = None, *, store: "Location | None" = None
    ) -> None:
        self._inner = inner or httpx2.AsyncHTTPTransport()
        self._store = None if store is None else _steps.opened(store)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if _steps.in_model_step() or not (_steps.in_run() or self._store):
            return await self._inner.handle_async_request(request)
        await request.aread()
        exchange = _Exchange(request)
        if not exchange.is_stream:
            return _response(await self._step(exchange, lambda _: None))
        relay = AsyncRelay()
        relay.start(self._step(exchange, relay.send))
        if (head := await anext(relay, None)) is None:
            return _response(relay.outcome.result(0))
        return httpx2.Response(head["status"], headers=head["headers"], stream=_AsyncLive(relay))

    async def _step(self, exchange: "_Exchange", send: Callable[[Any], None]) -> Any:
        async def work(reporter: Reporter) -> dict[str, Any]:
            with exchange.receiving(reporter, send):
                response = await self._inner.handle_async_request(exchange.request)
                async with contextlib.aclosing(response):
                    exchange.opened(response)
                    async for chunk in response.aiter_bytes():
                        exchange.received(chunk)
            return exchange.reply()

        try:
            if _steps.in_run() or self._store is None:
                return await exchange.operation.arun(work)
            async with _steps.new_run(self._store, exchange.operation.name, "http") as run:
                with _steps.recording_to(run):
                    return await exchange.operation.arun(work)
        except Unsuccessful as failure:
            return failure.reply

    async def aclose(self) -> None:
        await self._inner.aclose()


class _Exchange:
    """One request, and its reply as it arrives."""

    def __init__(self, request: httpx2.Request) -> None:
        self.request, body = request, _body(request)
        fields = body if isinstance(body, dict) else {}
        self.is_stream, self._model = fields.get("stream") is True, fields.get("model")
        if request.url.path.endswith(("/count_tokens", "/input_tokens")):
            self._model = None
        query = request.url.params.multi_items()
        named = [*query, *request.headers.multi_items()]
        self.operation = Operation(
            f"{request.method} {request.url.path}",
            "model" if self._model else "step",
            {"body": body, "query": [[k, v] for k, v in query if not _SECRET_NAME.search(k)]},
            secrets=[value for name, value in named if _SECRET_NAME.search(name)],
        )
        self._head: dict[str, Any] = {}
        self._chunks: list[bytes] = []
        self._error: httpx2.RequestError | None = None
        self._type, self._accepted = "", False

    @contextlib.contextmanager
    def receiving(self, reporter: Reporter, send: Callable[[Any], None]) -> Iterator[None]:
        host = self.request.url.host
        self._reading, self._send = Reading(reporter, _PROVIDERS.get(host, host), self._model), send
        try:
            yield
        except httpx2.RequestError as error:
            self._error = error
        finally:
            # Fetching a stored response shows its usage again, and spends nothing.
            if self._accepted and self.request.method == "POST":
                if "json" in self._type:
                    self._reading.whole(b"".join(self._chunks))
                self._reading.report()

    def opened(self, response: httpx2.Response) -> None:
        headers = {k: v for k, v in response.headers.items() if _KEPT_HEADER.fullmatch(k)}
        self._head = {"status": response.status_code, "headers": headers}
        self._type, self._accepted = headers.get("content-type", ""), response.is_success
        if self._accepted:
            self._send(self._head)

    def received(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        if self._accepted:
            if "event-stream" in self._type and self.request.method == "POST":
                self._reading.streamed(chunk)
            self._send(chunk)

    def reply(self) -> dict[str, Any]:
        body, is_text = b"".join(self._chunks), "json" in self._type or "text/" in self._type
        text = "".join(self._reading.texts)  # first, and only for people who read the record
        reply: dict[str, Any] = ({"text": text} if text else {}) | self._head
        reply["body"] = body.decode(errors="surrogateescape") if is_text else body
        if error := self._error:
            name = next(cls.__name__ for cls in type(error).__mro__ if cls.__name__ in _ERRORS)
            reply["error"] = [name, str(error)]
            raise Unsuccessful(f"The request failed with {name}.", reply)
        if reply["status"] >= 400:
            raise Unsuccessful(f"The server answered with status {reply['status']}.", reply)
        if self.is_stream and "event-stream" in self._type and self._reading.problem:
            raise Unsuccessful(self._reading.problem, reply)
        return reply


def _body(request: httpx2.Request) -> Any:
    """JSON as data. An upload is known by its hash, without its random boundary."""
    content, media_type = request.content, request.headers.get("content-type", "")
    if not content:
        return None
    try:
        body = json.loads(content)
    except ValueError:
        boundary = media_type.partition("boundary=")[2].encode()
        return {"blake3": blob(content.replace(boundary, b"")).pointer.ref}
    for name in ("tools", "mcp_servers"):
        if isinstance(body, dict) and isinstance(body.get(name), list):
            body[name] = [_steps.without_credentials(tool) for tool in body[name]]
    return body


def _raise_error_of(reply: dict[str, Any]) -> None:
    if error := reply.get("error"):
        raise _ERRORS.get(error[0], httpx2.TransportError)(error[1])


def _response(reply: dict[str, Any]) -> httpx2.Response:
    if "status" not in reply:
        _raise_error_of(reply)
    return httpx2.Response(reply["status"], headers=reply["headers"], stream=_Kept(reply))


class _Kept(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """A body from the record, which breaks off where the real one did."""

    def __init__(self, reply: dict[str, Any]) -> None:
        self._reply = reply

    def __iter__(self) -> Iterator[bytes]:
        body = self._reply["body"]
        yield body.encode(errors="surrogateescape") if isinstance(body, str) else body
        _raise_error_of(self._reply)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk


class _Live(httpx2.SyncByteStream):
    """Closing it waits for the step to commit: the SDKs stop reading at the last event."""

    def __init__(self, relay: Relay) -> None:
        self._relay = relay

    def __iter__(self) -> Iterator[bytes]:
        yield from self._relay
        _raise_error_of(self._relay.outcome.result(0))

    def close(self) -> None:
        if interrupted():
            self._relay.abort()
            return
        for _ in self._relay:
            pass


class _AsyncLive(httpx2.AsyncByteStream):
    def __init__(self, relay: AsyncRelay) -> None:
        self._relay = relay

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._relay:
            yield chunk
        _raise_error_of(self._relay.outcome.result(0))

    async def aclose(self) -> None:
        if interrupted():
            self._relay.abort()
            return
        async for _ in self._relay:
            pass
