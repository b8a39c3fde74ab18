"""Starting a run: at once in this process, or in the queue for a worker."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from attrs import evolve, frozen
from msgspec.structs import replace

from kortecx import facts, values
from kortecx.errors import Conflict, Gone, InvalidInput, RunHeld
from kortecx.facts import Blob, Entry, RunRegistered
from kortecx.fold import fold
from kortecx.runtime._define.spans import deadline_ms
from kortecx.runtime._define.workflow import Workflow
from kortecx.runtime._drive.script import Blocking, Script
from kortecx.runtime._drive.threads import on_trio
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._recorded.record import RunRecord
from kortecx.runtime._recorded.source import SourceRun
from kortecx.runtime._services import StoreServices
from kortecx.runtime._write.registration import Labels, new_run_id, registration
from kortecx.runtime._write.writer import Batch
from kortecx.runtime.runs import _sessions as sessions
from kortecx.runtime.runs._execute import Supplies, abandon, run_workflow
from kortecx.runtime.runs._interrupts import taking
from kortecx.runtime.runs._resume import resume, take
from kortecx.runtime.runs._run import Run, as_it_stands
from kortecx.storage.engine import SqlBackend, Turn, restores
from kortecx.storage.reading import read_run

_WORKER_PICKUP_S = 1.0
_WHAT_A_RERUN_ASKS = ("source_run", "redo", "effects", "results")


@frozen
class Plan:
    """A run that is about to be registered."""

    workflow: Workflow[Any, Any]
    registered: RunRegistered
    args: Blob
    arguments: dict[str, Any]
    """As the workflow gets them."""
    defaults: Blob | None = None
    source: RunRecord | None = None
    results: Blob | None = None
    """Those that a fork is given."""

    def opening(self) -> Batch:
        """A batch with the values that its first fact points to."""
        return Batch(blobs=[blob for blob in (self.args, self.defaults, self.results) if blob])


def run(
    services: StoreServices,
    workflow: Workflow[Any, Any] | str,
    args: Mapping[str, Any] | None,
    labels: Labels,
    supplies: Supplies,
) -> Script[Run[Any]]:
    """Execute a new run, or the one that has this key, until it ends or pauses."""
    trio = on_trio()  # known only here, on the caller's thread
    return (
        yield from execute_plan(
            services, lambda: make_plan(services, workflow, args, labels, trio=trio), supplies
        )
    )


def execute_plan(
    services: StoreServices, get_plan: Callable[[], Plan], supplies: Supplies
) -> Script[Run[Any]]:
    """Execute the planned run. While another process has the run with its key, wait for that."""
    supplies = evolve(supplies, within_session=sessions.callers_session())
    plan: Plan | None = None

    def begin() -> Execution | Run[Any] | Turn | None:
        nonlocal plan
        plan = plan or get_plan()
        return _turn_ahead(services, plan, supplies) or create_or_take(services, plan, supplies)

    moved_s = time.monotonic()
    while True:
        begun = yield Blocking(begin, undo=abandon)
        if isinstance(begun, Execution | Run):
            break
        assert plan is not None
        if begun is None or (yield from _moves(services, plan, begun, supplies)):
            moved_s = time.monotonic()
        elif time.monotonic() - moved_s > max(services.hold_s, _WORKER_PICKUP_S):
            return (yield from _queue_behind(services, plan, begun, supplies))
        yield sessions.a_moment()
    if isinstance(begun, Execution) and not begun.resumed:
        try:
            yield from sessions.wait_for_earlier_turns(begun, supplies.within_session)
        except BaseException:
            abandon(begun)
            raise
    return (yield from run_workflow(begun))


def _turn_ahead(services: StoreServices, plan: Plan, supplies: Supplies) -> Turn | None:
    session = sessions.session_of(plan.registered, supplies.within_session)
    if session is None or run_with_key(services, plan):
        return None
    return next(iter(sessions.unheld_turns(services, session)), None)


def _moves(services: StoreServices, plan: Plan, ahead: Turn, supplies: Supplies) -> Script[bool]:
    """Whether the session is getting on. A queued turn is for any process with its code."""
    has_its_needs = supplies.deps is None and not supplies.connections
    if ahead.queued and ahead.name in services.app.workflows and has_its_needs:
        with suppress(RunHeld):
            yield from resume(services, ahead.run_id, None, Supplies())
        return True
    session = plan.registered.session or ""
    return bool((yield Blocking(lambda: sessions.held_turns(services, session))))


def _queue_behind(
    services: StoreServices, plan: Plan, ahead: Turn, supplies: Supplies
) -> Script[Run[Any]]:
    """The turn ahead is taking long, so this one is left to a worker as well."""
    if supplies.deps is not None or supplies.connections:
        raise Conflict(
            f"Run {ahead.run_id[:8]} is an earlier turn of this session, and has not ended. Try "
            "again once a worker has executed it, or cancel it."
        )
    queued: Run[Any] = yield Blocking(lambda: queue(services, plan))
    return queued


def start(
    services: StoreServices,
    workflow: Workflow[Any, Any] | str,
    args: Mapping[str, Any] | None,
    labels: Labels,
    at: datetime | timedelta | None = None,
) -> Script[Run[Any]]:
    """Queue a run for a worker, which takes it no earlier than `at`."""
    trio = on_trio()
    if not isinstance(at, datetime | timedelta | None):
        raise InvalidInput(f"at takes an aware datetime or a timedelta, not {at!r:.60}.")

    def register() -> Run[Any]:
        plan = make_plan(services, workflow, args, labels, trio=trio)
        if at is not None:
            start_ms = deadline_ms(at, services.built_in("A delayed start").now_ms(), "at")
            plan = evolve(plan, registered=replace(plan.registered, start_ms=start_ms))
        return queue(services, plan)

    queued: Run[Any] = yield Blocking(register)
    return queued


def make_plan(
    services: StoreServices,
    code: Workflow[Any, Any] | str,
    args: Mapping[str, Any] | None,
    labels: Labels,
    *,
    trio: bool,
) -> Plan:
    """Check the arguments and labels of a new run. Nothing is written."""
    workflow = services.app.use(code)
    blob, arguments = workflow._stored({} if args is None else args)
    relied_on = workflow._defaults_for(arguments)
    defaults = values.encode(relied_on, what="defaults") if relied_on else None
    registered = replace(
        registration(workflow.name, labels, services.clock.now_ms()),
        args=blob.pointer,
        defaults=defaults.pointer if defaults else None,
        mode="durable",
        rules=facts.RULES,
        on_trio=trio,
        app=services.app.home_of(workflow),
    )
    return Plan(workflow, registered, blob, arguments, defaults)


def create_or_take(
    services: StoreServices, plan: Plan, supplies: Supplies
) -> Execution | Run[Any] | None:
    """None while another process has the run with this key."""
    existing = run_with_key(services, plan)
    if existing and isinstance(services.backend, SqlBackend):
        restores.refuse_if_held(services.backend.db, existing)
    try:
        if existing:
            return take(services, existing, supplies, plan.registered.limits, plan.workflow)
        return create(services, plan, supplies)
    except RunHeld:
        return None
    except Conflict:
        if not existing and run_with_key(services, plan):  # Someone else got there first.
            return None
        raise


def run_with_key(services: StoreServices, plan: Plan) -> str | None:
    """The id of the run that has the plan's key already."""
    registered = plan.registered
    backend = services.backend
    row = backend.journal.key(registered.name, registered.key) if registered.key else None
    if row is None:
        return None
    owner = f"The key {registered.key!r} belongs to run {row.run_id[:8]} of {registered.name}"
    if row.args_ref not in (None, plan.args.pointer.ref):
        theirs = backend.content.get_many([row.args_ref]).get(row.args_ref)
        if theirs is None or not plan.workflow._same(theirs, plan.args.data):
            raise Conflict(f"{owner}, which has other arguments. Use another key, or re-run it.")
    if row.pruned:
        raise Gone(f"{owner}, which has been pruned. Use another key.")
    if registered.source_run and not _same_rerun(services, row.run_id, registered):
        raise Conflict(f"{owner}, which is not this re-run. Use another key.")
    return row.run_id


def _same_rerun(services: StoreServices, run_id: str, asked: RunRegistered) -> bool:
    [first] = services.backend.journal.read(run_id=run_id, limit=1)
    return isinstance(first.fact, RunRegistered) and all(
        getattr(first.fact, field) == getattr(asked, field) for field in _WHAT_A_RERUN_ASKS
    )


def queue(services: StoreServices, plan: Plan) -> Run[Any]:
    """Register the run for a worker, unless its key has one already."""
    services.app.find(plan.workflow.name)  # A worker has nothing but the name to go by.
    run_id = new_run_id()
    registered = replace(plan.registered, queued=True)
    batch = services.register(plan.opening(), run_id, registered)
    try:
        services.backend.journal.create(run_id, batch.facts, blobs=batch.blobs)
    except Conflict:
        existing = run_with_key(services, plan)
        if existing is None:
            raise
        run_id = existing
    return as_it_stands(services, fold(read_run(services.backend, run_id)))


def create(services: StoreServices, plan: Plan, supplies: Supplies) -> Execution:
    """Register the run, with this process as its owner."""
    backend = services.backend
    deps = supplies.deps_for(services, plan.workflow)
    registered = replace(
        plan.registered,
        had_deps=plan.registered.had_deps or deps is not None,
        needs_connections=bool(supplies.connections),
    )
    source = SourceRun(backend.journal, plan.source, registered) if plan.source else None
    writer = services.writer(new_run_id(), supplies.listener)
    with taking(services, writer):
        writer.write(services.register(plan.opening(), writer.run_id, registered))
    execution = Execution(
        services,
        plan.workflow,
        writer,
        RunRecord(backend.content, [Entry(writer.seq, writer.run_id, registered)]),
        arguments=plan.arguments,
        deps=deps,
        connections=supplies.connections,
        source=source,
        shared_limit=supplies.shared_limit,
    )
    services.heartbeat.add(writer)
    return execution
