"""Says where two stored forms, both written with marks, first differ."""

from typing import Any

from kortecx.values._form import RESERVED_KEY, place
from kortecx.values._write import dump


def _tag(node: Any) -> Any:
    return node.get(RESERVED_KEY) if type(node) is dict else None


def _name(node: Any) -> str:
    tag = _tag(node)
    if tag == "object":
        return str(node["of"]).rpartition(":")[2].rpartition(".")[2]
    return "tuple" if tag == "fields" else tag or type(node).__name__


def _children(node: Any) -> dict[Any, Any]:
    """By their step in a path."""
    tag = _tag(node)
    if tag in ("object", "unset", "tuple", "set", "frozenset"):
        return {"": node["v"]}
    if tag in ("dict", "fields"):
        return {
            (place(key) if type(key) is str else f"[entry {i}]", side): part
            for i, (key, item) in enumerate(node["v"])
            for side, part in enumerate((key, item))
        }
    if type(node) is list:
        return {place(index): item for index, item in enumerate(node)}
    return {(place(key), key): item for key, item in node.items()} if type(node) is dict else {}


def describe_change(given: Any, returned: Any, what: str) -> str:
    while _name(given) == _name(returned):
        ours, theirs = _children(given), _children(returned)
        changed = (s for s in ours if s in theirs and dump(ours[s]) != dump(theirs[s]))
        step = next(changed, None)
        if step is None:
            return f"{what} would not come back from the store as it is"
        what += step if type(step) is str else step[0]
        given, returned = ours[step], theirs[step]
    return f"{what} is of type {_name(given)} and would come back as {_name(returned)}"
