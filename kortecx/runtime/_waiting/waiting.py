"""What all waits do alike: begin or go on, take their turn to end, and store how they ended."""

from abc import ABC, abstractmethod
from typing import Any

from kortecx import facts
from kortecx.fold import StepState
from kortecx.runtime._drive.script import Blocking, Script
from kortecx.runtime._drive.stop import Unwind
from kortecx.runtime._engine import attempts
from kortecx.runtime._engine.call import Call, Deliver
from kortecx.runtime._engine.open_waits import OpenWait
from kortecx.runtime._engine.rest import POLL_S
from kortecx.runtime._engine.resting import pause_if_all_wait
from kortecx.runtime._engine.throttling import without_slots
from kortecx.runtime._write.writer import Batch

_LOOK_S = 0.05


class Waiting(ABC):
    """One call of a step that waits."""

    kind: facts.WaitKind
    subject: str | None = None
    started: facts.WaitStarted
    """Is set before `ready_ms` is first asked."""

    def __init__(self, call: Call, start: facts.Proposed, recorded: StepState | None) -> None:
        self.call = call
        self.execution = call.execution
        self.waits = call.execution.waits
        self.recorded = recorded
        self._start = start
        self.listed = OpenWait(
            kind=self.kind, step=call.id, subject=self.subject, ready_ms=self.ready_ms
        )

    @abstractmethod
    def until_ms(self, now_ms: int) -> int | None:
        """The deadline of a wait that begins now."""

    @abstractmethod
    def ready_ms(self, now_ms: int) -> int | None:
        """When the wait became ready to end, if it has. This does no I/O."""

    @abstractmethod
    def end(self) -> Script[Any]:
        """Store the outcome of a wait that is ready, and give it."""

    def prepare(self) -> Script[None]:
        """Whatever must be looked up once in each pass."""
        yield from ()

    def look(self) -> None:
        """Read what may have changed. The time comes first, so no earlier message is missed."""
        execution = self.execution
        now_ms = execution.services.now_ms()
        writer = execution.log.writer
        self.waits.mailbox.read_on(writer.backend.journal, writer.run_id, writer.seq)
        self.waits.choose_next(now_ms)

    def script(self) -> Script[Any]:
        """The call's result. It raises `Deliver` for a failure."""
        return (yield from without_slots(self.call, self._listed_while_it_waits))

    def _listed_while_it_waits(self) -> Script[Any]:
        try:
            yield from self._begin()
            yield from self._until_its_turn()
            self.execution.counts.executed.add(self.call.id)
            result = yield from self.end()
        except BaseException as error:
            if isinstance(error, Deliver) or not self.execution.latch.stop:
                self.waits.remove(self.call.id)
            raise
        finally:
            self.call.waiting = False
        self.waits.remove(self.call.id)
        return result

    def _begin(self) -> Script[None]:
        call = self.call
        recorded = self.recorded
        goes_on = recorded and recorded.state == "waiting" and not recorded.abandoned_seq
        if goes_on and recorded and recorded.wait:
            self._list(recorded.wait)
        else:
            now_ms = yield Blocking(self.execution.services.now_ms)
            started = facts.WaitStarted(
                step=call.id,
                kind=self.kind,
                subject=self.subject,
                until_ms=self.until_ms(now_ms),
                at_ms=now_ms,
            )
            self._list(started)
            batch = Batch(self._start, started, blobs=call.blobs)
            yield from attempts.store(call, batch, flush=False)
        yield from self.prepare()
        yield from self._let_recorded_waits_begin()

    def _list(self, started: facts.WaitStarted) -> None:
        self.started = started
        self.listed.until_ms = started.until_ms
        self.waits.add(self.listed)

    def _let_recorded_waits_begin(self) -> Script[None]:
        """One that another branch has yet to come back to may have been ready before this one."""
        call = self.call
        not_begun = self.waits.recorded_and_not_begun

        def all_have_begun() -> bool:
            self.execution.latch.check()  # which also tells a pause that this branch is not idle
            return not not_begun

        if not_begun and call.frame.is_concurrent and not call.blocks_loop:
            yield from call.wait_until(all_have_begun, call.frame.root, "none")
            not_begun.clear()

    def _until_its_turn(self) -> Script[None]:
        call = self.call
        waits = self.waits
        with waits.line.place() as place:
            self.listed.signal = place
            has_looked = False
            while not self._is_next():
                if self.execution.latch.stop or call.frame.is_over:
                    raise Unwind
                if has_looked and not (call.blocks_loop or waits.line.may_try(place)):
                    yield waits.line.rest(place)
                    continue
                yield Blocking(self.look)
                has_looked = True
                if self._is_next():
                    break
                call.waiting = True
                if call.blocks_loop or (waits.next is None and waits.line.may_try(place)):
                    yield from pause_if_all_wait(call, waits.now_ms)
                yield place.wait(POLL_S if waits.looks_at_rest else self._seconds_left())
        call.waiting = False

    def _is_next(self) -> bool:
        if self.waits.next is self.listed:
            return True
        # Waits that were ready earlier cannot end while this one blocks their event loop.
        return self.call.blocks_loop and self.ready_ms(self.waits.now_ms) is not None

    def _seconds_left(self) -> float:
        until_ms = self.started.until_ms
        if until_ms is None or until_ms <= self.waits.now_ms:
            return _LOOK_S
        return min((until_ms - self.waits.now_ms) / 1000, _LOOK_S)

    def commit(self, result: facts.Pointer | None, *with_it: facts.Fact) -> Script[None]:
        """Whatever uses the result is stored after it, and that flush covers both."""
        call = self.call
        committed = facts.Committed(step=call.id, result=result, at_ms=self.execution.log.now_ms())
        yield from attempts.store(call, Batch(*with_it, committed), flush=False)

    def fail(self, error: Exception, reason_class: str) -> Script[Any]:
        raise Deliver((yield from attempts.fail(self.call, error, reason_class)))

    def twin(self) -> StepState | None:
        """In a re-run, the source's step for this call, unless it is to be done again."""
        source = self.execution.source
        if source is None or self.call.step.name in self.execution.registered.redo:
            return None
        return source.match(self.call.key)
