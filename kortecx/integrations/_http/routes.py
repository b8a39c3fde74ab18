"""Sending a request the way that its client would have sent it without kortecx.

Given a transport, an httpx2 client silently drops its own `verify`, `cert`, `limits` and `http2`
and the environment's proxies, and sends around that transport whatever matches its `proxy` or
`mounts`. It tells the transport none of this. So the client's constructor is wrapped: a client
that is given one of our transports is built as if it were not, and then each route that it has
is recorded. Every other client is built untouched.

The private names of httpx2 that this needs are used in this file alone.
"""

import functools
from collections.abc import Callable
from typing import Any, Protocol, Self

import httpx2


class Recording(Protocol):
    """A transport that records what another one sends."""

    @property
    def _given_inner(self) -> Any:
        """The transport that its user chose to send with, or None."""

    def _around(self, inner: Any) -> Self:
        """One like itself, which sends with `inner`."""


def record_routes(client_class: type[Any], transport_class: type[Recording]) -> None:
    """Have clients of this class keep their settings when they get a transport of that one."""
    construct: Callable[..., None] = client_class.__init__

    @functools.wraps(construct)
    def construct_recorded(client: Any, *args: Any, **settings: Any) -> None:
        ours = settings.get("transport")
        if not isinstance(ours, transport_class):
            construct(client, *args, **settings)
            return
        construct(client, *args, **settings | {"transport": ours._given_inner})
        client._transport = ours if ours._given_inner else ours._around(client._transport)
        for pattern, route in client._mounts.items():
            if route is not None and not isinstance(route, transport_class):
                client._mounts[pattern] = ours._around(route)

    client_class.__init__ = construct_recorded


class DefaultRoutes(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """Sends as a client with no settings does, through the environment's proxies.

    It is for a transport that no client was given directly: one inside another, or a mount.
    """

    def __init__(self, client_class: type[httpx2.Client] | type[httpx2.AsyncClient]) -> None:
        self._client_class = client_class
        self._client: Any = None

    def _route(self, request: httpx2.Request) -> Any:
        if self._client is None:  # made late, because loading the certificates is slow
            self._client = self._client_class()
        return self._client._transport_for_url(request.url)

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        response: httpx2.Response = self._route(request).handle_request(request)
        return response

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        response: httpx2.Response = await self._route(request).handle_async_request(request)
        return response

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    async def aclose(self) -> None:
        if self._client is not None:
            await self._client.aclose()
