"""The place in the order of what befalls a thread pool's jobs, and of the code's looks at them."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from kortecx.runtime._drive.branches import Branch, Branches
from kortecx.runtime._drive.script import drive
from kortecx.runtime._drive.stop import Unwind
from kortecx.runtime._drive.thread_settling import let_threads_settle, note_given
from kortecx.runtime._drive.threads import current_task
from kortecx.runtime._engine import divergence
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._engine.frame_cursor import FrameCursor
from kortecx.runtime._engine.order import Stuck
from kortecx.runtime._engine.rest import POLL_S, Steps, Vigil, mark

T = TypeVar("T")


class _Held:
    """Shows the lookout that a thread is blocked by kortecx, as a step call would."""

    waiting = True

    def can_move(self, steps: Steps, within_s: float) -> bool:
        return not self.waiting

    def claim_inside(self) -> None:
        pass


class Jobs:
    """Those of one frame."""

    def __init__(self, execution: Execution, cursor: FrameCursor, branches: Branches) -> None:
        self._execution = execution
        self._cursor = cursor
        self._order = cursor.order
        self._branches = branches
        self._latch = execution.latch

    def has_calls_of(self, job: Branch) -> bool:
        return self._cursor.has_calls_of(job)

    def was_called_off(self, job: Branch) -> bool:
        return self._cursor.has_record and self._order.expects(called_off(job))

    def note_called_off(self, job: Branch) -> None:
        name = called_off(job)
        self._cursor.timekeeper.note(name)
        self._order.wake(name)

    def wait_to_be_called_off(self, job: Branch) -> None:
        """It also returns if the code has come to rest without doing so."""
        name = called_off(job)
        try:
            with job.on_this_thread(), _held(job) as call, self._unless_stopped():
                turn = self._order.wait_for_turn(
                    name,
                    call,
                    in_thread=True,
                    awaits_cancel=True,
                    unless=lambda: not self._order.expects(name),
                )
                drive(turn)
        finally:
            self._order.forget(name)

    def times_out(
        self,
        name: str,
        is_done_within: Callable[[float], bool],
        seconds: float,
        *,
        in_parts: bool = False,
    ) -> bool:
        """Wait as the record says, or else by the clock."""
        name = mark(name)
        branch = self._branches.current()
        in_thread = current_task() is None
        can_hold = self._cursor.has_record and in_thread
        if can_hold and self._order.expects(name):
            return self._times_out_in_turn(name, branch, lambda: in_parts and is_done_within(0))
        with branch.waiting_for(seconds):
            if is_done_within(seconds):
                return False
            if can_hold and self._is_done_first(branch, is_done_within):
                return False
        if in_thread:
            return self._times_out_in_turn(name, branch, lambda: is_done_within(0))
        self._cursor.timekeeper.note(name)
        return True

    def wake(self, name: str) -> None:
        self._order.wake(mark(name))

    def comes_first(self, name: str, other: str, is_ready: Callable[[], bool]) -> bool:
        order = self._order
        if not (self._cursor.has_record and order.next_recorded()):
            return True
        branch = self._branches.current()
        recorded = next(filter(order.expects, (mark(name), mark(other))), None)
        if recorded is None:
            self._let_the_record_go_first(branch)
            return True
        # The turn is given up at once, but the event stays next until it has been noted.
        try:
            with _held(branch) as call, self._unless_stopped():
                drive(order.wait_for_turn(recorded, call, in_thread=True))
        finally:
            order.leave(recorded)
        if recorded == mark(other):
            return False
        self._wait_until(is_ready, branch)
        return True

    def note(self, name: str) -> None:
        if not self._latch.stop:
            self._cursor.timekeeper.note(mark(name))

    def _let_the_record_go_first(self, branch: Branch) -> None:
        """If the code comes to rest short of that, it has left its record, and none waits again."""
        cursor = self._cursor
        if cursor.keeps_threads_back:
            is_caught_up = self._wait_until(lambda: not self._order.next_recorded(), branch)
            cursor.keeps_threads_back = is_caught_up

    def _wait_until(self, is_done: Callable[[], bool], branch: Branch) -> bool:
        """False if the run stops first, or the rest of the code comes to rest."""
        lookout = self._cursor.lookout
        vigil = Vigil(lookout.looks_needed(), self._execution.record.longest_pass_s)
        with branch.waking_when(is_done), _held(branch):
            while not is_done():
                can_move = lookout.can_move("all", 0)
                is_over = vigil.is_over(can_move=can_move, is_executing=self._latch.busy)
                if is_over or self._latch.stop:
                    return False
                time.sleep(POLL_S)
        return True

    def look(self, see: Callable[[], T]) -> T:
        """`see` finds out which jobs are done, and must find the same on a resume."""
        return self._in_its_place(self._branches.current(), see, needs_a_place=False)

    def note_ending(self, job: Branch) -> None:
        """Its end changes what others find, so it keeps its place as a look does."""

        def end() -> None:
            job.is_ending = True

        self._in_its_place(job, end, needs_a_place=self._lacks_a_place(job))

    def _lacks_a_place(self, job: Branch) -> bool:
        """A job that has called no step has none. It needs one if it races others that do."""
        if job.calls_made:
            return False
        if self._cursor.has_record and self._order.next_recorded():
            return self._order.expects(_next_look(job))
        return job.is_awaited or job.code in self._branches.calling_code

    def _in_its_place(self, branch: Branch, act: Callable[[], T], *, needs_a_place: bool) -> T:
        # A task is never overtaken, and a job that the stop ends goes further on a resume.
        if not branch.is_this_thread() or self._latch.stop:
            return act()
        overtakings = self._cursor.overtakings
        with overtakings.lock:
            if not (needs_a_place or overtakings.is_overtaken(branch)):
                branch.looks += 1
                return act()
        with self._turn(_next_look(branch), branch):
            branch.looks += 1
            return act()

    def _times_out_in_turn(self, name: str, branch: Branch, is_done: Callable[[], bool]) -> bool:
        with self._turn(name, branch, unless=is_done) as has_turn:
            if not has_turn and not is_done():  # The run has stopped.
                raise Unwind
            return has_turn

    @contextlib.contextmanager
    def _turn(
        self, name: str, branch: Branch, unless: Callable[[], bool] = lambda: False
    ) -> Iterator[bool]:
        """Take the place that the record has for `name`, or else the next one, and record that.

        It gives False, and takes none, if the run stops or `unless()` becomes true.
        """
        order = self._order
        with order.lock:
            was_expected = order.expects(name)
            is_recorded = order.has_its_place(name)
            order.expect(name, is_stored=False)
        has_turn = False
        try:
            with branch.waking_when(unless), _held(branch) as call:
                with self._unless_stopped():
                    drive(order.wait_for_turn(name, call, in_thread=True, unless=unless))
                    if not unless():
                        drive(let_threads_settle(branch, name, in_thread=True))
                    has_turn = not unless()
                if has_turn:
                    note_given(branch, name, in_thread=True)
                    if not is_recorded:
                        self._cursor.timekeeper.record(name)
                yield has_turn
        finally:
            if was_expected and not has_turn:  # A wait in parts comes back for it.
                order.leave(name)
            else:
                order.forget(name)

    @contextlib.contextmanager
    def _unless_stopped(self) -> Iterator[None]:
        """A wait for a turn ends early if the run stops, or if it has to."""
        try:
            yield
        except Stuck as stuck:
            divergence.stop_out_of_order(self._execution, stuck.event)
        except Unwind:
            pass

    def _is_done_first(self, branch: Branch, is_done_within: Callable[[float], bool]) -> bool:
        """A timeout that is in no record waits while the code is on its way through that.

        In a replay that is to the end, since the last job may still be at work on its outcome.
        """
        execution = self._execution
        lookout = self._cursor.lookout
        vigil = Vigil(lookout.looks_needed(), execution.record.longest_pass_s)
        while (self._order.next_recorded() or not execution.is_live) and not self._latch.stop:
            if is_done_within(POLL_S):
                return True
            with _held(branch):
                if vigil.is_over(can_move=lookout.can_move("none", 0)):
                    break
        return False


def _next_look(branch: Branch) -> str:
    return mark(branch.path, "look", branch.looks)


def called_off(job: Branch) -> str:
    return mark(job.path, "called off")


@contextlib.contextmanager
def _held(branch: Branch) -> Iterator[_Held]:
    outer = branch.call
    branch.call = held = _Held()
    try:
        yield held
    finally:
        branch.call = outer
