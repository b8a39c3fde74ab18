"""What a call is about, where its stored arguments do not say.

`first.pay(500)` and `second.pay(500)` are identical calls if `self` is ignored. By their order
alone, a resume that makes them the other way round would give each the other's outcome. So each is
recorded with marks of the data in what it ignores and in what its function has captured.

The marks are only hints, as such objects may hold anything. An object keeps those that it had when
it was first seen, because a served step does not change it as the executed one did.
"""

import functools
import inspect
import threading
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

from kortecx.facts import derive_id
from kortecx.runtime._define.step import Step
from kortecx.runtime._reuse import origins
from kortecx.runtime._reuse.labels import Labels, labels_of
from kortecx.runtime._reuse.likeness import Likeness, is_a_leaf, likeness_of
from kortecx.runtime._reuse.objects import contents_of

_REMEMBERED_MAX = 256
_DIGITS = 8


class Subject(NamedTuple):
    names: str
    """A mark of `Likeness.names`, or empty."""
    mark: str
    """For `Proposed.subject`: that, and a mark of all the data."""
    objects: tuple[int, ...]
    """Their ids. Two objects that look alike have one mark."""
    label: str
    """A mark of what says which objects they are, or empty."""


class _Seen(NamedTuple):
    held: object
    """It keeps its id its own."""
    likeness: Likeness
    labels: Labels


def names_in(mark: str | None) -> str:
    """The `names` of a recorded subject."""
    return (mark or "").partition(".")[0]


class Subjects:
    """Those of one pass."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seen: OrderedDict[tuple[str, int], _Seen] = OrderedDict()
        """By name and id."""

    def of(self, step: Step[Any, Any], ignored: Mapping[str, object]) -> Subject | None:
        held = [*ignored.items(), *_captured_by(step.fn)]
        if not held:
            return None
        seen = [self._first_seen(name, each, step.fn) for name, each in held]
        if not (whole := _joined([each.likeness.whole for each in seen])):
            return None
        names = _joined([each.likeness.names for each in seen])
        objects = tuple(id(each) for _, each in held if not is_a_leaf(each))
        # An effect cannot be undone, so there a needless pause is the lesser harm.
        labels = [each.labels.possible if step.is_effect else each.labels.sure for each in seen]
        return Subject(names, f"{names}.{whole}", objects, _joined(labels))

    def _first_seen(self, name: str, held: object, fn: Any) -> _Seen:
        key = (name, id(held))
        with self._lock:
            if known := self._seen.get(key):
                self._seen.move_to_end(key)
                return known
        home = origins.package_of(getattr(fn, "__module__", None))
        found = _Seen(held, likeness_of(name, held, home), labels_of(name, held, home))
        with self._lock:
            if len(self._seen) >= _REMEMBERED_MAX:
                self._seen.popitem(last=False)
            return self._seen.setdefault(key, found)


def _joined(hashes: list[str]) -> str:
    hashes = list(filter(None, hashes))
    return (derive_id(*hashes) if len(hashes) > 1 else "".join(hashes))[:_DIGITS]


def _captured_by(fn: Any) -> list[tuple[str, object]]:
    """Captured strings and numbers are left out: they are in the mark of the step's definition."""
    if isinstance(fn, functools.partial):
        return [*(("", each) for each in fn.args), *fn.keywords.items(), *_captured_by(fn.func)]
    if inspect.ismethod(fn):
        return [("self", fn.__self__)]
    cells = getattr(fn, "__closure__", None)
    captured = map(contents_of, cells) if cells else ()
    return [("", each) for each in captured if not isinstance(each, str | bytes | int | float)]
