"""Which earlier results an input holds. Edges are for people, so the search is bounded."""

from collections import deque
from itertools import islice
from typing import Any

_REMEMBERED = 2048
_FEW = 4
_MEMBERS = 32
_SEARCHED = 256
_QUOTED_CHARS = range(8, 100_000)


def _members(value: Any) -> Any:
    if type(value) is dict:
        return value.values()
    return value if type(value) in (list, tuple) else ()


def _is_trivial(value: object) -> bool:
    if isinstance(value, str | bytes):
        return len(value) < 2
    if isinstance(value, int):
        return -5 <= value <= 256  # Python shares these objects, so identity says nothing.
    return value is None or (type(value) in (list, tuple, dict) and not value)


class Edges:
    def __init__(self) -> None:
        # Two generations bound the memory. An entry keeps its value alive, and so its id.
        self._new: dict[int, tuple[object, str]] = {}
        self._old: dict[int, tuple[object, str]] = {}
        self._texts: deque[tuple[str, str]] = deque(maxlen=8)
        self._last_number: tuple[int, str] | None = None
        self._last_wide: tuple[str, dict[str, None]] = ("", {})
        self._bytes = 0

    def remember(self, result: object, step_id: str, size: int) -> None:
        self._last_number = (result, step_id) if type(result) is int and result > 1 else None
        if _is_trivial(result):
            return
        if len(self._new) > _REMEMBERED or self._bytes > 16 << 20:
            self._old, self._new, self._bytes = self._new, {}, 0
        self._bytes += size
        self._new[id(result)] = (result, step_id)
        if type(result) is str:
            if len(result) in _QUOTED_CHARS:
                self._texts.append((result, step_id))
            return
        for member in islice(_members(result), _MEMBERS):
            if not _is_trivial(member):
                self._new[id(member)] = (member, step_id)

    def used_in(self, arguments: dict[str, Any], step_id: str) -> tuple[str, ...]:
        found: dict[str, None] = {}
        queue = list(arguments.values())
        for value in queue:
            if known := self._new.get(id(value)) or self._old.get(id(value)):
                found[known[1]] = None
            elif type(value) is str:
                if len(value) in _QUOTED_CHARS:
                    found.update((step, None) for text, step in tuple(self._texts) if text in value)
            elif type(value) is int:
                if (last := self._last_number) and last[0] == value:
                    found[last[1]] = None
            elif (room := _SEARCHED - len(queue)) > 0:
                queue += islice(reversed(_members(value)), room)
        if len(found) <= _FEW:
            return tuple(found)
        # A growing history would give every turn an edge from each one before it. The edge from
        # the last turn implies those that it had.
        (turn, implied), self._last_wide = self._last_wide, (step_id, found)
        return tuple(step for step in found if turn not in found or step not in implied)[:_MEMBERS]
