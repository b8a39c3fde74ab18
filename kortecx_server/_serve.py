"""A gateway in a process of its own."""

import contextlib
import math
import os
import signal
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import urlsplit

import uvicorn
from prometheus_client import CollectorRegistry, start_http_server

from kortecx.client.locating import DEFAULT_PORT, announce
from kortecx.errors import Conflict, InvalidInput
from kortecx.operations.wire import is_loopback
from kortecx.store import Store
from kortecx_server._access import Access, Token
from kortecx_server._app import Gateway
from kortecx_server._limits import GatewayLimits
from kortecx_server._shared import DRAIN_S, Shared

_Path = str | os.PathLike[str]


class Server(uvicorn.Server):
    def __init__(
        self,
        gateway: Gateway,
        limits: GatewayLimits,
        on_ready: Callable[[], object],
        tls_cert: _Path | None = None,
        tls_key: _Path | None = None,
    ) -> None:
        config = uvicorn.Config(
            gateway,
            lifespan="off",
            log_config=None,
            log_level="warning",  # below this, libraries log headers, and so tokens
            access_log=False,
            server_header=False,
            ws_max_size=limits.body_bytes,
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=int(DRAIN_S) + 2,  # by then every call has been answered
            ssl_certfile=tls_cert,
            ssl_keyfile=tls_key,
        )
        super().__init__(config)
        self._gateway = gateway
        self._on_ready = on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._gateway.end_streams()
        await super().shutdown(sockets)


def serve(
    store: Store | Callable[[], Store],
    *,
    listen: str = f"127.0.0.1:{DEFAULT_PORT}",
    dev_allow_local: bool = False,
    tokens: Iterable[Token] = (),
    allow_origins: Iterable[str] = (),
    metrics_listen: str | None = None,
    tls_cert: _Path | None = None,
    tls_key: _Path | None = None,
    concurrency: int = 4,
    limits: GatewayLimits | None = None,
    on_ready: Callable[[str], object] | None = None,
) -> None:
    """Serve `store` until SIGINT or SIGTERM. `on_ready` gets the URL once requests are answered.

    `listen` and `metrics_listen` are `host:port`, where port 0 takes any that is free. Bad
    options raise `InvalidInput`, and an address that cannot be had raises `Conflict`. Both come
    before `store` is called, if it is a function, so a gateway that cannot start makes no store.
    """
    limits = limits or GatewayLimits()
    access = Access(
        dev_allow_local=dev_allow_local,
        tokens=tokens,
        authenticate=None,
        allow_origins=allow_origins,
    )
    host, port = _address(listen)
    if dev_allow_local and not is_loopback(host):
        raise InvalidInput(
            f"--dev-allow-local asks for no token, so it listens on loopback only, not on {host}. "
            "Use tokens in its place."
        )
    _check_tls(tls_cert, tls_key)
    with contextlib.ExitStack() as stack:
        listener = bind(host, port)
        try:
            if metrics_listen is not None:
                bind(*_address(metrics_listen)).close()
            store = store() if callable(store) else store
            gateway = Gateway(Shared(store, access, limits), concurrency)
            stack.callback(gateway.close)
        finally:
            stack.enter_context(listener)  # closed first: nobody queues while the runs drain
        if sys.platform == "linux":
            # Closing waits for what is unsent, so a peer that never reads would be kept for ever.
            stall_ms = min(math.ceil(limits.stall_s * 1000), 2**31 - 1)
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, stall_ms)
        if metrics_listen is not None:
            stack.enter_context(_metrics(gateway, metrics_listen))
        bound, port = listener.getsockname()[:2]
        if bound in ("127.0.0.1", "0.0.0.0") and not tls_cert and os.path.isdir(store.location):
            stack.enter_context(announce(store.location, port))
        url = f"{'https' if tls_cert else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
        gateway.start()
        stack.enter_context(_signals_absorbed())
        ready = (lambda: on_ready(url)) if on_ready else (lambda: None)
        Server(gateway, limits, ready, tls_cert, tls_key).run([listener])


def _address(text: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        parts = urlsplit("//" + text)
        if parts.hostname and parts.port is not None and parts.netloc == text:
            return parts.hostname, parts.port
    raise InvalidInput(f"{text!r:.80} is not an address. One looks like 127.0.0.1:{DEFAULT_PORT}.")


@contextlib.contextmanager
def _listening_on(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        why = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise Conflict(f"Cannot listen on {host}:{port}: {why}. Choose another address.") from None


def bind(host: str, port: int) -> socket.socket:
    with _listening_on(host, port):
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    # Inherited by each connection. Without it, every small answer waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _check_tls(cert: _Path | None, key: _Path | None) -> None:
    if cert is None and key is not None:
        raise InvalidInput("A TLS key needs its certificate: pass --tls-cert too.")
    try:
        if cert is not None:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
    except OSError as error:
        raise InvalidInput(
            f"The certificate {cert} and its key cannot be loaded: {error.strerror}. "
            "Both must be PEM files, and the key unencrypted."
        ) from None


@contextlib.contextmanager
def _metrics(gateway: Gateway, listen: str) -> Iterator[None]:
    host, port = _address(listen)
    registry = CollectorRegistry()
    registry.register(gateway.metrics)
    with _listening_on(host, port):
        server, _ = start_http_server(port, host, registry)
    with server:
        try:
            yield
        finally:
            server.shutdown()


@contextlib.contextmanager
def _signals_absorbed() -> Iterator[None]:
    """uvicorn raises the signal again once it has stopped, which would skip the clean-up."""
    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    before = {number: signal.signal(number, lambda *_: None) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
