"""A frame is running code that may call steps, and a call is one such step call."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

from kortecx import facts, values
from kortecx.errors import InvalidInput, Unencodable, WorkflowError
from kortecx.runtime._define.current import Place, place, previous
from kortecx.runtime._define.step import Step
from kortecx.runtime._define.workflow import Workflow
from kortecx.runtime._drive.script import Script
from kortecx.runtime._drive.stop import Stop, Unwind
from kortecx.runtime._drive.threads import branch, current_task
from kortecx.runtime._engine.context import AttemptStatus, RunningContext
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._recorded.call_key import BUILTIN, CallKey
from kortecx.runtime._reuse.fingerprint import Attempt, Fingerprint
from kortecx.runtime._write.redaction import Stored

Performer: TypeAlias = "Callable[[Call], Script[Any]]"
"""Takes a call to its result, or raises `Deliver`. A run and a replay each have their own."""

_IMMUTABLE = frozenset((str, int, float, bool, bytes, type(None)))


class Deliver(Exception):
    """Carries an error for the workflow to handle. Any other is a fault, and stops the run."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Frame:
    """One attempt at a step, or the workflow's own code. Entering it makes it the active frame."""

    def __init__(
        self,
        execution: Execution,
        performer: Performer,
        caller: Call | None = None,
        *,
        attempt: int = 1,
        continuing: bool = False,
        failed_seq: int = 0,
    ) -> None:
        above = caller.frame if caller else None
        self.execution = execution
        self.performer = performer
        self.caller = caller
        """The call that this is an attempt at."""
        self.status: AttemptStatus = AttemptStatus(above.status if above else None, continuing)
        self.is_parent = False
        """It has called a step, so it is workflow code and no leaf."""
        self.retried: bool = attempt > 1 or (above is not None and above.retried)
        """An earlier attempt, at it or at a step around it, may have made its calls already."""
        self.failed_seq: int = max(failed_seq, above.failed_seq if above else 0)
        """A child's failure from before this belongs to an earlier attempt, and is not served."""
        self.agents: tuple[str, ...] = above.agents if above else ()
        self.via: str | None = above.via if above else None
        """The sub-agent that this code is inside."""
        if caller and caller.step.kind == "agent":
            self.agents += (caller.step.name,)
            self.via = caller.step.name
        elif not caller and execution.workflow.is_agent:
            self.agents = (execution.workflow.name,)
        self.context: RunningContext = RunningContext(
            execution,
            self.status,
            caller.key if caller else None,
            attempt=attempt,
            via=self.via,
            idempotency_key=caller.idempotency_key if caller else lambda: execution.family,
        )
        self.branch: object = None
        self.observation: Attempt | None = None
        self._lock = threading.Lock()
        self._counts: dict[str, int] = {}
        self._effects: dict[str, Call] = {}

    def __enter__(self) -> None:
        self.branch = branch()
        self._token = place.set(Place(self, self.caller.scope if self.caller else ""))

    def __exit__(self, cls: object, *_: object) -> None:
        if cls is not GeneratorExit:  # An abandoned coroutine is collected in some other context.
            place.reset(self._token)

    @property
    def workflow(self) -> Workflow[Any, Any]:
        return self.execution.workflow

    @property
    def on_trio(self) -> bool:
        return self.execution.registered.on_trio

    @property
    def agent(self) -> str | None:
        """The label that its calls get, unless they have one of their own."""
        return self.caller.agent if self.caller else next(iter(self.agents), None)

    def call(
        self, step: Step[Any, Any], scope: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Call:
        return Call(step, self, scope, args, kwargs)

    def find_workflow(self, name: str) -> Workflow[Any, Any]:
        return self.execution.services.app.find(name)

    def expect_branches(self) -> None:
        self.execution.latch.concurrent = True

    def ignored_arguments(self) -> list[object]:
        """Those of this step and of the steps that it is inside."""
        if self.caller is None:
            return []
        return [self.caller.ignored, *self.caller.frame.ignored_arguments()]

    def become_parent(self) -> None:
        """From now on this is workflow code, which is not counted and holds up no pause."""
        self.is_parent = True
        self.context._stop_holding()
        self.execution.latch.leave(self)
        if self.caller:
            self.execution.counts.executed.discard(self.caller.id)

    def number(self, call: Call) -> int:
        """How many identical calls this frame has made before `call`."""
        with self._lock:
            if call.step.is_effect:
                self._refuse_twin(call)
            count = self._counts.get(call.identity, 0)
            self._counts[call.identity] = count + 1
        return count

    def _refuse_twin(self, call: Call) -> None:
        twin = self._effects.get(call.identity)
        if twin and (
            not twin.returned or len({id(twin.branch), id(call.branch)} - {id(self.branch)}) > 1
        ):
            raise WorkflowError(
                f"The effect {call.step.name} was called with the same arguments in two tasks or "
                "threads, which a resume could not tell apart. Put each inside "
                "`with kortecx.scope(name):`, under a name of its own."
            )
        self._effects[call.identity] = call


class Call:
    """One call of a step. Its identity is fixed when it is made, before anything is awaited."""

    def __init__(
        self,
        step: Step[Any, Any],
        frame: Frame,
        scope: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self.step = step
        self.frame = frame
        self.scope = scope
        self.args = args
        self.kwargs = kwargs
        self.execution = execution = frame.execution
        self.arguments, self.ignored = step._split(args, kwargs)
        self.input = self._encode()
        self.pointer = self.input.pointer if self.input else None
        self.identity = facts.call_id(step.name, self.pointer, scope)
        self.agent: str | None = step.agent or frame.agent
        self.after = frame.context.previous_step_id
        self.branch = branch()
        self.returned = False
        self.fingerprint: Fingerprint | None = None
        self.result: facts.Blob | None = None
        """As it is stored, once the step has executed."""
        self.staged_key: str | None = None
        """The idempotency key with which an earlier pass staged this effect."""
        self.relatives_staged: int | None = None
        """How often its family had staged this effect when permission was decided."""
        self.relatives_committed = 0
        """How often its family has fired it. Each further firing needs a key of its own."""
        if self.branch is not frame.branch or step.is_async:
            execution.latch.concurrent = True
        if step.kind != BUILTIN and frame.caller and not frame.is_parent:
            self._nest(frame.caller.step)
        self.id: str = facts.step_id(self.identity, frame.context.step_id, frame.number(self))
        proposes_all = execution.source is not None and execution.registered.effects == "propose"
        self.key = CallKey(
            id=self.id,
            identity=self.identity,
            occurrence=execution.cursor.occurrence(self.id, self.identity),
            name=step.name,
            kind=step.kind,
            nd_class=step.nd_class,
            idempotent=step.idempotent,
            proposes=step.is_effect and (step.propose or proposes_all),
        )

    def _encode(self) -> facts.Blob | None:
        if not self.arguments:
            return None
        try:
            return values.encode(self.arguments, what="arguments", identity=True)
        except Unencodable as error:
            name = next(name for name, value in self.arguments.items() if not _encodes(value))
            raise Unencodable(
                f"{self.step.name} was called with something that cannot be stored: {error} "
                f'If it does not decide the result, leave it out with ignore=("{name}",).'
            ) from None

    def _nest(self, outer: Step[Any, Any]) -> None:
        if outer.is_effect:
            raise WorkflowError(
                f"The effect {outer.name} called the step {self.step.name}. An effect calls "
                "no steps: call that one first, and pass its result in."
            )
        self.frame.become_parent()

    @property
    def blobs(self) -> list[facts.Blob]:
        """What must be stored with a fact that points to its input."""
        return [self.input] if self.input else []

    @property
    def blocks_loop(self) -> bool:
        """It is a `def` step in async code, so no other task can run until it returns."""
        return not self.step.is_async and current_task() is not None

    def idempotency_key(self) -> str:
        family = self.execution.family
        parts = (family, self.identity, self.key.occurrence, self.relatives_committed)
        return self.staged_key or facts.derive_id("key", *parts)[:32]

    def note_failure(self) -> None:
        """Its error may quote its arguments, here and in whatever the workflow raises next."""
        stored = [Stored(blob.data) for blob in self.blobs]
        self.execution.failures.may_be_quoted(self.ignored, *stored)

    def changed_its_arguments(self) -> bool:
        if _IMMUTABLE.issuperset(map(type, self.arguments.values())):
            return False
        try:
            return values.encode(self.arguments, identity=True).pointer != self.pointer
        except InvalidInput:
            return True

    def wait(self, stop: Stop | None) -> Script[NoReturn]:
        """This call cannot go on in this pass. Let the other branches come to rest, then stop."""
        return self.execution.latch.wait(stop, blocking=self.blocks_loop)

    def script(self) -> Script[Any]:
        """Give the caller the step's result, or raise its failure."""
        execution = self.execution
        frame = self.frame
        try:
            execution.latch.check()
            if frame.status.is_over:
                raise Unwind
            try:
                result = yield from frame.performer(self)
            except Deliver as delivery:
                failure = delivery.error
            except Exception as fault:
                execution.latch.fail(fault)
            else:
                if self.step.kind != BUILTIN:
                    previous.set((frame.context, self.id))
                size = len(self.result.data) if self.result else 0
                execution.edges.remember(result, self.id, size)
                return result
        except BaseException:
            if execution.latch.stop:
                frame.status.unwound = True
                execution.stopping.unstick()
            raise
        finally:
            self.returned = True
        previous.set((frame.context, self.id))
        raise failure


def active_execution() -> Execution | None:
    """The pass that the calling code is part of."""
    here = place.get()
    return here.frame.execution if here and isinstance(here.frame, Frame) else None


def _encodes(value: object) -> bool:
    try:
        values.encode(value, identity=True)
    except Unencodable:
        return False
    return True
