"""What `kortecx.current()` returns inside a run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, Literal

from attrs import define
from msgspec.structs import replace

from kortecx import facts
from kortecx.errors import KortecxError, WorkflowError
from kortecx.facts import clean_name
from kortecx.runtime._define.current import Context, place
from kortecx.runtime._drive.stop import Unwind, pause
from kortecx.runtime._drive.threads import current_task
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._engine.own_facts import Claims, Encoded, places_in
from kortecx.runtime._recorded.call_key import WORKFLOW_KINDS, CallKey
from kortecx.runtime._write.reporter import Reporter
from kortecx.runtime._write.writer import Batch

_USAGE_WAIT_S = 0.01


@define
class AttemptStatus:
    """Whether what some running code does still counts."""

    above: AttemptStatus | None
    """That of the code which called this."""
    continuing: bool
    """An earlier pass began this attempt, so the code may repeat what it said then."""
    unwound: bool = False
    """The run stopped under it. It may have swallowed that, so its outcome cannot be trusted."""
    closed: bool = False
    """It has had its outcome or has timed out, although its code may run on in a thread."""

    @property
    def is_over(self) -> bool:
        """This attempt, or one that it is inside, is closed."""
        return self.closed or (self.above is not None and self.above.is_over)


class RunningContext(Context):
    """One attempt at a step, or with no `key` the workflow's own code, as that code sees it."""

    def __init__(
        self,
        execution: Execution,
        status: AttemptStatus,
        key: CallKey | None,
        *,
        attempt: int,
        via: str | None,
        idempotency_key: Callable[[], str],
    ) -> None:
        self.run_id = execution.run_id
        self.session = execution.registered.session
        self.attempt = attempt
        self.name = key.name if key else execution.workflow.name
        self.step_id = key.id if key else None
        self.nd_class = key.nd_class if key else None
        self._execution = execution
        self._status = status
        self._is_workflow_code = key is None or key.kind in WORKFLOW_KINDS
        self._via = via
        self._idempotency_key = idempotency_key
        self._writer = execution.log.writer
        self._pricer = execution.services.pricer
        self._kickbacks: Counter[str] | None = None
        self._held: list[Encoded] | None = None if self._is_workflow_code else []
        """Own facts that wait for the attempt's outcome. None in code whose facts do not wait."""
        self._claims: Claims | None = None
        self._start_timing()

    @property
    def deps(self) -> Any:
        self._status.unwound |= self._execution.lacks_deps
        return self._execution.deps

    @property
    def connections(self) -> Mapping[str, Any]:
        return self._execution.connections

    @property
    def idempotency_key(self) -> str:
        return self._idempotency_key()

    def _store(self, fact: facts.Remark, batch: Batch) -> None:
        execution = self._execution
        status = self._status
        is_usage = isinstance(fact, facts.ModelUsed)
        # A step that is entered again may really have called a model again. A workflow may not.
        if self._is_workflow_code or not is_usage:
            if status.unwound or status.is_over:
                return
            if status.continuing and execution.record.repeats(fact):
                return
        execution.log.queue(batch.add(fact))
        # Money spent should outlive a crash, so an event loop waits for it, but only a moment.
        self._write_queued(_USAGE_WAIT_S if is_usage else 0)

    def _write_queued(self, loop_waits_s: float) -> None:
        if current_task() is not None:
            self._writer.kick(loop_waits_s)
            return
        try:
            self._writer.drain()
        except KortecxError as error:
            self._status.unwound = True
            self._execution.latch.fail(error)

    def append(self, fact: object, *more: object) -> None:
        from kortecx.values.own import encode_own  # Most programs never need it.

        at_ms = self._execution.log.now_ms()
        encoded = [encode_own(each, step=self.step_id, at_ms=at_ms) for each in (fact, *more)]
        places = self._places()
        encoded = [(replace(own, places=places), fields) for own, fields in encoded]
        if self._status.closed:
            raise WorkflowError(
                f"A fact was appended after the step {self.name} had ended or timed out, so it "
                "is not stored. Append it before the step returns."
            )
        if self._held is not None:
            self._held += encoded
        elif not (self._status.unwound or self._status.is_over):
            self._queue_own(encoded)
            self._write_queued(0)

    def _places(self) -> tuple[str, ...]:
        """None if a step appends through its caller's context: a resume does not come by there."""
        here = place.get()
        if here is None or here.frame.context is not self:
            return ()
        return places_in(here.frame.branches.current(), self.attempt if self._is_retry() else 1)

    def _is_retry(self) -> bool:
        """An attempt that follows a crash has a higher number too, but only does the same again."""
        if self.step_id is None or self.attempt == 1:
            return False
        step = self._execution.log.state().steps.find(self.step_id)
        return step is not None and step.failed_seq > 0

    def _with_own_facts(self, outcome: Batch) -> Batch:
        """Add the held facts to the batch in which the attempt's outcome is about to be stored."""
        if self._held:
            own = self._new_among(self._held)
            outcome.add(*own.facts).blobs += own.blobs
        return outcome

    def _stop_holding(self) -> None:
        """The step is calling another, whose facts must come after those that it has so far."""
        held, self._held = self._held, None
        if held and not (self._status.unwound or self._status.is_over):
            self._queue_own(held)

    def _queue_own(self, encoded: list[Encoded]) -> None:
        batch = self._new_among(encoded)
        if batch.facts:
            self._execution.log.queue(batch)

    def _new_among(self, encoded: list[Encoded]) -> Batch:
        if self._claims is None:
            self._claims = Claims()
        return self._execution.own_facts.new_among(encoded, self._claims)

    def emit(self, delta: str, *, kind: Literal["token", "narration"] = "token") -> None:
        stop = self._execution.latch.stop
        if stop and stop.kind == "cancel" and self.nd_class != "effect":
            self._status.unwound = True
            raise Unwind
        if not self._status.is_over:
            Reporter.emit(self, delta, kind=kind)

    def propose_write(
        self,
        operation: str,
        arguments: object = None,
        *,
        kind: str = "effect",
        target: str | None = None,
        via: str | None = None,
    ) -> None:
        super().propose_write(operation, arguments, kind=kind, target=target, via=via or self._via)

    def kickback(
        self, to: str, reason: str, *, sender: str | None = None, limit: int | None = None
    ) -> None:
        execution = self._execution
        to = clean_name(to)
        if execution.limits.kickbacks is not None:
            limit = execution.limits.kickbacks
        self._kickbacks = self._kickbacks or Counter()
        self._kickbacks[to] += 1
        if self._kickbacks[to] <= execution.kickbacks.sent_by(self.step_id, to):
            return  # An earlier pass or attempt has recorded this one.
        count, accepted = self._send_back(
            execution.kickbacks, to, reason, sender or self.name, limit
        )
        if not accepted:
            detail = (
                f"Work has gone back to {to} {count - 1} times, which is its limit. "
                "Resume the run with a higher limit on kickbacks."
            )
            execution.latch.close(pause("limit", self.step_id, detail))
            self._status.unwound = True
            raise Unwind
