"""What a person does to a run. None of it needs the workflow's code."""

from collections.abc import Callable

from kortecx import facts
from kortecx._user import local_user
from kortecx.errors import Conflict, Gone, InvalidInput, NotFound, RunHeld
from kortecx.facts import clean_name
from kortecx.fold import RunState, fold
from kortecx.runtime._services import StoreServices
from kortecx.runtime._write.writer import Batch, now_ms
from kortecx.storage._reading import read_run
from kortecx.storage.protocols import Backend, Unless


def signature(by: str | None) -> str:
    return clean_name(by) if by else local_user()


def decide(
    backend: Backend, approval_id: str, approved: bool, by: str | None, comment: str, answer: object
) -> str:
    found = backend.journal.approval(approval_id) if approval_id else []
    if not found:
        raise NotFound(f"There is no approval {approval_id!r:.80}. `kx approvals list` shows them.")
    if len(found) > 1:
        raise InvalidInput(f"More than one approval starts with {approval_id}. Give more digits.")
    (pending,) = found

    def decision(state: RunState) -> Batch:
        step, batch = state.steps[pending.step], Batch()
        if step.decision or step.request is None or step.request.approval_id != pending.approval_id:
            was = step.decision
            verb = "rejected" if was and not was.approved else "approved"
            who = f" by {was.by}" if was and was.by else ""
            raise Conflict(f"{step.name} was already {verb}{who}. The first decision stands.")
        _require_unended(state)
        given = answer if approved else None
        if approved and step.request.question and given is None and not (given := comment):
            raise InvalidInput("This is a question, so approving it takes an answer.")
        return batch.add(
            facts.ApprovalDecided(
                step.id,
                step.request.approval_id,
                approved,
                signature(by),
                batch.keep(comment or None, "comment"),
                batch.keep(given, "answer"),
                at_ms=now_ms(),
            )
        )

    _append(backend, pending.run_id, ("approval_decided", "run_ended"), decision)
    return pending.run_id


def settle(
    backend: Backend, run_id: str, step_id: str, happened: bool, result: object, by: str | None
) -> None:
    if not happened and result is not None:
        raise InvalidInput("An effect that did not happen has no result.")

    def settlement(state: RunState) -> Batch:
        if (step := state.steps.get(step_id)) is None:
            raise NotFound(f"Run {run_id[:8]} has no step {step_id!s:.80}.")
        unsettled = step.state == "running" and step.staged and not step.staged.idempotent
        if unsettled and (row := backend.journal.run(run_id)) and row.held:
            raise Conflict(f"{step.name} is firing right now. Wait for it.")
        if step.state != "in_doubt" and not unsettled:
            raise Conflict(f"{step.name} is not in doubt: it is {step.state}.")
        batch = Batch()
        pointer = batch.keep(result, "result")
        return batch.add(
            facts.EffectSettled(step_id, happened, pointer, signature(by), at_ms=now_ms())
        )

    _append(backend, run_id, None, settlement)


def cancel(services: StoreServices, run_id: str, by: str | None) -> None:
    if fold(read_run(services.backend, run_id)).status == "cancelled":
        return

    def request(state: RunState) -> Batch:
        _require_unended(state)
        return Batch(facts.CancelRequested(signature(by), at_ms=now_ms()))

    _append(services.backend, run_id, ("run_ended",), request)
    services.heartbeat.cancel(run_id)
    end_if_unheld(services, run_id)


def end_if_unheld(services: StoreServices, run_id: str) -> None:
    """Carry out a cancel request, unless the run has an owner who will."""
    writer = services.writer(run_id)
    try:
        writer.acquire()
    except RunHeld:
        return
    try:
        if (row := services.backend.journal.run(run_id)) and row.ended_seq is None:
            writer.count, writer.seq = row.count, row.last_seq
            writer.add(Batch(facts.RunEnded("cancelled", at_ms=now_ms())), flush=True)
            writer.drain()
    finally:
        writer.close()


def _require_unended(state: RunState) -> None:
    if state.ended:
        raise Conflict(f"Run {(state.run_id or '')[:8]} has already ended: it is {state.status}.")


def _append(
    backend: Backend, run_id: str, rivals: tuple[str, ...] | None, make: Callable[[RunState], Batch]
) -> None:
    """Decide on the run as it stands, and again if a fact of a rival kind got in first."""
    while True:
        state = fold(read_run(backend, run_id))
        if state.registered and state.registered.mode == "imported":
            raise InvalidInput(f"Run {run_id[:8]} was imported, and can only be read.")
        batch = make(state)
        if state.erased and (batch.blobs or isinstance(batch.facts[0], facts.ApprovalDecided)):
            raise Gone(f"Run {run_id[:8]} has been erased, so it can only be cancelled.")
        unless = Unless(state.seq, rivals)
        try:
            backend.journal.append(run_id, batch.facts, blobs=batch.blobs, unless=unless)
        except Conflict:
            if not backend.journal.read(run_id=run_id, since=state.seq, limit=1):
                raise
        else:
            return
