"""The public functions. What only typed values need is imported when one turns up."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec

from kortecx.errors import Corrupt, InvalidInput, NoLongerFits, Unencodable
from kortecx.facts import Blob, Encoding, blob
from kortecx.values._form import RESERVED_KEY, VALUE_BYTES_MAX, Fit, tagged
from kortecx.values._read import MALFORMED, FormReader
from kortecx.values._write import FormBuilder, dump, is_json, too_large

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
    return _quick(value, what) or _blob(FormBuilder(what, marks=identity).build(value), what)


def decode(
    data: bytes,
    encoding: Encoding,
    as_type: Any = Any,
    *,
    strict: bool = False,
    what: str = "value",
) -> Any:
    """The value in `data`, with the classes that `as_type` names. Raises `Corrupt`.

    A part that its class no longer fits is left as plain data. With `strict` it raises
    `NoLongerFits`, naming the class and the field under `what`. So does a numpy value in a process
    that has not imported numpy. `strict` is for bytes that `encode_result` made.
    """
    return read(data, encoding, as_type, what, Fit.STRICT if strict else Fit.LENIENT)


def encode_result(value: object, as_type: Any = Any, *, what: str = "result") -> tuple[Blob, Any]:
    """The bytes to store, and the value that `decode` gives for them under `as_type`.

    That value equals `value` and has the same types throughout, or `Unencodable` is raised.
    """
    stored = _quick(value, what)
    has_instances = False
    if stored is None:
        builder = FormBuilder(what, marks=False)
        stored = _blob(builder.build(value), what)
        has_instances = builder.saw_class
    if not has_instances and _classes_in(as_type) is None:
        return stored, decode(stored.data, stored.pointer.encoding)

    stored, returned = _stored_with_classes(value, stored, as_type, what)
    if has_instances:
        from kortecx.values._loose_state import refuse_if_lost

        refuse_if_lost(value, returned, what)
    return stored, returned


def _stored_with_classes(value: object, stored: Blob, as_type: Any, what: str) -> tuple[Blob, Any]:
    """`stored`, if the annotation reads it back as `value`, and otherwise the `exact` form."""
    given = _labelled(value, what)
    with suppress(NoLongerFits):
        returned = _read_back(stored, as_type, what, strict=True)
        if dump(_labelled(returned, what)) == dump(given):
            return stored, returned

    # The data alone misleads the annotation, so store which parts were instances.
    stored = _blob(tagged("exact", given), what)
    returned = _read_back(stored, as_type, what, strict=False)
    form = _labelled(returned, what)
    if dump(form) != dump(given):
        from kortecx.values._compare import describe_change

        raise Unencodable(
            f"{describe_change(given, form, what)}. Annotate the return type, and the fields "
            "of its classes, with the exact classes, or return plain data."
        )
    return stored, returned


def to_json(value: object, *, what: str = "value") -> Any:
    """The stored form as data that any strict JSON writer accepts."""
    return FormBuilder(what, marks=False).build(value)


def from_json(plain: Any, *, what: str = "value") -> Any:
    """The inverse of `to_json`. Raises `InvalidInput`."""
    try:
        return FormReader().read(plain)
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


def read(
    data: bytes,
    encoding: Encoding,
    as_type: Any,
    what: str,
    fit: Fit,
    former: Mapping[str, list[str]] | None = None,
) -> Any:
    """`decode`, with every choice of `fit`. `former` is as for `restore`."""
    want = _classes_in(as_type)
    try:
        value: Any
        if encoding == "json":
            value = _parse(data)
            if _RESERVED in data:
                reader = FormReader(marks=want is not None)
                value = reader.read(value)
                if fit.is_strict and reader.lacked_numpy:
                    raise NoLongerFits(
                        f"The stored {what} holds numpy values, and this process has not imported "
                        "numpy. Import it at the top of the workflow's module."
                    )
        elif encoding == "text":
            value = data.decode()
        elif encoding == "bytes":
            value = data
        else:
            raise ValueError(f"{encoding!r:.40} is not an encoding")
        if want is None:
            return value
        from kortecx.values._restore import Misfit, restore

        try:
            return restore(value, want, fit, former or {})
        except Misfit as misfit:
            raise NoLongerFits(
                f"The stored {what}{misfit.path:.300} {misfit.reason}. "
                "Change the class so that it accepts what was stored."
            ) from misfit.__cause__
    except (msgspec.MsgspecError, *MALFORMED) as error:
        raise Corrupt(
            f"A stored value cannot be read: {error!s:.200}. Check the store with kx verify."
        ) from error


def _labelled(value: object, what: str) -> Any:
    """A form that is the same for two values only if their classes are the same too."""
    return FormBuilder(what, marks=True, notes_absent=True).build(value)


def _read_back(stored: Blob, as_type: Any, what: str, *, strict: bool) -> Any:
    """What a reader would get. With `strict`, only if there is no other way to read it."""
    encoding = stored.pointer.encoding
    try:
        return read(
            stored.data, encoding, as_type, what, Fit.UNAMBIGUOUS if strict else Fit.LENIENT
        )
    except Corrupt as error:
        raise Unencodable(
            f"{what} could not be read back ({error.__cause__!s:.200}). Return simpler data."
        ) from error
