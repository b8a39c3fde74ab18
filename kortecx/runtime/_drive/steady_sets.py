"""Giving the sets of `wait` and `as_completed` one order in every process.

The standard library keeps tasks, coroutines and futures in sets, which go by memory address. So
`for task in done` would take another order on a resume, and `as_completed` would start its
coroutines in another order. Inside workflow code those functions are given a set that goes by the
order in which its members were made. Any other code gets a plain one.

`as_completed` for threads also gives the jobs that were done before it was called in no useful
order. On a resume that can be all of them, so in workflow code they come in the order of ending.
"""

import concurrent.futures._base as futures_base
import itertools
import sys
from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

from kortecx.runtime._drive.branches import running

_serials: WeakKeyDictionary[object, int] = WeakKeyDictionary()
_next_serial = itertools.count()


def note_made(task_or_future: object) -> None:
    _serials[task_or_future] = next(_next_serial)


class Ending:
    """A job's place among those that have ended. It is noted before its future is done."""

    serial = sys.maxsize

    def note(self) -> None:
        self.serial = next(_next_serial)


_endings: WeakKeyDictionary[object, Ending] = WeakKeyDictionary()


def note_job(future: object, ending: Ending) -> None:
    note_made(future)
    _endings[future] = ending


class SteadySet(set[Any]):
    """What workflow code made comes in the order of its making, and the rest as it was given."""

    def __init__(self, members: Iterable[Any] = ()) -> None:
        given = list(members)
        super().__init__(given)
        self._given_at = {id(member): at for at, member in enumerate(given)}

    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__(), key=self._rank))

    def pop(self) -> Any:
        if not self:
            raise KeyError("pop from an empty set")
        first = min(super().__iter__(), key=self._rank)
        self.remove(first)
        return first

    def _rank(self, member: object) -> tuple[int, int]:
        return _serials.get(member, sys.maxsize), self._given_at.get(id(member), 0)


def _set(members: Iterable[Any] = ()) -> set[Any]:
    return SteadySet(members) if running.get() else set(members)


def _done_and_not_done(done: set[Any], not_done: set[Any]) -> Any:
    return _DoneAndNotDone(_set(done), _set(not_done))


def _in_order_of_ending(finished: list[Any], *args: Any, **kwargs: Any) -> Any:
    if running.get():
        # They are yielded from the end of the list.
        finished.sort(key=_place_among_the_ended, reverse=True)
    return _yield_finished(finished, *args, **kwargs)


def _place_among_the_ended(future: object) -> tuple[int, int]:
    return _endings.get(future, Ending()).serial, _serials.get(future, sys.maxsize)


_DoneAndNotDone = futures_base.DoneAndNotDoneFutures
_yield_finished = vars(futures_base)["_yield_finished_futures"]


def steady_asyncio() -> None:
    vars(sys.modules["asyncio.tasks"]).setdefault("set", _set)


def steady_futures() -> None:
    vars(futures_base).update(
        DoneAndNotDoneFutures=_done_and_not_done,
        _yield_finished_futures=_in_order_of_ending,
    )
