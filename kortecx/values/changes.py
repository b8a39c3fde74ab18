"""For the runtime: reading a stored value when its classes may have changed since."""

from collections.abc import Mapping
from typing import Any

from kortecx.errors import NoLongerFits
from kortecx.facts import Encoding
from kortecx.values._classes import Record
from kortecx.values._codec import read
from kortecx.values._compare import describe_change
from kortecx.values._form import Fit, Unset, UnsetName
from kortecx.values._hints import expected
from kortecx.values._pairs import models_in
from kortecx.values._renames import after_aliases, migrated
from kortecx.values._write import FormBuilder
from kortecx.values.origins import is_of_a_library

__all__ = ["Fit", "declared_fields", "difference", "refuse_if_renamed", "reread"]


def reread(
    data: bytes,
    encoding: Encoding,
    as_type: Any,
    fit: Fit,
    *,
    what: str,
    former: Mapping[str, list[str]] | None = None,
) -> Any:
    """As `decode`. `former` is what `declared_fields` gave when the value was stored."""
    return read(data, encoding, as_type, what, fit, former)


def declared_fields(value: object, as_type: Any) -> dict[str, list[str]]:
    """By class, the fields that it declares, wherever the stored form of `value` does not say.

    That form leaves out a field that is unset, and shows an extra field like any other.
    """
    if not expected(as_type).has_classes:
        return {}
    builder = FormBuilder("result", marks=False)
    builder.build(value)
    shapes: list[Record] = [
        shape
        for shape in builder.unlike_their_class
        # A model provider's replies are all such, and only an upgrade changes their classes.
        if not (shape.takes_extras and is_of_a_library(shape.cls))
    ]
    names = [shape.cls.__qualname__ for shape in shapes]
    return {
        name: list(shape.fields)
        for name, shape in zip(names, shapes, strict=True)
        if names.count(name) == 1
    }


def refuse_if_renamed(plain: Any, converted: Any, what: str) -> None:
    """Raises `NoLongerFits` if `convert` lost a field of `plain`, as pydantic does silently."""
    for given, _, shape, path in models_in(plain, converted):
        fields = {k: Unset(v) if type(k) is UnsetName else v for k, v in given.items()}
        fields, rename = after_aliases(fields, shape)
        if rename and migrated(fields, shape, rename) is None:
            raise NoLongerFits(
                f"The {what}{path:.300} {rename.reason(shape)}. "
                "Change the class so that it accepts what was stored."
            )


def difference(given: object, returned: object, what: str) -> str | None:
    """Where `returned` first differs from `given`, in its data or its classes. 1 equals 1.0."""
    ours, theirs = (FormBuilder(what, marks=True).build(each) for each in (given, returned))
    return None if ours == theirs else describe_change(ours, theirs, what)
