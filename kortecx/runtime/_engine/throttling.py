"""Holding an attempt back until its throttle has room.

A slot is for code that is doing the throttled work. So a step gives its slot back while it waits,
and to a step inside it that has the same throttle. Otherwise each could wait for the other.
"""

import threading
from collections.abc import Callable
from typing import TypeVar

from kortecx.errors import KortecxError, LeaseLost, WorkflowError
from kortecx.runtime._define.throttle import Throttle
from kortecx.runtime._drive.script import Blocking, Script
from kortecx.runtime._drive.stop import Unwind
from kortecx.runtime._drive.threads import current_task, storage_pool
from kortecx.runtime._engine.call import Call, Deliver
from kortecx.runtime._engine.open_waits import OpenWait
from kortecx.runtime._engine.rest import POLL_S
from kortecx.runtime._engine.resting import pause_if_all_wait
from kortecx.runtime._write.writer import log
from kortecx.storage.engine import Full

T = TypeVar("T")

_BLOCKING_POLL_S = 0.05


def take_slot(call: Call, *, is_start: bool = True) -> Script[None]:
    """Returns once the call holds a slot. It must then `give_back`."""
    throttle = call.step.throttle
    assert throttle is not None
    for outer in _holders_around(call):
        if outer.step.throttle and outer.step.throttle.name == throttle.name:
            give_back(outer)
    waits = call.execution.waits
    wait = OpenWait(kind="throttle", step=call.id, subject=throttle.name, in_place=True)
    waits.add(wait)
    try:
        call.slot = yield from _wait_for_room(call, throttle, wait, is_start=is_start)
    finally:
        call.waiting = False
        if not call.execution.latch.stop:
            waits.remove(call.id)
    if call.step.is_async:
        call.execution.services.throttle_queue(throttle.name).on_loops[call.slot] = (
            threading.get_ident()
        )


def _wait_for_room(
    call: Call, throttle: Throttle, wait: OpenWait, *, is_start: bool
) -> Script[int]:
    execution = call.execution
    services = execution.services
    throttles = services.built_in("A throttle").throttles
    queue = services.throttle_queue(throttle.name)
    per_minute = throttle.per_minute if is_start else None

    def take() -> int | Full:
        if (lease := execution.log.writer.lease) is None:
            raise LeaseLost(f"Run {execution.run_id[:8]} is no longer ours.")
        return throttles.take(
            throttle.name,
            lease,
            concurrent=throttle.concurrent,
            per_minute=per_minute,
            is_start=is_start,
        )

    def undo(taken: int | Full) -> None:
        if isinstance(taken, int):
            throttles.give_back(taken)

    with queue.line.place() as place:
        while not (execution.latch.stop or call.frame.is_over):
            if call.blocks_loop or queue.line.may_try(place):
                taken = yield Blocking(take, undo=undo)
                if isinstance(taken, int):
                    queue.closed_until_ms = None
                    return taken
                queue.closed_until_ms = taken.until_ms
                if call.blocks_loop:
                    _refuse_to_block(call, throttle, list(queue.on_loops.values()))
            wait.until_ms = queue.closed_until_ms
            wait.in_place = wait.until_ms is None
            call.waiting = not wait.in_place
            looks = call.waiting and execution.waits.first_of("throttle") is wait
            if looks or (call.waiting and call.blocks_loop):
                yield from pause_if_all_wait(call, (yield Blocking(services.now_ms)))
            if looks and execution.waits.looks_at_rest:
                yield place.wait(POLL_S)  # A pause takes several looks in a row.
            else:
                yield place.wait(_BLOCKING_POLL_S) if call.blocks_loop else queue.line.rest(place)
    raise Unwind


def _refuse_to_block(call: Call, throttle: Throttle, holders: list[int]) -> None:
    if throttle.concurrent and holders.count(threading.get_ident()) >= throttle.concurrent:
        raise Deliver(
            WorkflowError(
                f"{call.step.name} waits for the throttle {throttle.name}, and blocks the event "
                "loop that the steps ahead of it need. Make it `async def`, or call it in a thread."
            )
        )


def give_back(call: Call) -> None:
    """Free the call's slot, if it has one. This never blocks an event loop."""
    slot = call.slot
    throttle = call.step.throttle
    if slot is None or throttle is None:
        return
    call.slot = None
    services = call.execution.services
    queue = services.throttle_queue(throttle.name)
    queue.on_loops.pop(slot, None)

    def free() -> None:
        try:
            services.built_in("A throttle").throttles.give_back(slot)
        except KortecxError as error:
            log.warning("A slot of %s stays taken until its run stops: %s", throttle.name, error)
        queue.line.wake_first()

    if current_task() is None:
        free()
    else:
        storage_pool().submit(free)


def without_slots(call: Call, wait: Callable[[], Script[T]]) -> Script[T]:
    """Play `wait()` while the steps around the call hold no slots."""
    holders = _holders_around(call)
    for holder in holders:
        give_back(holder)
    result = yield from wait()
    for holder in reversed(holders):
        if holder.inside is not None and holder.slot is None:
            yield from take_slot(holder, is_start=False)
    return result


def _holders_around(call: Call) -> list[Call]:
    callers = [frame.caller for frame in call.frame.and_those_above()]
    return [caller for caller in callers if caller and caller.slot is not None]
