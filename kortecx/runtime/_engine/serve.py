"""Giving a call its outcome without executing it: from a record, or as a proposal."""

from itertools import dropwhile, islice
from typing import Any

from msgspec.structs import replace

from kortecx import facts, values
from kortecx.errors import NoLongerFits
from kortecx.fold import StepState
from kortecx.runtime._drive.script import Script
from kortecx.runtime._engine import attempts, carrying, dependencies
from kortecx.runtime._engine.call import Call, Deliver
from kortecx.runtime._recorded.call_key import BUILTIN
from kortecx.runtime._recorded.record import RunRecord
from kortecx.runtime._recorded.source import SourceRun
from kortecx.runtime._write import failures, results, withheld
from kortecx.runtime._write.error_classes import Raiser
from kortecx.runtime._write.results import Proposal
from kortecx.runtime._write.writer import Batch

_VALUES_SEARCHED_MAX = 200
"""How far after a failure its withheld strings are looked for. Code passes an error on at once."""


def serve(call: Call, step: StepState, record: RunRecord) -> Script[Any]:
    """What the recorded `step` gave its caller."""
    execution = call.execution
    if not record.is_leaf(step) or call.frame.failed_seq:
        call.claim_inside()
    for inner in record.below(step.id):
        if inner.state == "committed" and record.is_leaf(inner):
            execution.counts.served.add(inner.id)
    if call.cancels and record is execution.record:
        call.cancels.serve(cut_short=step.cut_short)
    if call.watch:
        yield from carrying.load(call, step, record)
    if failure := step.failure:
        error = yield from _recorded_failure(call, failure, record)
        raise Deliver(error)
    if record.is_proposal(step) or call.id in execution.effects.proposed:
        result = as_proposal(call)
    else:
        result = yield from recorded_result(call, step, record)
    if step.proposed.kind != BUILTIN and record.is_leaf(step):
        execution.counts.served.add(call.id)
    return result


def recorded_result(call: Call, step: StepState, record: RunRecord) -> Script[Any]:
    """Raises `NoLongerFits` if the classes in the step's annotation cannot be made of it."""
    if step.result is None:
        return None
    data = yield from record.read(step.result)
    encoding = step.result.encoding
    returns = call.step._returns
    what = f"result of {step.name}"
    # Release 0.1 stored a plain dict under any annotation, and so does a step that passes on a
    # Proposal. Neither can be told from a class that has changed.
    rules = record.state.registered.rules if record.state.registered else 1
    is_strict = rules >= 2 and not (call.execution.effects.proposed or record.has_proposals)
    was_settled = record.was_settled(step)
    if returns in results.PLAIN_ANNOTATIONS and not was_settled:
        return values.decode(data, encoding, strict=is_strict, what=what)
    from kortecx.values.changes import Fit, reread

    if was_settled:
        # What has no label was settled without the code at hand, and has not been checked yet.
        fit = Fit.LABELLED if rules >= 2 else Fit.UNLESS_RENAMED
        return results.as_annotated(reread(data, encoding, returns, fit, what=what), returns, what)
    former = yield from record.load(record.declared_fields(step))
    fit = Fit.STRICT if is_strict else Fit.UNLESS_RENAMED
    return reread(data, encoding, returns, fit, what=what, former=former)


def _recorded_failure(call: Call, failure: facts.Failed, record: RunRecord) -> Script[Exception]:
    message = yield from record.load(failure.error)
    state = yield from record.load(failure.detail)
    call.note_failure()
    if gaps := failures.gaps_in(state):
        yield from _fill(gaps, call, failure, record)
        message, state = failures.made_whole(state, gaps)
    raiser = Raiser(call.step.raises, call.step.fn)
    try:
        error = failures.rebuild(failure.error_type, message or "", state, raiser)
    except NoLongerFits as misfit:
        raise NoLongerFits(f"The failure of {call.step.name} cannot be served. {misfit}") from None
    call.execution.failures.blame(error, call.id, failure.reason_class)
    return error


def _fill(
    gaps: withheld.Gaps, call: Call, failure: facts.Failed, record: RunRecord
) -> Script[None]:
    """Find the strings that were withheld from a failure's record."""
    secrets = call.execution.failures.secrets(*call.frame.ignored_arguments())
    gaps.fill_from_strings(secrets.possible)
    later = dropwhile(lambda entry: entry.fact != failure, record.entries)
    pointers = (pointer for entry in later for pointer in _passed_on_in(entry.fact))
    for pointer in islice(pointers, _VALUES_SEARCHED_MAX):
        if gaps.are_filled:
            break
        gaps.fill_from_quotes((yield from record.load(pointer)))


def _passed_on_in(fact: facts.Fact) -> list[facts.Pointer]:
    """The values of a fact in which workflow code can have put the text of an error."""
    pointer = None
    match fact:
        case facts.Proposed():
            pointer = fact.input
        case facts.Committed() | facts.Reused() | facts.RunEnded():
            pointer = fact.result
        case facts.Own():
            pointer = fact.fields
    return [pointer] if pointer else []


def reuse(call: Call, start: facts.Proposed, twin: StepState, lender: SourceRun) -> Script[Any]:
    """Commit the call with its twin's result, and with what its twin said of itself."""
    source = lender.record
    result = yield from serve(call, twin, source)
    said = [replace(fact, step=call.id, at_ms=start.at_ms) for fact in source.said_by(twin)]
    if said:
        call.execution.kickbacks.add(said)
    batch = Batch(start, *said, blobs=call.blobs)
    reused = facts.Reused(
        step=call.id,
        result=twin.result,
        from_run=source.state.run_id or "",
        depends=dependencies.inherited(call, twin, source, batch),
        saved=lender.saved_by(twin),
        at_ms=start.at_ms,
    )
    # If a power cut loses this, the source still has the result.
    yield from attempts.store(call, batch.add(reused), flush=False)
    return result


def propose(call: Call, start: facts.Proposed) -> Script[Proposal]:
    """Record the write that an effect would make."""
    write = facts.WriteProposed(
        step=call.id,
        operation=call.step.name,
        arguments=call.pointer,
        via=call.frame.via,
        at_ms=start.at_ms,
    )
    committed = facts.Committed(step=call.id, at_ms=start.at_ms)
    call.execution.counts.executed.add(call.id)
    yield from attempts.store(call, Batch(start, write, committed, blobs=call.blobs), flush=True)
    return as_proposal(call)


def as_proposal(call: Call) -> Proposal:
    """What the caller of an unfired effect gets."""
    call.execution.effects.proposed.add(call.id)
    return Proposal(call.step.name, dict(call.arguments))
