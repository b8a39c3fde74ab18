"""`kx` is each of the four clients in turn, so every test of it holds for them all."""

import contextlib
import inspect
from functools import partial

import pytest
from anyio.from_thread import start_blocking_portal

import kortecx
from kortecx import AsyncKxClient, KxClient
from tests.support import deployed
from tests.support.gateway import serving


class Awaited:
    """An async client or namespace, driven from a test that is not."""

    def __init__(self, inner, portal):
        self._inner, self._portal = inner, portal

    def __getattr__(self, name):
        member = getattr(self._inner, name)
        if inspect.iscoroutinefunction(member):
            return lambda *args, **kwargs: self._portal.call(partial(member, *args, **kwargs))
        if callable(member):
            return lambda *args, **kwargs: self._each(member(*args, **kwargs))
        return Awaited(member, self._portal)

    def _each(self, stream):
        try:
            while True:
                yield self._portal.call(anext, stream)
        finally:
            self._portal.call(stream.aclose)


@pytest.fixture
def store(location):
    with kortecx.open(location, app=deployed) as opened:
        yield opened


@pytest.fixture(params=["local", "http", "local-trio", "http-asyncio"])
def kx(request, store):
    where, _, loop = request.param.partition("-")
    with contextlib.ExitStack() as stack:
        # No worker, so that a run stays where the test leaves it, as it does in-process.
        target = stack.enter_context(serving(store, concurrency=0)) if where == "http" else store
        if not loop:
            yield stack.enter_context(KxClient(target))
            return
        portal = stack.enter_context(start_blocking_portal(loop))
        client = stack.enter_context(portal.wrap_async_context_manager(AsyncKxClient(target)))
        yield Awaited(client, portal)
