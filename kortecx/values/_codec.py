"""The public functions. What only typed values need is imported when one turns up."""

from typing import TYPE_CHECKING, Any

import msgspec

from kortecx.errors import Corrupt, InvalidInput, Unencodable
from kortecx.facts import Blob, Encoding, blob
from kortecx.values._form import RESERVED_KEY, VALUE_BYTES_MAX, tagged
from kortecx.values._read import MALFORMED, read
from kortecx.values._write import Writer, dump, is_json, too_large

if TYPE_CHECKING:
    from kortecx.values._hints import Expected

_RESERVED = dump(RESERVED_KEY)
_NO_CLASSES = (Any, str, int, float, bool, bytes, dict, list, None, type(None))

_parse = msgspec.json.Decoder().decode


def encode(value: object, *, what: str = "value", identity: bool = False) -> Blob:
    """The bytes to store. Raises `Unencodable`, naming the field under `what`, or `TooLarge`.

    With `identity`, instances are labelled with their class, so that equal fields in different
    classes give different bytes.
    """
    return _quick(value, what) or _blob(Writer(what, marks=identity).write(value), what)


def decode(data: bytes, encoding: Encoding, as_type: Any = Any) -> Any:
    """The value in `data`, with the classes that `as_type` names. Raises `Corrupt`."""
    want = _classes_in(as_type)
    try:
        value: Any
        if encoding == "json":
            value = _parse(data)
            if _RESERVED in data:
                value = read(value, marks=want is not None)
        elif encoding == "text":
            value = data.decode()
        elif encoding == "bytes":
            value = data
        else:
            raise ValueError(f"{encoding!r:.40} is not an encoding")
        if want is None:
            return value
        from kortecx.values._restore import restore

        return restore(value, want)
    except (msgspec.MsgspecError, *MALFORMED) as error:
        raise Corrupt(
            f"A stored value cannot be read: {error!s:.200}. Check the store with kx verify."
        ) from error


def encode_result(value: object, as_type: Any = Any, *, what: str = "result") -> tuple[Blob, Any]:
    """The bytes to store, and the value that `decode` gives for them under `as_type`.

    That value equals `value` and has the same types throughout, or `Unencodable` is raised.
    """
    stored = _quick(value, what)
    typed = False
    if stored is None:
        writer = Writer(what, marks=False)
        stored = _blob(writer.write(value), what)
        typed = writer.saw_class
    if not typed and _classes_in(as_type) is None:
        return stored, decode(stored.data, stored.pointer.encoding)

    given = Writer(what, marks=True).write(value)
    returned, form = _trial(stored, as_type, what)
    if dump(form) != dump(given):
        # The data alone misleads the annotation, so store which parts were instances.
        stored = _blob(tagged("exact", given), what)
        returned, form = _trial(stored, as_type, what)
        if dump(form) != dump(given):
            from kortecx.values._compare import describe_change

            raise Unencodable(
                f"{describe_change(given, form, what)}. Annotate the return type, and the fields "
                "of its classes, with the exact classes, or return plain data."
            )
    return stored, returned


def to_json(value: object, *, what: str = "value") -> Any:
    """The stored form as data that any strict JSON writer accepts."""
    return Writer(what, marks=False).write(value)


def from_json(plain: Any, *, what: str = "value") -> Any:
    """The inverse of `to_json`. Raises `InvalidInput`."""
    try:
        return read(plain)
    except MALFORMED as error:
        raise InvalidInput(f"{what} is not in the stored JSON form: {error!s:.200}.") from error


def convert(plain: Any, as_type: Any, *, what: str = "value") -> Any:
    """An argument from outside as an `as_type`. Raises `InvalidInput`, naming the field."""
    if as_type is Any or type(plain) is as_type:
        return plain
    from kortecx.values._convert import check

    return check(plain, as_type, what)


def _quick(value: object, what: str) -> Blob | None:
    """None unless the value needs no tags."""
    try:
        if type(value) is bytes:
            return _sized(value, "bytes", what)
        if type(value) is str or is_json(value):
            return _blob(value, what)
    except UnicodeEncodeError:
        pass  # A lone surrogate. They are too rare to search every string for.
    return None


def _blob(form: Any, what: str) -> Blob:
    if type(form) is str:
        return _sized(form.encode(), "text", what)
    return _sized(dump(form), "json", what)


def _sized(data: bytes, encoding: Encoding, what: str) -> Blob:
    if len(data) > VALUE_BYTES_MAX:
        raise too_large(what)
    return blob(data, encoding)


def _classes_in(as_type: Any) -> "Expected | None":
    if as_type in _NO_CLASSES:
        return None
    from kortecx.values._hints import expected

    want = expected(as_type)
    return want if want.has_classes else None


def _trial(stored: Blob, as_type: Any, what: str) -> tuple[Any, Any]:
    """What a reader would get, and its form with marks."""
    try:
        returned = decode(stored.data, stored.pointer.encoding, as_type)
    except Corrupt as error:
        raise Unencodable(
            f"{what} could not be read back ({error.__cause__!s:.200}). Return simpler data."
        ) from error
    return returned, Writer(what, marks=True).write(returned)
