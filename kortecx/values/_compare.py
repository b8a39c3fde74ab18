"""Says where two stored forms, both written with marks, first differ."""

from typing import Any

from kortecx.values._form import RESERVED_KEY, place
from kortecx.values._mappings import MAPPINGS
from kortecx.values._write import dump


def _tag(node: Any) -> Any:
    return node.get(RESERVED_KEY) if type(node) is dict else None


def _name(node: Any) -> str:
    tag = _tag(node)
    if tag == "object":
        return str(node["of"]).rpartition(":")[2].rpartition(".")[2]
    return "tuple" if tag == "fields" else tag or type(node).__name__


def _children(node: Any) -> dict[Any, tuple[str, Any]]:
    """By position, each with its step in a path."""
    tag = _tag(node)
    if tag in ("object", "unset", "tuple", "set", "frozenset", "numpy"):
        return {0: ("", node["v"])}
    if tag in (*MAPPINGS, "fields") or (type(node) is dict and tag is None):
        pairs = node["v"] if tag else node.items()
        return {
            (i, side): (place(key) if side and type(key) is str else f"[entry {i}]", part)
            for i, (key, item) in enumerate(pairs)
            for side, part in enumerate((key, item))
        }
    if type(node) is list:
        return {index: (place(index), item) for index, item in enumerate(node)}
    return {}


def _lone_field(given: Any, returned: Any) -> str | None:
    """A field that only one of two dicts has, or that only one of them has as unset."""
    if not all(type(node) is dict and _tag(node) is None for node in (given, returned)):
        return None
    for name in given | returned:
        if name not in given or name not in returned:
            return str(name)
        if (_tag(given[name]) == "unset") != (_tag(returned[name]) == "unset"):
            return str(name)
    return None


def describe_change(given: Any, returned: Any, what: str) -> str:
    while _name(given) == _name(returned):
        if (name := _lone_field(given, returned)) is not None:
            return f"{what}{place(name)} would not come back from the store as it is"
        ours, theirs = _children(given), _children(returned)
        changed = (s for s in ours if s in theirs and dump(ours[s][1]) != dump(theirs[s][1]))
        position = next(changed, None)
        if position is None:
            return f"{what} would not come back from the store as it is"
        (step, given), (_, returned) = ours[position], theirs[position]
        what += step
    return f"{what} is of type {_name(given)} and would come back as {_name(returned)}"
