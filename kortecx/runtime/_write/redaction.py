"""Keeping credentials out of stored error text."""

import contextlib
import re
import types
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from attrs import frozen

SECRET_CHARS_MIN = 6
_DEPTH_MAX = 5
_OBJECTS_MAX = 10_000
_OPAQUE = (type, types.ModuleType, types.FunctionType, int, float, type(None))
_INSIDE = re.compile(r"://[^/:@\s]*:([^/\s]+)@|^(?:Bearer|Basic) (\S+)$")


@frozen
class Stored:
    """Among holders of secrets, bytes that are in the store anyway. What they contain is none."""

    data: bytes


def scrub(value: Any, holders: Iterable[object]) -> Any:
    """`value` with each string that `holders` contain replaced, wherever it is quoted."""
    holders = list(holders)
    stored = [holder.data for holder in holders if isinstance(holder, Stored)]
    found = [
        text
        for text in _strings_in(holder for holder in holders if not isinstance(holder, Stored))
        if not any(text.encode(errors="replace") in data for data in stored)
    ]
    found.sort(key=len, reverse=True)

    def clean(item: Any) -> Any:
        if isinstance(item, str):
            for secret in found:
                item = item.replace(secret, "[redacted]")
        elif isinstance(item, bytes):
            for secret in found:
                item = item.replace(secret.encode(errors="replace"), b"[redacted]")
        elif type(item) is dict:
            return {clean(key): clean(member) for key, member in item.items()}
        elif type(item) in (list, tuple, set, frozenset):
            return type(item)(map(clean, item))
        return item

    return clean(value) if found else value


def _strings_in(holders: Iterable[object]) -> set[str]:
    found: set[str] = set()
    seen: dict[int, object] = {}
    queue = deque((holder, 0) for holder in holders)
    while queue and len(seen) < _OBJECTS_MAX:
        item, depth = queue.popleft()
        if isinstance(item, bytes):
            item = item.decode(errors="replace")
        if isinstance(item, str):
            # repr() is how a KeyError, or a dict in a message, quotes it.
            found |= {item, repr(item)[1:-1]}
            found.update(part for groups in _INSIDE.findall(item) for part in groups)
        elif depth < _DEPTH_MAX and id(item) not in seen and not isinstance(item, _OPAQUE):
            seen[id(item)] = item
            with contextlib.suppress(Exception):  # any object at all can be here
                queue += [(member, depth + 1) for member in _members(item)]
    return {text for text in found if len(text) >= SECRET_CHARS_MIN}


def _members(item: object) -> list[object]:
    if isinstance(item, Mapping):
        return list(item.values())
    if isinstance(item, list | tuple | set | frozenset):
        return list(item)
    slots = [
        name
        for cls in type(item).__mro__
        for name, slot in vars(cls).items()
        if isinstance(slot, types.MemberDescriptorType)
    ]
    return [*getattr(item, "__dict__", {}).values(), *(getattr(item, name, None) for name in slots)]
