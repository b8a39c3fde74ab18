"""What a call is about, where its stored arguments do not say.

`first.pay(500)` and `second.pay(500)` are identical calls if `self` is ignored. By their order
alone, a resume that makes them the other way round would give each the other's outcome. So each is
recorded with marks of the data in what it ignores and in what its function has captured.

The marks are only hints, as such objects may hold anything. An object keeps those that it had when
it was first seen, because a served step does not change it as the executed one did.
"""

import dis
import functools
import inspect
import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from types import CodeType
from typing import Any, NamedTuple

from kortecx.facts import derive_id
from kortecx.runtime._define.step import Step
from kortecx.runtime._reuse import origins
from kortecx.runtime._reuse.labels import Labels, labels_of
from kortecx.runtime._reuse.likeness import Likeness, is_a_leaf, likeness_of
from kortecx.runtime._reuse.objects import contents_of

_REMEMBERED_MAX = 256
_DIGITS = 8


class Marks(NamedTuple):
    """From the closest to the loosest. A looser one outlasts more changes, and tells less apart.

    Each begins with a letter of its own, so that one is never taken for another, or is empty.
    """

    whole: str
    names: str
    """Of `Likeness.names`."""
    possible: str
    """Of `Labels.possible`."""
    label: str
    """Of what is most likely to say which objects they are."""

    def stored(self) -> str:
        """For `Proposed.subject`."""
        return ".".join(self)


def marks_in(stored: str) -> Marks:
    """An imported fact may hold any text."""
    return Marks(*[*stored.split("."), "", "", ""][:4])


class Subject(NamedTuple):
    marks: Marks
    objects: tuple[int, ...]
    """Their ids. Two objects that look alike have the same marks."""
    is_named: bool
    """Each that has any names has one that surely says which object it is."""


class _Seen(NamedTuple):
    held: object
    """It keeps its id its own."""
    likeness: Likeness
    labels: Labels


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
        if not (whole := _mark("w", (each.likeness.whole for each in seen))):
            return None
        labels = [each.labels for each in seen]
        # An effect cannot be undone, so there a needless pause is the lesser harm.
        likeliest = (each.sure or (each.possible if step.is_effect else "") for each in labels)
        marks = Marks(
            whole=whole,
            names=_mark("n", (each.likeness.names for each in seen)),
            possible=_mark("p", (each.possible for each in labels)),
            label=_mark("l", likeliest),
        )
        objects = tuple(id(each) for _, each in held if not is_a_leaf(each))
        is_named = all(each.labels.sure for each in seen if each.likeness.names)
        return Subject(marks, objects, is_named)

    def _first_seen(self, name: str, held: object, fn: Any) -> _Seen:
        key = (name, id(held))
        with self._lock:
            if known := self._seen.get(key):
                self._seen.move_to_end(key)
                return known
        home = _package_of(fn)
        found = _Seen(held, likeness_of(name, held, home), labels_of(name, held, home))
        with self._lock:
            if len(self._seen) >= _REMEMBERED_MAX:
                self._seen.popitem(last=False)
            return self._seen.setdefault(key, found)


def _mark(letter: str, hashes: Iterable[str]) -> str:
    found = list(filter(None, hashes))
    if not found:
        return ""
    return letter + (derive_id(*found) if len(found) > 1 else found[0])[:_DIGITS]


def _package_of(fn: Any) -> str:
    return origins.package_of(getattr(fn, "__module__", None))


def _captured_by(fn: Any) -> list[tuple[str, object]]:
    if isinstance(fn, functools.partial):
        return [*(("", each) for each in fn.args), *fn.keywords.items(), *_captured_by(fn.func)]
    if inspect.ismethod(fn):
        return [("self", fn.__self__)]
    if not getattr(fn, "__closure__", None):
        return []
    # A variable that the step assigns is its state, which a served step leaves as it was.
    state = _assigned_by(fn.__code__)
    named = zip(fn.__code__.co_freevars, map(contents_of, fn.__closure__), strict=True)
    is_ours = _package_of(fn) == "kortecx"  # Its strings are the step's name and settings.
    return [
        (name, each)
        for name, each in named
        if name not in state and not (is_ours and is_a_leaf(each))
    ]


@functools.lru_cache(1024)
def _assigned_by(code: CodeType) -> frozenset[str]:
    return frozenset(i.argval for i in dis.get_instructions(code) if i.opname == "STORE_DEREF")
