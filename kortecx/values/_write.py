"""A value to its stored JSON form. The walk goes by exact type, so nothing changes silently."""

from collections import Counter, OrderedDict, defaultdict
from itertools import chain
from math import isfinite
from typing import TYPE_CHECKING, Any

import msgspec

from kortecx.errors import InvalidInput, TooLarge, Unencodable
from kortecx.values import _arrays
from kortecx.values._form import (
    DEPTH_MAX,
    INT_MAX,
    INT_MIN,
    RESERVED_KEY,
    VALUE_BYTES_MAX,
    Unset,
    UnsetName,
    place,
    tagged,
)
from kortecx.values._mappings import is_constant, is_named
from kortecx.values._scalars import WRITERS, has_surrogate
from kortecx.values._sets import StableFrozenSet, StableSet, plain_type

if TYPE_CHECKING:
    from kortecx.values._classes import Record

_QUICK_DEPTH_MAX = 24
_NOT_JSON = VALUE_BYTES_MAX + 1
# Heavier parts are remembered, so a value that holds one list a billion times is refused at once.
_REMEMBER_BYTES = 4096
_PATH_STEPS_MAX = 12
_RECORDS_MIN = 8
_RECORD_KEYS_MAX = 100_000
_ONLY_DICT = frozenset({dict})
_ONLY_STR = frozenset({str})

dump = msgspec.json.Encoder().encode


def is_json(value: Any) -> bool:
    """Whether `value` is its own stored form, lone surrogates aside. Most values are."""
    kind = type(value)
    return _weigh(value if kind is dict or kind is list else [value], 0, {}) <= VALUE_BYTES_MAX


def _weigh(value: Any, depth: int, known: dict[tuple[int, int], int]) -> int:
    """The least that a dict or list takes as JSON; past the limit when it is not plain JSON."""
    if depth > _QUICK_DEPTH_MAX:
        return _NOT_JSON
    if known and (size := known.get((id(value), depth))):
        return size
    size = 2 * len(value)
    items = value
    inner_depth = depth + 1
    if type(value) is dict:
        for key in value:
            if type(key) is not str or key == RESERVED_KEY:
                return _NOT_JSON
            size += len(key)
        items = value.values()
    elif len(value) >= _RECORDS_MIN and depth < _QUICK_DEPTH_MAX and _are_few_records(value):
        # A chat's history, most likely. Its dicts are opened all at once, which saves a call each.
        keys = list(chain.from_iterable(value))
        if not _ONLY_STR.issuperset(map(type, keys)) or RESERVED_KEY in keys:
            return _NOT_JSON
        size += 2 * len(keys) + sum(map(len, keys))
        items = chain.from_iterable(map(dict.values, value))
        inner_depth += 1
    for item in items:
        kind = type(item)
        if kind is str:
            size += len(item)
        elif kind is dict or kind is list:
            size += _weigh(item, inner_depth, known)
            if size > VALUE_BYTES_MAX:
                return _NOT_JSON
        elif kind is int:
            if not INT_MIN <= item <= INT_MAX:
                return _NOT_JSON
        elif not (item is None or kind is bool or (kind is float and isfinite(item))):
            return _NOT_JSON
    if size > _REMEMBER_BYTES:
        known[id(value), depth] = size
    return size


def _are_few_records(items: list[Any]) -> bool:
    """Whether all are dicts, with few enough keys between them to be listed."""
    return _ONLY_DICT.issuperset(map(type, items)) and sum(map(len, items)) <= _RECORD_KEYS_MAX


def too_large(what: str) -> TooLarge:
    return TooLarge(
        f"{what} takes more than {VALUE_BYTES_MAX >> 20} MiB, the limit for one value. "
        "Keep it in a file or an object store and pass its address."
    )


def too_deep(what: str) -> TooLarge:
    return TooLarge(f"{what} is nested too deeply: the limit is {DEPTH_MAX} levels. Flatten it.")


class _Refused(Exception):
    """Collects its path on the way out, so that a walk that succeeds builds none."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.steps: list[str] = []

    def at(self, what: str) -> InvalidInput:
        steps = self.steps[::-1]
        if len(steps) > _PATH_STEPS_MAX:
            steps[_PATH_STEPS_MAX - 2 : -2] = ["…"]
        return Unencodable(f"{what}{''.join(steps)} {self.reason}.")


class FormBuilder:
    """Walks one value. With `marks`, each instance of a class is labelled with that class.

    With `notes_absent`, a label also lists the required fields that the instance does not have, so
    that a strict reader can tell them from fields that the class gained later.
    """

    def __init__(self, what: str, *, marks: bool, notes_absent: bool = False) -> None:
        self._notes_absent = notes_absent
        self.saw_class = False
        self.unlike_their_class: dict[Record, None] = {}
        """The classes of which an instance lacked a field, or may have had an extra one."""
        self._what = what
        self._marks = marks
        self._size = 0
        self._open: set[int] = set()
        self._known: dict[tuple[int, int, bool], tuple[Any, int, Any]] = {}

    def build(self, value: Any) -> Any:
        try:
            return self._node(value, False)
        except _Refused as refused:
            raise refused.at(self._what) from None
        except RecursionError:
            raise too_deep(self._what) from None

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > VALUE_BYTES_MAX:
            raise too_large(self._what)

    def _node(self, value: Any, hashed: bool) -> Any:
        """`hashed` is true inside a key or a set, where the plain form must be hashable too."""
        kind = type(value)
        if kind is str:
            self._grow(len(value) + 2)
            if not has_surrogate(value):
                return value
        elif (
            value is None
            or kind is bool
            or (kind is int and INT_MIN <= value <= INT_MAX)
            or (kind is float and isfinite(value))
        ):
            self._grow(2)
            return value
        if kind is UnsetName:
            return self._node(str(value), hashed)
        if kind in WRITERS:
            return self._scalar(value)
        if kind.__name__ == "TextAccessor" and kind.__module__.startswith("langchain_core."):
            # The text of a LangChain message, which is a subclass only to warn of being called.
            return self._node(str(value), hashed)

        spot = (id(value), len(self._open), hashed)
        if spot in self._known:
            node, size, _ = self._known[spot]
            self._grow(size)
            return node
        if id(value) in self._open:
            raise _Refused("holds itself, and a cycle cannot be stored. Refer to it by an id")
        if len(self._open) >= DEPTH_MAX:
            raise too_deep(self._what)
        before = self._size
        self._grow(2)
        self._open.add(id(value))
        node = _CONTAINERS.get(kind, FormBuilder._instance)(self, value, hashed)
        self._open.remove(id(value))
        if self._size - before > _REMEMBER_BYTES:
            self._known[spot] = (
                node,
                self._size - before,
                value,
            )  # Alive, so its id stays its own.
        return node

    def _scalar(self, value: Any) -> Any:
        if type(value) is bytes:
            self._grow(len(value) // 3 * 4)
        try:
            node = WRITERS[type(value)](value)
        except ValueError as error:
            raise _Refused(str(error)) from None
        self._grow(16 if type(value) is bytes else 16 + len(node["v"]))
        return node

    def _items(self, items: Any, hashed: bool) -> list[Any]:
        nodes: list[Any] = []
        try:
            for item in items:
                nodes.append(self._node(item, hashed))
        except _Refused as refused:
            refused.steps.append(place(len(nodes)))
            raise
        return nodes

    def _list(self, value: list[Any], hashed: bool) -> Any:
        _refuse_in_key(value, hashed)
        return self._items(value, False)

    def _tuple(self, value: tuple[Any, ...], hashed: bool) -> Any:
        return tagged("tuple", self._items(value, hashed))

    def _set(self, value: set[Any] | frozenset[Any], hashed: bool) -> Any:
        _refuse_in_key(value, hashed and isinstance(value, set))
        return tagged(plain_type(value).__name__, sorted(self._items(value, True), key=dump))

    def _dict(self, value: dict[Any, Any], hashed: bool) -> Any:
        _refuse_in_key(value, hashed)
        return self._fields(value, False)

    def _mapping(self, value: dict[Any, Any], hashed: bool) -> Any:
        _refuse_in_key(value, hashed)
        return self._fields(value, False, tag=type(value).__name__.lower())

    def _defaultdict(self, value: defaultdict[Any, Any], hashed: bool) -> Any:
        node = self._mapping(value, hashed)
        factory = value.default_factory
        if factory is None:
            return node
        if is_named(factory):
            return node | {"factory": factory.__name__}
        if is_constant(factory):
            return node | {"default": self._node(factory(), False)}
        raise _Refused(
            "is a defaultdict whose factory cannot be stored. Use a built-in type or a lambda "
            "that reads no variable, or make it a plain dict"
        )

    def _array(self, value: Any) -> Any:
        # Checked first, because the list of the items can take far more memory than the array.
        if getattr(value, "size", 0) * _arrays.ITEM_BYTES > VALUE_BYTES_MAX:
            raise too_large(self._what)
        try:
            stored = _arrays.take_apart(value)
        except ValueError as error:
            raise _Refused(str(error)) from None
        self._grow(stored.size_bytes)
        items = list(stored.items)
        if stored.dtype[1] not in "biuf" or not is_json(items):
            items = self._items(items, False)
        node = tagged("numpy", items, dtype=stored.dtype)
        return node if stored.shape is None else node | {"shape": list(stored.shape)}

    def _fields(self, value: dict[Any, Any], hashed: bool, tag: str = "dict") -> Any:
        pairs: list[Any] = []
        simple = tag == "dict"
        for key, item in value.items():
            try:
                name = self._node(key, True)
                if type(item) is Unset:
                    node = tagged("unset", self._node(item.value, hashed))
                else:
                    node = self._node(item, hashed)
            except _Refused as refused:
                refused.steps.append(place(key))
                raise
            is_text = type(key) in (str, UnsetName) and type(name) is str
            simple = simple and is_text and name != RESERVED_KEY
            pairs.append([name, node])
        if hashed:
            return tagged("fields", pairs)
        return dict(pairs) if simple else tagged(tag, pairs)

    def _instance(self, value: Any, hashed: bool) -> Any:
        if _arrays.is_array(value):
            return self._array(value)
        from kortecx.values._classes import Record, shape_of

        cls: type = type(value)
        shape = shape_of(cls)
        if shape is None:
            raise _Refused(_why_not(cls))
        self.saw_class = True
        plain = shape.take_apart(value)
        if isinstance(shape, Record) and (shape.takes_extras or len(plain) < len(shape.fields)):
            self.unlike_their_class[shape] = None
        node = (
            self._fields(plain, hashed) if isinstance(shape, Record) else self._node(plain, hashed)
        )
        if not self._marks:
            return node
        marked = tagged("object", node, of=shape.label)
        if self._notes_absent and isinstance(shape, Record) and not shape.required <= plain.keys():
            marked["absent"] = sorted(shape.required - plain.keys())
        return marked


_CONTAINERS: dict[type, Any] = {
    list: FormBuilder._list,
    tuple: FormBuilder._tuple,
    set: FormBuilder._set,
    frozenset: FormBuilder._set,
    dict: FormBuilder._dict,
    StableSet: FormBuilder._set,
    StableFrozenSet: FormBuilder._set,
    OrderedDict: FormBuilder._mapping,
    Counter: FormBuilder._mapping,
    defaultdict: FormBuilder._defaultdict,
}


def _refuse_in_key(value: object, hashed: bool) -> None:
    if hashed:
        raise _Refused(
            f"is a {plain_type(value).__name__} inside a key or a set, which cannot be stored. "
            "Use a tuple or a frozenset"
        )


def _why_not(kind: type) -> str:
    reason = f"is of type {kind.__qualname__}, which cannot be stored"
    for base in (*_CONTAINERS, *WRITERS):
        if issubclass(kind, base):
            return f"{reason}. Make it a plain {base.__name__}"
    return f"{reason}. Use plain data, a dataclass, or an attrs, msgspec or pydantic class"
