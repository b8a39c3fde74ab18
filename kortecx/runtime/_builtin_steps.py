"""The steps that kortecx brings: the clock, fresh ids, a session's history, a person's answer."""

from datetime import UTC, datetime
from typing import Any
from uuid import UUID, uuid4

from kortecx.errors import Gone
from kortecx.facts import RunEnded, RunRegistered
from kortecx.runtime._define.spans import Span
from kortecx.runtime._define.step import step
from kortecx.runtime._drive.script import Blocking
from kortecx.runtime._engine.call import active_execution
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._recorded.call_key import BUILTIN, QUESTION
from kortecx.storage.protocols import Journal, RunQuery
from kortecx.storage.reading import load


@step(name="now", kind=BUILTIN)
def now() -> datetime:
    """The time in UTC. A resume, re-run or replay gets the time that was recorded."""
    execution = active_execution()
    return (
        datetime.fromtimestamp(execution.log.now_ms() / 1000, UTC)
        if execution
        else datetime.now(UTC)
    )


@step(name="uuid", kind=BUILTIN)
def uuid() -> UUID:
    """A random UUID. A resume, re-run or replay gets the one that was recorded."""
    return uuid4()


@step(name="ask", kind=QUESTION, approval=True, ignore=("expires_s",))
def ask(question: str, expires_s: Span | None = None) -> Any:
    """Pause until a person answers, and return the answer.

    A refusal raises `Rejected`, and so does getting no answer within `expires_s`.
    """


@step(name="ask", kind=QUESTION, approval=True, ignore=("expires_s",))
async def aask(question: str, expires_s: Span | None = None) -> Any:
    """`ask`, for async code."""


@step(name="history", kind=BUILTIN)
def history(exchanges: int = 50) -> list[dict[str, Any]]:
    """The session's latest messages and their answers, oldest first, as `role` and `content`."""
    execution = active_execution()
    return _messages(execution, exchanges) if execution else []


@step(name="history", kind=BUILTIN)
async def ahistory(exchanges: int = 50) -> list[dict[str, Any]]:
    """`history`, for async code."""
    execution = active_execution()
    if execution is None:
        return []
    return await Blocking(lambda: _messages(execution, exchanges)).arun()  # type: ignore[no-any-return]


def _turn_began_seq(journal: Journal, run_id: str) -> int | None:
    """A turn with a delayed start follows all that was said until it first executed."""
    entries = journal.read(run_id=run_id, kinds=["run_registered", "run_resumed"], limit=2)
    if not entries:
        return None
    registered = entries[0].fact
    is_delayed = isinstance(registered, RunRegistered) and registered.start_ms is not None
    return entries[-1].seq if is_delayed else entries[0].seq


def _messages(execution: Execution, exchanges: int) -> list[dict[str, Any]]:
    backend = execution.services.backend
    session = execution.registered.session
    before_seq = _turn_began_seq(backend.journal, execution.family) if session else None
    newest_first: list[dict[str, Any]] = []
    while before_seq and len(newest_first) < 2 * exchanges:
        query = RunQuery(session=session, status="finished", before_seq=before_seq)
        rows = backend.journal.runs(query, exchanges - len(newest_first) // 2)
        before_seq = rows[-1].registered_seq if rows else None
        for row in rows:
            is_child = row.mode == "durable" and row.parent_run is not None
            if row.source_run or row.erased or is_child or row.run_id == execution.family:
                continue
            ends = backend.journal.read(run_id=row.run_id, kinds=["run_registered", "run_ended"])
            match [entry.fact for entry in ends]:
                case [RunRegistered(args=args), *_, RunEnded(result=result)]:
                    try:
                        given, answer = load(backend.content, args), load(backend.content, result)
                    except Gone:
                        continue
                    if isinstance(given, dict) and "message" in given:
                        newest_first.append({"role": "assistant", "content": answer})
                        newest_first.append({"role": "user", "content": given["message"]})
    return newest_first[::-1]
