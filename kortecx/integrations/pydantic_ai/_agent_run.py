"""What the steps of one run of an agent share: its place in the workflow, and its clock."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from pydantic_ai import ModelRequest, ModelResponse, RunContext
from pydantic_ai._utils import override_now_utc

from kortecx.integrations import _steps
from kortecx.integrations._keeping import plain
from kortecx.integrations.pydantic_ai import _shapes

_current: ContextVar["AgentRun | None"] = ContextVar("kortecx_agent_run", default=None)


def real_time() -> datetime:
    """The time that it is, for deadlines and for code inside a step."""
    return datetime.now(UTC)


def place() -> str:
    """Tells the steps of the current agent run from like ones of a run beside it."""
    run = _current.get()
    return run.place if run else ""


def context() -> RunContext[Any] | None:
    """The context with which the current agent run began."""
    run = _current.get()
    return run.ctx if run else None


def note_response(ctx: RunContext[Any], response: ModelResponse) -> None:
    """Set the current agent run's clock by a response that is in the record."""
    if run := _current.get():
        run.note_response(ctx, response)


class AgentRun:
    """Pydantic AI stamps each message with the time, and a workflow may return its messages.

    So between steps the clock stands at the latest response, which is the same in every pass.
    """

    def __init__(self, agent: str, ctx: RunContext[Any]) -> None:
        history = _shapes.conversation_in(_shapes.as_data(ctx.messages))
        self.place = plain.next_place(agent, plain.digest([history, _shapes.as_data(ctx.prompt)]))
        self.ctx = ctx
        self._began = real_time()
        self._time: datetime | None = None

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        with _steps.setting(_current, self), override_now_utc(lambda: self._time or self._began):
            yield

    def note_response(self, ctx: RunContext[Any], response: ModelResponse) -> None:
        asked_at = response.request_timestamp or response.timestamp
        if self._time is None:  # Until now, nothing in the record has told the time.
            for message in ctx.messages:
                if isinstance(message, ModelRequest) and message.run_id == ctx.run_id:
                    _restamp(message, asked_at)
        self._time = asked_at + response.duration if response.duration else asked_at


def _restamp(request: ModelRequest, time: datetime) -> None:
    for stamped in (request, *request.parts):
        if hasattr(stamped, "timestamp"):
            object.__setattr__(stamped, "timestamp", time)
