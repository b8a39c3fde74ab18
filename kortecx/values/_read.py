"""The stored JSON form back to a value. A tag selects from a fixed table and from nothing else."""

from collections import Counter
from typing import Any

from kortecx.values._form import DEPTH_MAX, RESERVED_KEY, Exact, Marked, Unset
from kortecx.values._scalars import READERS

MALFORMED = (ValueError, TypeError, ArithmeticError, LookupError, RecursionError)
"""What `read` raises for a form that no writer produced."""

# Python's hash of a number is predictable, and a set of colliding ones takes quadratic time.
_COLLISIONS_MAX = 256


def read(node: Any, *, marks: bool = False) -> Any:
    """With `marks`, what was recorded about classes is kept, as `Exact`, `Marked` and `Unset`."""
    if type(node) is dict and node.get(RESERVED_KEY) == "exact":
        value = _read(node["v"], 0, marks)
        return Exact(value) if marks else value
    return _read(node, 0, marks)


def _read(node: Any, depth: int, marks: bool) -> Any:
    kind = type(node)
    if kind is not dict and kind is not list:
        return node
    if kind is dict and RESERVED_KEY in node:
        return _tagged(node, depth, marks)
    depth = _deeper(depth)
    if kind is list:
        return [item if type(item) is str else _read(item, depth, marks) for item in node]
    return {k: v if type(v) is str else _read(v, depth, marks) for k, v in node.items()}


def _deeper(depth: int) -> int:
    if depth >= DEPTH_MAX:
        raise ValueError(f"it is nested more than {DEPTH_MAX} levels deep")
    return depth + 1


def _tagged(node: dict[str, Any], depth: int, marks: bool) -> Any:
    tag = node[RESERVED_KEY]
    if type(tag) is not str or "v" not in node:
        raise ValueError(f'an object with the key "{RESERVED_KEY}" needs a tag and a "v"')
    if tag in READERS:
        payload_type, reader = READERS[tag]
        _payload(node, payload_type)
        return reader(node)
    if tag == "object":
        value = _read(node["v"], depth, marks)
        return Marked(str(node["of"]), value) if marks else value
    if tag == "unset":
        value = _read(node["v"], depth, marks)
        return Unset(value) if marks else value
    if tag not in ("tuple", "set", "frozenset", "dict", "fields"):
        raise ValueError(f"the tag {tag!r:.40} is not one that this release knows")

    depth = _deeper(depth)
    items = []
    if tag in ("dict", "fields"):
        for pair in _payload(node, list):
            if type(pair) is not list or len(pair) != 2:
                raise ValueError(f"a {tag} holds pairs")
            items.append((_read(pair[0], depth, marks), _read(pair[1], depth, marks)))
        if tag == "fields":
            return tuple(items)
        _check_spread([key for key, _ in items])
        return dict(items)
    for item in _payload(node, list):
        items.append(_read(item, depth, marks))
    if tag == "tuple":
        return tuple(items)
    _check_spread(items)
    return set(items) if tag == "set" else frozenset(items)


def _payload(node: dict[str, Any], expected: type) -> Any:
    if type(node["v"]) is not expected:
        raise ValueError(f'the "v" of a {node[RESERVED_KEY]} must be a {expected.__name__}')
    return node["v"]


def _check_spread(keys: list[Any]) -> None:
    if len(keys) > _COLLISIONS_MAX and max(Counter(map(hash, keys)).values()) > _COLLISIONS_MAX:
        raise ValueError(f"more than {_COLLISIONS_MAX} keys have the same hash")
