"""The classes that a host has declared as facts of its own.

A stored tag picks only among these, so what is in a store never chooses what is imported or run.
"""

import os
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

from msgspec import Struct

from kortecx.errors import InvalidInput
from kortecx.facts._types import OWN_KIND_CHARS_MAX, RESERVED_KINDS

C = TypeVar("C", bound=type)

Upgrade: TypeAlias = Callable[[dict[str, Any], int], dict[str, Any]]

_VERSION_MAX = 1_000_000
# How a dataclass, an attrs class, a Struct and a pydantic model are known without importing any.
_RECORD_MARKS = ("__dataclass_fields__", "__attrs_attrs__", "__struct_fields__", "model_fields")


class Declaration(Struct, frozen=True):
    """What `fact` was told about one class."""

    cls: type
    kind: str
    version: int
    upgrade: Upgrade | None


_newest: dict[str, Declaration] = {}
"""By tag, the class with the highest version. Stored facts are read as that one."""
_labels: "WeakKeyDictionary[type, tuple[str, int]]" = WeakKeyDictionary()
"""The tag and version of each class, including those that a later definition has replaced."""


def fact(tag: str, *, version: int = 1, upgrade: Upgrade | None = None) -> Callable[[C], C]:
    """Declare a dataclass, attrs class, Struct or pydantic model as a fact of your own.

    tag: what it is stored under, such as "memory.saved". Rename the class freely, never the tag.
    version: raise it when the fields change so that stored ones no longer fit.
    upgrade: `upgrade(fields, version)` gets the fields of a fact that was stored under an earlier
        version, as a dict, and returns today's fields. What is stored is never rewritten.
    """
    _check_tag(tag)
    if type(version) is not int or not 1 <= version <= _VERSION_MAX:
        raise InvalidInput(
            f"The version of {tag} must be a whole number from 1 up, not {version!r:.40}."
        )
    if upgrade is not None:
        _check_upgrade(tag, version, upgrade)

    def declare(cls: C) -> C:
        if not isinstance(cls, type) or not any(hasattr(cls, mark) for mark in _RECORD_MARKS):
            raise InvalidInput(
                f"The fact {tag} must be a dataclass, an attrs class, a msgspec Struct or a "
                f"pydantic model, and {cls!r:.80} is not. Put @kortecx.fact above @dataclass."
            )
        kept: C = _register(Declaration(cls, tag, version, upgrade))  # type: ignore[assignment]
        return kept

    return declare


def declaration(kind: str) -> Declaration | None:
    """The class that facts stored under this tag are read as, if this program declared one."""
    return _newest.get(kind)


def label_of(cls: type) -> tuple[str, int]:
    """The tag and version that a class was declared with. A subclass does not inherit them."""
    label = _labels.get(cls)
    if label is None:
        raise InvalidInput(
            f"{cls.__name__} is not a fact of your own. "
            'Declare its class with @kortecx.fact("a.tag").'
        )
    return label


def kinds_named(kinds: Iterable[type | str]) -> frozenset[str]:
    """The kinds that these stand for: each is a declared class, a built-in fact class or a kind."""
    if isinstance(kinds, str | type) or not isinstance(kinds, Iterable):
        raise InvalidInput(f"kinds must be a list of fact classes or tags, not {kinds!r:.80}.")
    named = frozenset(map(_kind_named, kinds))
    if not named:
        raise InvalidInput("kinds is empty, so nothing would be read. Leave it out to read all.")
    return named


def _kind_named(given: object) -> str:
    if isinstance(given, str):
        return given
    if not isinstance(given, type):
        raise InvalidInput(f"A kind is a fact class or its tag, not {given!r:.80}.")
    if issubclass(given, Struct) and given not in _labels:
        built_in = given.__struct_config__.tag
        if isinstance(built_in, str) and built_in in RESERVED_KINDS - {"own"}:
            return built_in
    return label_of(given)[0]


def _check_tag(tag: object) -> None:
    if isinstance(tag, type):
        raise InvalidInput(f'Give {tag.__name__} a tag to be stored under: @kortecx.fact("a.tag").')
    well_formed = isinstance(tag, str) and re.fullmatch(r"[\w.:/-]+", tag)
    if not well_formed or len(str(tag)) > OWN_KIND_CHARS_MAX:
        raise InvalidInput(
            f"A fact's tag is up to {OWN_KIND_CHARS_MAX} letters, digits and the signs . _ : / - "
            f"and not {tag!r:.80}."
        )
    if tag in RESERVED_KINDS:
        raise InvalidInput(f'The tag "{tag}" is kortecx\'s own. Prefix yours, as in "app.{tag}".')


def _check_upgrade(tag: str, version: int, upgrade: object) -> None:
    import inspect  # not at the top: it would double the time that importing the facts takes

    if version == 1:
        raise InvalidInput(f"{tag} is at version 1, so its upgrade has nothing to start from.")
    try:
        inspect.signature(upgrade).bind({}, 1)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise InvalidInput(
            f"The upgrade of {tag} must be a function of the stored fields and their version: "
            "upgrade(fields, version)."
        ) from None


def _register(new: Declaration) -> type:
    """Returns the class that the program is to use."""
    if _labels.get(new.cls, (new.kind, new.version))[0] != new.kind:
        raise InvalidInput(f"{new.cls.__name__} has the tag {_labels[new.cls][0]} already.")
    known = _newest.get(new.kind)
    if known is not None and known.version == new.version:
        if not _is_same_place(known.cls, new.cls):
            raise InvalidInput(
                f"{_title(new.cls)} and {_title(known.cls)} both have the tag {new.kind} at "
                f"version {new.version}. Give one of them another tag or a higher version."
            )
        if known.cls.__module__ != new.cls.__module__:
            # One file was imported under two names, as a script is when it is also the app. Its
            # two copies must share one class, or `isinstance` would miss in one of them.
            return known.cls
    # The same definition again, from a reload or a notebook's cell, replaces the earlier one.
    if known is None or new.version >= known.version or _is_same_place(known.cls, new.cls):
        _newest[new.kind] = new
    _labels[new.cls] = (new.kind, new.version)
    return new.cls


def _is_same_place(one: type, other: type) -> bool:
    return _whereabouts(one) == _whereabouts(other)


def _whereabouts(cls: type) -> tuple[str, str]:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return (os.path.realpath(file) if file else cls.__module__, cls.__qualname__)


def _title(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
