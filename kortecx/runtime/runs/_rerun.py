"""Starting a new run that takes what it can from an earlier one."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from attrs import evolve
from msgspec.structs import replace

from kortecx import facts
from kortecx.errors import InvalidInput, ReplayDiverged, RunHeld
from kortecx.runtime._drive.script import Blocking, Script
from kortecx.runtime._recorded.record import RunRecord, executable
from kortecx.runtime._services import StoreServices
from kortecx.runtime._write.registration import Labels
from kortecx.runtime.runs._execute import Supplies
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
        lambda: _plan(services, run_id, changes, redo, effects, labels, supplies)
    )
    assert plan.source is not None
    was = plan.source.state
    same_args = was.registered is not None and was.registered.args == plan.args.pointer
    asked_before = yield Blocking(lambda: run_with_key(services, plan))
    if same_args and was.status == "finished" and not plan.registered.redo and not asked_before:
        deps = yield Blocking(lambda: supplies.deps_for(services, plan.workflow))
        supplies = evolve(supplies, deps=deps)
        with contextlib.suppress(ReplayDiverged):
            return (yield from probe(services, plan.source, plan.registered, supplies))
    if wait:
        return (yield from execute_plan(services, lambda: plan, supplies))
    queued: Run[Any] = yield Blocking(lambda: queue(services, plan))
    return queued


def _plan(
    services: StoreServices,
    run_id: str,
    changes: Mapping[str, Any] | None,
    redo: Iterable[str],
    effects: facts.EffectsPolicy,
    labels: Labels,
    supplies: Supplies,
) -> Plan:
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
    plan = evolve(plan, registered=registered, source=source)
    is_executing = not state.ended and (row := backend.journal.run(run_id)) and row.held
    if is_executing and not run_with_key(services, plan):
        raise RunHeld(f"Run {run_id[:8]} is executing. Re-run it once it has paused or ended.")
    return plan
