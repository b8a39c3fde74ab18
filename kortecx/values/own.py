"""A host's own facts as they are stored: an `Own` in the journal, and its fields as content."""

from collections.abc import Callable
from typing import Any, get_args, get_origin

import msgspec

from kortecx.errors import Corrupt, InvalidInput, NoLongerFits, Unencodable
from kortecx.facts import Blob, Declaration, Own, label_of
from kortecx.values._classes import Model, Record, shape_of
from kortecx.values._codec import decode, encode, encode_result
from kortecx.values._form import RESERVED_KEY
from kortecx.values._hints import alternatives, field_hints

_RESERVED = RESERVED_KEY.encode()
_JSON_TYPES = (str, int, float, bool, type(None), list, dict, Any)
_dump = msgspec.json.Encoder().encode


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
        self._quickly = _quick_decoder(declared.cls)

    def decode(self, own: Own, data: bytes) -> Any:
        """Raises `InvalidInput` with a clause that says why the fields do not fit the class."""
        declared = self._declared
        if own.version != declared.version:
            stored = self._upgraded(own, data)
            return self._build(stored.data)
        # A projection pays for this once an entry, and most facts are a few plain fields.
        if self._quickly is not None and _RESERVED not in data:
            try:
                instance = self._quickly(data)
                # If not, msgspec converted, dropped or filled in a field by rules of its own.
                if _dump(instance) == data:
                    return instance
            except Exception:
                pass  # The class has changed, or it refused. `_build` says which.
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
            instance = decode(data, "json", self._cls, strict=True, what="fact")
        except Corrupt as error:
            raise InvalidInput(f"its fields are unreadable ({error.__cause__!s:.200})") from error
        except NoLongerFits as misfit:
            instance = decode(data, "json")
            fault = "the" + str(misfit).removeprefix("The").rpartition(". ")[0]
        else:
            fault = "the constructor refuses its fields"
        if type(instance) is self._cls:
            return instance
        shape = shape_of(self._cls)
        if isinstance(shape, Record) and isinstance(instance, dict):
            missing = shape.required - instance.keys()
            fault = f"it has no {min(missing)}" if missing else fault
        raise InvalidInput(
            f"{fault}. After such a change to {self._cls.__name__}, raise its version and "
            "declare an upgrade"
        )


def _quick_decoder(cls: type) -> Callable[[bytes], Any] | None:
    """msgspec's own decoder, for a class whose fields are all annotated as plain JSON."""
    shape = shape_of(cls)
    if not isinstance(shape, Record) or isinstance(shape, Model):
        return None
    try:
        if not all(map(_is_json, field_hints(cls).values())):
            return None
        return msgspec.json.Decoder(cls).decode
    except (TypeError, NameError, RecursionError):  # msgspec does not take every annotation.
        return None


def _is_json(hint: Any) -> bool:
    for member in alternatives(hint):
        kind = get_origin(member) or member
        inside = get_args(member)
        if kind not in _JSON_TYPES or (kind is dict and inside and inside[0] is not str):
            return False
        if not all(map(_is_json, inside)):
            return False
    return True
