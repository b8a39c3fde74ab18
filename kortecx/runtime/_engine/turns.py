"""What makes concurrent code see on a resume what it saw before.

`in_order` goes around a performer. Before it, a call finds out which recorded step it is. After it,
the call waits for its turn to hand over the outcome. A caller that stops waiting, as at a timeout,
has had an outcome too: that is recorded, and a resume waits for the caller to give up again.
"""

import math
import time
from collections.abc import Callable
from typing import Any, TypeVar

from kortecx import facts
from kortecx.fold import StepState
from kortecx.runtime._drive import activity
from kortecx.runtime._drive.branches import Branch, Branches
from kortecx.runtime._drive.script import Script, Sleep
from kortecx.runtime._drive.signal import Settle, Shielded
from kortecx.runtime._drive.stop import Unwind
from kortecx.runtime._drive.threads import asyncio_task, current_task, is_cancellation
from kortecx.runtime._engine import attempts, carrying, divergence
from kortecx.runtime._engine.call import Call, Deliver, Performer
from kortecx.runtime._engine.order import Order, Stuck
from kortecx.runtime._recorded.call_key import BUILTIN
from kortecx.runtime._recorded.record import has_outcome
from kortecx.runtime._write.writer import Batch

T = TypeVar("T")

_THREAD_SETTLES_S = 0.5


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
            stop = yield from divergence.out_of_order(call.execution, stuck.step)
            return (yield from call.wait(stop))
        finally:
            branch.call = outer

    return perform


def _identify(call: Call) -> Script[None]:
    """An identical call of another branch is in the record. Give that branch time to claim it."""
    if not call.blocks_loop:
        yield from call.wait_until(lambda: not call.rivals(), call.frame, "owners")
    call.end_doubt(has_waited=not call.blocks_loop)


def _to_its_outcome(call: Call, branch: Branch, performer: Performer) -> Script[Any]:
    order = call.cursor.order
    call.note_asked()
    try:
        if branch.owes_cancel and not order.was_seen(call.id):
            _cancel_after_all(branch)
        recorded = call.recorded()
        if recorded and recorded.abandoned_seq and _is_still_abandoned(call, recorded):
            yield from _wait_to_be_abandoned(call, recorded)
        if call.step.is_async and call.execution.cursor.has_unclaimed():
            yield from _start_after_earlier_claims(call)
        try:
            result = yield from performer(call)
        except Deliver:
            yield from _take_turn(call, branch)
            raise
        if call.served_changes or call.frame.is_concurrent:
            yield from _take_turn(call, branch)
        if call.execution.resumed or call.frame.failed_seq:
            call.cursor.note_seen(
                recorded.committed_seq if recorded and not call.has_facts else None
            )
    except BaseException as error:
        if is_cancellation(error):
            _note_abandoned(call)
        raise
    finally:
        order.finish(call.id)
        if call.step.kind != BUILTIN:
            branch.go_on_from(call.id)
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
    yield from unless_seen(call, lambda: _wait_for_turn(call, branch))
    if is_retold:
        with order.lock:
            served = facts.Served(
                step=call.id,
                before=order.first_unseen(besides=call.id),
                at_ms=call.execution.log.now_ms(),
            )
            call.execution.log.queue(Batch(served))


def _wait_for_turn(call: Call, branch: Branch) -> Script[None]:
    frame = call.frame
    order = call.cursor.order
    in_thread = current_task() is None
    if not in_thread and call.execution.cursor.has_unclaimed() and not order.was_seen(call.id):
        # New work may follow, and a `def` effect in it could not wait for other branches to claim
        # what they recorded. So they do that first.
        yield from _let_others_claim(call, math.inf)
    if not frame.branches.has_forked:
        return
    yield from order.wait_for_turn(call.id, call, in_thread=in_thread)
    # Each outcome's consequences come before the next outcome, or two could seem simultaneous.
    if in_thread or frame.branches.last_served:
        yield from _let_threads_settle(frame.branches, branch, in_thread=in_thread)
    if in_thread:
        return
    if len(frame.branches.live) > 1 + bool(branch.path) or order.has_fired_timers:
        yield from _let_tasks_settle(order)


def _let_tasks_settle(order: Order) -> Script[None]:
    stirs = None
    while stirs != order.stirs:
        stirs = order.stirs
        yield Settle()


def _let_others_claim(call: Call, before_seq: float) -> Script[None]:
    cursor = call.execution.cursor

    def is_claimed() -> bool:
        return cursor.is_given_up_on or not cursor.has_unclaimed(before_seq)

    if not is_claimed() and not (yield from call.wait_until(is_claimed, call.frame.root, "none")):
        cursor.is_given_up_on = True


def _let_threads_settle(branches: Branches, own: Branch, *, in_thread: bool) -> Script[None]:
    """Wait until the last outcome has got from its thread to whoever collects it.

    Code that takes long over that is doing work of its own, and is not waited for again.
    """
    last = branches.last_served
    branches.last_served = own if in_thread else None
    others = [last] if last and last is not own else []
    if in_thread and own is not branches.root and activity.is_thread(branches.root.runner):
        others.append(branches.root)
    deadline = time.monotonic() + _THREAD_SETTLES_S
    for other in others:
        while (
            other.path in branches.live
            and other.code not in branches.slow_code
            and other.is_running_own_code()
        ):
            if time.monotonic() > deadline:
                branches.slow_code |= {other.code}
            yield Sleep(0.0002)
    if in_thread and last and last is not own and branches.loop_thread:
        # A pool tells the event loop of a finished job only after it has told us.
        yield Sleep(0.001)


def unless_seen(call: Call, wait: Callable[[], Script[T]]) -> Script[T]:
    """Play `wait()`, and let no cancellation in if the record proves that none came before.

    On a resume steps take no time and sleeps take as long as ever, so a timeout may pass while an
    outcome that had arrived in good time waits for its turn.
    """
    frame = call.frame
    if not (frame.is_concurrent and call.cursor.order.was_seen(call.id) and current_task()):
        return (yield from wait())
    while True:
        try:
            result: T = yield Shielded(wait())
        except BaseException as error:
            if not is_cancellation(error) or call.execution.stopping.is_under_way:
                raise
            frame.branches.current().owes_cancel = True
        else:
            return result


def _cancel_after_all(branch: Branch) -> None:
    """The record has run out, so a cancellation that was held off and still stands comes now."""
    branch.owes_cancel = False
    if (task := asyncio_task()) and task.cancelling():
        import asyncio

        raise asyncio.CancelledError


def _is_still_abandoned(call: Call, recorded: StepState) -> bool:
    return not call.blocks_loop and call.cursor.stands(recorded, recorded.abandoned_seq)


def _wait_to_be_abandoned(call: Call, recorded: StepState) -> Script[None]:
    """Returns only if the code no longer gives up on this call, which then goes ahead."""
    order = call.cursor.order
    in_thread = current_task() is None
    try:
        yield from order.wait_for_turn(call.id, call, in_thread=in_thread, awaits_cancel=True)
    except BaseException as error:
        if is_cancellation(error) and not call.execution.stopping.is_under_way:
            call.was_abandoned = not call.cursor.is_from_earlier_attempt(recorded.abandoned_seq)
            call.claim_inside()
            yield Shielded(_turn_to_be_cancelled(call))
        raise
    order.leave(call.id)
    order.forget(call.id)


def _turn_to_be_cancelled(call: Call) -> Script[None]:
    yield from call.cursor.order.wait_for_turn(call.id, call, in_thread=False)
    yield from _let_tasks_settle(call.cursor.order)


def _note_abandoned(call: Call) -> None:
    """Only the workflow's own cancellations count: not a pause, Ctrl-C or a cancelled caller."""
    execution = call.execution
    if call.was_abandoned or execution.stopping.is_under_way or call.frame.status.is_over:
        return
    call.claim_inside()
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
        call.queue(Batch(facts.Abandoned(step=call.id, at_ms=at_ms)))
    except Unwind:
        return
    execution.log.writer.kick()
