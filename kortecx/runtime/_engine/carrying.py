"""Storing what a step changed in a framework's context, and changing it again when it is served.

The integration's `Watch` sees and makes the changes. This module decides when: they are stored in
one write with the step's outcome, and made again when that outcome has its turn.
"""

from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from kortecx import facts
from kortecx.facts import notes
from kortecx.fold import StepState
from kortecx.runtime._drive.script import Script
from kortecx.runtime._engine import divergence
from kortecx.runtime._engine.call import Call, Frame
from kortecx.runtime._recorded.accepted import Divergence
from kortecx.runtime._recorded.record import RunRecord, has_outcome
from kortecx.runtime._write.writer import Batch

_indexed: WeakKeyDictionary[RunRecord, dict[str | None, facts.Pointer | None]] = WeakKeyDictionary()
_loaded: WeakKeyDictionary[Frame, WeakValueDictionary[str, Call]] = WeakKeyDictionary()
"""The served calls whose changes have yet to be made."""
_in_doubt: WeakSet[Frame] = WeakSet()
"""The frames whose context could not be restored. No step of theirs may begin on it."""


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
    if call.frame.is_concurrent and not call.blocks_loop and _changes_in(call.execution.record):
        yield from _after_those_ahead(call)
    call.watch.begin(call.id)


def _after_those_ahead(call: Call) -> Script[None]:
    record = call.execution.record
    own = record.find(call.id)
    finished = call.cursor.order.finished
    loaded = _loaded.setdefault(call.frame, WeakValueDictionary())
    ahead = [
        step
        for step in record.children.get(call.frame.context.step_id, ())
        if step.id in _changes_in(record) and step.id not in finished and _ended_before(step, own)
    ]

    def is_ready(step: StepState) -> bool:
        # An outcome may be held back until this very step has claimed its part of the record.
        # Its changes are then made ahead of it.
        is_held_back = step.id in loaded and call.execution.cursor.has_unclaimed()
        return step.id in finished or is_held_back or call.frame in _in_doubt

    yield from call.wait_until(lambda: all(map(is_ready, ahead)), call.frame, "none")
    for step in sorted(ahead, key=_ended_seq):
        if served := loaded.get(step.id):
            yield from restore(served, waiting=call)
    if call.frame in _in_doubt:
        yield from call.wait(None)


def _ended_before(step: StepState, other: StepState | None) -> bool:
    if not has_outcome(step):
        return False
    if other is None or not has_outcome(other):
        return True
    return _ended_seq(step) < _ended_seq(other)


def _ended_seq(step: StepState) -> int:
    return step.committed_seq or step.failed_seq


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
        _loaded.setdefault(call.frame, WeakValueDictionary())[call.id] = call


def restore(call: Call, *, waiting: Call | None = None) -> Script[None]:
    """Make the changes that `load` read. If that is not enough, a person must accept it.

    waiting: the call whose script this is, if that is another.
    """
    is_due = _loaded[call.frame].pop(call.id, None) is not None
    if not is_due or call.watch is None or call.served_changes is None:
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
        _in_doubt.add(call.frame)
        stop = yield from divergence.report(execution, Divergence("result", (call.id,)), detail)
        yield from (waiting or call).wait(stop)
