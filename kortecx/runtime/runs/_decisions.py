"""What a person does to a run. None of it needs the workflow's code."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from kortecx import facts, values
from kortecx.errors import Conflict, Gone, InvalidInput, NoLongerFits, NotFound, RunHeld
from kortecx.facts import clean_name
from kortecx.fold import RunState, StepState, fold
from kortecx.runtime._define.namesakes import find_step
from kortecx.runtime._define.spans import in_words
from kortecx.runtime._recorded.call_key import DIVERGENCE
from kortecx.runtime._recorded.record import needs_result
from kortecx.runtime._services import StoreServices
from kortecx.runtime._write import results
from kortecx.runtime._write.writer import Batch, RunWriter
from kortecx.runtime.runs._edits import checked_edits
from kortecx.runtime.runs._relatives import announce
from kortecx.runtime.runs._run import Run, run_of
from kortecx.storage.protocols import Backend, Pending, Unless
from kortecx.storage.reading import read_run
from kortecx.user import local_user

_HANDOVER_S_MAX = 10
_HANDOVER_POLL_S = 0.05


def signature(by: str | None) -> str:
    """Who decided: the name that was given, or else this process's user."""
    return clean_name(by) if by else local_user()


def decide_approval(
    services: StoreServices,
    approval_id: str,
    *,
    approved: bool,
    by: str | None,
    comment: str,
    answer: object = None,
    arguments: Mapping[str, Any] | None = None,
) -> str:
    """Approve, answer or reject. Returns the id of the run."""
    backend = services.backend
    found = backend.journal.approval(approval_id) if approval_id else []
    if not found:
        raise NotFound(f"There is no approval {approval_id!r:.80}. `kx approvals list` shows them.")
    if len(found) > 1:
        raise InvalidInput(f"More than one approval starts with {approval_id}. Give more digits.")
    (pending,) = found

    def decision(state: RunState) -> Batch:
        step = state.steps[pending.step]
        batch = Batch()
        is_current = step.request is not None and step.request.approval_id == pending.approval_id
        is_withdrawn = step.state == "skipped" or not is_current
        if is_withdrawn and not _was_decided(backend, pending):
            raise Conflict(
                f"The request about {step.name} has been withdrawn, because the run's code or work "
                "has changed. `kx approvals list` shows what waits now."
            )
        if step.abandoned_seq and not step.decision:
            raise Conflict(f"The run has stopped waiting for {step.name}, and has gone on without.")
        if step.request and is_current and _has_expired(services, step):
            raise Conflict(
                f"The request about {step.name} expired at "
                f"{in_words(step.request.expires_ms or 0)}, so it can no longer be decided."
            )
        if step.decision or step.request is None or not is_current:
            was = step.decision if is_current else _was_decided(backend, pending)
            verb = "rejected" if was and not was.approved else "approved"
            who = f" by {was.by}" if was and was.by else ""
            raise Conflict(f"{step.name} was already {verb}{who}. The first decision stands.")
        _require_unended(state)
        given = answer if approved else None
        if approved and step.request.question and given is None and not (given := comment):
            raise InvalidInput("This is a question, so approving it takes an answer.")
        batch.add(
            facts.ApprovalDecided(
                step=step.id,
                approval_id=step.request.approval_id,
                approved=approved,
                by=signature(by),
                comment=batch.keep(comment or None, "comment"),
                answer=batch.keep(given, "answer"),
                edits=batch.keep(checked_edits(backend.content, step, arguments), "arguments"),
                at_ms=services.clock.now_ms(),
            )
        )
        if step.proposed.kind == DIVERGENCE:
            batch.add(*_divergence_decided(step.id, approved, by, services.clock.now_ms()))
        return batch

    rivals = ("approval_decided", "approval_requested", "skipped", "abandoned", "run_ended")
    stored = _append(services, pending.run_id, rivals, decision)
    if isinstance(stored.facts[-1], facts.CancelRequested):
        services.heartbeat.cancel(pending.run_id)
        end_if_unheld(services, pending.run_id)
    return pending.run_id


def _has_expired(services: StoreServices, step: StepState) -> bool:
    """That is so from its deadline on, whether or not a process has been there to record it."""
    if step.decision:
        return step.decision.expired
    expires_ms = step.request.expires_ms if step.request else None
    return expires_ms is not None and expires_ms <= services.now_ms()


def expire_overdue(services: StoreServices, state: RunState) -> bool:
    """Record the expiry of each request whose time is up. False if there was none to look at.

    It is a decision like a person's, and stored like one, so that only one of the two can stand.
    """

    def expiries(state: RunState) -> Batch:
        batch = Batch()
        for step in state.steps.values():
            is_open = step.state == "waiting" and not (step.decision or step.abandoned_seq)
            # One from before a retry is asked anew.
            if (
                is_open
                and step.request
                and step.requested_seq > state.failed_seq
                and _has_expired(services, step)
            ):
                expiry = facts.ApprovalDecided(
                    step=step.id,
                    approval_id=step.request.approval_id,
                    approved=False,
                    expired=True,
                    at_ms=services.clock.now_ms(),
                )
                batch.add(expiry)
        return batch

    if not expiries(state).facts:
        return False
    _append(services, state.run_id or "", ("approval_decided",), expiries)
    return True


def _was_decided(backend: Backend, pending: Pending) -> facts.ApprovalDecided | None:
    entries = backend.journal.read(run_id=pending.run_id, kinds=["approval_decided"])
    decisions = (entry.fact for entry in entries if isinstance(entry.fact, facts.ApprovalDecided))
    return next((fact for fact in decisions if fact.approval_id == pending.approval_id), None)


def _divergence_decided(
    step_id: str, accepted: bool, by: str | None, at_ms: int
) -> list[facts.Fact]:
    """No code waits for this decision, so it settles its step itself. Refusing cancels the run."""
    if accepted:
        return [facts.Committed(step=step_id, at_ms=at_ms)]
    return [
        facts.Skipped(step=step_id, at_ms=at_ms),
        facts.CancelRequested(by=signature(by), at_ms=at_ms),
    ]


def settle(
    services: StoreServices,
    run_id: str,
    step_id: str,
    *,
    happened: bool,
    result: object,
    by: str | None,
    staged_seq: int | None,
) -> None:
    """Say what became of an effect in doubt."""
    backend = services.backend
    if not happened and result is not None:
        raise InvalidInput("An effect that did not happen has no result.")
    if result is not None:
        services.app.load()  # An app that is given by name is not imported until it is needed.

    def settlement(state: RunState) -> Batch:
        if (step := state.steps.get(step_id)) is None:
            raise NotFound(f"Run {run_id[:8]} has no step {step_id!s:.80}.")
        unsettled = step.state == "running" and step.staged and not step.staged.idempotent
        if unsettled and (row := backend.journal.run(run_id)) and row.held:
            raise Conflict(f"{step.name} is firing right now. Wait for it.")
        if step.state != "in_doubt" and not unsettled:
            raise Conflict(f"{step.name} is not in doubt: it is {step.state}.")
        if staged_seq is not None and _fired_since(backend, run_id, step_id, staged_seq):
            raise Conflict(f"{step.name} has fired again since then. Check that firing first.")
        if not happened and needs_result(step):
            raise Conflict(
                f"{step.name} has happened, so it cannot fire again. Give it a result that fits."
            )
        blob = _as_its_result(step, result)
        return Batch(blobs=[blob] if blob else []).add(
            facts.EffectSettled(
                step=step_id,
                happened=happened,
                result=blob.pointer if blob else None,
                by=signature(by),
                at_ms=services.clock.now_ms(),
            )
        )

    _append(services, run_id, None, settlement)


def _as_its_result(step: StepState, given: object) -> facts.Blob | None:
    """Checked against the step's annotation, if its code is loaded. Otherwise the resume checks.

    Instances keep their labels, by which the resume knows that they need no validation.
    """
    if given is None:
        return None
    definition = find_step(step.name, step.proposed.defined)
    if definition and definition._definition.mark == step.proposed.defined:
        try:
            given = results.as_annotated(given, definition._returns, f"result of {step.name}")
        except NoLongerFits as misfit:
            raise InvalidInput(str(misfit)) from None
    return values.encode(given, what="result", identity=True)


def _fired_since(backend: Backend, run_id: str, step_id: str, seq: int) -> bool:
    later = backend.journal.read(run_id=run_id, since=seq, kinds=["effect_staged"])
    return any(isinstance(e.fact, facts.EffectStaged) and e.fact.step == step_id for e in later)


def cancel(services: StoreServices, run_id: str, by: str | None) -> Run[Any]:
    """Ask for a run to end, and end it here if it has no owner."""
    backend = services.backend
    before = fold(read_run(backend, run_id))
    if before.status == "cancelled":
        return run_of(backend.content, before)

    def request(state: RunState) -> Batch:
        _require_unended(state)
        return Batch(facts.CancelRequested(by=signature(by), at_ms=services.clock.now_ms()))

    _require_unended(before)
    # The request makes the run one for workers to claim, so the lease is taken ahead of it.
    with _if_unheld(services, run_id) as writer:
        _append(services, run_id, ("run_ended",), request)
        if writer:
            end_as_cancelled(writer)
    services.heartbeat.cancel(run_id)
    announce_end(services, run_id)
    return run_of(backend.content, _once_ended_or_executing(services, run_id))


def _once_ended_or_executing(services: StoreServices, run_id: str) -> RunState:
    """The state of a run that has been asked to end.

    Whoever holds one that is not executing has only just claimed it or is letting go of it, and is
    about to end it. Answering before then would say that the run is still paused or queued.
    """
    journal = services.backend.journal
    deadline = time.monotonic() + _HANDOVER_S_MAX
    while True:
        head = journal.head()
        row = journal.run(run_id)
        if row and not row.ended_seq and not row.held:
            end_if_unheld(services, run_id)
        state = fold(read_run(services.backend, run_id))
        is_executing = state.status == "running" and state.owned
        if state.ended or is_executing or time.monotonic() > deadline:
            return state
        journal.wait(head, _HANDOVER_POLL_S)


def end_if_unheld(services: StoreServices, run_id: str) -> None:
    """Carry out a cancel request, unless the run has an owner who will."""
    with _if_unheld(services, run_id) as writer:
        if writer:
            end_as_cancelled(writer)
    announce_end(services, run_id)


def announce_end(services: StoreServices, run_id: str) -> None:
    """If the run has ended, tell its parent; and if it was cancelled, cancel its children."""
    announce(services, run_id, lambda child_id: cancel(services, child_id, "its parent"))


@contextmanager
def _if_unheld(services: StoreServices, run_id: str) -> Iterator[RunWriter | None]:
    """Own the run for the block. Gives None if it has another owner, or has ended."""
    writer = services.writer(run_id)
    try:
        entries = services.take_over(writer)
    except RunHeld:
        entries = None
    if entries is None:
        yield None
        return
    try:
        yield None if fold(entries).ended else writer
    finally:
        services.let_go(writer)


def end_as_cancelled(writer: RunWriter) -> None:
    ended = facts.RunEnded(status="cancelled", at_ms=writer.clock.now_ms())
    writer.write(Batch(ended), flush=True)


def _require_unended(state: RunState) -> None:
    if state.ended:
        raise Conflict(f"Run {(state.run_id or '')[:8]} has already ended: it is {state.status}.")


def _append(
    services: StoreServices,
    run_id: str,
    rivals: tuple[str, ...] | None,
    make: Callable[[RunState], Batch],
) -> Batch:
    """Decide on the run as it stands, and again if a fact of a rival kind got in first."""
    backend = services.backend
    while True:
        state = services.states.of(run_id)
        if state.registered and state.registered.mode == "imported":
            raise InvalidInput(f"Run {run_id[:8]} was imported, and can only be read.")
        batch = make(state)
        if not batch.facts:
            return batch
        if state.erased and (batch.blobs or isinstance(batch.facts[0], facts.ApprovalDecided)):
            raise Gone(f"Run {run_id[:8]} has been erased, so it can only be cancelled.")
        unless = Unless(state.seq, rivals)
        try:
            backend.journal.append(run_id, batch.facts, blobs=batch.blobs, unless=unless)
        except Conflict:
            if not backend.journal.read(run_id=run_id, since=state.seq, limit=1):
                raise
        else:
            return batch
