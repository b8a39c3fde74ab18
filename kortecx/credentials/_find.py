"""The credentials that live objects hold."""

import base64
import contextlib
import functools
import os
import types
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from kortecx.credentials._forms import REDACTED, could_be_a_key, is_words, looks_random, spans
from kortecx.credentials._names import Meaning, is_credential_pair, meaning_of

CREDENTIAL_CHARS_MIN = 6
"""A shorter string turns up by chance in ordinary text, so it is not looked for."""

_SEQUENCES = (list, tuple, set, frozenset, deque)
_LEAVES = (int, float, type(None), type, types.ModuleType, types.FrameType, types.CodeType)
# These lead to everything else in the process, and none keeps a credential of the caller's.
_HUB_PACKAGES = frozenset(
    {"asyncio", "kortecx", "logging", "threading", "trio", "uvloop", "weakref"}
)
_BYTES_MAX = 16 * 1024
_SETTING_CHARS_MAX = 2048


def may_be_one(name: str, default: object) -> bool:
    """Whether a parameter's default may hold a credential, as one from the environment may."""
    from_environment = isinstance(default, str) and default in os.environ.values()
    return bool(find({name: default}, all_secret=from_environment))


def find(*holders: object, all_secret: bool = False) -> set[str]:
    """The credentials in `holders`, through containers and attributes of any size and depth.

    To have a lone value judged by its name, pass it in a dict. With `all_secret`, the holders
    exist to carry credentials, so each string counts unless its name says otherwise (`region`).
    """
    named = _strings_in(holders, "credential" if all_secret else "perhaps")
    return _long_enough(found for text, meaning in named for found in _in_text(text, meaning))


def find_possible(*holders: object) -> set[str]:
    """Every string in `holders`, except those whose name only describes something (`region`)."""
    named = _strings_in(holders, "credential")
    return _long_enough(text for text, meaning in named if meaning != "description")


def _long_enough(texts: Iterable[str]) -> set[str]:
    return {text for text in texts if len(text) >= CREDENTIAL_CHARS_MIN and text != REDACTED}


def _strings_in(holders: Iterable[object], start: Meaning) -> Iterator[tuple[str, Meaning]]:
    waiting: list[tuple[object, Meaning]] = [(holder, start) for holder in holders]
    # Holding each object keeps its id from being given to another during the walk.
    seen: dict[tuple[int, Meaning], object] = {}
    while waiting:
        item, meaning = waiting.pop()
        kind = type(item)  # `isinstance` would ask a lazy proxy for its class, and so load it
        if issubclass(kind, _LEAVES) or (id(item), meaning) in seen:
            continue
        seen[id(item), meaning] = item
        if issubclass(kind, str | bytes):
            yield _text_of(item), meaning
        else:
            # Any object at all can be here, and another thread may be changing it.
            with contextlib.suppress(Exception):
                waiting.extend(_members(item, meaning))


def _text_of(item: Any) -> str:
    if isinstance(item, str):
        return str.__str__(item)
    return item.decode(errors="replace") if len(item) <= _BYTES_MAX else ""


def _in_text(text: str, meaning: Meaning) -> Iterator[str]:
    if len(text) < CREDENTIAL_CHARS_MIN:
        return
    # Documents are the bulk of large deps. What has a credential's form is redacted in any case.
    is_prose = " " in text and "=" not in text and not text.startswith(("Bearer ", "Basic "))
    if meaning != "credential" and (is_prose or len(text) > _SETTING_CHARS_MAX):
        return
    for start, end in spans(text):
        yield text[start:end]
        yield unquote(text[start:end])
    if meaning == "credential":
        yield text
        yield from _after_scheme(text)
    elif meaning not in ("description", "listed") and (
        looks_random(text) or (meaning == "perhaps" and could_be_a_key(text))
    ):
        yield text


def _after_scheme(value: str) -> Iterator[str]:
    """The parts of an Authorization or Cookie header, which a server quotes on their own."""
    scheme, _, token = value.partition(" ")
    if scheme.isalpha() and " " not in token:
        yield token
    if scheme == "Basic":
        with contextlib.suppress(ValueError):
            yield base64.b64decode(token).decode().partition(":")[2]
    for cookie in value.split("; "):
        content = cookie.partition("=")[2]
        if not is_words(content):
            yield content


def _members(item: Any, meaning: Meaning) -> Iterator[tuple[object, Meaning]]:
    """What `item` holds. Only a container hands its own meaning down; an attribute has its own."""
    kind: Any = type(item)
    if issubclass(kind, dict):
        yield from _named(list(dict.items(item)), meaning)
    elif kind is types.MappingProxyType:
        yield from _named(list(item.items()), meaning)
    elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
        yield from _named(zip(kind._fields, item, strict=False), meaning)
    elif issubclass(kind, _SEQUENCES):
        yield from _listed(item, meaning)
    elif kind is types.FunctionType:
        for name, cell in zip(item.__code__.co_freevars, item.__closure__ or (), strict=True):
            yield cell.cell_contents, meaning_of(name)
    if kind.__module__.partition(".")[0] not in _HUB_PACKAGES:
        yield from _named(_attributes(item), meaning if _wraps_data(kind) else "unknown")


def _listed(item: Any, meaning: Meaning) -> Iterator[tuple[object, Meaning]]:
    base: Any = next(base for base in _SEQUENCES if issubclass(type(item), base))
    members = list(base.__iter__(item))
    # HTTP libraries keep a header as a tuple that starts with its name and ends with its value.
    if base is tuple and len(members) in (2, 3) and is_credential_pair(members[0], members[-1]):
        yield members[-1], "credential"
        return
    inherited: Meaning = "unknown" if meaning == "perhaps" else meaning
    if meaning == "unknown" and base is not tuple:
        inherited = "listed"  # A list of strings that look generated is a list of ids.
    for member in members:
        yield member, inherited


def _named(
    members: Iterable[tuple[object, object]], around: Meaning
) -> Iterator[tuple[object, Meaning]]:
    for name, member in members:
        own = meaning_of(name)
        if around == "credential" and own != "description":
            own = "credential"
        yield member, own


@functools.lru_cache(maxsize=1024)
def _wraps_data(kind: type) -> bool:
    """Whether objects of this class are records or mappings, as opposed to clients and pools."""
    marks = ("__dataclass_fields__", "__attrs_attrs__", "__struct_fields__", "model_fields")
    declared = (name for base in kind.__mro__ for name in vars(base))
    is_record = not {*marks, "__getitem__"}.isdisjoint(declared)
    return is_record or kind is types.SimpleNamespace


def _attributes(item: object) -> Iterator[tuple[str, object]]:
    with contextlib.suppress(AttributeError):
        yield from list(object.__getattribute__(item, "__dict__").items())
    for name, declared in _declared_by(type(item)):  # type: ignore[arg-type]
        if type(declared) is not types.MemberDescriptorType:
            yield name, declared
            continue
        with contextlib.suppress(AttributeError):  # a slot that was never set
            yield name, declared.__get__(item)


@functools.lru_cache(maxsize=1024)
def _declared_by(kind: type) -> list[tuple[str, Any]]:
    """A class's slots, and the credentials in its body, as settings classes have them."""
    return [
        (name, declared)
        for base in kind.__mro__
        for name, declared in vars(base).items()
        if (type(declared) is types.MemberDescriptorType and not name.endswith("globals__"))
        or (type(declared) is str and meaning_of(name) == "credential")
        if name != "__builtins__"
    ]
