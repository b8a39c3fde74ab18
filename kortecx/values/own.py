"""A host's own facts as they are stored: an `Own` in the journal, and its fields as content."""

from operator import attrgetter, itemgetter
from typing import Any

import msgspec

from kortecx.errors import Corrupt, InvalidInput, Unencodable
from kortecx.facts import Blob, Declaration, Own, label_of
from kortecx.values._classes import Model, Record, shape_of
from kortecx.values._codec import decode, encode, encode_result
from kortecx.values._form import RESERVED_KEY
from kortecx.values._hints import expected, field_hints

_RESERVED = RESERVED_KEY.encode()
_parse = msgspec.json.Decoder().decode


def encode_own(instance: object, *, step: str | None = None, at_ms: int = 0) -> tuple[Own, Blob]:
    """The fact to append for an instance of a declared class, and the content to store with it.

    Raises `Unencodable`, naming the field, for one that would not come back equal.
    """
    cls = type(instance)
    if isinstance(instance, type):
        raise InvalidInput(f"Append an instance of {instance.__name__}, not the class itself.")
    kind, version = label_of(cls)
    fields, _ = encode_result(instance, cls, what=cls.__name__)
    own = Own(kind=kind, fields=fields.pointer, version=version, step=step, at_ms=at_ms)
    return own, fields


class OwnDecoder:
    """Makes instances of one declared class, from the fields of any of its versions."""

    def __init__(self, declared: Declaration) -> None:
        self._declared = declared
        self._cls = declared.cls
        names = _plain_field_names(declared.cls)
        self._getters = (itemgetter(*names), attrgetter(*names)) if names else None

    def decode(self, own: Own, data: bytes) -> Any:
        """Raises `InvalidInput` with a clause that says why the fields do not fit the class."""
        declared = self._declared
        if own.version != declared.version:
            stored = self._upgraded(own, data)
            return self._build(stored.data)
        # A projection pays for this once an entry, and most facts are a few plain fields.
        if self._getters is not None and _RESERVED not in data:
            stored_fields, built_fields = self._getters
            try:
                fields = _parse(data)
                instance = self._cls(**fields)
                if built_fields(instance) == stored_fields(fields):
                    return instance
            except Exception:
                pass  # The class has changed, or its constructor refused. `_build` says which.
        return self._build(data)

    def _upgraded(self, own: Own, data: bytes) -> Blob:
        declared = self._declared
        if own.version > declared.version:
            raise InvalidInput(
                f"it has version {own.version}, and {self._cls.__name__} is at version "
                f"{declared.version}. Run the newer code"
            )
        if declared.upgrade is None:
            raise InvalidInput(
                f"it has version {own.version}, and {self._cls.__name__} is at version "
                f"{declared.version} with no upgrade. Declare it with upgrade="
            )
        fields = decode(data, "json")
        try:
            upgraded = declared.upgrade(fields, own.version)
        except Exception as error:
            raise InvalidInput(
                f"its upgrade from version {own.version} raised {type(error).__name__}: {error}"
            ) from error
        if type(upgraded) not in (dict, self._cls):
            raise InvalidInput(
                f"its upgrade returned a {type(upgraded).__name__}. Return the fields as a dict"
            )
        if type(upgraded) is dict:
            self._refuse_strangers(upgraded)
        try:
            return encode(upgraded, what="the upgraded fields")
        except Unencodable as error:
            raise InvalidInput(str(error).removesuffix(".")) from error

    def _refuse_strangers(self, upgraded: dict[str, Any]) -> None:
        """A misspelt name would be dropped, and the field it was meant for left at its default."""
        shape = shape_of(self._cls)
        if isinstance(shape, Record) and not shape.takes_extras:
            strangers = sorted(map(str, upgraded.keys() - shape.fields.keys()))
            left_at_default = shape.fields.keys() - upgraded.keys()
            if strangers and left_at_default:
                raise InvalidInput(
                    f"its upgrade returned {strangers[0]}, which {self._cls.__name__} does not "
                    f"have, and no {min(left_at_default)}. Return today's fields"
                )

    def _build(self, data: bytes) -> Any:
        try:
            instance = decode(data, "json", self._cls)
        except Corrupt as error:
            raise InvalidInput(f"its fields are unreadable ({error.__cause__!s:.200})") from error
        if type(instance) is self._cls:
            return instance
        shape = shape_of(self._cls)
        missing = set()
        if isinstance(shape, Record) and isinstance(instance, dict):
            missing = shape.required - instance.keys()
        fault = f"it has no {min(missing)}" if missing else "the constructor refuses its fields"
        raise InvalidInput(
            f"{fault}. After such a change to {self._cls.__name__}, raise its version and "
            "declare an upgrade"
        )


def _plain_field_names(cls: type) -> list[str]:
    """The class's fields, if none of them holds an instance that would have to be rebuilt."""
    shape = shape_of(cls)
    if not isinstance(shape, Record) or isinstance(shape, Model):
        return []
    if any(expected(hint).has_classes for hint in field_hints(cls).values()):
        return []
    return list(shape.fields)
