"""Storing what a step changed in a framework's context, and changing it again when it is served.

The integration's `Watch` sees and makes the changes. This module decides when: they are stored in
one write with the step's outcome, and made again when that outcome has its turn.
"""

from weakref import WeakKeyDictionary

from kortecx import facts
from kortecx.facts import notes
from kortecx.fold import StepState
from kortecx.runtime._drive.script import Script
from kortecx.runtime._engine import divergence
from kortecx.runtime._engine.call import Call
from kortecx.runtime._recorded.accepted import Divergence
from kortecx.runtime._recorded.record import RunRecord, has_outcome
from kortecx.runtime._write.writer import Batch

_indexed: WeakKeyDictionary[RunRecord, dict[str | None, facts.Pointer | None]] = WeakKeyDictionary()


def _changes_in(record: RunRecord) -> dict[str | None, facts.Pointer | None]:
    """What each step's latest attempt changed."""
    if record not in _indexed:
        changes: dict[str | None, facts.Pointer | None] = {}
        for entry in record.entries:
            fact = entry.fact
            if isinstance(fact, facts.Proposed):
                changes.pop(fact.step, None)
            elif isinstance(fact, facts.Noted) and fact.kind == notes.CONTEXT:
                changes[fact.step] = fact.ref
        _indexed[record] = changes
    return _indexed[record]


def begin(call: Call) -> Script[None]:
    """The step's code is about to execute. It must find what the steps before it left."""
    if call.watch is None:
        return
    record = call.execution.record
    if call.frame.is_concurrent and not call.blocks_loop and _changes_in(record):
        own = record.find(call.id)
        finished = call.cursor.order.finished
        ahead = {
            step.id
            for step in record.children.get(call.frame.context.step_id, ())
            if step.id in _changes_in(record) and _ended_before(step, own)
        }
        yield from call.wait_until(lambda: ahead <= finished, call.frame, "none")
    call.watch.begin(call.id)


def _ended_before(step: StepState, other: StepState | None) -> bool:
    if not has_outcome(step):
        return False
    if other is None or not has_outcome(other):
        return True
    return (step.committed_seq or step.failed_seq) < (other.committed_seq or other.failed_seq)


def note(call: Call, batch: Batch) -> None:
    """Add the step's changes to the batch that will hold its outcome."""
    report = call.watch.changes() if call.watch else None
    if report is not None:
        at_ms = call.execution.log.now_ms()
        ref = batch.keep(report)
        batch.add(facts.Noted(kind=notes.CONTEXT, step=call.id, ref=ref, at_ms=at_ms))


def load(call: Call, step: StepState, record: RunRecord) -> Script[None]:
    """`step` is being served for `call`. Read its changes, unless its code has just made them."""
    if call.watch and not call.has_facts and step.id in _changes_in(record):
        report = yield from record.load(_changes_in(record)[step.id])
        call.served_changes = (step, report, record)


def restore(call: Call) -> Script[None]:
    """Make the changes that `load` read. If that is not enough, a person must accept it."""
    if call.watch is None or call.served_changes is None:
        return
    step, report, record = call.served_changes
    execution = call.execution

    def has_ended(step_id: str) -> bool:
        other = record.find(step_id)
        return other is not None and has_outcome(other)

    doubt = call.watch.restore(step.id, report, has_ended)
    # A replay executes nothing that could act on the context, and compares all that follows.
    if doubt and execution.is_live and call.id not in execution.record.accepted.results:
        detail = (
            f"What {step.name} did to its context cannot all be done again. {doubt} "
            "If you accept, the run goes on with the context as it is."
        )
        stop = yield from divergence.report(execution, Divergence("result", (call.id,)), detail)
        yield from call.wait(stop)
