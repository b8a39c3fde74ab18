"""Threads of workflow code that take an item or room from a `queue.Queue`, or from a semaphore.

Which of them gets one is down to chance, and so is whether one comes in time. So each item that a
thread takes is recorded in the order, and so is each time that it finds none.
"""

import contextlib
import contextvars
import functools
import queue
from collections.abc import Callable, Iterator
from typing import Any

from kortecx.runtime._define.call_sites import is_called_by_the_project
from kortecx.runtime._define.current import JobRecord, Place
from kortecx.runtime._drive.branches import Branch

_on_take: contextvars.ContextVar[Callable[[], None] | None] = contextvars.ContextVar(
    "kortecx_on_take", default=None
)
# A loop that polls without waiting would add facts without end, so only so many in a row are added.
_POLLS_MAX = 20
_REFUSALS_MAX = 10_000
"""Each time that a queue is full, the code may be dropping another item."""
_size = queue.Queue.qsize
_is_full = queue.Queue.full


class _Taker:
    """One thread, as it turns to a queue or a semaphore."""

    def __init__(self, record: JobRecord, branch: Branch, misses_max: int) -> None:
        self._record = record
        self._misses_max = misses_max
        self._branch = branch
        self._item = f"{branch.path} item {branch.takes}"
        self._no_item = f"{branch.path} no item {branch.takes}"

    @classmethod
    def at(cls, here: Place, misses_max: int = _POLLS_MAX) -> "_Taker | None":
        branches = here.frame.branches
        if not (branches.has_forked and is_called_by_the_project(here.frame.workflow.fn)):
            return None
        branch = branches.current()
        record = here.frame.jobs
        return cls(record, branch, misses_max) if record and branch.is_this_thread() else None

    def may_find_an_item(self, is_there: Callable[[], bool]) -> bool:
        """On a resume, this waits for the thread's turn."""
        return self._record.comes_first(self._item, self._no_item, is_there)

    @contextlib.contextmanager
    def taking(
        self, is_there: Callable[[], bool], failure: type[Exception], block: bool, timeout: Any
    ) -> Iterator[None]:
        """Around a queue's `get` or `put`, which raises `failure` if it gives up."""
        token = _on_take.set(self.note_item)
        try:
            may_give_up = not block or timeout is not None
            if not self.may_find_an_item(is_there) and may_give_up:
                raise failure
            yield
        except failure:
            self.note_no_item(has_waited=bool(block and timeout))
            raise
        finally:
            _on_take.reset(token)

    def note_item(self) -> None:
        self._note(self._item, misses=0)

    def note_no_item(self, *, has_waited: bool) -> None:
        misses = 0 if has_waited else self._branch.misses + 1
        if misses <= self._misses_max:
            self._note(self._no_item, misses=misses)

    def _note(self, name: str, *, misses: int) -> None:
        self._branch.takes += 1
        self._branch.misses = misses
        self._record.note(name)


def get(here: Place, take: Any, items: Any, block: bool = True, timeout: Any = None) -> Any:
    taker = _Taker.at(here)
    if taker is None:
        return take(items, block, timeout)
    with taker.taking(lambda: _size(items) > 0, queue.Empty, block, timeout):
        return take(items, block, timeout)


def put(
    here: Place, add: Any, items: Any, item: Any, block: bool = True, timeout: Any = None
) -> Any:
    # What the code's own thread adds to a queue without a bound comes between its other events.
    may_race = items.maxsize > 0 or bool(here.frame.branches.current().path)
    taker = _Taker.at(here, _REFUSALS_MAX) if may_race else None
    if taker is None:
        return add(items, item, block, timeout)
    with taker.taking(lambda: not _is_full(items), queue.Full, block, timeout):
        return add(items, item, block, timeout)


def is_full(here: Place, measure: Any, items: Any) -> bool:
    taker = _Taker.at(here, _REFUSALS_MAX) if items.maxsize > 0 else None
    may_have_room = taker is None or taker.may_find_an_item(lambda: not measure(items))
    found = not may_have_room or bool(measure(items))
    if taker and found:
        taker.note_no_item(has_waited=False)
    return found


def size(here: Place, measure: Any, items: Any) -> int:
    taker = _Taker.at(here)
    may_find = taker is None or taker.may_find_an_item(lambda: _size(items) > 0)
    found: int = measure(items) if may_find else 0
    if taker and not found:
        taker.note_no_item(has_waited=False)
    return found


def is_empty(here: Place, _: Any, items: Any) -> bool:
    return size(here, _size, items) == 0


def acquire(
    here: Place, take: Any, semaphore: Any, blocking: bool = True, timeout: Any = None
) -> bool:
    taker = _Taker.at(here)
    if taker is None:
        return bool(take(semaphore, blocking, timeout))
    may_give_up = not blocking or timeout is not None
    may_find = taker.may_find_an_item(lambda: semaphore._value > 0) or not may_give_up
    if may_find and take(semaphore, blocking, timeout):
        taker.note_item()
        return True
    taker.note_no_item(has_waited=bool(blocking and timeout))
    return False


@functools.cache
def hear_of_takes() -> None:
    """These are called with the queue's lock held, so the facts come in the order of the items."""
    for kind in (queue.Queue, queue.LifoQueue, queue.PriorityQueue):
        for name in ("_get", "_put"):
            setattr(kind, name, _telling(getattr(kind, name)))


def _telling(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(*args: Any) -> Any:
        if tell := _on_take.get():
            tell()
        return original(*args)

    return method
