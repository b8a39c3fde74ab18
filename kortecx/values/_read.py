"""The stored JSON form back to a value. A tag selects from a fixed table and from nothing else."""

from collections import Counter
from typing import Any

from kortecx.values import _arrays
from kortecx.values._form import (
    DEPTH_MAX,
    RESERVED_KEY,
    VALUE_BYTES_MAX,
    Exact,
    Marked,
    Unset,
    UnsetName,
)
from kortecx.values._mappings import FACTORIES, MAPPINGS, Constant, build_mapping
from kortecx.values._scalars import READERS
from kortecx.values._sets import stable

MALFORMED = (ValueError, TypeError, ArithmeticError, LookupError, RecursionError)
"""What `FormReader.read` raises for a form that kortecx did not produce."""

Node = dict[str, Any]

# Python's hash of a number is predictable, and a set of colliding ones takes quadratic time.
_COLLISIONS_MAX = 256


class FormReader:
    """Reads one value. With `marks`, it keeps what was recorded about classes."""

    def __init__(self, *, marks: bool = False) -> None:
        self.lacked_numpy = False
        """Whether the value holds a `StoredArray` where numpy would have given the real thing."""
        self._marks = marks
        self._array_bytes = 0

    def read(self, node: Any) -> Any:
        if type(node) is dict and node.get(RESERVED_KEY) == "exact":
            value = self._node(node["v"], 0)
            return Exact(value) if self._marks else value
        return self._node(node, 0)

    def _node(self, node: Any, depth: int) -> Any:
        kind = type(node)
        if kind is not dict and kind is not list:
            return node
        if kind is dict and RESERVED_KEY in node:
            return self._tagged(node, depth)
        depth = _deeper(depth)
        if kind is list:
            return [item if type(item) is str else self._node(item, depth) for item in node]
        fields = {}
        for name, item in node.items():
            is_unset = type(item) is dict and item.get(RESERVED_KEY) == "unset"
            key = UnsetName(name) if is_unset and not self._marks else name
            fields[key] = item if type(item) is str else self._node(item, depth)
        return fields

    def _tagged(self, node: Node, depth: int) -> Any:
        tag = node[RESERVED_KEY]
        if type(tag) is not str or "v" not in node:
            raise ValueError(f'an object with the key "{RESERVED_KEY}" needs a tag and a "v"')
        if tag in READERS:
            payload_type, reader = READERS[tag]
            _payload(node, payload_type)
            return reader(node)
        if tag == "object":
            value = self._node(node["v"], depth)
            absent = tuple(map(str, node.get("absent", ())))
            return Marked(str(node["of"]), value, absent) if self._marks else value
        if tag == "unset":
            value = self._node(node["v"], depth)
            return Unset(value) if self._marks else value
        if tag == "fields":
            return tuple(self._pairs(node, _deeper(depth)))
        if tag in MAPPINGS:
            pairs = self._pairs(node, _deeper(depth))
            _check_spread([key for key, _ in pairs])
            return build_mapping(MAPPINGS[tag], pairs, self._factory(node, _deeper(depth)))
        if tag == "tuple":
            return tuple(self._node(_payload(node, list), depth))
        if tag in ("set", "frozenset"):
            members = self._node(_payload(node, list), depth)
            _check_spread(members)
            return stable(set if tag == "set" else frozenset, members)
        if tag == "numpy":
            return self._array(node, depth)
        raise ValueError(f"the tag {tag!r:.40} is not one that this release knows")

    def _pairs(self, node: Node, depth: int) -> list[tuple[Any, Any]]:
        pairs = []
        for pair in _payload(node, list):
            if type(pair) is not list or len(pair) != 2:
                raise ValueError(f"a {node[RESERVED_KEY]} holds pairs")
            pairs.append((self._node(pair[0], depth), self._node(pair[1], depth)))
        return pairs

    def _factory(self, node: Node, depth: int) -> Any:
        if "default" in node:
            return Constant(self._unmarked(node["default"], depth))
        return FACTORIES[node["factory"]] if "factory" in node else None

    def _array(self, node: Node, depth: int) -> Any:
        items = self._unmarked(_payload(node, list), depth)
        stored = _arrays.checked(node["dtype"], node.get("shape"), items)
        self._array_bytes += stored.size_bytes
        if self._array_bytes > VALUE_BYTES_MAX:
            raise ValueError(f"its arrays would take more than {VALUE_BYTES_MAX >> 20} MiB")
        if _arrays.loaded_numpy() is None:
            self.lacked_numpy = True
            return stored
        return _arrays.build(stored)

    def _unmarked(self, node: Any, depth: int) -> Any:
        """For a part that no annotation describes, where nothing would take the marks off."""
        marks = self._marks
        self._marks = False
        value = self._node(node, depth)
        self._marks = marks
        return value


def _deeper(depth: int) -> int:
    if depth >= DEPTH_MAX:
        raise ValueError(f"it is nested more than {DEPTH_MAX} levels deep")
    return depth + 1


def _payload(node: Node, expected: type) -> Any:
    if type(node["v"]) is not expected:
        raise ValueError(f'the "v" of a {node[RESERVED_KEY]} must be a {expected.__name__}')
    return node["v"]


def _check_spread(keys: list[Any]) -> None:
    if len(keys) > _COLLISIONS_MAX and max(Counter(map(hash, keys)).values()) > _COLLISIONS_MAX:
        raise ValueError(f"more than {_COLLISIONS_MAX} keys have the same hash")
