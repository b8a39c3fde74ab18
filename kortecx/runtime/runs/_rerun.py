"""Starting a new run that takes what it can from an earlier one."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from attrs import evolve
from msgspec.structs import replace

from kortecx import facts
from kortecx.errors import InvalidInput, ReplayDiverged, RunHeld
from kortecx.fold import RunState
from kortecx.runtime._drive.script import Blocking, Script
from kortecx.runtime._recorded.record import RunRecord, executable
from kortecx.runtime._services import StoreServices
from kortecx.runtime._write.registration import Labels
from kortecx.runtime.runs._arguments import fitting
from kortecx.runtime.runs._execute import Supplies
from kortecx.runtime.runs._fork import with_results
from kortecx.runtime.runs._replay import probe
from kortecx.runtime.runs._resume import require_connections
from kortecx.runtime.runs._run import Run
from kortecx.runtime.runs._start import Plan, execute_plan, make_plan, queue, run_with_key
from kortecx.storage.reading import load, read_run


def rerun(
    services: StoreServices,
    run_id: str,
    changes: Mapping[str, Any] | None,
    supplies: Supplies,
    *,
    results: Mapping[str, Any] | None,
    redo: Iterable[str],
    effects: facts.EffectsPolicy,
    wait: bool,
    labels: Labels,
) -> Script[Run[Any]]:
    """The new run; or the source itself, if it finished and nothing would execute.

    Of `labels`, the key is the new run's own, and the tags are added to those of the source.
    """
    if effects not in get_args(facts.EffectsPolicy):
        raise InvalidInput(f"effects is ask, propose or fire, not {effects!r:.40}.")
    if supplies.connections and not wait:
        raise InvalidInput("Connections are never stored, so a re-run that has them must wait.")
    plan: Plan = yield Blocking(
        lambda: plan_rerun(services, run_id, changes, redo, effects, labels, supplies)
    )
    source = plan.source
    assert source is not None
    if results:
        plan = yield from with_results(services, plan, results, supplies)
    asked_before = yield Blocking(lambda: run_with_key(services, plan))
    if not asked_before:
        yield Blocking(lambda: _refuse_if_executing(services, source.state))
        if may_be_the_same(plan, source):
            deps = yield Blocking(lambda: supplies.deps_for(services, plan.workflow))
            supplies = evolve(supplies, deps=deps)
            with contextlib.suppress(ReplayDiverged):
                return (yield from probe(services, source, plan.registered, supplies))
    if wait:
        return (yield from execute_plan(services, lambda: plan, supplies))
    queued: Run[Any] = yield Blocking(lambda: queue(services, plan))
    return queued


def may_be_the_same(plan: Plan, record: RunRecord) -> bool:
    """Whether only a probe can tell that the planned run would differ from a recorded one."""
    was = record.state.registered
    asks_for_more = plan.registered.redo or plan.results
    has_same_args = was is not None and was.args == plan.args.pointer
    return has_same_args and record.state.status == "finished" and not asks_for_more


def _refuse_if_executing(services: StoreServices, source: RunState) -> None:
    run_id = source.run_id or ""
    row = None if source.ended else services.backend.journal.run(run_id)
    if row and row.held:
        raise RunHeld(f"Run {run_id[:8]} is executing. Re-run it once it has paused or ended.")


def plan_rerun(
    services: StoreServices,
    run_id: str,
    changes: Mapping[str, Any] | None,
    redo: Iterable[str],
    effects: facts.EffectsPolicy,
    labels: Labels,
    supplies: Supplies,
) -> Plan:
    """Check a re-run's source and arguments. Nothing is written."""
    backend = services.backend
    source = RunRecord(backend.content, read_run(backend, run_id))
    state = source.state
    was = executable(state, "re-run")
    require_connections(state, supplies)
    workflow = services.app.find(was.name, was.app)
    before = load(backend.content, was.args) or {}
    args = {name: value for name, value in before.items() if workflow._takes(name)}
    labels = evolve(labels, session=was.session)
    plan = make_plan(services, workflow, {**args, **(changes or {})}, labels, trio=was.on_trio)
    fitting({name: args[name] for name in args if name not in (changes or {})}, plan.arguments)
    registered = replace(
        plan.registered,
        tags=tuple(dict.fromkeys((*was.tags, *plan.registered.tags))),
        source_run=run_id,
        family=state.family,
        redo=source.named(redo, "redo"),
        effects=effects,
        limits=state.limits if state.limits != facts.Limits() else None,
        had_deps=was.had_deps,
        rules=was.rules,  # or it would not know the effects that its family has fired
    )
    return evolve(plan, registered=registered, source=source)
