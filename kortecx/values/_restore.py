"""Plain data to the classes that an annotation names. What does not fit is left as it is.

Only the annotation supplies classes. A stored label can at most pick among those.
"""

from typing import Any

from kortecx.values._classes import Model, Record, Shape
from kortecx.values._form import Exact, Marked, Unset
from kortecx.values._hints import Candidate, Expected, expected

_ANYTHING = expected(Any)
_NO_FIT: Any = object()


def restore(value: Any, want: Expected) -> Any:
    if type(value) is Exact:
        return _restore(value.value, want, False)
    return _restore(value, want, True)


def _restore(value: Any, want: Expected, guess: bool) -> Any:
    """Without `guess`, only what is marked was an instance."""
    label = None
    while type(value) in (Marked, Unset):
        if type(value) is Marked:
            label = label or value.label
        value = value.value
    if (want.records or want.leaves) and (label or (guess and not want.allows_plain(value))):
        built = _instance(value, want, label, guess)
        if built is not _NO_FIT:
            return built
    elif guess and type(value) is dict and want.records:
        # Beside a plain dict in a union, a class is chosen only when the keys are just its own.
        built = _instance(value, want, label, guess, whole=True)
        if built is not _NO_FIT:
            return built
    elif guess and want.leaves and want.is_literal(value):
        built = _instance(value, want, label, guess)
        if built is not _NO_FIT:
            return built
    return _container(value, want, guess)


def _container(value: Any, want: Expected, guess: bool) -> Any:
    kind = type(value)
    if kind is dict:
        return {
            _restore(k, want.key, guess): _restore(v, want.by_name.get(k, want.value), guess)
            for k, v in value.items()
        }
    if kind is tuple:
        return tuple([_restore(v, want.item_at(i, len(value)), guess) for i, v in enumerate(value)])
    if kind is list or kind is set or kind is frozenset:
        return kind([_restore(item, want.item, guess) for item in value])
    return value


def _instance(
    value: Any, want: Expected, label: str | None, guess: bool, whole: bool = False
) -> Any:
    leaves = sorted(want.leaves, key=lambda shape: -_likeness(shape, label))
    fields = _as_fields(value)
    if fields is not None and not (leaves and _likeness(leaves[0], label)):
        ranked = [(_rank(fields, c, label, whole), c) for c in want.records]
        fitting = [(rank, candidate) for rank, candidate in ranked if rank]
        if fitting:
            return _record(fields, max(fitting, key=lambda pair: pair[0])[1], guess)
    for shape in leaves:
        built = _build(shape, _restore(value, _ANYTHING, guess))
        if built is not _NO_FIT:
            return built
    return _NO_FIT


def _as_fields(value: Any) -> dict[str, Any] | None:
    """Inside a key or a set, an instance's fields are stored as a tuple of pairs."""
    if type(value) is tuple and all(type(p) is tuple and len(p) == 2 for p in value):
        return dict(value) if all(type(name) is str for name, _ in value) else None
    return value if type(value) is dict and all(type(name) is str for name in value) else None


def _likeness(shape: Shape, label: str | None) -> int:
    if label is None:
        return 0
    return (shape.label == label) + (shape.cls.__qualname__ == label.partition(":")[2])


def _rank(
    fields: dict[str, Any], candidate: Candidate, label: str | None, whole: bool
) -> tuple[int, ...]:
    """How well the fields suit a class, judged one level deep. Empty when they cannot be its."""
    shape = candidate.shape
    assert isinstance(shape, Record)
    likeness = _likeness(shape, label)
    shared = fields.keys() & shape.fields.keys()
    strangers = len(fields) - len(shared)
    tags = misfits = 0
    for name in shared:
        want, item = candidate.fields.get(name, _ANYTHING), fields[name]
        if want.is_literal(item.value if type(item) is Marked else item):
            tags += 1
        elif type(item) in (str, int, float, bool) and not want.allows_plain(item):
            misfits += bool(want.literals or not want.leaves)
    if not likeness and (
        not shape.required <= shared
        or (strangers and not shared and not shape.takes_extras)
        or (whole and (strangers or misfits or not shared))
    ):
        return ()
    return (likeness, tags, -misfits, -strangers, len(shared) - len(shape.fields))


def _record(fields: dict[str, Any], candidate: Candidate, guess: bool) -> Any:
    keeps_unset = isinstance(candidate.shape, Model)
    restored = {}
    for name, item in fields.items():
        value = _restore(item, candidate.fields.get(name, _ANYTHING), guess)
        restored[name] = Unset(value) if keeps_unset and type(item) is Unset else value
    built = _build(candidate.shape, restored)
    if built is _NO_FIT:  # Walking the fields a second time would double the work at each level.
        return {name: v.value if type(v) is Unset else v for name, v in restored.items()}
    return built


def _build(shape: Shape, plain: Any) -> Any:
    try:
        return shape.build(plain)
    except RecursionError:
        raise
    except Exception:  # A user's constructor may refuse in any way that it likes.
        return _NO_FIT
