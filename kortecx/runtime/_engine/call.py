"""One call of a step. Its identity is fixed here, before anything is awaited."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

from kortecx import facts, values
from kortecx.errors import InvalidInput, Unencodable, WorkflowError
from kortecx.runtime._define.current import Frame, previous
from kortecx.runtime._drive.script import Script
from kortecx.runtime._drive.stop import Stop, Unwind
from kortecx.runtime._drive.threads import branch, current_task
from kortecx.runtime._recorded.record import BUILTIN
from kortecx.runtime._write.redaction import Stored

if TYPE_CHECKING:
    from kortecx.runtime._define.step import Step

_IMMUTABLE = frozenset((str, int, float, bool, bytes, type(None)))


class Deliver(Exception):
    """Carries an error for the workflow to handle. Any other is a fault, and stops the run."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Call:
    def __init__(
        self,
        step: Step[Any, Any],
        frame: Frame,
        scope: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self.step, self.frame, self.scope, self.args, self.kwargs = step, frame, scope, args, kwargs
        self.execution = execution = frame._execution
        self.arguments, self.ignored = step._split(args, kwargs)
        self.input = self._encode()
        self.pointer = self.input.pointer if self.input else None
        self.identity = facts.call_id(step.name, self.pointer, scope)
        self.agent = step.agent or frame._agent
        self.after = frame.previous_step_id
        self.occurrence = self.redo_count = 0
        self.blob: facts.Blob | None = None
        """The result as it is stored, once the step has executed."""
        self.staged_key: str | None = None
        self.staged_elsewhere: int | None = None
        """How often its family had staged this effect when permission was decided."""
        self._branch, self._returned = branch(), False
        if self._branch is not frame._branch or step.is_async:
            execution.latch.concurrent = True
        if step.kind != BUILTIN:
            self._nest()
        with execution.lock:
            if step.is_effect:
                self._refuse_twin()
            count = frame._counts.get(self.identity, 0)
            frame._counts[self.identity] = count + 1
        self.id = facts.step_id(self.identity, frame.step_id, count)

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

    def _nest(self) -> None:
        frame = self.frame
        if frame._call and not frame._is_parent:
            if frame._call.step.is_effect:
                raise WorkflowError(
                    f"The effect {frame.name} called the step {self.step.name}. An effect calls "
                    "no steps: call that one first, and pass its result in."
                )
            frame._is_parent = True
            self.execution.executed.discard(frame._call.id)
            self.execution.latch.leave(frame)

    def _refuse_twin(self) -> None:
        twin, own = self.frame._effects.get(self.identity), self.frame._branch
        if twin and (
            not twin._returned or len({id(twin._branch), id(self._branch)} - {id(own)}) > 1
        ):
            raise WorkflowError(
                f"The effect {self.step.name} was called with the same arguments in two tasks or "
                "threads, which a resume could not tell apart. Put each inside "
                "`with kortecx.scope(name):`, under a name of its own."
            )
        self.frame._effects[self.identity] = self

    @property
    def key(self) -> str:
        parts = (self.execution.family, self.identity, self.occurrence, self.redo_count)
        return self.staged_key or facts.derive_id("key", *parts)[:32]

    @property
    def blocks_loop(self) -> bool:
        return not self.step.is_async and current_task() is not None

    def note_failure(self) -> None:
        """Its error may quote its arguments, here and in whatever the workflow raises next."""
        self.execution.quotable += self.ignored
        self.execution.quotable += [Stored(self.input.data)] if self.input else []

    def changed_its_arguments(self) -> bool:
        if _IMMUTABLE.issuperset(map(type, self.arguments.values())):
            return False
        try:
            return values.encode(self.arguments, identity=True).pointer != self.pointer
        except InvalidInput:
            return True

    def wait(self, stop: Stop | None) -> Script[NoReturn]:
        return self.execution.latch.wait(stop, blocking=self.blocks_loop)

    def script(self) -> Script[Any]:
        execution, frame = self.execution, self.frame
        try:
            execution.latch.check()
            if frame._abandoned:
                raise Unwind
            try:
                result = yield from execution.perform(self)
            except Deliver as delivery:
                failure = delivery.error
            except Exception as fault:
                execution.latch.fail(fault)
            else:
                if self.step.kind != BUILTIN:
                    previous.set((frame, self.id))
                execution.edges.remember(result, self.id, len(self.blob.data) if self.blob else 0)
                return result
        except BaseException:
            # Code that swallows this has not seen the step's outcome, so its own cannot count.
            if execution.latch.stop:
                frame._tainted = True
                execution.unstick()
            raise
        finally:
            self._returned = True
        previous.set((frame, self.id))
        raise failure


def _encodes(value: object) -> bool:
    try:
        values.encode(value, identity=True)
    except Unencodable:
        return False
    return True
