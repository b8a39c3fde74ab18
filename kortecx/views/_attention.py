"""What needs a person: a failed run, a step that awaits a decision, an effect in doubt."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from kortecx import facts
from kortecx.facts import Entry
from kortecx.fold import StepState
from kortecx.views._history import History
from kortecx.views._status import DisplayStatus
from kortecx.views.content import Content, Load, Preview

_ARGUMENTS_CHARS_MAX = 1_000_000

EffectState: TypeAlias = Literal["firing", "in_doubt", "will_refire", "committed", "not_applied"]


class Alert(Struct, frozen=True):
    """A run that failed, with the step and the error that ended it."""

    instance_id: str
    name: str
    mote_id: str | None
    step_name: str | None
    reason_class: str
    error_type: str | None
    error: str | None
    seq: int
    """Of the failure: fold up to here to see the run as it broke."""
    at_unix_ms: int | None


class Approval(Struct, frozen=True):
    """A request for a person's approval or answer, and what became of it."""

    approval_id: str
    instance_id: str
    run_name: str
    mote_id: str
    step_name: str
    status: Literal["pending", "approved", "rejected", "lapsed", "expired"]
    """Lapsed: before anyone decided, the run ended, asked anew or no longer needed it."""
    question: bool
    divergence: bool
    """The code has left the run's record, as `prompt` tells. Approving accepts the difference,
    and rejecting cancels the run."""
    prompt: str | None
    arguments: Preview | None
    by: str | None
    comment: str | None
    seq: int
    requested_unix_ms: int | None
    expires_unix_ms: int | None = None
    edits: Preview | None = None
    """The arguments that the approver changed, with their new values."""


class Effect(Struct, frozen=True):
    """An effect that was staged, and what is known of its outcome."""

    instance_id: str
    run_name: str
    mote_id: str
    step_name: str
    state: EffectState
    key: str
    idempotent: bool
    arguments: Preview | None
    error: str | None
    seq: int
    staged_unix_ms: int | None
    edits: Preview | None = None
    """What its approver changed. The effect fired with these in place of those in `arguments`."""


def alert(entries: Iterable[Entry], load: Load | None = None) -> Alert | None:
    """The alert of a run that ended as failed.

    Reads only `run_registered`, `proposed`, `run_resumed`, `run_retried`, `run_ended` and `erased`.
    """
    name, erased, names = "", False, {}
    ending: Entry | None = None
    for entry in entries:
        match entry.fact:
            case facts.RunRegistered():
                name = entry.fact.name
            case facts.Proposed():
                names[entry.fact.step] = entry.fact.name
            case facts.RunEnded() | facts.RunResumed() | facts.RunRetried():
                ending = entry
            case facts.Erased():
                erased = True
    if not ending or not isinstance(end := ending.fact, facts.RunEnded) or end.status != "failed":
        return None
    return Alert(
        instance_id=ending.run_id,
        name=name,
        mote_id=end.step,
        step_name=names.get(end.step or ""),
        reason_class=end.reason_class or "exception",
        error_type=end.error_type,
        error=Content(load, erased=erased).text(end.error),
        seq=ending.seq,
        at_unix_ms=end.at_ms or None,
    )


def approvals(
    entries: Iterable[Entry], load: Load | None = None, *, now_ms: int = 0
) -> list[Approval]:
    """A run's approvals and questions, decided or not, newest first.

    One whose time was up by `now_ms` shows as expired, even if that is not recorded yet.
    """
    history = History(entries, load)
    decisions = {
        fact.approval_id: fact
        for entry in reversed(history.entries)
        if isinstance(fact := entry.fact, facts.ApprovalDecided)
    }
    rows = {
        fact.approval_id: _approval(history, entry.seq, fact, decisions.get(fact.approval_id))
        for entry in history.entries
        if isinstance(fact := entry.fact, facts.ApprovalRequested)
    }
    for approval_id, row in rows.items():
        if row.status == "pending" and row.expires_unix_ms and row.expires_unix_ms <= now_ms:
            rows[approval_id] = replace(row, status="expired")
    return sorted(rows.values(), key=lambda row: -row.seq)


def _approval(
    history: History,
    seq: int,
    request: facts.ApprovalRequested,
    decision: facts.ApprovalDecided | None,
) -> Approval:
    step = history.state.steps[request.step]
    start = step.proposed
    divergence = start.kind == "divergence"
    replaced = step.request is not None and step.request.approval_id != request.approval_id
    lapsed = history.state.ended or replaced or step.state == "skipped"
    undecided: Literal["lapsed", "pending"] = "lapsed" if lapsed else "pending"
    arguments = None if divergence else start.input
    return Approval(
        approval_id=request.approval_id,
        instance_id=history.run_id,
        run_name=history.state.name,
        mote_id=request.step,
        step_name=start.name,
        status=_verdict(decision) if decision else undecided,
        question=request.question,
        divergence=divergence,
        prompt=history.content.text(request.prompt),
        arguments=history.content.preview(arguments, _ARGUMENTS_CHARS_MAX),
        by=decision.by if decision else None,
        comment=history.content.text(decision.comment) if decision else None,
        seq=seq,
        requested_unix_ms=request.at_ms or None,
        expires_unix_ms=request.expires_ms,
        edits=history.content.preview(decision.edits if decision else None, _ARGUMENTS_CHARS_MAX),
    )


def _verdict(decision: facts.ApprovalDecided) -> Literal["approved", "rejected", "expired"]:
    if decision.approved:
        return "approved"
    return "expired" if decision.expired else "rejected"


def effects(
    entries: Iterable[Entry], load: Load | None = None, *, live: bool | None = None
) -> list[Effect]:
    """Every effect that a run staged, newest first."""
    history = History(entries, load, live)
    staged = {
        fact.step: (entry.seq, fact)
        for entry in history.entries
        if isinstance(fact := entry.fact, facts.EffectStaged)
    }
    rows = []
    for seq, fact in staged.values():
        step = history.state.steps[fact.step]
        edits = step.decision.edits if step.decision else None
        rows.append(
            Effect(
                instance_id=history.run_id,
                run_name=history.state.name,
                mote_id=fact.step,
                step_name=step.name,
                state=_effect_state(step, history.status),
                key=fact.key,
                idempotent=fact.idempotent,
                arguments=history.content.preview(step.proposed.input, _ARGUMENTS_CHARS_MAX),
                error=history.content.text(step.failure.error) if step.failure else None,
                seq=seq,
                staged_unix_ms=fact.at_ms or None,
                edits=history.content.preview(edits, _ARGUMENTS_CHARS_MAX),
            )
        )
    return sorted(rows, key=lambda row: -row.seq)


def _effect_state(step: StepState, run: DisplayStatus) -> EffectState:
    if step.state == "committed":
        return "committed"
    if step.staged is None:
        return "not_applied"
    if step.state == "running" and run == "running":
        return "firing"
    goes_on = step.state == "running" or (step.failure is not None and step.failure.will_retry)
    if step.staged.idempotent and goes_on and run in ("running", "interrupted", "paused"):
        return "will_refire"
    return "in_doubt"
