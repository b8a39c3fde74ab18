"""The two clients. Each namespace is imported when it is first used."""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Self

from kortecx import operations
from kortecx.client.locating import is_url, locate
from kortecx.errors import InvalidInput
from kortecx.operations.declaration import Async, Mode, Sync

if TYPE_CHECKING:
    from kortecx.store import Store


class _Client(Generic[Mode]):
    _transport: Any

    def __init__(
        self,
        target: str | os.PathLike[str] | Store | None = None,
        *,
        token: str | None = None,
        app: Any = None,
        timeout_s: float = 60.0,
        verify: bool | str = True,
    ) -> None:
        """`target` is a gateway's URL, a store's location or an open store. The default is `kx`'s.

        For a gateway: `token` (by default `$KX_TOKEN`); `timeout_s`, for calls that neither run
        nor wait for a workflow; and `verify`, which may name a file of trusted certificates.
        For a location: `app`, as in `kortecx.open`.
        """
        where = locate() if target is None else target
        where = os.fspath(where) if isinstance(where, os.PathLike) else where
        self.remote = isinstance(where, str) and is_url(where)
        """Whether calls go to a gateway."""
        if app is not None and (self.remote or not isinstance(where, str)):
            raise InvalidInput(
                "`app` goes with a store's location. A gateway or an open store has its own."
            )
        if isinstance(where, str) and self.remote:
            from kortecx.client._http import AsyncHttpTransport, HttpTransport

            remote = AsyncHttpTransport if isinstance(self, AsyncKxClient) else HttpTransport
            self._transport = remote(where, token or os.environ.get("KX_TOKEN"), timeout_s, verify)
        else:
            from kortecx.client._local import AsyncLocalTransport, LocalTransport

            local = AsyncLocalTransport if isinstance(self, AsyncKxClient) else LocalTransport
            self._transport = local(where, app)

    @cached_property
    def runs(self) -> operations.Runs[Mode]:
        return operations.Runs(self._transport)

    @cached_property
    def events(self) -> operations.Events[Mode]:
        return operations.Events(self._transport)

    @cached_property
    def content(self) -> operations.Content[Mode]:
        return operations.Content(self._transport)

    @cached_property
    def react(self) -> operations.React[Mode]:
        return operations.React(self._transport)

    @cached_property
    def rerank(self) -> operations.Rerank[Mode]:
        return operations.Rerank(self._transport)

    @cached_property
    def telemetry(self) -> operations.Telemetry[Mode]:
        return operations.Telemetry(self._transport)

    @cached_property
    def alerts(self) -> operations.Alerts[Mode]:
        return operations.Alerts(self._transport)

    @cached_property
    def feedback(self) -> operations.Feedback[Mode]:
        return operations.Feedback(self._transport)

    @cached_property
    def experiments(self) -> operations.Experiments[Mode]:
        return operations.Experiments(self._transport)

    @cached_property
    def projections(self) -> operations.Projections[Mode]:
        return operations.Projections(self._transport)

    @cached_property
    def subscriptions(self) -> operations.Subscriptions[Mode]:
        return operations.Subscriptions(self._transport)

    @cached_property
    def eval(self) -> operations.Eval[Mode]:
        return operations.Eval(self._transport)

    @cached_property
    def approvals(self) -> operations.Approvals[Mode]:
        return operations.Approvals(self._transport)

    @cached_property
    def effects(self) -> operations.Effects[Mode]:
        return operations.Effects(self._transport)

    @cached_property
    def workflows(self) -> operations.Workflows[Mode]:
        return operations.Workflows(self._transport)

    @cached_property
    def agents(self) -> operations.Agents[Mode]:
        return operations.Agents(self._transport)

    @cached_property
    def store(self) -> operations.Upkeep[Mode]:
        return operations.Upkeep(self._transport)


class KxClient(_Client[Sync]):
    """Every operation on a store, in this process or through a gateway. Threads may share one."""

    def close(self) -> None:
        """Drop the connections, or close the store if this client opened it."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class AsyncKxClient(_Client[Async]):
    """`KxClient` for asyncio and trio."""

    async def aclose(self) -> None:
        """Drop the connections, or close the store if this client opened it."""
        await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()
