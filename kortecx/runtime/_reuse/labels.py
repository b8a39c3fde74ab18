"""What an object says about which one it is: its id, its name, its owner.

Two objects of one class differ in their settings and their state too, and those change while an
object stays the same one. Only a value's name and form can tell the two kinds apart.
"""

import functools
import re
from collections.abc import Iterator
from decimal import Decimal
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple, TypeAlias
from uuid import UUID

from kortecx.credentials import is_credential_name, words_in
from kortecx.runtime._reuse.likeness import hash_of, is_the_projects, members_of

_Meaning: TypeAlias = Literal["identity", "amount", "setting", "unknown"]

_DEPTH_MAX = 2
"""`self.account.id` counts."""
_CHARS_MAX = 64
"""A longer string is a prompt or a reply."""

_IDENTITY = re.compile(
    "id|pk|name|username|email|phone|number|iban|account|customer|user|tenant|owner|payee"
    "|recipient|to"
)
_AMOUNT = re.compile("amount|cents|price|quantity")
_SETTING_OR_STATE = re.compile(
    "model|deployment|provider|prompt|system|instructions|host|hostname|url|endpoint|region"
    "|version|level|key|token|auth|headers|dsn|session|request|trace|span|run|worker|thread"
    "|process|pid|status|state|last|error|tmp|temp|dir|folder|at|time|started|created"
)
_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")


class Labels(NamedTuple):
    """Two hashes, each empty if there was nothing to hash. Renaming an attribute keeps them."""

    sure: str
    """Of the values whose names say that they identify it."""
    possible: str
    """Of those, its amounts and its other short strings."""


class _Label(NamedTuple):
    text: str
    weight: Literal["sure", "possible", "last resort"]


def labels_of(name: str, held: object, home: str) -> Labels:
    """`name` is the one that it is held under. `home` is as for `likeness_of`."""
    found = sorted(_labels_in(name, held, home, _DEPTH_MAX))
    sure = [label.text for label in found if label.weight == "sure"]
    possible = [label.text for label in found if label.weight != "last resort"]
    possible = possible or [label.text for label in found]
    if name == "self":  # `Email().send()` and `Sms().send()` may be one inherited step.
        possible.append(type(held).__name__)
    return Labels(hash_of(sure), hash_of(possible))


def _labels_in(name: str, held: Any, home: str, levels: int) -> Iterator[_Label]:
    meaning = _meaning_of(name)
    cls: Any = type(held)
    if meaning == "setting":
        return
    weight: Literal["sure", "possible"] = "sure" if meaning == "identity" else "possible"
    if cls is UUID or (cls is str and _UUID.search(held[:_CHARS_MAX])):
        if meaning == "identity":
            yield _Label(str(held), "last resort")  # Many are made afresh by each process.
    elif cls is str:
        if len(held) <= _CHARS_MAX:
            yield _Label(held, weight)
    elif cls in (int, float, Decimal):
        if meaning != "unknown":
            yield _Label(hex(held) if cls is int else str(held), weight)
    elif levels and cls in (list, tuple):
        if meaning == "identity":  # Any other may be a history.
            for _, member in members_of(held, is_own=False):
                yield from _labels_in(name, member, home, levels - 1)
    elif levels and (cls in (dict, SimpleNamespace) or is_the_projects(cls, home)):
        for key, member in _attributes_of(held):
            # A dict may be a cache, whose keys are data and say nothing of the dict.
            if cls is not dict or _meaning_of(key) != "unknown":
                yield from _labels_in(key, member, home, levels - 1)


def _attributes_of(held: Any) -> list[tuple[str, object]]:
    cls = type(held)
    if issubclass(cls, tuple):
        return list(zip(getattr(cls, "_fields", ()), tuple.__iter__(held), strict=False))
    return [(name, value) for name, value in members_of(held, is_own=False) if name]


@functools.lru_cache(4096)
def _meaning_of(name: str) -> _Meaning:
    words = words_in(name) or [""]
    if words == ["last", "name"]:
        return "identity"
    if is_credential_name(name) or any(map(_SETTING_OR_STATE.fullmatch, words)):
        return "setting"
    if _IDENTITY.fullmatch(words[-1].removesuffix("s")):
        return "identity"
    return "amount" if _AMOUNT.fullmatch(words[-1]) else "unknown"
