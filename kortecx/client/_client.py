"""The two clients. Each namespace is imported when it is first used."""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Self

from kortecx.client import _ops
from kortecx.client._locate import is_url, locate
from kortecx.client._operation import Async, Mode, Sync
from kortecx.errors import InvalidInput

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
    def runs(self) -> _ops.Runs[Mode]:
        return _ops.Runs._over(self._transport)

    @cached_property
    def events(self) -> _ops.Events[Mode]:
        return _ops.Events._over(self._transport)

    @cached_property
    def content(self) -> _ops.Content[Mode]:
        return _ops.Content._over(self._transport)

    @cached_property
    def react(self) -> _ops.React[Mode]:
        return _ops.React._over(self._transport)

    @cached_property
    def rerank(self) -> _ops.Rerank[Mode]:
        return _ops.Rerank._over(self._transport)

    @cached_property
    def telemetry(self) -> _ops.Telemetry[Mode]:
        return _ops.Telemetry._over(self._transport)

    @cached_property
    def alerts(self) -> _ops.Alerts[Mode]:
        return _ops.Alerts._over(self._transport)

    @cached_property
    def feedback(self) -> _ops.Feedback[Mode]:
        return _ops.Feedback._over(self._transport)

    @cached_property
    def eval(self) -> _ops.Eval[Mode]:
        return _ops.Eval._over(self._transport)

    @cached_property
    def approvals(self) -> _ops.Approvals[Mode]:
        return _ops.Approvals._over(self._transport)

    @cached_property
    def effects(self) -> _ops.Effects[Mode]:
        return _ops.Effects._over(self._transport)

    @cached_property
    def workflows(self) -> _ops.Workflows[Mode]:
        return _ops.Workflows._over(self._transport)

    @cached_property
    def agents(self) -> _ops.Agents[Mode]:
        return _ops.Agents._over(self._transport)

    @cached_property
    def store(self) -> _ops.Upkeep[Mode]:
        return _ops.Upkeep._over(self._transport)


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
