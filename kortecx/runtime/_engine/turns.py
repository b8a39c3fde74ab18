"""What makes concurrent code see on a resume what it saw before.

`in_order` goes around a performer. Before it, a call finds out which recorded step it is. After it,
the call waits for its turn to hand over the outcome. A caller that stops waiting, as at a timeout,
has had an outcome too: that is recorded, and a resume waits for the caller to give up again.
"""

import math
from typing import Any

from kortecx import facts
from kortecx.fold import StepState
from kortecx.runtime._drive.branches import Branch
from kortecx.runtime._drive.script import Script
from kortecx.runtime._drive.settling import Settle
from kortecx.runtime._drive.signal import Shielded
from kortecx.runtime._drive.stop import Unwind
from kortecx.runtime._drive.thread_settling import let_threads_settle, note_given
from kortecx.runtime._drive.threads import asyncio_task, current_task, is_cancellation
from kortecx.runtime._engine import attempts, carrying, divergence
from kortecx.runtime._engine.call import Call, Deliver, Performer
from kortecx.runtime._engine.cancels import CancelInbox
from kortecx.runtime._engine.order import Stuck
from kortecx.runtime._recorded.call_key import BUILTIN
from kortecx.runtime._recorded.record import has_outcome
from kortecx.runtime._write.writer import Batch


def in_order(performer: Performer) -> Performer:
    """`performer`, with the outcomes of its calls handed over in the record's order."""

    def perform(call: Call) -> Script[Any]:
        # A `def` step runs where it was called. A coroutine may be awaited by another task.
        branch = call.frame.branches.current() if call.step.is_async else call.branch
        outer = branch.call
        branch.call = call
        try:
            if call.is_in_doubt:
                yield from _identify(call)
            return (yield from _to_its_outcome(call, branch, performer))
        except Stuck as stuck:
            stop = yield from divergence.out_of_order(call.execution, stuck.event)
            return (yield from call.wait(stop))
        finally:
            branch.call = outer

    return perform


def _identify(call: Call) -> Script[None]:
    """An identical call of another branch is in the record. Give that branch time to claim it."""
    if not call.blocks_loop:
        yield from call.wait_until(lambda: not call.rivals(), call.frame, "owners")
    if mix_up := call.mix_up():
        yield from call.wait((yield from divergence.mixed_up(call.execution, mix_up)))
    call.end_doubt(has_waited=not call.blocks_loop)


def _to_its_outcome(call: Call, branch: Branch, performer: Performer) -> Script[Any]:
    order = call.cursor.order
    call.note_asked()
    # An effect's code is sheltered from its caller's cancellations.
    if call.step.is_async and not call.step.is_effect and (task := asyncio_task()):
        call.cancels = CancelInbox(task, call.frame.branches, call.execution.stopping)
    try:
        recorded = call.recorded()
        if recorded and recorded.abandoned_seq and _is_still_abandoned(call, recorded):
            yield from _wait_to_be_abandoned(call, recorded)
        performing = _perform_in_turn(call, branch, performer)
        if call.cancels and recorded:
            call.cancels.expects_code = not call.execution.record.is_leaf(recorded)
            if recorded.cut_short:
                performing = call.cancels.outliving(performing)
        result = yield from performing
        if call.execution.resumed or call.frame.failed_seq:
            call.cursor.note_seen(
                recorded.committed_seq if recorded and not call.has_facts else None
            )
    except BaseException as error:
        if is_cancellation(error) and (later := (yield from _give_up(call))):
            raise later from None
        raise
    finally:
        if call.cancels:
            call.cancels.close()
        order.finish(call.id)
        call.execution.waits.end_decision(call.id)
        if call.step.kind != BUILTIN:
            branch.go_on_from(call.id)
    return result


def _perform_in_turn(call: Call, branch: Branch, performer: Performer) -> Script[Any]:
    if call.step.is_async and call.execution.cursor.has_unclaimed():
        yield from _start_after_earlier_claims(call)
    try:
        result = yield from performer(call)
    except Deliver:
        yield from _take_turn(call, branch)
        raise
    if call.served_changes or call.frame.is_concurrent:
        yield from _take_turn(call, branch)
    return result


def _start_after_earlier_claims(call: Call) -> Script[None]:
    """The code that is about to run may call a `def` effect, which could not wait for them."""
    execution = call.execution
    recorded = call.recorded()
    is_served = recorded is not None and has_outcome(recorded)
    if is_served or call.step.is_effect or call.step.approval or not execution.is_live:
        return
    if call.frame.is_concurrent:
        inside = execution.record.calls_of(call.id)
        yield from _let_others_claim(call, inside[0].proposed_seq if inside else math.inf)


def _take_turn(call: Call, branch: Branch) -> Script[None]:
    if call.frame.is_concurrent and not call.blocks_loop:
        yield from _take_turn_among_others(call, branch)
    if call.served_changes:
        yield from carrying.restore(call)


def _take_turn_among_others(call: Call, branch: Branch) -> Script[None]:
    frame = call.frame
    order = call.cursor.order
    # An earlier attempt's outcome has no fact yet that says when this attempt gets it.
    is_retold = bool(frame.failed_seq) and frame.branches.has_forked and not call.has_facts
    with order.lock:
        is_retold = is_retold and not order.has_its_place(call.id) and call.recorded() is not None
        if is_retold:
            order.expect(call.id, is_stored=False)
    has_jumped = yield from _wait_for_turn(call, branch)
    if is_retold or has_jumped:
        with order.lock:
            served = facts.Served(
                step=call.id,
                before=order.first_unseen(besides=call.id),
                at_ms=call.execution.log.now_ms(),
            )
            call.execution.log.queue(Batch(served))


def _wait_for_turn(call: Call, branch: Branch) -> Script[bool]:
    """Returns whether the call had to jump the queue."""
    frame = call.frame
    order = call.cursor.order
    in_thread = current_task() is None
    if not in_thread and call.execution.cursor.has_unclaimed() and not order.was_seen(call.id):
        # New work may follow, and a `def` effect in it could not wait for other branches to claim
        # what they recorded. So they do that first.
        yield from _let_others_claim(call, math.inf)
    if not frame.branches.has_forked:
        return False
    has_jumped = yield from order.wait_for_turn(call.id, call, in_thread=in_thread)
    # Each outcome's consequences come before the next outcome, or two could seem simultaneous.
    if in_thread or frame.branches.last_served:
        yield from let_threads_settle(branch, call.id, in_thread=in_thread)
        note_given(branch, call.id, in_thread=in_thread)
    if not in_thread:
        yield Settle(frame.branches)
    return has_jumped


def _let_others_claim(call: Call, before_seq: float) -> Script[None]:
    cursor = call.execution.cursor

    stalls = cursor.stalls

    def is_claimed() -> bool:
        if cursor.stalls != stalls:  # This very call may lead to the cancellation.
            return True
        return cursor.is_given_up_on or not cursor.has_unclaimed(before_seq)

    if not is_claimed() and not (yield from call.wait_until(is_claimed, call.frame.root, "none")):
        cursor.is_given_up_on = True


def _is_still_abandoned(call: Call, recorded: StepState) -> bool:
    return not call.blocks_loop and call.cursor.stands(recorded, recorded.abandoned_seq)


def _wait_to_be_abandoned(call: Call, recorded: StepState) -> Script[None]:
    """Returns only if the code no longer gives up on this call, which then goes ahead."""
    order = call.cursor.order
    in_thread = current_task() is None
    call.awaits_cancel = True
    yield from order.wait_for_turn(call.id, call, in_thread=in_thread, awaits_cancel=True)
    call.awaits_cancel = False
    order.forget(call.id)


def _give_up(call: Call) -> Script[BaseException | None]:
    """The call is cancelled. That is an outcome, and its caller gets it in a turn like any other.

    Only the workflow's own cancellations count: not a pause, Ctrl-C or a cancelled caller. Returns
    any cancellation that came during the wait, which the caller gets in place of the first.
    """
    if call.doubt:  # What a person finds out will be its outcome, so nothing may come after it.
        call.execution.latch.close(call.doubt)
    if call.execution.stopping.is_under_way or call.frame.status.is_over:
        return None
    call.claim_inside()
    order = call.cursor.order
    if not call.awaits_cancel:
        with order.lock:
            order.forget(call.id)
            _note_abandoned(call, before=None)
            order.expect(call.id)
        return (yield from _turn_to_be_cancelled(call))
    is_retold = not order.has_its_place(call.id)
    later = yield from _turn_to_be_cancelled(call)
    if is_retold:
        with order.lock:
            _note_abandoned(call, before=order.first_unseen(besides=call.id))
    return later


def _turn_to_be_cancelled(call: Call) -> Script[BaseException | None]:
    def turn() -> Script[None]:
        yield from call.cursor.order.wait_for_turn(call.id, call, in_thread=False)
        yield Settle(call.frame.branches)

    later = None
    while not call.execution.stopping.is_under_way:
        try:
            yield Shielded(turn())
        except Unwind:
            break
        except BaseException as error:
            if not is_cancellation(error):
                raise
            later = error
            call.cursor.order.leave(call.id)
        else:
            break
    return later


def _note_abandoned(call: Call, *, before: str | None) -> None:
    execution = call.execution
    at_ms = execution.log.now_ms()
    try:
        if not (call.has_facts or call.recorded()):
            # It never began. Unless that is recorded, a resume might let it.
            unbegun = facts.Failed(
                step=call.id,
                error_type="Cancelled",
                reason_class="cancelled",
                will_retry=True,
                at_ms=at_ms,
            )
            call.queue(Batch(attempts.start_of(call, None), unbegun, blobs=call.blobs))
        execution.waits.put_back_message(call.id)
        call.queue(Batch(facts.Abandoned(step=call.id, before=before, at_ms=at_ms)))
    except Unwind:
        return
    execution.log.writer.kick()
