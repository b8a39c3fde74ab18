"""The jobs of a step that has so far called no other.

If it never does, it is recorded whole and they do not matter. But one of them may be about to
call a step, and from then on a resume needs all that befell them. So that is kept until then.
"""

from collections.abc import Callable
from typing import TypeVar

from kortecx.runtime._drive.branches import Branch, Branches
from kortecx.runtime._drive.thread_settling import note_given
from kortecx.runtime._engine.jobs import Jobs, called_off
from kortecx.runtime._engine.rest import mark

T = TypeVar("T")

_KEPT_MAX = 1000
"""A step whose threads have been through this many items is taken to be busy with its own work."""


class EarlyJobs:
    """`recorded` gives the frame's `Jobs` once it has called a step."""

    def __init__(self, branches: Branches, recorded: Callable[[], Jobs | None]) -> None:
        self._branches = branches
        self._recorded = recorded

    def has_calls_of(self, job: Branch) -> bool:
        return False

    def was_called_off(self, job: Branch) -> bool:
        return False

    def wait_to_be_called_off(self, job: Branch) -> None:
        pass

    def note_called_off(self, job: Branch) -> None:
        if jobs := self._keep_unless_recorded(called_off(job)):
            jobs.note_called_off(job)

    def times_out(
        self,
        name: str,
        is_done_within: Callable[[float], bool],
        seconds: float,
        *,
        in_parts: bool = False,
    ) -> bool:
        branch = self._branches.current()
        with branch.waiting_for(seconds):
            if is_done_within(seconds):
                return False
        with self._branches.lock:
            jobs = self._keep_unless_recorded(mark(name))
            if jobs is None:
                note_given(branch, mark(name), in_thread=True)
                return True
        return jobs.times_out(name, is_done_within, 0, in_parts=in_parts)

    def look(self, see: Callable[[], T]) -> T:
        branch = self._branches.current()
        if branch.is_this_thread():
            branch.looks += 1
        return see()

    def note_ending(self, job: Branch) -> None:
        job.is_ending = True

    def comes_first(self, name: str, other: str, is_ready: Callable[[], bool]) -> bool:
        return True

    def note(self, name: str) -> None:
        if len(self._branches.unrecorded) > _KEPT_MAX and self._recorded() is None:
            return
        if jobs := self._keep_unless_recorded(mark(name)):
            jobs.note(name)

    def wake(self, name: str) -> None:
        pass

    def _keep_unless_recorded(self, name: str) -> Jobs | None:
        with self._branches.lock:  # The first step call holds it, and records what was kept.
            jobs = self._recorded()
            if jobs is None:
                self._branches.unrecorded.append(name)
            return jobs
