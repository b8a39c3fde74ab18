"""`runs.follow` as server-sent events, which a browser's `EventSource` resumes by itself."""

import asyncio
import time
from collections.abc import AsyncGenerator

from starlette.responses import Response

from kortecx.operations.namespaces.waiting import FollowItem, FollowPage, next_page
from kortecx.operations.site import Site
from kortecx.storage.following import POLL_S, Follower
from kortecx_server._bodies import HEARTBEAT_S, EventStream, frame
from kortecx_server._shared import Shared


async def followed(shared: Shared, site: Site, run_ref: str, since: str | None) -> Response:
    """A stream that ends with the event `done`. No thread is held between its looks."""
    run_id = await shared.off_loop(lambda: site.run_id(run_ref))
    follower = await shared.off_loop(lambda: Follower(site.store.backend, run_id, since))

    async def read() -> FollowPage:
        return await shared.off_loop(lambda: next_page(site, run_id, follower))

    first = await read()
    if first.done and not first.items:
        return Response(status_code=204)  # which tells an EventSource not to connect again

    async def frames() -> AsyncGenerator[bytes, None]:
        yield b"retry: 1000\n\n"
        page = first
        sent_s = time.monotonic()
        while not shared.closing.is_set():
            if page.items or time.monotonic() - sent_s >= HEARTBEAT_S:
                yield b"".join(map(_frame_of, page.items)) or b":\n\n"
                sent_s = time.monotonic()
            if page.done:
                yield frame({"cursor": page.cursor}, event="done")
                return
            if not page.items:
                await asyncio.sleep(POLL_S)
            page = await read()

    shared.streams.take()
    return EventStream(frames(), shared.limits.stall_s, shared.streams.give_back)


def _frame_of(item: FollowItem) -> bytes:
    data = frame(item.delta, event="delta") if item.delta else frame(item.event)
    return f"id: {item.cursor}\n".encode() + data
