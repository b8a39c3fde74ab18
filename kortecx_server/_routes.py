"""A route for each operation in the table."""

import codecs
import contextlib
import tempfile
from collections.abc import AsyncGenerator, Sequence
from functools import partial
from typing import IO, Any, get_origin

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from kortecx.errors import InvalidInput
from kortecx.operations.declaration import Arguments, Declared
from kortecx.operations.events import Delta, Event
from kortecx.operations.namespaces.content import UPLOAD_BYTES_MAX, Content
from kortecx.operations.namespaces.waiting import Waiting
from kortecx.operations.params import LISTENER
from kortecx.operations.site import Site
from kortecx.operations.wire import EVENT_STREAM, Refusal
from kortecx_server import _bodies
from kortecx_server._bodies import HEARTBEAT_S, JSON, EventStream, frame
from kortecx_server._calls import SlowCall
from kortecx_server._follow import followed
from kortecx_server._shared import Shared

_SPOOL_IN_MEMORY_BYTES = 1024 * 1024
_EARLY_ERROR_S = 1.0


def arguments_of(declared: Declared, request: Request, body: bytes = b"") -> Arguments:
    """The checked arguments in a request's path, query and JSON body."""

    def known(name: str, place: str) -> Any:
        param = declared.params.get(name)
        if param is None or param.place != place:
            names = ", ".join(p.name for p in declared.params.values() if p.place == place)
            raise InvalidInput(
                f"{declared.id} has no {name!r:.80}. Its {place} takes {names or 'nothing'}."
            )
        return param

    arguments = {
        k: declared.params[k].from_wire(v)
        for k, v in request.path_params.items()
        if k in declared.params
    }
    for name in request.query_params:
        param, given = known(name, "query"), request.query_params.getlist(name)
        many = get_origin(param.hint) is Sequence
        arguments[name] = param.from_wire(
            given if many or len(given) > 1 else given[0], strict=False
        )
    body = body.removeprefix(codecs.BOM_UTF8)
    for name, value in (_bodies.parse_json(body, dict[str, Any]) if body else {}).items():
        arguments[name] = known(name, "body").from_wire(value)
    return arguments


class OperationRoute(Route):
    def __init__(self, shared: Shared, declared: Declared) -> None:
        # A workflow's name may hold a slash.
        path = declared.path.replace("{name}", "{name:path}")
        super().__init__(path, self._answer, methods=[declared.method], name=declared.id)
        self._shared = shared
        self._declared = declared

    async def _answer(self, request: Request) -> Response:
        shared, declared = self._shared, self._declared
        site = await shared.admit(request, writes=declared.writes)
        uploads = {
            p.name: await self._spool(request)
            for p in declared.params.values()
            if p.place == "upload"
        }
        body = b""
        if declared.writes and not uploads:
            body = await _bodies.body(request, shared.limits.body_bytes, shared.limits.stall_s)

        def execute(**listener: Any) -> Any:
            with contextlib.ExitStack() as files:
                opened = {name: files.enter_context(file) for name, file in uploads.items()}
                arguments = {**arguments_of(declared, request, body), **opened, **listener}
                declared.require(arguments)
                return declared.execute(site, arguments)

        def encoded() -> Response:
            result = execute()
            if declared.returns is bytes:
                return Response(result, media_type="application/octet-stream")
            return Response(msgspec.json.encode(result), media_type=JSON)

        if declared is Waiting.follow and EVENT_STREAM in request.headers.get("accept", ""):
            asked = arguments_of(declared, request)
            since = request.headers.get("last-event-id") or asked.get("since")
            return await followed(shared, site, asked["instance_id"], since)
        if not declared.slow:
            return await shared.off_loop(encoded)
        if declared.takes_listener and EVENT_STREAM in request.headers.get("accept", ""):
            return await self._watched(site, execute)
        call = SlowCall[Response](shared, site.left, writes=declared.writes)
        call.start(encoded)
        try:
            return await _bodies.while_connected(request.receive, call.result())
        finally:
            site.left.set()

    async def _spool(self, request: Request) -> IO[bytes]:
        limits = self._shared.limits
        bytes_max = limits.upload_bytes
        if self._declared is Content.put:
            bytes_max = min(bytes_max, UPLOAD_BYTES_MAX)
        with contextlib.ExitStack() as on_error:
            file = on_error.enter_context(tempfile.SpooledTemporaryFile(_SPOOL_IN_MEMORY_BYTES))
            async for chunk in _bodies.chunks(request, bytes_max, limits.stall_s):
                await self._shared.off_loop(partial(file.write, chunk))
            file.seek(0)
            on_error.pop_all()
        return file

    async def _watched(self, site: Site, execute: Any) -> Response:
        """Stream the run's events, then the answer. A call refused at once keeps its status."""
        call = SlowCall[bytes](self._shared, site.left, writes=self._declared.writes)

        def listener(item: Event | Delta) -> None:
            call.say(
                frame(item, event="delta") if isinstance(item, Delta) else frame(item, seq=item.seq)
            )

        call.start(lambda: frame(execute(**{LISTENER: listener}), event="result"))
        with contextlib.ExitStack() as on_error:
            on_error.callback(site.left.set)
            first, at_once = await call.listen(_EARLY_ERROR_S)
            if at_once and not first:
                await call.result()
            on_error.pop_all()

        async def frames() -> AsyncGenerator[bytes, None]:
            said, ended = first, at_once
            while True:
                yield b"".join(said) or b":\n\n"
                if ended:
                    break
                said, ended = await call.listen(HEARTBEAT_S)
            try:
                last = await call.result()
            except Exception as error:
                last = frame(Refusal(_bodies.problem(error)), event="error")
            yield last

        return EventStream(frames(), self._shared.limits.stall_s, after=site.left.set)
