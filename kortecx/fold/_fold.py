"""How each fact changes a run's state. Folding a valid fact never refuses."""

from collections.abc import Iterable
from typing import assert_never, cast, get_args

from msgspec.structs import replace

from kortecx import facts
from kortecx.errors import InvalidInput
from kortecx.facts import Committed, Entry, ModelUsed, Proposed
from kortecx.fold._state import RunState, StepState

_EMPTY = RunState()
_STEP_FACTS = frozenset(get_args(facts.StepFact))


def fold(
    entries: Iterable[Entry], *, at_seq: int | None = None, onto: RunState | None = None
) -> RunState:
    """The state of one run after `entries`, or after those up to and including `at_seq`.

    With `onto`, carry on from that state, which is left unchanged; entries that it already
    covers are ignored.
    """
    state = _EMPTY if onto is None else onto
    if at_seq is not None and at_seq < state.seq:
        raise InvalidInput(f"A fold cannot go back from seq {state.seq} to seq {at_seq}.")
    run_id, covered, seq = state.run_id, state.seq, 0
    usage, older = state.usage, state.steps.find
    steps: dict[str, StepState] = {}
    keyed: dict[str, ModelUsed] = {}
    for entry in entries:
        if (its_run := getattr(entry, "run_id", run_id)) != run_id:
            run_id = _only_run(run_id, its_run, entry.seq)
        if entry.seq <= seq:
            raise InvalidInput(f"Entries are out of order: seq {entry.seq} came after seq {seq}.")
        if at_seq is not None and entry.seq > at_seq:
            break
        seq, fact = entry.seq, entry.fact
        if seq <= covered:
            continue
        if type(fact) in _STEP_FACTS:
            fact = cast(facts.StepFact, fact)
            step = steps.get(fact.step) or (older(fact.step) if covered else None)
            steps[fact.step] = step = _step_after(step, fact, seq)
            if state.crashes and step.state == "committed":
                state = replace(state, crashes=0)
        elif isinstance(fact, ModelUsed):
            if fact.key is not None:
                if earlier := keyed.get(fact.key) or state.keyed_usage.find(fact.key):
                    usage = usage.plus(earlier, -1)
                keyed[fact.key] = fact
            usage = usage.plus(fact)
        elif isinstance(fact, facts.RunFact | facts.Unknown):
            state = _run_after(state, fact, seq)
    if seq <= covered:
        return state
    return replace(
        state,
        run_id=run_id,
        seq=seq,
        usage=usage,
        steps=state.steps.extended(steps),
        keyed_usage=state.keyed_usage.extended(keyed),
    )


def _only_run(run_id: str | None, found: str | None, seq: int) -> str | None:
    if run_id is not None:
        raise InvalidInput(
            f"A fold takes one run's entries, but seq {seq} belongs to run {found}, not {run_id}."
        )
    return found


def _step_after(step: StepState | None, fact: facts.StepFact, seq: int) -> StepState:
    if isinstance(fact, Proposed):
        if step is None:
            return StepState(fact, seq)
        return StepState(
            fact,
            step.proposed_seq,
            retries=step.retries,
            failed_seq=step.failed_seq,
            staged=step.staged,
            request=step.request,
            decision=step.decision,
            requested_seq=step.requested_seq,
            cut_short=step.cut_short,
        )
    if step is None:  # best-effort recording can lose a start
        step = StepState(Proposed(fact.step, "", at_ms=fact.at_ms), seq)
    if isinstance(fact, Committed):
        step = _committed(step, fact.result, seq, fact.at_ms)
        return step if fact.edit == step.edit else replace(step, edit=fact.edit)
    match fact:
        case facts.Reused():
            return replace(
                _committed(step, fact.result, seq, fact.at_ms), reused_from=fact.from_run
            )
        case facts.Failed():
            return _failed(step, fact, seq)
        case facts.Abandoned():
            has_outcome = step.state == "committed" or step.failed_seq > 0
            return replace(step, abandoned_seq=seq, cut_short=step.cut_short and has_outcome)
        case facts.CancelReceived():
            return replace(step, cut_short=True)
        case facts.Skipped():
            return replace(step, state="skipped", ended_ms=fact.at_ms)
        case facts.EffectStaged():
            return replace(step, staged=fact)
        case facts.EffectSettled(happened=True):
            return _committed(step, fact.result, seq, fact.at_ms)
        case facts.EffectSettled():
            return replace(step, state="waiting", staged=None, failure=None, ended_ms=None)
        case facts.ApprovalRequested():
            return replace(step, state="waiting", request=fact, decision=None, requested_seq=seq)
        case facts.WaitStarted():
            return replace(step, state="waiting", wait=fact)
        case facts.MessageReceived():
            return replace(step, message=fact.number)
        case facts.ApprovalDecided():
            return step if step.decision else replace(step, decision=fact)
        case _:
            assert_never(fact)


def _committed(step: StepState, result: facts.Pointer | None, seq: int, at_ms: int) -> StepState:
    return replace(
        step,
        state="committed",
        result=result,
        committed_seq=seq,
        ended_ms=at_ms,
        failure=None,
        abandoned_seq=0,
    )


def _failed(step: StepState, fact: facts.Failed, seq: int) -> StepState:
    if fact.reason_class != "cancelled":
        retries = step.retries + 1 if fact.will_retry else 0
        step = replace(step, failed_seq=seq, retries=retries, abandoned_seq=0)
    return replace(
        step,
        state="in_doubt" if fact.in_doubt else "failed",
        result=None,
        committed_seq=None,
        ended_ms=fact.at_ms,
        failure=fact,
        staged=None if fact.reason_class == "not_applied" else step.staged,
    )


def _run_after(state: RunState, fact: facts.RunFact | facts.Unknown, seq: int) -> RunState:
    match fact:
        case facts.RunRegistered():
            return replace(
                state,
                registered=fact,
                queued=fact.queued,
                owned=not fact.queued,
                limits=fact.limits or state.limits,
            )
        case facts.RunResumed():
            return replace(
                state,
                status="running",
                paused=None,
                ended=None,
                queued=False,
                crashes=state.crashes + state.owned,
                owned=True,
                limits=fact.limits or state.limits,
            )
        case facts.RunRetried():
            return replace(
                state,
                status="running",
                ended=None,
                queued=True,
                cancel_requested=False,
                crashes=0,
                failed_seq=seq,
            )
        case facts.MessageSent() | facts.ChildSpawned() | facts.ChildEnded() | facts.EndAnnounced():
            return state
        case facts.RunPaused():
            return replace(state, status="paused", paused=fact, owned=False)
        case facts.RunInterrupted():
            return replace(state, owned=False)
        case facts.CancelRequested():
            return replace(state, cancel_requested=True)
        case facts.RunEnded():
            return replace(
                state, status=fact.status, ended=fact, paused=None, queued=False, owned=False
            )
        case facts.Erased():
            return replace(state, erased=True)
        case facts.QuotesErased():
            return replace(state, erased_quotes=(*state.erased_quotes, *fact.refs))
        case facts.Unknown():
            if fact.tag in state.unknown_kinds:
                return state
            return replace(state, unknown_kinds=(*state.unknown_kinds, fact.tag))
        case _:
            assert_never(fact)
