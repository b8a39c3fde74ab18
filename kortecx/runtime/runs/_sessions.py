"""One turn of a session at a time. `kortecx.storage.engine.turns` says what a turn is.

Whoever has taken a turn's lease looks for another turn that is held, before it executes anything.
Of two that do so at once, at least one sees the other. A new turn then waits with its lease, which
keeps its place in line. Any other lets go, because the new one may be waiting for it.
"""

import random

from kortecx import facts
from kortecx.errors import RunHeld
from kortecx.fold import RunState
from kortecx.runtime._drive.script import Blocking, Script, Sleep
from kortecx.runtime._engine.call import active_execution
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._services import StoreServices
from kortecx.storage.engine import SqlBackend, Turn
from kortecx.storage.protocols import RunQuery

_POLL_S = 0.04
_jitter = random.Random()  # not the module's own, which a workflow may have seeded


class SessionBusy(RunHeld):
    """Another turn of the run's session is executing."""


def session_of(registered: facts.RunRegistered | None, within: str | None) -> str | None:
    """The session in which the run must wait for its turn, if any. `within` is its caller's."""
    if registered is None or registered.source_run or registered.parent_run:
        return None
    return None if registered.session == within else registered.session


def callers_session() -> str | None:
    """A run that a turn's own code executes in the same session is part of that turn."""
    execution = active_execution()
    return execution.registered.session if execution else None


def require_its_turn(services: StoreServices, state: RunState, within: str | None) -> None:
    """For a turn that is being resumed, with its lease in hand."""
    session = session_of(state.registered, within)
    if session and any(other != state.run_id for other in held_turns(services, session)):
        raise SessionBusy(f"Another turn of the session of run {state.run_id} is executing.")


def a_moment() -> Sleep:
    """Of uneven length, so that two who gave way to each other do not meet again."""
    return Sleep(_POLL_S * _jitter.uniform(0.5, 1.5))


def unheld_turns(services: StoreServices, session: str) -> list[Turn]:
    """Those that are ahead of a new turn, although no process has them: queued or under way.

    One that was interrupted is not among them. Only a worker or its caller would resume it.
    """
    backend = services.backend
    turns = backend.turns.in_line(session) if isinstance(backend, SqlBackend) else []
    return [turn for turn in turns if not turn.held and (turn.queued or turn.under_way)]


def wait_for_earlier_turns(execution: Execution, within: str | None) -> Script[None]:
    """For a turn that has just been created."""
    session = session_of(execution.registered, within)
    if session is None:
        return

    def is_first() -> bool:
        held = held_turns(execution.services, session)
        return execution.run_id not in held[1:]

    while not execution.latch.stop and not (yield Blocking(is_first)):
        yield a_moment()


def held_turns(services: StoreServices, session: str) -> list[str]:
    """The ids of those that live processes own, oldest first."""
    backend = services.backend
    if isinstance(backend, SqlBackend):
        return backend.turns.held(session)
    rows = backend.journal.runs(RunQuery(session=session))
    turns = [r for r in rows if r.mode == "durable" and not (r.source_run or r.parent_run)]
    return [row.run_id for row in reversed(turns) if row.held and not row.ended_seq]
