"""Noticing a field that has been renamed since a value was stored.

A class may lose a field, or gain one with a default. When it has done both, the new field may be
the old one under another name, and its default would then silently replace what was stored. Such
a value fits only if the class itself says where the old field goes.
"""

import contextlib
import copy
from collections.abc import Collection
from typing import Any, NamedTuple

from kortecx.values._classes import REQUEST_ID, Model, Record
from kortecx.values._form import Unset


class Rename(NamedTuple):
    lost: list[str]
    """Stored fields that the class lacks."""
    gained: list[str]
    """Fields of the class that the stored value lacks."""

    def reason(self, shape: Record) -> str:
        return (
            f"no longer fits {shape.cls.__qualname__}: it was stored with the field "
            f"`{self.lost[0]:.60}`, which the class lacks, and without `{self.gained[0]}`, which "
            "may be its new name"
        )


def possible_rename(
    fields: dict[str, Any], shape: Record, former: Collection[str] | None = None
) -> Rename | None:
    """`former` names the fields that the class had when these were stored, if that is known.

    Without it, a field that was left out as unset cannot be told from a new one, nor an extra
    field from one that the class has lost.
    """
    lost = [
        name
        for name, item in fields.items()
        if name not in shape.fields and name != REQUEST_ID and not _holds_nothing(item)
    ]
    if shape.takes_extras:
        lost = [name for name in lost if name in (former or ())]
    if not lost:
        return None
    if former is None or any(name not in former for name in lost):  # It was some other class.
        former = ()
    gained = [name for name in shape.fields if name not in fields and name not in former]
    return Rename(lost, gained) if gained else None


def _holds_nothing(item: Any) -> bool:
    """An unset field may still hold data: a new id, or what was appended to its default."""
    return type(item) is Unset and isinstance(item.value, list | dict | set) and not item.value


def under_new_names(fields: dict[str, Any], shape: Record, rename: Rename) -> dict[str, Any]:
    """`fields`, with each lost one under the name of the new field that has it as an alias."""
    names = {
        alias: name
        for name in rename.gained
        for alias in shape.fields[name].aliases
        if alias in rename.lost
    }
    return {names.get(name, name): item for name, item in fields.items()}


def after_aliases(
    fields: dict[str, Any], shape: Record, former: Collection[str] | None = None
) -> tuple[dict[str, Any], Rename | None]:
    """`fields` under today's names, and the rename that no alias accounts for, if any."""
    rename = possible_rename(fields, shape, former)
    if rename is None:
        return fields, None
    fields = under_new_names(fields, shape, rename)
    return fields, possible_rename(fields, shape, former)


def migrated(fields: dict[str, Any], shape: Record, rename: Rename) -> dict[str, Any] | None:
    """The new fields as a model's validators make them. None unless those see to each lost one.

    The other fields keep their stored values, since a validator may change a value each time.
    """
    if not (isinstance(shape, Model) and shape.has_validators):
        return None
    data = {
        shape.input_name(name): item.value if type(item) is Unset else item
        for name, item in fields.items()
    }
    made = _new_fields(shape, data, rename)
    if made is None:
        return None
    if _new_fields(shape, data, rename, extra="forbid") is not None:
        return made
    # A validator may read the old field and leave it in place. Taking it away shows that.
    for lost in rename.lost:
        rest = {name: item for name, item in data.items() if name != lost}
        if _new_fields(shape, rest, rename) == made:
            return None
    return made


def _new_fields(
    shape: Model, data: dict[str, Any], rename: Rename, **options: Any
) -> dict[str, Any] | None:
    with contextlib.suppress(Exception):  # A user's validator may refuse in any way that it likes.
        model = shape.cls.model_validate(copy.deepcopy(data), **options)
        return {name: vars(model)[name] for name in rename.gained if name in model.model_fields_set}
    return None
