"""Operations carried out by a gateway."""

import contextlib
import os
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from typing import IO, Any
from urllib.parse import quote

import msgspec

from kortecx.errors import Busy, Corrupt, InvalidInput, MissingExtra, StorageError, Unreachable
from kortecx.operations.declaration import Arguments, Declared
from kortecx.operations.events import Delta, Event
from kortecx.operations.params import LISTENER
from kortecx.operations.wire import EVENT_STREAM, RUN_HEADER, Refusal, is_loopback

try:
    import httpx2
except ImportError as error:
    raise MissingExtra.named("cli", "Talking to a gateway") from error

_CONNECT_TIMEOUT_S = 5.0
_SILENCE_MAX_S = 60.0  # several of the gateway's heartbeats
_RECONNECT_S = (0.05, 0.1, 0.25, 0.5, 1.0)
_CHUNK_BYTES = 256 * 1024
_PENDING = object()


class _Gateway:
    """What the two transports share: requests going out, and answers and faults coming back."""

    def __init__(self, url: str, token: str | None, timeout_s: float, verify: bool | str) -> None:
        try:
            parsed = httpx2.URL(url)
        except (httpx2.InvalidURL, ValueError) as error:
            raise InvalidInput(f"The gateway's address is not a URL: {error}.") from None
        if not parsed.host or parsed.userinfo or parsed.query or (parsed.port or 0) > 65535:
            raise InvalidInput(
                "A gateway's address is a host, with an optional port and path: "
                "http://127.0.0.1:50151. Pass a token separately."
            )
        if token and not (token.isascii() and token.isprintable() and " " not in token):
            raise InvalidInput("A token is printable ASCII with no spaces.")
        self.url = url.rstrip("/")
        self._timeout_s = timeout_s
        self.options: dict[str, Any] = {
            "base_url": self.url,
            "headers": {"Authorization": f"Bearer {token}"} if token else {},
            "verify": _trust(verify, parsed.scheme),
            # A proxy named in the environment cannot reach this machine's loopback.
            "trust_env": not is_loopback(parsed.host),
            # Idle connections are dropped well before a gateway would drop them under a request.
            "limits": httpx2.Limits(max_connections=None, keepalive_expiry=2.0),
        }

    def request(self, declared: Declared, arguments: Arguments, *, live: bool) -> dict[str, Any]:
        placed: dict[str, Arguments] = {"path": {}, "query": {}, "body": {}, "upload": {}}
        for name, value in arguments.items():
            if name != LISTENER and value is not None:
                placed[declared.params[name].place][name] = value
        path = {name: quote(value, safe="") for name, value in placed["path"].items()}
        wait_s = _SILENCE_MAX_S if live else None if declared.slow else self._timeout_s
        request = {
            "method": declared.method,
            "url": declared.path.format(**path),
            "params": placed["query"],
            "headers": (headers := {"Accept": EVENT_STREAM} if live else {}),
            "timeout": httpx2.Timeout(wait_s, connect=_CONNECT_TIMEOUT_S),
        }
        if placed["upload"]:
            [request["content"]] = placed["upload"].values()
            headers["Content-Type"] = "application/octet-stream"
        elif declared.writes:
            request["content"] = msgspec.json.encode(placed["body"])
            headers["Content-Type"] = "application/json"
        return request

    def answer(self, declared: Declared, response: httpx2.Response) -> Any:
        if not response.is_success:
            raise self.refusal(response)
        if declared.returns is bytes:
            return response.content
        return self.decode(response.content, declared.returns)

    def refusal(self, response: httpx2.Response) -> Exception:
        try:
            return msgspec.json.decode(response.content, type=Refusal).error.as_error()
        except (ValueError, RecursionError):
            return self.stranger(f"HTTP {response.status_code}")

    def stranger(self, what: object) -> Unreachable:
        return Unreachable(
            f"{self.url} did not answer as a kortecx gateway does ({what}). Check the address."
        )

    def decode(self, data: bytes | str, as_type: Any) -> Any:
        try:
            return msgspec.json.decode(data, type=as_type)
        except (ValueError, RecursionError) as error:
            raise self.stranger(error) from None

    def frame(self, declared: Declared, listener: Any, frame: httpx2.ServerSentEvent) -> Any:
        """Act on one frame of a watched call. Returns the answer when this frame holds it."""
        if frame.event == "result":
            return self.decode(frame.data, declared.returns)
        if frame.event == "error":
            raise self.decode(frame.data, Refusal).error.as_error()
        if frame.data and frame.event in ("message", "delta"):
            listener(self.decode(frame.data, Delta if frame.event == "delta" else Event))
        return _PENDING

    def lost(self, why: object) -> Unreachable:
        return Unreachable(
            f"The gateway at {self.url} stopped answering ({why}). "
            "What was asked may have been done all the same: check before asking again."
        )

    @contextlib.contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            yield
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise Unreachable(
                    f"The certificate of {self.url} is not trusted ({error}). Name a file of "
                    "certificates to trust in SSL_CERT_FILE, or pass it to KxClient as `verify`."
                ) from None
            raise Unreachable(
                f"No gateway answers at {self.url} ({str(error) or 'timed out'}). "
                "Start one with `kx serve --dev-allow-local`, or name another endpoint or a store."
            ) from None
        except httpx2.SSEError as error:
            raise self.stranger(error) from None
        except httpx2.RequestError as error:
            raise self.lost(str(error) or type(error).__name__) from None


class _Tail:
    """A tail's place between connections. The first must succeed; later ones are retried."""

    def __init__(self, gateway: _Gateway, declared: Declared, arguments: Arguments) -> None:
        self._gateway = gateway
        self.request = gateway.request(declared, arguments, live=True)
        self._failures: int | None = None
        self._gap: Event | None = None

    def opened(self, frames: httpx2.EventSource) -> httpx2.EventSource:
        if run_id := frames.response.headers.get(RUN_HEADER):
            self.request["params"]["instance_id"] = run_id  # `latest` must not move
        return frames

    def read(self, frame: httpx2.ServerSentEvent) -> Event | None:
        self._failures = 0
        if frame.id:
            self.request["headers"]["Last-Event-ID"] = frame.id
        if frame.event == "error":
            raise self._gateway.decode(frame.data, Refusal).error.as_error()
        if frame.event != "message" or not frame.data:
            return None
        event: Event = self._gateway.decode(frame.data, Event)
        if event.kind == "gap":
            told, self._gap = self._gap, event
            if told is not None and told.data == event.data:
                return None
        return event

    @contextlib.contextmanager
    def connection(self) -> Iterator[None]:
        try:
            with self._gateway.reaching():
                yield
        except (Unreachable, Busy, StorageError) as error:
            if self._failures is None or isinstance(error, Corrupt):
                raise

    def pause_s(self) -> float:
        self._failures = (self._failures or 0) + 1
        return _RECONNECT_S[min(self._failures, len(_RECONNECT_S)) - 1]


class HttpTransport:
    def __init__(self, url: str, token: str | None, timeout_s: float, verify: bool | str) -> None:
        self._gateway = _Gateway(url, token, timeout_s, verify)
        self._http = httpx2.Client(**self._gateway.options)

    def call(self, declared: Declared, arguments: Arguments) -> Any:
        gateway, listener = self._gateway, arguments.get(LISTENER)
        request = gateway.request(declared, arguments, live=listener is not None)
        if hasattr(request.get("content"), "read"):
            request["content"] = _chunks(request["content"])
        with gateway.reaching():
            if listener is None:
                return gateway.answer(declared, self._http.request(**request))
            with self._http.stream(**request) as response:
                for frame in self._frames(response):
                    if (answer := gateway.frame(declared, listener, frame)) is not _PENDING:
                        return answer
        raise gateway.lost("it closed the stream")

    def stream(self, declared: Declared, arguments: Arguments) -> Generator[Event, None, None]:
        tail = _Tail(self._gateway, declared, arguments)
        while not self._http.is_closed:
            with tail.connection(), self._http.stream(**tail.request) as response:
                yield from filter(None, map(tail.read, tail.opened(self._frames(response))))
            time.sleep(tail.pause_s())

    def _frames(self, response: httpx2.Response) -> httpx2.EventSource:
        if not response.is_success:
            response.read()
            raise self._gateway.refusal(response)
        return httpx2.EventSource(response, max_event_size=None)

    def close(self) -> None:
        self._http.close()


class AsyncHttpTransport:
    def __init__(self, url: str, token: str | None, timeout_s: float, verify: bool | str) -> None:
        self._gateway = _Gateway(url, token, timeout_s, verify)
        self._http = httpx2.AsyncClient(**self._gateway.options)

    async def call(self, declared: Declared, arguments: Arguments) -> Any:
        gateway, listener = self._gateway, arguments.get(LISTENER)
        request = gateway.request(declared, arguments, live=listener is not None)
        if hasattr(request.get("content"), "read"):
            request["content"] = _async_chunks(request["content"])
        with gateway.reaching():
            if listener is None:
                return gateway.answer(declared, await self._http.request(**request))
            answer = _PENDING
            async with self._http.stream(**request) as response:
                async for frame in await self._frames(response):
                    if answer is _PENDING:
                        answer = gateway.frame(declared, listener, frame)
        if answer is _PENDING:
            raise gateway.lost("it closed the stream")
        return answer

    async def stream(self, declared: Declared, arguments: Arguments) -> AsyncGenerator[Event, None]:
        import anyio

        tail = _Tail(self._gateway, declared, arguments)
        while not self._http.is_closed:
            with tail.connection():
                async with self._http.stream(**tail.request) as response:
                    async for frame in tail.opened(await self._frames(response)):
                        if event := tail.read(frame):
                            yield event
            await anyio.sleep(tail.pause_s())

    async def _frames(self, response: httpx2.Response) -> httpx2.EventSource:
        if not response.is_success:
            await response.aread()
            raise self._gateway.refusal(response)
        return httpx2.EventSource(response, max_event_size=None)

    async def close(self) -> None:
        await self._http.aclose()


def _trust(verify: bool | str, scheme: str) -> bool | ssl.SSLContext:
    if verify is True and scheme == "https":  # httpx2 ignores this along with the proxies
        verify = os.environ.get("SSL_CERT_FILE") or True
    if isinstance(verify, bool):
        return verify
    try:
        return ssl.create_default_context(cafile=verify)
    except OSError as error:
        raise InvalidInput(f"No certificates can be read from {verify}: {error}.") from None


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    while chunk := file.read(_CHUNK_BYTES):
        yield chunk


async def _async_chunks(file: IO[bytes]) -> AsyncIterator[bytes]:
    from anyio import to_thread

    while chunk := await to_thread.run_sync(file.read, _CHUNK_BYTES):
        yield chunk
