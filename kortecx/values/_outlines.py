"""An annotation as plain data, so that a process without the code can check a value against it.

An outline keeps the kinds of data and the names of fields. It leaves out validators and whatever
else only the class knows, so it may accept more than the annotation does, and never less.
"""

import operator
from collections import abc
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import reduce
from typing import Any, Literal, NotRequired, TypedDict, cast, get_args, get_origin
from uuid import UUID

from typing_inspection import typing_objects

from kortecx.values._classes import Model, Record, Textual, shape_of
from kortecx.values._hints import alternatives, field_hints, is_typed_dict

_SCALARS = {
    cls.__name__: cls
    for cls in (
        str,
        bytes,
        int,
        float,
        bool,
        type(None),
        date,
        datetime,
        time,
        timedelta,
        UUID,
        Decimal,
    )
}
_DEPTH_MAX = 4
"""Below this anything is accepted, which also ends a class that refers to itself."""
_ANY = "any"
_TYPED_DICT: Any = TypedDict
_LITERAL: Any = Literal


def outline(hint: Any) -> Any:
    """`hint` as data that can be stored."""
    return _outline(hint, _DEPTH_MAX)


def _outline(hint: Any, depth: int) -> Any:
    members = [_member(member, depth - 1) for member in alternatives(hint)] if depth else [_ANY]
    if _ANY in members or not members:
        return _ANY
    return members[0] if len(members) == 1 else {"any_of": members}


def _member(hint: Any, depth: int) -> Any:
    cls = get_origin(hint) or hint
    args = get_args(hint)
    if typing_objects.is_literal(cls):
        return _choice(args)
    if not isinstance(cls, type):
        return _ANY
    if _SCALARS.get(name := cls.__name__) is cls:
        return name
    if issubclass(cls, Enum):
        return _choice(list(cls))
    if is_typed_dict(cls):
        return _fields(hint, field_hints(hint), vars(cls)["__required_keys__"], depth)
    shape = shape_of(cast("Any", cls))
    if isinstance(shape, Textual):
        return "str"
    if isinstance(shape, Record):
        is_loose = issubclass(cls, tuple) or (isinstance(shape, Model) and _has_other_forms(cls))
        return _ANY if is_loose else _fields(hint, shape.fields, shape.required, depth)
    if cls in (dict, abc.Mapping, abc.MutableMapping):
        return {"values": _outline(args[1], depth) if args else _ANY}
    if cls in (list, set, frozenset, abc.Sequence):
        return {"items": _outline(args[0], depth) if args else _ANY}
    return {"items": _ANY} if cls is tuple else _ANY


def _has_other_forms(model: Any) -> bool:
    """Whether a pydantic model is also made from data that is not just its fields by name."""
    has_aliases = any(field.validation_alias for field in model.model_fields.values())
    return (
        has_aliases or model.__pydantic_root_model__ or model.model_config.get("extra") == "allow"
    )


def _choice(options: abc.Sequence[Any]) -> Any:
    plain = [option.value if isinstance(option, Enum) else option for option in options]
    is_plain = all(type(option) in (str, int, bool, type(None)) for option in plain)
    return {"one_of": plain} if plain and is_plain else _ANY


def _fields(hint: Any, names: abc.Iterable[str], required: abc.Set[str], depth: int) -> Any:
    hints = field_hints(hint)
    fields = {name: _outline(hints.get(name, Any), depth) for name in names}
    name = (get_origin(hint) or hint).__name__
    return {"name": name, "fields": fields, "required": sorted(required)}


def hint_of(outlined: Any) -> Any:
    """An annotation for `convert`. It is made of built-in types alone, and imports nothing."""
    match outlined:
        case str() if outlined in _SCALARS:
            return _SCALARS[outlined]
        case {"any_of": members}:
            return reduce(operator.or_, map(hint_of, members))
        case {"one_of": options}:
            return _LITERAL[tuple(options)]
        case {"items": item}:
            return abc.Collection[hint_of(item)]  # type: ignore[misc]
        case {"values": value}:
            return dict[Any, hint_of(value)]  # type: ignore[misc]
        case {"name": name, "fields": fields, "required": required}:
            hints = {field: hint_of(its) for field, its in fields.items()}
            return _TYPED_DICT(
                name, {f: h if f in required else NotRequired[h] for f, h in hints.items()}
            )
    return Any
