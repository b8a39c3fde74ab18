"""Letting a failed run go on, under the same id, key and session."""

from contextlib import suppress
from typing import Any

from kortecx import facts
from kortecx.errors import Conflict, RunHeld
from kortecx.fold import RunState, fold
from kortecx.runtime._drive.script import Blocking, Script, Sleep
from kortecx.runtime._recorded.record import executable
from kortecx.runtime._services import StoreServices
from kortecx.runtime.runs._decisions import signature
from kortecx.runtime.runs._execute import Supplies
from kortecx.runtime.runs._resume import require_connections, resume
from kortecx.runtime.runs._run import Run, as_it_stands
from kortecx.storage.protocols import Unless
from kortecx.storage.reading import read_run

_HELD_POLL_S = 0.05


def retry(
    services: StoreServices,
    run_id: str,
    supplies: Supplies,
    *,
    wait: bool,
    by: str | None,
) -> Script[Run[Any]]:
    """What it committed is served, and the steps whose failure ended it are tried again."""
    queued: Run[Any] = yield Blocking(lambda: _requeue(services, run_id, supplies, wait, by))
    if not wait:
        return queued
    while True:
        with suppress(RunHeld):  # A worker was quicker. Its outcome is ours too.
            return (yield from resume(services, run_id, None, supplies))
        yield Sleep(_HELD_POLL_S)


def _requeue(
    services: StoreServices, run_id: str, supplies: Supplies, wait: bool, by: str | None
) -> Run[Any]:
    backend = services.backend
    state = fold(read_run(backend, run_id))
    registered = executable(state, "retried")
    _require_failed(state)
    require_connections(state, supplies if wait else Supplies())
    if wait:
        services.app.find(registered.name, registered.app)
    retried = facts.RunRetried(by=signature(by), at_ms=services.clock.now_ms())
    unless = Unless(state.seq, ("run_retried", "erased"))
    # A worker would not have this caller's deps, so it is kept off the run.
    park = wait and supplies.deps is not None
    backend.journal.append(run_id, [retried], unless=unless, park=park)
    return as_it_stands(services, fold(read_run(backend, run_id)))


def _require_failed(state: RunState) -> None:
    if state.status == "failed":
        return
    remedy = "Re-run it to do it again." if state.ended else "Resume it, or wait for it."
    raise Conflict(
        f"Run {(state.run_id or '')[:8]} is {state.status}, and only a failed run can be retried. "
        f"{remedy}"
    )
