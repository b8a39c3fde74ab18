"""The messages of an agent's WebSocket, and how a run's events become them."""

from typing import TypeAlias

from msgspec import Struct

from kortecx.facts import Pointer
from kortecx.operations.events import Delta, Event
from kortecx.operations.namespaces.deployed import AgentAnswer
from kortecx.operations.params import Name
from kortecx.operations.wire import ErrorInfo
from kortecx.views import Load, Preview
from kortecx.views.content import Content

_PREVIEW_CHARS_MAX = 4_000


class AgentMessage(Struct, frozen=True, forbid_unknown_fields=True):
    """What a client sends. It may send another once the answer to this one has come."""

    message: str
    session_id: Name | None = None
    key: Name | None = None
    """A message that is sent again with the same key, here or over HTTP, starts no second run."""


class StartedFrame(Struct, frozen=True, tag="started"):
    instance_id: str
    session_id: str


class ToolCallFrame(Struct, frozen=True, tag="tool_call"):
    """An attempt at a tool began. A retry has the same `mote_id`."""

    mote_id: str
    name: str
    arguments: Preview | None


class ToolResultFrame(Struct, frozen=True, tag="tool_result"):
    mote_id: str
    name: str
    ok: bool
    result: Preview | None
    error: str | None


class NarrationFrame(Struct, frozen=True, tag="narration"):
    """Reasoning along the way. It is not the answer. Its fields are those of a token."""

    text: str
    mote_id: str | None
    attempt: int
    offset: int


class TokenFrame(Struct, frozen=True, tag="token"):
    """A piece of the answer as it is written."""

    text: str
    mote_id: str | None
    attempt: int
    offset: int
    """How many characters of its step come before it. At 0 it replaces that step's earlier text."""


class DoneFrame(AgentAnswer, frozen=True, tag="done"):
    """The run ended or paused. A run that failed ends like this too."""


class ErrorFrame(Struct, frozen=True, tag="error"):
    """The message could not be run."""

    error: ErrorInfo


AgentFrame: TypeAlias = (
    StartedFrame
    | ToolCallFrame
    | ToolResultFrame
    | NarrationFrame
    | TokenFrame
    | DoneFrame
    | ErrorFrame
)


class Narrator:
    """Picks out of one run's events those that a chat shows."""

    def __init__(self, load: Load, session_id: str) -> None:
        self._content = Content(load)
        self._session_id = session_id
        self._tools: dict[str, str] = {}
        self.run_id: str | None = None

    def frame(self, item: Event | Delta) -> AgentFrame | None:
        if isinstance(item, Delta):
            of_its_kind = TokenFrame if item.kind == "token" else NarrationFrame
            return of_its_kind(item.text, item.mote_id, item.attempt, item.offset)
        step = item.mote_id or ""
        if item.kind == "run_registered":
            self.run_id = item.instance_id
            return StartedFrame(item.instance_id, self._session_id)
        if item.kind == "proposed" and item.data.get("kind") == "tool":
            self._tools[step] = item.name or ""
            return ToolCallFrame(step, self._tools[step], self._preview(item, "input"))
        if item.kind in ("committed", "reused") and step in self._tools:
            result = self._preview(item, "result")
            return ToolResultFrame(step, self._tools.pop(step), True, result, None)
        if item.kind == "failed" and step in self._tools:
            parts = (item.data["error_type"], self._content.text(_pointer(item, "error")))
            error = ": ".join(filter(None, parts))
            return ToolResultFrame(step, self._tools.pop(step), False, None, error)
        return None

    def _preview(self, event: Event, field: str) -> Preview | None:
        return self._content.preview(_pointer(event, field), _PREVIEW_CHARS_MAX)


def _pointer(event: Event, field: str) -> Pointer | None:
    ref = event.data.get(f"{field}_ref")
    return Pointer(ref, event.data[f"{field}_encoding"]) if ref else None
