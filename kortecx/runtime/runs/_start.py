"""Starting, resuming and re-running: everything up to the point where workflow code takes over."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from attrs import evolve, frozen
from msgspec.structs import replace

from kortecx import facts
from kortecx.errors import Conflict, Gone, InvalidInput, ReplayDiverged, RunHeld
from kortecx.facts import Blob, Entry, RunRegistered
from kortecx.fold import RunState, fold
from kortecx.runtime._define.workflow import Workflow
from kortecx.runtime._drive.script import Blocking, Script, Sleep
from kortecx.runtime._drive.threads import on_trio
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._engine.perform import perform
from kortecx.runtime._recorded.record import RunRecord, executable
from kortecx.runtime._recorded.source import SourceRun
from kortecx.runtime._services import StoreServices, checked, new_run_id, registration
from kortecx.runtime._write.writer import Batch, Listener, RunWriter, now_ms
from kortecx.runtime.runs._execute import conduct, on_its_driver
from kortecx.runtime.runs._replay import probe
from kortecx.runtime.runs._run import Run, run_of
from kortecx.storage._reading import load, read_run

_HELD_POLL_S = 0.05


@frozen
class Given:
    """What a caller brings to one execution. None of it is stored."""

    deps: Any = None
    connections: Mapping[str, Any] | None = None
    listener: Listener | None = None


@frozen
class _Plan:
    """A run that is about to be registered."""

    workflow: Workflow[Any, Any]
    registered: RunRegistered
    args: Blob
    arguments: dict[str, Any]
    source: RunRecord | None = None


def run(
    services: StoreServices,
    workflow: Workflow[Any, Any] | str,
    args: Mapping[str, Any] | None,
    *,
    deps: Any = None,
    connections: Mapping[str, Any] | None = None,
    listener: Listener | None = None,
    **labels: Any,
) -> Script[Run[Any]]:
    given, trio = Given(deps, connections, listener), on_trio()

    def begin() -> Execution | Run[Any] | None:
        plan = _plan(services, workflow, args, trio, **labels)
        taken = _taken(services, plan)
        try:
            if taken:
                return take(services, taken, given, plan.registered.limits)
            return _create(services, plan, given)
        except RunHeld:
            return None
        except Conflict:
            if not taken and _taken(services, plan):  # Someone else got there first.
                return None
            raise

    while (begun := (yield Blocking(begin, undo=_abandon))) is None:
        yield Sleep(_HELD_POLL_S)
    return (yield from _finish(begun))


def start(
    services: StoreServices,
    workflow: Workflow[Any, Any] | str,
    args: Mapping[str, Any] | None,
    **labels: Any,
) -> Script[Run[Any]]:
    trio = on_trio()
    return (
        yield Blocking(lambda: _queue(services, _plan(services, workflow, args, trio, **labels)))
    )  # type: ignore[no-any-return]


def resume(
    services: StoreServices, run_id: str, *, limits: facts.Limits | None = None, **options: Any
) -> Script[Run[Any]]:
    given = Given(**options)
    begun = yield Blocking(lambda: take(services, run_id, given, checked(limits)), undo=_abandon)
    return (yield from _finish(begun))


def rerun(
    services: StoreServices,
    run_id: str,
    changes: Mapping[str, Any] | None,
    *,
    redo: Iterable[str] = (),
    effects: facts.EffectsPolicy = "ask",
    wait: bool = True,
    **options: Any,
) -> Script[Run[Any]]:
    given = Given(**options)
    if effects not in get_args(facts.EffectsPolicy):
        raise InvalidInput(f"effects is ask, propose or fire, not {effects!r:.40}.")
    if given.connections and not wait:
        raise InvalidInput("Connections are never stored, so a re-run that has them must wait.")
    plan: _Plan = yield Blocking(
        lambda: _plan_rerun(services, run_id, changes, redo, effects, given)
    )
    assert plan.source is not None
    was = plan.source.state
    same = was.registered and was.registered.args == plan.args.pointer
    if same and was.status == "finished" and not plan.registered.redo:
        given = evolve(given, deps=(yield Blocking(lambda: _deps(services, plan.workflow, given))))
        with contextlib.suppress(ReplayDiverged):
            return (
                yield from probe(
                    services, plan.source, plan.registered, given.deps, given.connections
                )
            )
    begin = (lambda: _create(services, plan, given)) if wait else (lambda: _queue(services, plan))
    return (yield from _finish((yield Blocking(begin, undo=_abandon))))


def _finish(begun: Execution | Run[Any]) -> Script[Run[Any]]:
    if isinstance(begun, Run):
        return begun
    return (yield from on_its_driver(begun, conduct(begun)))  # type: ignore[no-any-return]


def _abandon(begun: object) -> None:
    if isinstance(begun, Execution):
        begun.writer.add(Batch(facts.RunInterrupted(at_ms=now_ms())))
        try:
            begun.writer.drain()
        finally:
            begun.services.let_go(begun.writer)


def _plan(
    services: StoreServices,
    code: Workflow[Any, Any] | str,
    args: Mapping[str, Any] | None,
    trio: bool,
    **labels: Any,
) -> _Plan:
    workflow = services.app.use(code)
    blob, arguments = workflow._stored({} if args is None else args)
    registered = replace(
        registration(workflow.name, **labels),
        args=blob.pointer,
        mode="durable",
        rules=facts.RULES,
        on_trio=trio,
        app=services.app.home_of(workflow),
    )
    return _Plan(workflow, registered, blob, arguments)


def _plan_rerun(
    services: StoreServices,
    run_id: str,
    changes: Mapping[str, Any] | None,
    redo: Iterable[str],
    effects: facts.EffectsPolicy,
    given: Given,
) -> _Plan:
    source = RunRecord(services.backend.content, read_run(services.backend, run_id))
    was = executable(source.state, "re-run")
    _require_connections(source.state, given)
    if not source.state.ended and (row := services.backend.journal.run(run_id)) and row.held:
        raise RunHeld(f"Run {run_id[:8]} is executing. Re-run it once it has paused or ended.")
    workflow = services.app.find(was.name, was.app)
    before = load(services.backend.content, was.args) or {}
    args = {name: value for name, value in before.items() if workflow._takes(name)}
    plan = _plan(
        services,
        workflow,
        {**args, **(changes or {})},
        was.on_trio,
        session=was.session,
        tags=was.tags,
    )
    registered = replace(
        plan.registered,
        source_run=run_id,
        family=source.state.family,
        redo=source.named(redo, "redo"),
        effects=effects,
        limits=source.state.limits if source.state.limits != facts.Limits() else None,
        had_deps=was.had_deps,
        rules=was.rules,  # or it would not know the effects that its family has fired
    )
    return evolve(plan, registered=registered, source=source)


def _deps(services: StoreServices, workflow: Workflow[Any, Any], given: Given) -> Any:
    return services.app.deps_for(workflow) if given.deps is None else given.deps


def _taken(services: StoreServices, plan: _Plan) -> str | None:
    """The run that already has this key."""
    registered = plan.registered
    row = services.backend.journal.key(registered.name, registered.key) if registered.key else None
    if row is None:
        return None
    owner = f"The key {registered.key!r} belongs to run {row.run_id[:8]} of {registered.name}"
    if row.args_ref not in (None, plan.args.pointer.ref):
        theirs = services.backend.content.get_many([row.args_ref]).get(row.args_ref)
        if theirs is None or not plan.workflow._same(theirs, plan.args.data):
            raise Conflict(f"{owner}, which has other arguments. Use another key, or re-run it.")
    if row.pruned:
        raise Gone(f"{owner}, which has been pruned. Use another key.")
    return row.run_id


def _queue(services: StoreServices, plan: _Plan) -> Run[Any]:
    run_id = new_run_id()
    batch = services.register(
        Batch(blobs=[plan.args]), run_id, replace(plan.registered, queued=True)
    )
    try:
        services.backend.journal.create(run_id, batch.facts, blobs=batch.blobs)
    except Conflict:
        if (taken := _taken(services, plan)) is None:
            raise
        run_id = taken
    return as_it_stands(services, fold(read_run(services.backend, run_id)))


def _create(services: StoreServices, plan: _Plan, given: Given) -> Execution:
    deps = _deps(services, plan.workflow, given)
    registered = replace(
        plan.registered,
        had_deps=plan.registered.had_deps or deps is not None,
        needs_connections=bool(given.connections),
    )
    source = SourceRun(services.backend.journal, plan.source, registered) if plan.source else None
    writer = services.writer(new_run_id(), given.listener)
    writer.add(services.register(Batch(blobs=[plan.args]), writer.run_id, registered))
    writer.drain()
    execution = Execution(
        services,
        plan.workflow,
        writer,
        RunRecord(services.backend.content, [Entry(writer.seq, writer.run_id, registered)]),
        perform,
        arguments=plan.arguments,
        deps=deps,
        connections=given.connections,
        source=source,
    )
    services.heartbeat.add(writer)
    return execution


def take(
    services: StoreServices, run_id: str, given: Given, limits: facts.Limits | None = None
) -> Execution | Run[Any]:
    """Become the owner of a run. One that has ended comes back as it is."""
    row = services.backend.journal.run(str(run_id))
    if row is None or row.ended_seq:
        return as_it_stands(services, fold(read_run(services.backend, run_id)))
    writer = services.writer(run_id, given.listener)
    writer.acquire()
    services.heartbeat.add(writer)
    try:
        begun = carry_on(services, writer, read_run(services.backend, run_id), given, limits)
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
    given: Given,
    limits: facts.Limits | None = None,
) -> Execution | Run[Any]:
    """With the lease in hand. If this raises, the record is as it was."""
    backend, past = services.backend, RunRecord(services.backend.content, entries)
    state, writer.count, writer.seq = past.state, len(entries), entries[-1].seq
    if state.cancel_requested and not state.ended:
        writer.add(Batch(facts.RunEnded("cancelled", at_ms=now_ms())), flush=True)
        writer.drain()
        state = fold(read_run(backend, writer.run_id))
    if state.ended:
        return as_it_stands(services, state)
    registered = executable(state, "resumed")
    _require_connections(state, given)
    workflow = services.app.find(registered.name, registered.app)
    source = None
    if registered.source_run:
        before = RunRecord(backend.content, read_run(backend, registered.source_run))
        source = SourceRun(backend.journal, before, registered)
    execution = Execution(
        services,
        workflow,
        writer,
        past,
        perform,
        arguments=workflow._typed(load(backend.content, registered.args) or {}),
        deps=_deps(services, workflow, given),
        connections=given.connections,
        source=source,
    )
    execution.resumed = True
    if limits is not None:
        changed = {name: getattr(limits, name) for name in limits.__struct_fields__}
        limits = replace(state.limits, **{k: v for k, v in changed.items() if v is not None})
        execution.limits = limits
    resumed = Batch(facts.RunResumed(limits, at_ms=now_ms()))
    writer.add(services.note_trace(resumed, writer.run_id, entries))
    writer.drain()
    return execution


def as_it_stands(services: StoreServices, state: RunState) -> Run[Any]:
    workflow = services.app.workflows.get(state.name)
    return run_of(services.backend.content, state, workflow._returns if workflow else Any)


def _require_connections(state: RunState, given: Given) -> None:
    if state.registered and state.registered.needs_connections and not given.connections:
        raise InvalidInput(
            f"Run {(state.run_id or '')[:8]} was given connections, which are never stored. "
            "It can go on only from Python, with connections= passed again."
        )
