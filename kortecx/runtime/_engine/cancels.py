"""What becomes of a `Task.cancel` that meets a step call.

Where it lands decides what the step's code does next: what a `finally` has to undo, or which
partial result it returns. So for a parent it takes a place in the order, as a timer does. And if a
step caught it and went on to an outcome, the call that is served that outcome catches it too.
"""

import contextvars
import functools
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from kortecx.runtime._drive.branches import Branches, running
from kortecx.runtime._drive.due_timers import due_timers
from kortecx.runtime._drive.script import Command, Script
from kortecx.runtime._drive.threads import is_cancellation
from kortecx.runtime._drive.timers import Timer
from kortecx.runtime._engine.context import AttemptStatus
from kortecx.runtime._engine.execution import Stopping

T = TypeVar("T")


class _Code(Protocol):
    """An attempt at a step."""

    branches: Branches
    status: AttemptStatus


class CancelInbox:
    """That of one call, for as long as an asyncio task is inside it."""

    def __init__(self, task: Any, caller: Branches, stopping: Stopping) -> None:
        self.received = 0
        """How many have reached the step's code from the code around it."""
        self.expects_code = False
        """The step's code is about to be entered again, and may have cleaning up to do."""
        self._task = task
        self._caller = caller
        self._stopping = stopping
        self._code: _Code | None = None
        self._is_outlived = False
        self._early: list[object] = []
        """The messages of those that came while the code was expected."""
        self._held: list[Timer] = []
        if not isinstance(task.cancel, _Switchboard):
            task.cancel = _Switchboard(task.cancel)
        self._board: _Switchboard = task.cancel
        self._board.inboxes.append(self)

    def takes(self, canceller: Branches | None, msg: object) -> bool:
        """Whether it keeps this cancellation back, to pass it on later."""
        code = self._code
        if self._stopping.is_under_way:
            # What the step makes of this one is no outcome: undisturbed, it would have gone on.
            if code:
                code.status.unwound = True
            return False
        if not self._caller.is_within(canceller) or _is_of_a_cancel_scope(msg):
            return False
        if code is None:
            if self.expects_code:
                self._early.append(msg)
            return self.expects_code
        self.received += 1
        timer = Timer.for_cancel(self.received, sent_by(code.branches, self._task, msg))
        if code.branches.timers.keeper is None and not code.branches.has_forked:
            code.branches.timers.note_unkept(timer)
            return False
        self._held.append(timer)
        due_timers(code.branches.scheduler, code.branches).add_at_once(timer)
        return True

    def enter(self, code: _Code) -> None:
        self._code = code
        self._pass_on_early_ones()

    def leave(self) -> None:
        """One that is still held has come too late for the code, and meets the call instead."""
        self._code = None
        held, self._held = self._held, []
        for timer in held:
            if timer.is_pending:
                timer.has_fired = True
                timer.callback()

    def serve(self, *, cut_short: bool) -> None:
        """The call gets a recorded outcome, and no code of its own runs."""
        if cut_short:
            self._is_outlived = True
            # As a call among others it waits for its turn, which comes after the cancellation.
            self._caller.timers.has_branches = True
        self._pass_on_early_ones()

    def close(self) -> None:
        self._board.inboxes.remove(self)
        if not self._board.inboxes and self._task.cancel is self._board:
            del self._task.cancel
        self._pass_on_early_ones()

    def outliving(self, script: Script[T]) -> Script[T]:
        """Play `script`, and once a step that was cut short is served, catch what it caught.

        They are not just kept back, because asyncio's timeouts go by a task's count of them.
        """
        resume: Callable[[Any], Command] = script.send
        outcome: Any = None
        while True:
            try:
                command = resume(outcome)
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
            try:
                outcome, resume = (yield from self._until_done(command)), script.send
            except BaseException as error:
                outcome, resume = error, script.throw

    def _until_done(self, command: Command) -> Script[Any]:
        while True:
            try:
                return (yield command)
            except BaseException as error:
                is_outlived = self._is_outlived and is_cancellation(error)
                if self._stopping.is_under_way or not is_outlived:
                    raise

    def _pass_on_early_ones(self) -> None:
        self.expects_code = False
        while self._early:
            sent_by(self._caller, self._task, self._early.pop(0))()


def sent_by(sender: Branches, task: Any, msg: object = None) -> Callable[[], object]:
    """Cancels `task`. Only the calls that `sender` has made, at any depth, may keep that back."""
    context = contextvars.Context()
    context.run(running.set, sender.root)
    return functools.partial(context.run, task.cancel, msg)


class _Switchboard:
    """Stands in for the `cancel` of a task that is inside step calls. asyncio has no hook."""

    def __init__(self, cancel: Callable[[object], bool]) -> None:
        self.inboxes: list[CancelInbox] = []
        """Outermost first."""
        self._cancel = cancel

    def __call__(self, msg: object = None) -> bool:
        branch = running.get()
        canceller = branch.group if branch else None
        return any(inbox.takes(canceller, msg) for inbox in self.inboxes) or self._cancel(msg)


def _is_of_a_cancel_scope(msg: object) -> bool:
    """anyio cancels again at every turn of the loop, so no step gets past it with an outcome."""
    return isinstance(msg, str) and "cancel scope" in msg
