"""A conversation with an agent over a WebSocket. Closing it cancels the run in progress."""

import asyncio
import contextlib

import msgspec
from msgspec.structs import asdict
from starlette.websockets import WebSocket, WebSocketDisconnect

from kortecx.errors import Conflict, InvalidInput, KortecxError, TooLarge
from kortecx.operations.events import Delta, Event
from kortecx.operations.namespaces.deployed import Agents, new_session, require_agent
from kortecx.operations.params import LISTENER
from kortecx.operations.site import Site
from kortecx_server._access import SUBPROTOCOL
from kortecx_server._bodies import parse_json, problem, refusal
from kortecx_server._calls import SlowCall
from kortecx_server._frames import AgentMessage, DoneFrame, ErrorFrame, Narrator
from kortecx_server._shared import Shared

_POLICY_VIOLATION = 1008
_SERVER_RESTART = 1012


class AgentSockets:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared

    async def answer(self, socket: WebSocket) -> None:
        shared, agent = self._shared, socket.path_params["name"]
        try:
            site = await shared.admit(socket, writes=True)
            await shared.off_loop(lambda: require_agent(site, agent))
            shared.streams.take()
        except KortecxError as error:
            if "websocket.http.response" in socket.scope.get("extensions", {}):
                return await socket.send_denial_response(refusal(error))
            return await socket.close(_POLICY_VIOLATION)
        try:
            offered = SUBPROTOCOL in socket.scope.get("subprotocols", ())
            await socket.accept(SUBPROTOCOL if offered else None)
            await _Conversation(shared, site, socket, agent).hold()
        finally:
            shared.streams.give_back()


class _Conversation:
    def __init__(self, shared: Shared, site: Site, socket: WebSocket, agent: str) -> None:
        self._shared = shared
        self._site = site
        self._socket = socket
        self._agent = agent
        self._session = new_session()
        self._turn: asyncio.Task[None] | None = None
        self._answering = False
        self._gone = asyncio.Event()
        self._shutdown = False

    async def hold(self) -> None:
        try:
            while (message := await self._socket.receive())["type"] == "websocket.receive":
                try:
                    self._begin(message.get("text") or message.get("bytes") or "")
                except KortecxError as error:
                    await self._send(msgspec.json.encode(ErrorFrame(problem(error))))
            self._shutdown = message.get("code") == _SERVER_RESTART
        finally:
            self._gone.set()
        if self._turn:
            await self._turn

    def _begin(self, text: str | bytes) -> None:
        if self._answering:
            raise Conflict("The agent is still answering. Wait for `done`, or close to stop it.")
        if len(text) > (bytes_max := self._shared.limits.body_bytes):
            raise TooLarge(f"A message may take {bytes_max:,} bytes, and this takes more.")
        if "connections" in parse_json(text, dict[str, msgspec.Raw]):
            raise InvalidInput("Only POST v1/agents/{name}/run accepts `connections`.")
        asked = parse_json(text, AgentMessage)
        self._session = asked.session_id or self._session
        narrator = Narrator(self._shared.store.load, self._session)
        call = SlowCall[bytes](self._shared, self._site.left)

        def listener(item: Event | Delta) -> None:
            if frame := narrator.frame(item):
                call.say(msgspec.json.encode(frame))

        def run() -> bytes:
            arguments = {
                "name": self._agent,
                "message": asked.message,
                "session_id": self._session,
                "key": asked.key,
                LISTENER: listener,
            }
            answer = Agents.run.execute(self._site, arguments)
            return msgspec.json.encode(DoneFrame(**asdict(answer)))

        call.start(run)
        self._answering = True
        self._turn = asyncio.create_task(self._relay(call, narrator))

    async def _relay(self, call: SlowCall[bytes], narrator: Narrator) -> None:
        ended = False
        try:
            # Once the peer has gone, this goes on only until there is a run to cancel.
            while not ended and not (self._gone.is_set() and narrator.run_id):
                said, ended = await call.listen(0.1)
                for data in said:
                    await self._send(data)
            last = await call.result() if ended else None
        except Exception as error:
            last = msgspec.json.encode(ErrorFrame(problem(error)))
        if not ended and narrator.run_id:
            await self._cancel(narrator.run_id)
        self._answering = not ended
        if last:
            await self._send(last)
        if not ended:
            self._site.left.set()
            with contextlib.suppress(WebSocketDisconnect, RuntimeError):
                await self._socket.close(_POLICY_VIOLATION)

    async def _cancel(self, run_id: str) -> None:
        if self._shutdown or self._shared.closing.is_set():
            return  # an interruption: the next worker takes the run up
        with contextlib.suppress(Conflict):  # it ended first
            await self._shared.off_loop(
                lambda: self._shared.store.cancel(run_id, by=self._site.party)
            )

    async def _send(self, data: bytes) -> None:
        if self._gone.is_set():
            return
        try:
            async with asyncio.timeout(self._shared.limits.stall_s):
                await self._socket.send_text(data.decode())
        except (WebSocketDisconnect, RuntimeError, TimeoutError):
            self._gone.set()
