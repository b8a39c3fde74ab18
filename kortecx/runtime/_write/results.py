"""A result on its way into the record."""

from typing import Any

from attrs import frozen

from kortecx import values
from kortecx.errors import InvalidInput, NoLongerFits, Unencodable
from kortecx.facts import Blob

PLAIN_ANNOTATIONS = (Any, str, int, float, bool, bytes, dict, list)
"""Most steps have one of these, and need none of the code for classes."""


@frozen
class Proposal:
    """What an effect returns when it was recorded in place of being fired."""

    operation: str
    """The effect's name."""
    arguments: dict[str, Any]


def as_annotated(given: object, as_type: Any, what: str) -> Any:
    """A result that a person gave, in the classes of the step's annotation."""
    from kortecx.values.changes import refuse_if_renamed

    try:
        typed = values.convert(given, as_type, what=f"The {what}")
    except InvalidInput as error:
        raise NoLongerFits(str(error)) from None
    refuse_if_renamed(given, typed, what)
    return typed


def declared_fields(result: object, as_type: Any) -> dict[str, list[str]]:
    """What a resume needs beside the stored result, to tell a dropped field from a renamed one."""
    if as_type in PLAIN_ANNOTATIONS:
        return {}
    from kortecx.values import changes

    return changes.declared_fields(result, as_type)


def keep(value: object, as_type: Any, name: str, *, proposals: bool) -> tuple[Blob | None, Any]:
    """The bytes to store, and what a resume would make of them."""
    if value is None:
        return None, None
    what = f"the result of {name}"
    try:
        return values.encode_result(value, as_type, what=what)
    except Unencodable:
        if not proposals:
            raise
    # A Proposal stands where the annotation promised an effect's result. It goes as plain data.
    blob = values.encode(value, what=what)
    return blob, values.decode(blob.data, blob.pointer.encoding, as_type)
