"""A frame is running code that may call steps, and a call is one such step call."""

from __future__ import annotations

import functools
import math
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

from msgspec.structs import replace

from kortecx import facts, values
from kortecx.errors import InvalidInput, Unencodable, WorkflowError
from kortecx.fold import StepState
from kortecx.runtime._define.current import Place, place, previous
from kortecx.runtime._define.step import Step
from kortecx.runtime._define.workflow import Workflow
from kortecx.runtime._drive.branches import Branches, running
from kortecx.runtime._drive.loops import watch_loop
from kortecx.runtime._drive.schedulers import current_scheduler
from kortecx.runtime._drive.script import Script, Sleep
from kortecx.runtime._drive.stop import Stop, Unwind
from kortecx.runtime._drive.threads import current_task, is_cancellation
from kortecx.runtime._drive.unwinding import expect_task_to_raise
from kortecx.runtime._engine.calling_code import calling_code
from kortecx.runtime._engine.cancels import CancelInbox
from kortecx.runtime._engine.context import AttemptStatus, RunningContext
from kortecx.runtime._engine.early_jobs import EarlyJobs
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._engine.frame_cursor import FrameCursor
from kortecx.runtime._engine.jobs import Jobs
from kortecx.runtime._engine.loop_items import mark_of_items
from kortecx.runtime._engine.numbering import MixUp, Numbered
from kortecx.runtime._engine.placing import NOWHERE, Watch, placed_among
from kortecx.runtime._engine.rest import POLL_S, Steps, Vigil
from kortecx.runtime._engine.subjects import Subject
from kortecx.runtime._engine.whereabouts import Whereabouts, where_defined
from kortecx.runtime._recorded.call_key import BUILTIN, QUESTION, WAIT, CallKey
from kortecx.runtime._recorded.record import RunRecord
from kortecx.runtime._reuse.fingerprint import Attempt, Fingerprint
from kortecx.runtime._write.redaction import Stored
from kortecx.runtime._write.writer import Batch

Performer: TypeAlias = "Callable[[Call], Script[Any]]"
"""Takes a call to its result, or raises `Deliver`. A run and a replay each have their own."""

_UNWATCHED = (BUILTIN, "model")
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
        self.retried: bool = attempt > 1 or failed_seq > 0 or (above is not None and above.retried)
        """An earlier attempt, at it or at a step around it, may have made its calls already."""
        self.failed_seq: int = max(failed_seq, caller.outer_failed_seq if caller else 0)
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
        self.branches: Branches = Branches(above.branches if above else None)
        self.observation: Attempt | None = None
        self._cursor: FrameCursor | None = None
        self._refusal: WorkflowError | None = None

    def __enter__(self) -> None:
        task = current_task()
        self.branches.root.runner = task or threading.current_thread()
        if task:
            self.branches.loop_thread = threading.current_thread()
            self.branches.scheduler = current_scheduler()
            watch_loop(task)
        if self.caller:
            self.caller.inside = self
        self._place_token = place.set(Place(self, self.caller.scope if self.caller else ""))
        self._branch_token = running.set(self.branches.root)
        if self.caller and self.caller.cancels:
            self.caller.cancels.enter(self)

    def __exit__(self, cls: object, *_: object) -> None:
        if self.caller and self.caller.inside is self:
            self.caller.inside = None
            if self.caller.cancels:
                self.caller.cancels.leave()
        if cls is not GeneratorExit:  # An abandoned coroutine is collected in some other context.
            running.reset(self._branch_token)
            place.reset(self._place_token)

    @property
    def cursor(self) -> FrameCursor:
        if self._cursor is None:
            with self.branches.lock:
                outside = self.root._can_cancel if self.caller else None
                self._cursor = self._cursor or FrameCursor(
                    self.execution, self.branches, self.context.step_id, self.failed_seq, outside
                )
        return self._cursor

    def _can_cancel(self, within_s: float) -> bool:
        """Whether the workflow's code may yet cancel a parent that is stalled until it does."""
        self.execution.cursor.stalls += 1
        return self.can_move("none", within_s)

    @property
    def root(self) -> Frame:
        """The frame of the workflow's own code."""
        return self.caller.frame.root if self.caller else self

    def and_those_above(self) -> list[Frame]:
        return [self, *self.caller.frame.and_those_above()] if self.caller else [self]

    @property
    def is_concurrent(self) -> bool:
        """It has had branches, or it is inside code that has."""
        return self.branches.has_forked or bool(self.caller and self.caller.frame.is_concurrent)

    @property
    def is_workflow_code(self) -> bool:
        return self.is_parent or self.caller is None

    @property
    def is_over(self) -> bool:
        return self.status.is_over

    def can_move(self, steps: Steps, within_s: float) -> bool:
        """Whether this code, or any inside it, can go on by itself."""
        if self.cursor.order.is_stalled:
            return steps == "all"  # It does go on, but only after everything else.
        if steps != "owners" and self.cursor.order.can_move():
            return True
        return self.cursor.lookout.can_move(steps, within_s)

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

    @property
    def has_recorded_calls(self) -> bool:
        """It is a parent that an earlier pass left halfway."""
        return self.caller is not None and self.caller.id in self.execution.record.children

    @property
    def jobs(self) -> Jobs | EarlyJobs | None:
        if self.is_over:
            return None
        return self._recorded_jobs() or EarlyJobs(self.branches, self._recorded_jobs)

    def _recorded_jobs(self) -> Jobs | None:
        if self._cursor or self.caller is None or self.has_recorded_calls:
            return Jobs(self.execution, self.cursor, self.branches)
        return None

    def next_deadline_s(self) -> float:
        """When the first sleep or timeout of this code, or of a parent inside it, will pass."""
        deadlines = [timer.due_s for timer in self.branches.timers.due_by(math.inf)]
        for branch in self.branches.snapshot():
            deadlines.append(branch.waits_until_s)
            inside = getattr(branch.call, "inside", None)
            if inside and inside.is_parent:
                deadlines.append(inside.next_deadline_s())
        return min(deadlines, default=math.inf)

    def interrupt(self, error: BaseException | None = None) -> None:
        """Ctrl-C or the like is about to strike the workflow's code, and must decide nothing."""
        execution = self.execution
        if execution.latch.stop is None:
            in_s = execution.waits.seconds_to_next_deadline()
            deadline_s = min(self.root.next_deadline_s(), time.monotonic() + in_s)
            execution.stopping.lost_deadline_s = deadline_s
        execution.stopping.is_unwinding = True
        execution.stopping.interrupted_by = error or execution.stopping.interrupted_by
        execution.latch.close(Stop("interrupt"))

    def note_unrecorded(self, refusal: WorkflowError) -> None:
        if self.is_over or self.execution.log.sealed:
            return
        # A leaf is recorded whole, whatever its threads do. Only if it turns out to be a parent
        # will its code run again.
        self._refusal = refusal
        if self.is_workflow_code:
            # Raised in the thread alone, this would be printed, and the run would go on.
            self.execution.latch.close(Stop("fault", error=refusal))
            raise refusal

    def ignored_arguments(self) -> list[object]:
        """Those of this step and of the steps that it is inside."""
        if self.caller is None:
            return []
        return [self.caller.ignored, *self.caller.frame.ignored_arguments()]

    def become_parent(self) -> None:
        """From now on this is workflow code, which is not counted and holds up no pause."""
        self.is_parent = True
        if self._refusal:
            self.execution.latch.fail(self._refusal)
        self.context._stop_holding()
        self.execution.latch.leave(self)
        if self.caller:
            self.execution.counts.executed.discard(self.caller.id)
            self.execution.waits.end_decision(self.caller.id)  # It may have waits of its own.


class Call:
    """One call of a step. Its identity is fixed when it is made, before anything is awaited."""

    key: CallKey
    defined: str | None
    """For `Proposed.defined`."""
    marks: str | None = None
    """For `Proposed.branch`."""
    subject: Subject | None = None
    calling_code: str | None = None
    about: str | None = None
    """For `ApprovalRequested.about`."""
    # What it gains on its way. Most calls need few of these.
    inside: Frame | None = None
    """The attempt whose code is running."""
    cancels: CancelInbox | None = None
    waiting = False
    """It is held up by kortecx, and cannot go on until some other branch has."""
    slot: int | None = None
    """Its slot under the step's throttle, while it holds one."""
    doubt: Stop | None = None
    """The pause that it calls for, as an effect that may or may not have happened."""
    has_facts = False
    """This pass has recorded something about it."""
    awaits_cancel = False
    """The record says that its caller gives up on it, and it waits for that."""
    served_changes: tuple[StepState, Any, RunRecord] | None = None
    """What the step that is served for it changed, until that has been done again."""
    fingerprint: Fingerprint | None = None
    result: facts.Blob | None = None
    """As it is stored, once the step has executed."""
    staged_key: str | None = None
    """The idempotency key with which an earlier pass staged this effect."""
    relatives_staged: int | None = None
    """How often its family had staged this effect when permission was decided."""
    relatives_committed = 0
    """How often its family has fired it. Each further firing needs a key of its own."""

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
        self.outer_failed_seq = frame.failed_seq
        """The latest failure of the code around it, as its own attempts see that."""
        self.scope = scope
        self.args = args
        self.kwargs = kwargs
        self.execution = execution = frame.execution
        self.arguments, self.ignored = step._split(args, kwargs)
        self.input = self._encode()
        self.pointer = self.input.pointer if self.input else None
        self.placed = placed_among(self.ignored.values())
        known_by = self.placed.known_by
        identifying = self.pointer if known_by is None else values.encode(known_by).pointer
        self.identity = facts.call_id(step.name, identifying, scope)
        self.watch: Watch | None = self.placed.watch
        self.agent: str | None = step.agent or frame.agent
        self.after = frame.context.previous_step_id
        self.branch = frame.branches.current()
        """The one that made the call. Another may await it."""
        if step.kind != BUILTIN and frame.caller and not frame.is_parent:
            self._nest(frame.caller.step)
        self.cursor = frame.cursor
        self._whereabouts = self._locate()
        numbering = self.cursor.numbering
        # A call that has a place needs no branch to tell it from its like.
        by_branch = execution.registered.rules >= 2 and not self.placed.place
        number = numbering.certain if by_branch else numbering.by_order
        numbered = number(self._whereabouts)
        self.is_in_doubt = numbered is None
        """It is not yet known which recorded step it is, if any. Until then it has no `key`."""
        if numbered:
            self._become(numbered)

    def _locate(self) -> Whereabouts:
        branch = self.branch
        if branch.path and (task := current_task()):
            watch_loop(task)  # The workflow may have started this loop itself.
        identity = self.identity
        if self.placed.place:
            identity = facts.derive_id("placed", identity, self.placed.place)
        elif self.step.kind not in (BUILTIN, WAIT, QUESTION) and self.placed is NOWHERE:
            self.subject = self.execution.subjects.of(self.step, self.ignored)
            if self.subject:
                self.calling_code = calling_code(self.execution.workflow.fn)
        elif self.step.kind == QUESTION:
            self.about = mark_of_items(self.execution.workflow.fn)
        self.defined, owns = where_defined(self.step, self.execution.workflow.name, self.after)
        in_branch, since_origin = branch.count_call((identity, self.defined))
        return Whereabouts(
            identity=identity,
            path=branch.path,
            origin=branch.origin,
            nth_in_branch=in_branch,
            nth_since_origin=since_origin,
            id_for=functools.partial(facts.step_id, identity, self.frame.context.step_id),
            owns=owns,
            subject=self.subject,
            is_raced=bool(branch.path) and current_task() is None,
        )

    def _become(self, numbered: Numbered) -> None:
        step = self.step
        registered = self.execution.registered
        is_rerun = registered.source_run is not None and self.execution.is_live
        proposes_all = is_rerun and registered.effects == "propose"
        self.is_in_doubt = False
        self.id = numbered.id
        self.marks = numbered.marks
        self.key = CallKey(
            id=numbered.id,
            identity=self.identity,
            occurrence=self.execution.cursor.occurrence(numbered.id, self.identity),
            name=step.name,
            kind=step.kind,
            nd_class=step.nd_class,
            idempotent=step.idempotent,
            proposes=step.is_effect and (step.propose or proposes_all),
        )

    @functools.cached_property
    def id(self) -> str:
        """The step's id. Asking for it while that is in doubt settles the doubt at once."""
        self.end_doubt(has_waited=False)
        return self.key.id

    def rivals(self) -> list[StepState]:
        """Recorded steps that are identical to it, but were made by another branch."""
        return self.cursor.numbering.rivals(self._whereabouts)

    def mix_up(self) -> MixUp | None:
        return self.cursor.numbering.mix_up(self._whereabouts)

    def end_doubt(self, *, has_waited: bool) -> None:
        """A rival that nobody came for is this call after all, moved by an edit or a queue."""
        rivals = self.rivals()
        # Only its arguments say what it does, so it is the same call whoever makes it.
        is_plain = len(rivals) == 1 and bool(self.arguments) and not self.ignored
        take = has_waited or is_plain or not self.cursor.may_be_claimed(rivals, self.branch)
        self._become(self.cursor.numbering.settle(self._whereabouts, take_rival=take))

    def recorded(self) -> StepState | None:
        """Its step in the record. Under a retried parent, that includes this pass's facts."""
        execution = self.execution
        if self.frame.retried and execution.is_live:
            return execution.log.state().steps.find(self.id)
        return execution.record.find(self.id)

    def note_asked(self) -> None:
        """The code has come to this step."""
        step_id = self.id
        self.execution.cursor.ask(step_id)
        self.cursor.order.note_call(step_id)
        if self.subject and (recorded := self.execution.record.find(step_id)):
            self.execution.replacements.note(recorded, self.subject, self.calling_code)
        if self.frame.failed_seq:
            for frame in self.frame.and_those_above():
                frame.cursor.unclaimed.pop(step_id, None)

    def claim_inside(self) -> None:
        """Its code will run no further, so nothing that it called before is still to be called."""
        if self.is_in_doubt:
            return
        self.execution.cursor.ask_inside(self.id)
        if self.frame.failed_seq:
            for step_id in self.execution.cursor.binding_inside(self.id):
                for frame in self.frame.and_those_above():
                    frame.cursor.unclaimed.pop(step_id, None)

    def queue(self, batch: Batch, *, flush: bool = False) -> None:
        """Give facts about this call their place, in the record and in its frame's order."""
        log = self.execution.log
        self.has_facts = True
        if not self.frame.branches.has_forked:
            log.queue(batch, flush=flush)
            return
        order = self.cursor.order
        with order.lock:
            first = batch.facts[0]
            if isinstance(first, facts.Proposed):
                before = order.first_unseen(besides=self.id)
                is_early = order.next_recorded() is not None
                batch.facts[0] = replace(first, before=before, is_early=is_early)
            log.queue(batch, flush=flush)
            if _is_outcome(batch.facts[-1]) and not self.blocks_loop:
                order.expect(self.id)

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

    def can_move(self, steps: Steps, within_s: float) -> bool:
        """Whether it goes on by itself, counting only these kinds of executing `steps`."""
        if self.waiting:
            return self.is_in_doubt and steps != "owners"
        inside = self.inside
        if inside is None:
            return True
        if inside.is_parent:
            return inside.can_move(steps, within_s)
        if inside.branches.is_shut_out():
            return False
        return steps == "all" or (steps != "none" and self.execution.record.find(self.id) is None)

    def wait_until(
        self, done: Callable[[], bool], frame: Frame, steps: Steps = "all"
    ) -> Script[bool]:
        """Wait for other branches to make `done()` true. False if `frame` comes to rest first."""
        latch = self.execution.latch
        within_s = 0 if steps == "none" else self.execution.record.longest_pass_s + 1
        looks_needed = max(f.cursor.lookout.looks_needed() for f in self.frame.and_those_above())
        vigil = Vigil(looks_needed, within_s)
        self.waiting = True
        try:
            while not done():
                if latch.stop:
                    raise Unwind
                if vigil.is_over(can_move=frame.can_move(steps, within_s), is_executing=latch.busy):
                    return done()
                yield Sleep(POLL_S)
        finally:
            self.waiting = False
        return True

    def wait(self, stop: Stop | None, *, unless_given_up: bool = False) -> Script[NoReturn]:
        """This call cannot go on in this pass. Let the other branches come to rest, then stop.

        With `unless_given_up`, the run goes on if meanwhile its own code cancels the call.
        """
        stopping = self.execution.stopping

        def is_given_up(error: BaseException) -> bool:
            return unless_given_up and is_cancellation(error) and not stopping.is_under_way

        self.waiting = True
        root = self.frame.root
        is_alone = not self.frame.is_concurrent
        return self.execution.latch.wait(
            stop,
            blocking=is_alone or self.blocks_loop,
            is_blocked=lambda frame: isinstance(frame, Frame) and frame.branches.is_shut_out(),
            is_moving=lambda: root.can_move("none", 0),
            is_called_off_by=is_given_up,
        )

    def _runs_users_code(self) -> bool:
        """An integration's own step says what it watches. What changes during it is not its own."""
        return self.watch is None and not self.placed.place and self.step.kind not in _UNWATCHED

    def script(self) -> Script[Any]:
        """Give the caller the step's result, or raise its failure."""
        execution = self.execution
        frame = self.frame
        if frame.caller and frame.caller.watch and self._runs_users_code():
            self.watch = frame.caller.watch.child()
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
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt | SystemExit):
                frame.interrupt(error)
            if execution.latch.stop:
                frame.status.unwound = execution.stopping.is_unwinding = True
                expect_task_to_raise()
                if execution.workflow.is_async or frame.is_concurrent:
                    execution.stopping.unstick()
            raise
        finally:
            if self.watch:
                self.watch.close()
        previous.set((frame.context, self.id))
        raise failure


def active_execution() -> Execution | None:
    """The pass that the calling code is part of."""
    here = place.get()
    return here.frame.execution if here and isinstance(here.frame, Frame) else None


def _is_outcome(fact: facts.Fact) -> bool:
    if isinstance(fact, facts.Failed):
        return not (fact.will_retry or fact.in_doubt)
    return isinstance(fact, facts.Committed | facts.Reused)


def _encodes(value: object) -> bool:
    try:
        values.encode(value, identity=True)
    except Unencodable:
        return False
    return True
