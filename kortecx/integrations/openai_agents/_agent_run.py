"""What the steps of one call of `Runner` share."""

from contextvars import ContextVar

from attrs import Factory, define

from kortecx.integrations import _steps
from kortecx.runtime.extending import rules


@define
class AgentRun:
    place: str = ""
    """Tells its steps from like ones of a run beside it."""
    context: object = None
    """The user's, whose credentials a request may quote."""
    turn: int = 0
    """How many calls of a model it has made."""
    actions: list[object] = Factory(list)
    """The commands, patches and clicks so far. What the next one finds depends on them."""

    def place_of(self, call_id: str | None) -> str:
        """A provider may use one id for calls in different turns."""
        return f"{self.place}/{self.turn}/{call_id}"


active: ContextVar[AgentRun | None] = ContextVar("kortecx_agents_run", default=None)


def current_run() -> AgentRun:
    return active.get() or AgentRun()


def is_recorded() -> bool:
    """Whether actions, sessions and MCP listings are steps here. Under rules 1 they were not."""
    return _steps.in_run() and rules() > 1
