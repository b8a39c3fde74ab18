"""How a run appears in a list, on its own, and as the outcome of a call."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from kortecx.errors import NotFound
from kortecx.facts import Encoding, Limits, Pointer, RunMode
from kortecx.fold import RunState, Usage, fold, open_waits
from kortecx.operations._briefs import Brief
from kortecx.operations.site import Site
from kortecx.storage.protocols import RunRow
from kortecx.views import DisplayStatus, display_status, tables


class RunUsage(Struct, frozen=True):
    """Sums over the model calls that reported them. None means that none did."""

    calls: int
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    cost_usd: float | None
    calls_without_tokens: int
    """Above 0, the sums of tokens are lower bounds. Likewise `calls_without_cost`."""
    calls_without_cost: int


class RunSummary(Struct, frozen=True):
    """A run as it appears in a list."""

    instance_id: str
    name: str
    status: DisplayStatus
    mode: RunMode
    registered_seq: int
    registered_unix_ms: int
    ended_unix_ms: int | None
    last_seq: int
    fact_count: int
    session: str | None
    tags: list[str]
    source_run: str | None
    parent_run: str | None
    family: str
    erased: bool
    usage: RunUsage | None
    """In a list, only when asked for."""
    input_brief: str | None
    """Its arguments on one short line. Like `answer_brief`, only in a list that asks for it."""
    answer_brief: str | None
    """Its answer, or the error with which it failed."""
    waiting_for: str | None
    """The reason for its pause; or start, for a queued run with a time to start at."""
    waiting_until_unix_ms: int | None
    """When it goes on by itself, if it does."""


class RunList(Struct, frozen=True):
    """A page of runs, newest first."""

    runs: list[RunSummary]
    has_more: bool
    head_seq: int
    """A tail from here sees every change that this list may lack."""

    def rows(self) -> list[tables.Row]:
        """One flat dict for each run, as `pandas.DataFrame` takes them."""
        return [_flat(run) for run in self.runs]

    def _repr_html_(self) -> str:
        return tables.html_table(self.rows()) or tables.html_text("No runs.")


def _flat(run: RunSummary) -> tables.Row:
    began_ms = run.registered_unix_ms
    ended_ms = run.ended_unix_ms
    return {
        "run_id": run.instance_id,
        "name": run.name,
        "status": run.status,
        "started": tables.moment(began_ms),
        "duration_ms": max(ended_ms - began_ms, 0) if began_ms and ended_ms else None,
        "input": run.input_brief,
        "answer": run.answer_brief,
        **tables.usage_columns(run.usage),
        "session": run.session,
        "tags": ", ".join(run.tags) or None,
        "source_id": run.source_run,
        "parent_id": run.parent_run,
    }


class RunFailure(Struct, frozen=True):
    reason_class: str | None
    error_type: str | None
    message: str | None
    mote_id: str | None
    step_name: str | None


class RunPause(Struct, frozen=True):
    reason: str
    detail: str | None
    mote_id: str | None
    step_name: str | None
    approval_id: str | None
    needs_connections: bool
    """No worker can take the run on: it must be resumed with its connections given again."""


class RunWait(Struct, frozen=True):
    """One thing that a run waits for."""

    kind: str
    """start, timer, message, child, approval, question, in_doubt, or the reason for its pause."""
    mote_id: str | None
    subject: str | None
    """A message's topic, a child's run id or an approval's id."""
    until_unix_ms: int | None


class RunDetail(RunSummary, frozen=True):
    """One run: its summary, and its arguments, result, error or pause."""

    args: Any
    """In the stored JSON form; None when there are none, or they were erased."""
    args_ref: str | None
    key: str | None
    app: str | None
    limits: Limits
    result_ref: str | None
    result_encoding: Encoding | None
    error: RunFailure | None
    pause: RunPause | None
    cancel_requested: bool
    waits: list[RunWait]
    step_count: int
    digest: str
    head: str
    """The head of the run's hash chain, for `expect_head`."""


class Outcome(Struct, frozen=True):
    """Where a run stood when the call returned."""

    instance_id: str
    name: str
    status: DisplayStatus
    result_ref: str | None
    result_encoding: Encoding | None
    result: Any
    """All of it, in the stored JSON form."""
    executed: int
    """Leaf steps that this call executed. From `wait` and `cancel`, those of the whole run."""
    reused: int
    error: RunFailure | None
    pause: RunPause | None


def status_of(row: RunRow) -> DisplayStatus:
    return display_status(row.status, queued=row.queued, live=row.held)


def summary(
    site: Site, row: RunRow, usage: Usage | None = None, brief: Brief | None = None
) -> RunSummary:
    waiting_for, until_ms = _waiting(site, row)
    return RunSummary(
        instance_id=row.run_id,
        name=row.name,
        status=status_of(row),
        mode=row.mode,
        registered_seq=row.registered_seq,
        registered_unix_ms=row.registered_ms,
        ended_unix_ms=row.ended_ms or None,
        last_seq=row.last_seq,
        fact_count=row.count,
        session=row.session,
        tags=list(row.tags),
        source_run=row.source_run,
        parent_run=row.parent_run,
        family=row.family,
        erased=row.erased,
        usage=_usage(usage) if usage else None,
        input_brief=brief.input if brief else None,
        answer_brief=brief.answer if brief else None,
        waiting_for=waiting_for,
        waiting_until_unix_ms=until_ms,
    )


def _waiting(site: Site, row: RunRow) -> tuple[str | None, int | None]:
    """From one fact, so that a list need not fold its runs."""
    journal = site.store.journal
    if row.queued:
        state = fold(journal.read(run_id=row.run_id, kinds=["run_registered", "run_retried"]))
        return next(((wait.kind, wait.until_ms) for wait in open_waits(state)), (None, None))
    if row.status != "paused":
        return None, None
    pause = fold(journal.read(run_id=row.run_id, until=row.last_seq, kinds=["run_paused"])).paused
    return (pause.reason, pause.wake_ms or None) if pause else (None, None)


def detail(site: Site, row: RunRow) -> RunDetail:
    state = fold(site.read(row.run_id)[0], at_seq=row.last_seq)
    registered, result = state.registered, state.ended.result if state.ended else None
    return RunDetail(
        **asdict(summary(site, row, state.usage)),
        args=_value(site, state, registered.args if registered else None),
        args_ref=registered.args.ref if registered and registered.args else None,
        key=registered.key if registered else None,
        app=registered.app if registered else None,
        limits=state.limits,
        result_ref=result.ref if result else None,
        result_encoding=result.encoding if result else None,
        error=_failure(site, state),
        pause=_pause(site, state),
        cancel_requested=state.cancel_requested,
        waits=[RunWait(w.kind, w.step, w.subject, w.until_ms) for w in open_waits(state)],
        step_count=len(state.steps),
        digest=state.digest,
        head=row.head.hex(),
    )


def outcome(site: Site, state: RunState, counts: tuple[int, int] | None = None) -> Outcome:
    run_id, result = state.run_id or "", state.ended.result if state.ended else None
    row = site.store.journal.run(run_id) if state.status == "running" else None
    live = row is not None and (row.held or row.last_seq > state.seq)
    executed, reused = counts or _leaf_counts(state)
    return Outcome(
        instance_id=run_id,
        name=state.name,
        status=display_status(state.status, queued=state.queued, live=live),
        result_ref=result.ref if result else None,
        result_encoding=result.encoding if result else None,
        result=_value(site, state, result),
        executed=executed,
        reused=reused,
        error=_failure(site, state),
        pause=_pause(site, state),
    )


def _leaf_counts(state: RunState) -> tuple[int, int]:
    steps = [step for step in state.steps.values() if step.proposed.kind != "builtin"]
    parents = {step.parent for step in steps}
    leaves = [s for s in steps if s.id not in parents and s.state in ("committed", "failed")]
    leaves = [step for step in leaves if not step.edit]
    reused = sum(step.reused_from is not None for step in leaves)
    return len(leaves) - reused, reused


def _usage(usage: Usage) -> RunUsage:
    known = not usage.calls or usage.calls > usage.calls_without_tokens
    return RunUsage(
        calls=usage.calls,
        input_tokens=usage.input_tokens if known else None,
        output_tokens=usage.output_tokens if known else None,
        cached_tokens=usage.cached_tokens if known else None,
        cost_usd=usage.cost_usd,
        calls_without_tokens=usage.calls_without_tokens,
        calls_without_cost=usage.calls_without_cost,
    )


def _load(site: Site, state: RunState, pointer: Pointer | None) -> object:
    try:
        # Another run may hold the same bytes, but an erased run must not show them.
        return None if pointer is None or state.erased else site.store.load(pointer)
    except NotFound:
        return None


def _value(site: Site, state: RunState, pointer: Pointer | None) -> Any:
    from kortecx.values import to_json

    return to_json(_load(site, state, pointer))


def _text(site: Site, state: RunState, pointer: Pointer | None) -> str | None:
    text = _load(site, state, pointer)
    return None if text is None else str(text).encode("utf-8", "backslashreplace").decode()


def _failure(site: Site, state: RunState) -> RunFailure | None:
    if (end := state.ended) is None or end.status != "failed":
        return None
    step = state.steps.get(end.step or "")
    message = _text(site, state, end.error)
    return RunFailure(
        end.reason_class, end.error_type, message, end.step, step.name if step else None
    )


def _pause(site: Site, state: RunState) -> RunPause | None:
    if (pause := state.paused) is None:
        return None
    step = state.steps.get(pause.step or "")
    request = step.request if step and not step.decision else None
    return RunPause(
        reason=pause.reason,
        detail=_text(site, state, pause.detail),
        mote_id=pause.step,
        step_name=step.name if step else None,
        approval_id=request.approval_id if request else None,
        needs_connections=state.registered is not None and state.registered.needs_connections,
    )
