"""What became of an object that tools share, as data from which the same can be done again.

A `Snapshot` is a shallow copy of every container and instance that the object leads to. Two
snapshots differ in some *slots*: an attribute, a key of a dict, or the content of a list or set.
A change is stored as the slot's address and its final value, so doing it twice does no harm.

The program's own state is walked: containers, data classes and instances of the project's classes.
Another object, such as a connection or an HTTP client, stands for the outside world.
"""

import collections
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

from kortecx import credentials
from kortecx.errors import Unencodable
from kortecx.integrations._keeping import classes, objects

_MACHINERY = frozenset(
    {
        *("agents", "anthropic", "anyio", "fastmcp", "httpx", "httpx2", "kortecx", "langgraph"),
        *("mcp", "openai", "pydantic_ai"),
    }
)
"""Packages that make data classes of their agents and clients, which change as they work."""
_MISSING: Any = object()

Part: TypeAlias = Literal["attribute", "key", "members", "set", "array"]
Address: TypeAlias = tuple[tuple[Part, Any], ...]


class Slot(NamedTuple):
    """One thing that can change."""

    holder_id: int
    part: Part
    name: Any
    """The attribute or the key. None for the content of a list, a set or an array."""


class Node(NamedTuple):
    """One object of a snapshot."""

    value: Any
    address: Address
    parts: dict[Part, Any]


class Snapshot:
    """All that `root` holds at this moment.

    own_package: where the tool was defined. It is the project, even if it has been installed.
    """

    def __init__(self, root: Mapping[str, object], own_package: str) -> None:
        self.nodes: dict[int, Node] = {}
        """By id, and each after the object that holds it."""
        self._own_package = None if own_package in _MACHINERY else own_package
        waiting: collections.deque[tuple[object, Address]] = collections.deque(
            (value, (("key", name),)) for name, value in root.items()
        )
        while waiting:
            value, address = waiting.popleft()
            if objects.is_scalar(value) or id(value) in self.nodes:
                continue
            parts = self._parts_of(value)
            self.nodes[id(value)] = Node(value, address, parts)
            for step, member in _members_in(parts):
                if not objects.is_scalar(member):
                    waiting.append((member, (*address, step)))

    def _parts_of(self, value: Any) -> dict[Part, Any]:
        cls: Any = type(value)
        parts: dict[Part, Any] = {}
        if issubclass(cls, dict):
            parts["key"] = dict(dict.items(value))
        elif issubclass(cls, list | tuple | collections.deque | bytearray):
            parts["members"] = list(value)
        elif issubclass(cls, set):
            parts["set"] = set(value)
        elif classes.package_of(cls) == "numpy" and cls.__name__ == "ndarray":
            parts["array"] = value.tobytes()
        is_own = classes.is_of_the_project(cls) or classes.package_of(cls) == self._own_package
        if (is_own or _is_data(cls)) and not isinstance(value, type):
            parts["attribute"] = classes.attributes_of(value)
        return parts

    def address_of(self, value: object) -> Any:
        """Where `value` is, as data for `object_at`. None if it is not in the snapshot."""
        node = self.nodes.get(id(value))
        return node and objects.pack([list(step) for step in node.address], "a key")

    def changed_since(self, earlier: "Snapshot") -> Iterator[tuple[Slot, Node]]:
        """Each slot that differs, with its holder as that was in `earlier`."""
        for holder_id, before in earlier.nodes.items():
            after = self.nodes.get(holder_id, before)
            for part, old in before.parts.items():
                for name in _differing(part, old, after.parts[part]):
                    yield Slot(holder_id, part, name), before


def _differing(part: Part, old: Any, new: Any) -> list[Any]:
    if part in ("attribute", "key"):
        names = {**old, **new}
        return [n for n in names if not _same(old.get(n, _MISSING), new.get(n, _MISSING))]
    if part == "members":
        return [] if len(old) == len(new) == _shared_length(old, new) else [None]
    return [] if old == new else [None]


def _is_data(cls: Any) -> bool:
    if cls.__module__ in ("collections", "pydantic_ai.usage", "agents.usage"):
        return True
    return classes.is_record(cls) and classes.package_of(cls) not in _MACHINERY


def _members_in(parts: dict[Part, Any]) -> Iterator[tuple[tuple[Part, Any], object]]:
    for part, content in parts.items():
        if part in ("attribute", "key"):
            yield from (((part, name), member) for name, member in content.items())
        elif part == "members":
            yield from (((part, index), member) for index, member in enumerate(content))


def _same(old: object, new: object) -> bool:
    return old is new or (type(old) is type(new) and objects.is_scalar(old) and old == new)


def _shared_length(old: list[Any], new: list[Any]) -> int:
    """How many members both lists begin with."""
    pairs = enumerate(zip(old, new, strict=False))
    return next((n for n, pair in pairs if not _same(*pair)), min(len(old), len(new)))


def describe(
    touched: Mapping[Slot, Node], start: Snapshot, end: Snapshot, secrets: Collection[str] | None
) -> tuple[Any, list[str]]:
    """What the slots hold at `end`, as data, and a sentence for each that cannot be stored.

    touched: each slot, with its holder as that was before the slot changed.
    start: the state that `apply` will be given. What it has already is stored as an address.
    secrets: known credentials. None for an object that is stored anyway, and so has none.
    """

    address_of = start.address_of
    order = {holder_id: n for n, holder_id in enumerate(end.nodes)}
    slots = [slot for slot in touched if slot.holder_id in order]
    kept = []
    lost = []
    for slot in sorted(slots, key=lambda slot: order[slot.holder_id]):
        node = end.nodes[slot.holder_id]
        if _is_a_cache(node.value, slot):
            continue
        change = _change(node, slot, touched[slot].parts[slot.part])
        where = _spelled((*node.address, (slot.part, slot.name)))
        try:
            stored = objects.pack(change.get("value"), where, address_of=address_of)
            objects.pack([change["at"], slot.name], f"a key of {where}")
        except Unencodable as error:
            lost.append(str(error))
            continue
        if secrets is not None and credentials.strip({str(slot.name): stored}, secrets).removed:
            lost.append(f"{where} holds a credential, which is never stored.")
        else:
            kept.append(change)
    return objects.pack(kept, "a change", address_of=address_of), lost


def _is_a_cache(holder: object, slot: Slot) -> bool:
    declared = getattr(type(holder), slot.name, None) if slot.part == "attribute" else None
    return isinstance(declared, functools.cached_property)


def _change(node: Node, slot: Slot, before: Any) -> dict[str, Any]:
    content = node.parts[slot.part]
    change: dict[str, Any] = {"at": [list(step) for step in node.address], "part": slot.part}
    if slot.part == "members":
        keep = _shared_length(before, content)
        return change | {"keep": keep, "value": content[keep:]}
    if slot.part == "set":
        return change | {"value": [content - before, before - content]}
    if slot.part == "array":
        return change | {"value": node.value.copy()}
    if slot.name in content:
        return change | {"name": slot.name, "value": content[slot.name]}
    return change | {"name": slot.name}


def _spelled(address: Iterable[tuple[Part, Any]]) -> str:
    (_, root), *steps = address
    spelled = [
        f".{name}" if part == "attribute" else f"[{name!r:.40}]"
        for part, name in steps
        if name is not None
    ]
    return "".join([root, *spelled])


def locate(stored: Any, root: Mapping[str, object]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each change that `describe` stored, with the object to make it on.

    Make each change before asking for the next, whose object it may have put in place. Raises
    `LookupError` if `root` has another shape than it had.
    """
    for change in objects.unpack(stored, at_address=lambda at: object_at(root, at)):
        yield _at(root, change["at"]), change


def object_at(root: Mapping[str, object], address: Any) -> Any:
    """What is at an address that `Snapshot.address_of` gave."""
    return _at(root, objects.unpack(address))


def _at(root: Mapping[str, object], address: Iterable[Any]) -> Any:
    found: Any = root
    for part, name in address:
        try:
            found = classes.attributes_of(found)[name] if part == "attribute" else found[name]
        except (LookupError, TypeError):
            raise LookupError(f"{_spelled(address)} is not there any more.") from None
    return found


def apply(holder: Any, change: dict[str, Any]) -> None:
    """Make one change that `locate` gave."""
    part = change["part"]
    if part == "members":
        while len(holder) > change["keep"]:
            holder.pop()
        holder.extend(change["value"])
    elif part == "set":
        added, removed = change["value"]
        holder.difference_update(removed)
        holder.update(added)
    elif part == "array":
        holder[...] = change["value"]
    elif part == "attribute" and "value" in change:
        classes.set_attribute(holder, change["name"], change["value"])
    elif part == "attribute":
        classes.delete_attribute(holder, change["name"])
    elif "value" in change:
        holder[change["name"]] = change["value"]
    else:
        holder.pop(change["name"], None)
