"""Carrying on with a run that was queued, paused or interrupted."""

from typing import Any

from attrs import evolve
from msgspec.structs import asdict, replace

from kortecx import facts
from kortecx.errors import InvalidInput
from kortecx.facts import Entry
from kortecx.fold import RunState, fold
from kortecx.runtime._define.workflow import Workflow
from kortecx.runtime._drive.script import Blocking, Script
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._recorded.record import RunRecord, executable
from kortecx.runtime._recorded.source import SourceRun
from kortecx.runtime._services import StoreServices
from kortecx.runtime._write.registration import check_limits
from kortecx.runtime._write.writer import Batch, RunWriter
from kortecx.runtime.runs import _sessions as sessions
from kortecx.runtime.runs._arguments import for_a_resume
from kortecx.runtime.runs._decisions import announce_end, end_as_cancelled, expire_overdue
from kortecx.runtime.runs._execute import Supplies, abandon, run_workflow
from kortecx.runtime.runs._interrupts import taking
from kortecx.runtime.runs._relatives import parent_was_cancelled, wake_those_at_a_limit
from kortecx.runtime.runs._run import Run, as_it_stands
from kortecx.storage.reading import load, read_run


def resume(
    services: StoreServices, run_id: str, limits: facts.Limits | None, supplies: Supplies
) -> Script[Run[Any]]:
    """Execute a run from the top, serving what it committed, until it ends or pauses."""
    check_limits(limits)
    supplies = evolve(supplies, within_session=sessions.callers_session())
    while True:
        try:
            begun = yield Blocking(lambda: take(services, run_id, supplies, limits), undo=abandon)
        except sessions.SessionBusy:
            yield sessions.a_moment()
        else:
            return (yield from run_workflow(begun))


def take(
    services: StoreServices,
    run_id: str,
    supplies: Supplies,
    limits: facts.Limits | None = None,
    workflow: Workflow[Any, Any] | None = None,
) -> Execution | Run[Any]:
    """Become the owner of a run. One that has ended comes back as it is."""
    row = services.backend.journal.run(str(run_id))
    if row is None or row.ended_seq:
        return as_it_stands(services, fold(read_run(services.backend, run_id)))
    writer = services.writer(run_id, supplies.listener)
    with taking(services, writer):
        entries = services.take_over(writer)
    try:
        begun = carry_on(services, writer, entries, supplies, limits, workflow)
    except BaseException:
        services.let_go(writer)
        raise
    if isinstance(begun, Run):
        services.let_go(writer)
    return begun


def carry_on(
    services: StoreServices,
    writer: RunWriter,
    entries: list[Entry],
    supplies: Supplies,
    limits: facts.Limits | None = None,
    workflow: Workflow[Any, Any] | None = None,
) -> Execution | Run[Any]:
    """Prepare a pass, with the lease in hand. If this raises, the record is as it was.

    Without a `workflow`, the app's is found by its name.
    """
    backend = services.backend
    record = RunRecord(backend.content, entries)
    state = record.state
    if not state.ended and (
        state.cancel_requested or parent_was_cancelled(services, state.registered)
    ):
        end_as_cancelled(writer)
        state = fold(read_run(backend, writer.run_id))
    if state.ended:
        announce_end(services, writer.run_id)
        return as_it_stands(services, state)
    registered = executable(state, "resumed")
    if state.queued and registered.start_ms and registered.start_ms > services.now_ms():
        return as_it_stands(services, state)
    require_connections(state, supplies)
    sessions.require_its_turn(services, state, supplies.within_session)
    if expire_overdue(services, state):
        entries = read_run(backend, writer.run_id)
        writer.continue_after(entries)
        record = RunRecord(backend.content, entries)
    workflow = workflow or services.app.find(registered.name, registered.app)
    source = None
    # A re-run that was moved here alone goes on without its source, and asks before each effect.
    if registered.source_run and (of_source := backend.journal.read(run_id=registered.source_run)):
        source = SourceRun(backend.journal, RunRecord(backend.content, of_source), registered)
    if limits is not None:
        raised = {name: value for name, value in asdict(limits).items() if value is not None}
        limits = replace(state.limits, **raised)
    execution = Execution(
        services,
        workflow,
        writer,
        record,
        arguments=for_a_resume(
            workflow,
            load(backend.content, registered.args) or {},
            load(backend.content, registered.defaults) or {},
        ),
        deps=supplies.deps_for(services, workflow),
        connections=supplies.connections,
        source=source,
        shared_limit=supplies.shared_limit,
        limits=limits,
        resumed=True,
    )
    resumed = Batch(facts.RunResumed(limits=limits, at_ms=services.clock.now_ms()))
    writer.write(services.note_trace(resumed, writer.run_id, entries))
    if limits is not None:
        wake_those_at_a_limit(services, writer.run_id)
    # A decision that came between the read and that write is neither in the record nor news now.
    execution.waits.has_more_to_do = writer.count > len(entries) + len(resumed.facts)
    return execution


def require_connections(state: RunState, supplies: Supplies) -> None:
    if state.registered and state.registered.needs_connections and not supplies.connections:
        raise InvalidInput(
            f"Run {(state.run_id or '')[:8]} was given connections, which are never stored. "
            "Resume it with them: from its page in the console, or with connections= in Python."
        )
