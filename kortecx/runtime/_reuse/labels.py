"""What an object says about which one it is: its id, its name, its owner.

Two objects of one class differ in their settings and their state too, and those change while an
object stays the same one. Only an attribute's name and form can tell the two kinds apart.
"""

import functools
import re
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple, TypeAlias

from kortecx.credentials import is_credential_name
from kortecx.runtime._reuse.likeness import hash_of, is_the_projects, members_of

_Says: TypeAlias = Literal["which", "perhaps", "nothing"]
"""What a value says about which object its holder is."""

_DEPTH_MAX = 2
"""`self.account.id` counts."""
_CHARS_MAX = 64
"""A longer string is a prompt or a reply."""

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_IDENTIFYING = re.compile(
    "id|pk|name|username|email|number|iban|account|customer|user|tenant|owner|payee|recipient"
)
_SETTING_OR_STATE = re.compile(
    "model|provider|prompt|system|instructions|host|hostname|url|endpoint|region|version|level"
    "|session|request|trace|span|run|worker|thread|process|pid|status|state|last|error|tmp|temp"
    "|key|token|auth|headers|dsn"
)
_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
"""One of these is too often made afresh by each process."""


class Labels(NamedTuple):
    """Two hashes, each empty if there was nothing to hash. Renaming an attribute keeps them."""

    sure: str
    """Of the values whose names say that they identify it."""
    possible: str
    """Of those, and of its other short strings."""


def labels_of(name: str, held: object, home: str) -> Labels:
    """`name` is the one that it is held under. `home` is as for `likeness_of`."""
    found = [] if _says(name) == "nothing" else sorted(_labels_in(held, home, _DEPTH_MAX))
    sure = [text for text, says in found if says == "which"]
    return Labels(hash_of(sure), hash_of([text for text, _ in found]))


def _labels_in(held: Any, home: str, levels: int) -> Iterator[tuple[str, _Says]]:
    cls: Any = type(held)
    if not (cls in (dict, SimpleNamespace) or is_the_projects(cls, home)):
        return
    for name, value in _attributes_of(held):
        says = _says(name)
        if says == "nothing":
            continue
        if type(value) is str:
            # A dict may be a cache, whose keys are data and say nothing of the dict.
            may_name = says == "which" or cls is not dict
            if may_name and len(value) <= _CHARS_MAX and not _UUID.search(value):
                yield value, says
        elif type(value) is int:
            if says == "which":
                yield hex(value), says
        elif levels > 1:
            yield from _labels_in(value, home, levels - 1)


def _attributes_of(held: Any) -> list[tuple[str, object]]:
    cls = type(held)
    if issubclass(cls, tuple):
        return list(zip(getattr(cls, "_fields", ()), tuple.__iter__(held), strict=False))
    return [(name, value) for name, value in members_of(held, is_own=False) if name]


@functools.lru_cache(4096)
def _says(name: str) -> _Says:
    words = [word.lower() for word in _WORD.findall(name)]
    if is_credential_name(name):
        return "nothing"
    if words != ["last", "name"] and any(map(_SETTING_OR_STATE.fullmatch, words)):
        return "nothing"
    return "which" if words and _IDENTIFYING.fullmatch(words[-1]) else "perhaps"
