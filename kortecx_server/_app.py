"""The ASGI application."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio.to_thread
import msgspec
from prometheus_client.registry import Collector
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.types import Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from kortecx.errors import InvalidInput, KortecxError, NotFound, StorageError
from kortecx.operations import table
from kortecx.operations.declaration import Stream
from kortecx.operations.wire import RUN_HEADER
from kortecx.runtime.extending import note_loaded
from kortecx.store import Store
from kortecx_server import _openapi
from kortecx_server._access import Access, Authenticate, Token
from kortecx_server._bodies import JSON, refusal
from kortecx_server._limits import GatewayLimits
from kortecx_server._metrics import JournalCollector
from kortecx_server._otlp import Traces
from kortecx_server._routes import OperationRoute
from kortecx_server._shared import DRAIN_S, Shared
from kortecx_server._socket import AgentSockets
from kortecx_server._tail import Tails

if TYPE_CHECKING:
    from kortecx.runtime import Worker

CONSOLE = Path(__file__).parent / "console" / "static"
SDK = Path(__file__).parent / "sdk" / "src"

_HEALTH_S = 5.0  # less than a store waits for a database that is down
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "font-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


class _Files(StaticFiles):
    """The console's files. Anything but a read is taken for a mistyped route."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await WebSocketClose()(scope, receive, send)
        elif scope["method"] in ("GET", "HEAD"):
            await super().__call__(scope, receive, send)
        else:
            raise HTTPException(404)


class Gateway:
    """An ASGI application for asyncio servers. `create_app` makes one."""

    def __init__(self, shared: Shared, concurrency: int) -> None:
        if concurrency < 0:
            raise InvalidInput(f"A gateway's concurrency is 0 or more, not {concurrency}.")
        self._shared = shared
        self._concurrency = concurrency
        self._tails = Tails(shared)
        self._worker: Worker | None = None
        self._started = False
        self._starting = threading.Lock()
        self.metrics: Collector = JournalCollector(shared.store)
        """For a host that has a prometheus-client registry of its own."""
        cors = Middleware(
            CORSMiddleware,
            allow_origins=shared.access.origins,
            allow_methods=["GET", "POST"],
            allow_headers=["Authorization", "Last-Event-ID"],
            expose_headers=[RUN_HEADER],
        )
        handled = (KortecxError, HTTPException, ClientDisconnect)
        self._app = Starlette(
            routes=self._routes(),
            middleware=[cors] if shared.access.origins else [],
            exception_handlers={**dict.fromkeys(handled, _refuse), Exception: _crashed},
            lifespan=self.lifespan,
        )
        self._app.router.redirect_slashes = False
        self._app.router.default = _Files(directory=CONSOLE, html=True)

    def _routes(self) -> list[BaseRoute]:
        shared = self._shared
        return [
            *(
                Route(declared.path, self._tails.answer)
                if isinstance(declared, Stream)
                else OperationRoute(shared, declared)
                for declared in table()
            ),
            Route("/v1/traces", Traces(shared).answer, methods=["POST"]),
            WebSocketRoute("/v1/ws/agent/{name:path}", AgentSockets(shared).answer),
            Route("/v1/openapi.json", self._document),
            Route("/healthz", self._healthz),
            Mount("/sdk", _Files(directory=SDK)),
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and not self._started:  # a mounted app gets no lifespan
            await anyio.to_thread.run_sync(self.start)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = list(message.get("headers", ()))
                a_file = message["status"] == 304 or any(name == b"etag" for name, _ in headers)
                caching = (b"cache-control", b"no-cache" if a_file else b"no-store")
                message = {**message, "headers": [*headers, *_HEADERS, caching]}
            await send(message)

        await self._app(scope, receive, send_with_headers)

    def start(self) -> None:
        """Begin working runs. The lifespan does this, and so does the first request."""
        with self._starting:
            if self._started:
                return
            workflows = self._shared.store.workflows  # This imports the app.
            note_loaded()
            if self._concurrency and workflows:
                self._worker = self._shared.store.worker(concurrency=self._concurrency)
                self._worker.start()
            self._started = True

    def end_streams(self) -> None:
        """End every tail and wait, which would otherwise hold up a server as it shuts down."""
        self._shared.begin_closing()
        self._tails.wake()

    def close(self, timeout_s: float = DRAIN_S) -> None:
        """Stop for good, giving runs in progress `timeout_s` to stop. The store stays open."""
        self.end_streams()
        with self._starting:
            worker, self._worker, self._started = self._worker, None, True
        if worker:
            worker.stop(timeout_s=self._shared.left_of(timeout_s))
        self._shared.slow_calls.drain(self._shared.left_of(timeout_s))
        self._tails.close()
        self._shared.threads.shutdown(wait=False)

    @contextlib.asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """`start`, then `close`. A host can pass it as its own lifespan, or enter it in one."""
        await anyio.to_thread.run_sync(self.start)
        try:
            yield
        finally:
            await anyio.to_thread.run_sync(self.close)

    async def _document(self, request: Request) -> Response:
        document = await self._shared.off_loop(_openapi.document)
        servers = [{"url": request.scope.get("root_path") or "/"}]
        return Response(msgspec.json.encode({**document, "servers": servers}), media_type=JSON)

    async def _healthz(self, request: Request) -> Response:
        """Open to all, so it says nothing about the store but whether it can be read."""
        try:
            async with asyncio.timeout(_HEALTH_S):
                await self._shared.off_loop(self._shared.store.journal.head)
        except (StorageError, TimeoutError):
            return refusal(StorageError("The store cannot be read."), 503)
        return Response(b'{"status":"ok"}', media_type=JSON)


async def _refuse(request: Any, error: Exception) -> Response:
    if isinstance(error, ClientDisconnect):
        return Response(status_code=499)  # nobody is there to read it
    if not isinstance(error, HTTPException):
        return refusal(error)
    if error.status_code == 404:
        return refusal(NotFound("The gateway has no such route. v1/openapi.json lists them."))
    response = refusal(InvalidInput(f"{error.detail}."), error.status_code)
    response.headers.update(error.headers or {})
    return response


async def _crashed(request: Request, error: Exception) -> Response:
    """Starlette raises the error again afterwards, for the server's log."""
    return refusal(KortecxError(f"The gateway failed with {type(error).__name__}. See its log."))


def create_app(
    store: Store,
    *,
    dev_allow_local: bool = False,
    tokens: Iterable[Token] = (),
    authenticate: Authenticate | None = None,
    allow_origins: Iterable[str] = (),
    concurrency: int = 4,
    limits: GatewayLimits | None = None,
) -> Gateway:
    """The gateway for an open store, to serve or to mount under any prefix.

    At least one of `dev_allow_local`, `tokens` and `authenticate` must say who may call.
    `concurrency` is how many queued, approved and interrupted runs it works at once; with 0 it
    leaves them to other workers.
    """
    access = Access(
        dev_allow_local=dev_allow_local,
        tokens=tokens,
        authenticate=authenticate,
        allow_origins=allow_origins,
    )
    shared = Shared(store, access, limits or GatewayLimits())
    return Gateway(shared, concurrency)
