"""The strict check of an argument against its annotation.

cattrs walks the containers and keeps the path. Left alone it would call `int("3")` and read a
string as a list of letters, so each hook here first checks the kind of data that it was given.
"""

import sys
from collections import Counter, OrderedDict, abc, defaultdict
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache, partial
from pathlib import Path
from typing import Any, NotRequired, TypedDict, get_args, get_origin
from uuid import UUID

import cattrs
import msgspec
from cattrs.cols import list_structure_factory, mapping_structure_factory
from cattrs.gen.typeddicts import make_dict_structure_fn
from typing_inspection import typing_objects

from kortecx.errors import InvalidInput
from kortecx.values._classes import Member, Model, Record, Shape, shape_of
from kortecx.values._form import place
from kortecx.values._hints import alternatives, field_hints, is_typed_dict
from kortecx.values._mappings import build_mapping
from kortecx.values._sets import plain_type, stable
from kortecx.values._validate import validated
from kortecx.values._write import too_deep
from kortecx.values.signatures import annotations_of

Check = Callable[[Any], Any]

_PRIMITIVES = (str, bytes, int, bool, type(None))
_FROM_TEXT = (date, datetime, time, timedelta, UUID, Decimal)
_COLLECTIONS = (list, tuple, set, frozenset)


class _Mismatch(Exception):
    def __init__(self, reason: str, below: str = "") -> None:
        self.reason = reason
        self.below = below


class _WrongKind(_Mismatch):
    """The value is nothing like the type, as opposed to wrong somewhere inside."""

    def __init__(self, wanted: str, value: object) -> None:
        short = isinstance(value, str | float | bool | None) or (
            isinstance(value, int) and value.bit_length() < 200
        )
        shown = f" {value!r:.60}" if short and value is not None else ""
        kind = "None" if value is None else type(value).__name__
        super().__init__(f"must be {wanted}, not {kind}{shown}")
        self.wanted = wanted


class _Hinted:
    """Stands for an item of a fixed tuple, which is checked as a pair of value and annotation."""


def check(plain: Any, as_type: Any, what: str) -> Any:
    try:
        return _structure(plain, as_type)
    except RecursionError:
        raise too_deep(what) from None
    except cattrs.BaseValidationError as errors:
        if errors.subgroup(RecursionError):
            raise too_deep(what) from None
        reason, _, path = cattrs.transform_error(errors, what, _reason)[0].partition(" \0 @ ")
    except _Mismatch as error:
        reason, path = _reason(error, None).removesuffix(" \0"), what
    raise InvalidInput(f"{path:.300}{reason}.")


def _reason(error: BaseException, _: Any) -> str:
    """It ends in a NUL, which tells it from the path that cattrs adds."""
    if isinstance(error, _Mismatch):
        reason = f"{error.below} {error.reason}"
    elif isinstance(error, cattrs.ForbiddenExtraKeysError):
        known = ", ".join(annotations_of(error.cl)) or "none"
        reason = f"{place(min(error.extra_fields, key=str))} is not a field. The fields are {known}"
    elif isinstance(error, KeyError):
        reason = " is missing"
    else:
        reason = f" is not valid: {error!s:.200}"
    return reason.replace("\0", " ") + " \0"


def _structure(value: Any, hint: Any) -> Any:
    try:
        hash(hint)
    except TypeError:  # Annotated can carry metadata that has no hash.
        return _hook(hint)(value, hint)
    return _CONVERTER.structure(value, hint)


def _hook(hint: Any) -> Callable[[Any, Any], Any]:
    """Built at the first use, so a class that refers to itself does not recurse here."""
    checks = cache(lambda: [_check_for(member) for member in alternatives(hint)])
    return lambda value, _: _first_fit(value, checks())


def _first_fit(value: Any, checks: list[Check]) -> Any:
    """In a union, a member that takes the value as it is beats one that would convert it."""
    if len(checks) == 1:
        return checks[0](value)
    fits, errors = [], []
    for member in checks:
        try:
            fits.append(member(value))
        except (_Mismatch, cattrs.BaseValidationError) as error:
            errors.append(error)
        else:
            if plain_type(fits[-1]) is plain_type(value) or isinstance(value, dict):
                return fits[-1]
    if fits:
        return fits[0]
    wanted = [error.wanted for error in errors if isinstance(error, _WrongKind)]
    inside = (error for error in errors if not isinstance(error, _WrongKind))
    raise next(inside, _WrongKind(" or ".join(wanted), value))


def _check_for(hint: Any) -> Check:
    cls, args = get_origin(hint) or hint, get_args(hint)
    if typing_objects.is_literal(cls):
        return partial(_choice, args)
    if cls in (Any, object) or not isinstance(cls, type) or getattr(cls, "_is_protocol", False):
        return lambda value: value
    if cls in _PRIMITIVES or cls in _FROM_TEXT or cls is float:
        return partial(_scalar, cls)
    if is_typed_dict(cls):
        return _fields(hint, vars(cls)["__required_keys__"])
    if shape := shape_of(cls):
        build = _builder(shape, hint)
        return lambda value: value if isinstance(value, cls) else build(value)
    if cls in (OrderedDict, Counter, defaultdict):
        return _special_mapping(cls, args)
    if issubclass(dict, cls) and issubclass(cls, abc.Mapping):
        return _mapping(*(args or (Any, Any)))
    if any(issubclass(kind, cls) for kind in _COLLECTIONS) and issubclass(cls, abc.Iterable):
        return _collection(cls, args)
    return partial(_instance_of, cls)


def _instance_of(cls: type, value: Any) -> Any:
    if not isinstance(value, cls):
        raise _WrongKind(cls.__name__, value)
    return value


def _scalar(cls: type, value: Any) -> Any:
    kind = type(value)
    if kind is cls or (isinstance(value, cls) and kind not in (bool, datetime)):
        return value
    try:
        if cls is float and kind is int:
            return float(value)
        if cls is bytes and kind is str:
            return value.encode()
        if (cls in _FROM_TEXT and kind is str) or (cls is Decimal and kind in (int, float)):
            return msgspec.convert(value, cls)
    except (msgspec.ValidationError, ValueError, OverflowError):
        pass
    raise _WrongKind("None" if cls is type(None) else cls.__name__, value)


def _choice(options: abc.Sequence[Any], value: Any) -> Any:
    stored = [option.value if isinstance(option, Enum) else option for option in options]
    for option, plain in zip(options, stored, strict=True):
        if value is option or (type(value) is type(plain) and value == plain):
            return option
    raise _WrongKind(f"one of {', '.join(map(repr, stored)):.300}", value)


def _collection(cls: Any, args: tuple[Any, ...]) -> Check:
    fixed = cls is tuple and bool(args) and args[-1] is not Ellipsis
    item = _Hinted if fixed else args[0] if args else Any
    each = list_structure_factory(_generic(list, item), _CONVERTER)

    def check_items(value: Any) -> Any:
        given = plain_type(value)
        if given is not list and not (isinstance(value, cls) and given in _COLLECTIONS):
            raise _WrongKind(cls.__name__, value)
        if not fixed:
            items = each(value, list)
        elif len(value) == len(args):
            items = each(zip(value, args, strict=True), list)
        else:
            raise _Mismatch(f"must have {len(args)} items, not {len(value)}")
        kind = next(k for k in (given, *_COLLECTIONS) if issubclass(k, cls))
        built = _construct(kind, items)
        return stable(kind, built) if kind in (set, frozenset) else built

    return check_items


def _mapping(key: Any, item: Any) -> Check:
    each = mapping_structure_factory(_generic(dict, Any, item), _CONVERTER)

    def check_key(name: Any) -> Any:
        try:
            return _structure(name, key)
        except _WrongKind as error:
            # JSON has only text keys, so there "3" is how the key 3 is written.
            try:
                return _structure(msgspec.json.decode(name) if type(name) is str else name, key)
            except (_Mismatch, msgspec.DecodeError, ValueError):
                raise _Mismatch(f"has a key that {error.reason}") from None

    def check_entries(value: Any) -> Any:
        checked = {check_key(k): v for k, v in each(_instance_of(dict, value), dict).items()}
        if len(checked) != len(value):
            raise _Mismatch("has two keys that mean the same")
        return checked

    return check_entries


def _special_mapping(cls: type, args: tuple[Any, ...]) -> Check:
    key, item = (*args, Any, Any)[:2]  # A Counter names only the type of its keys.
    check_entries = _mapping(key, item)

    def check_mapping(value: Any) -> Any:
        if cls is defaultdict:
            _instance_of(cls, value)  # A plain dict does not say what the factory should be.
        factory = getattr(value, "default_factory", None)
        return build_mapping(cls, check_entries(value).items(), factory)

    return check_mapping


def _fields(hint: Any, required: abc.Set[str], names: abc.Iterable[str] | None = None) -> Check:
    """Every kind of record is checked as the TypedDict of its fields."""
    hints = field_hints(hint)
    fields = {name: hints.get(name, Any) for name in (hints if names is None else names)}
    form = _TYPED_DICT(
        "Fields", {n: h if n in required else NotRequired[h] for n, h in fields.items()}
    )
    each = make_dict_structure_fn(form, _CONVERTER, _cattrs_forbid_extra_keys=True)
    wanted = f"a dict of the fields of {(get_origin(hint) or hint).__name__}"

    def check_fields(value: Any) -> Any:
        if not isinstance(value, dict):
            raise _WrongKind(wanted, value)
        return each(value, form)

    return check_fields


def _builder(shape: Shape, hint: Any) -> Check:
    if isinstance(shape, Model):
        return partial(_model, shape.cls)
    if isinstance(shape, Member):
        return partial(_choice, list(shape.cls.__members__.values()))
    if not isinstance(shape, Record):
        return lambda value: _construct(shape.cls, _scalar(str, value))
    fields = _fields(hint, shape.required, shape.fields)
    hints = field_hints(hint)

    def is_odd_default(name: Any, item: Any) -> bool:
        """As in `note: str = None`. Every field is stored, so this must be taken back."""
        field = shape.fields.get(name)
        if field is None or field.required or not _is_same_scalar(item, field.default):
            return False
        try:
            _structure(item, hints.get(name, Any))
        except (_Mismatch, cattrs.BaseValidationError):
            return True
        return False

    def build(value: Any) -> Any:
        if issubclass(shape.cls, tuple) and type(value) in (list, tuple):
            if len(value) > len(shape.fields):
                raise _Mismatch(f"must have {len(shape.fields)} items, not {len(value)}")
            value = dict(zip(shape.fields, value, strict=False))
        if type(value) is dict:
            value = {name: item for name, item in value.items() if not is_odd_default(name, item)}
        return _construct(shape.construct, fields(value))

    return build


def _is_same_scalar(one: Any, other: Any) -> bool:
    kind = type(one)
    is_simple = kind in _PRIMITIVES or kind is float or (kind is tuple and not one)
    return is_simple and kind is type(other) and one == other


def _construct(make: Callable[[Any], Any], plain: Any) -> Any:
    try:
        return make(plain)
    except Exception as error:  # A user's validator may refuse in any way that it likes.
        raise _Mismatch(f"is not valid: {error!s:.200}") from error


def _model(cls: Any, value: Any) -> Any:
    if not isinstance(value, dict) and not cls.__pydantic_root_model__:
        raise _WrongKind(f"a dict of the fields of {cls.__name__}", value)
    try:
        return validated(cls, value)
    except sys.modules["pydantic_core"].ValidationError as errors:
        error = errors.errors()[0]
        below = "".join(map(place, error["loc"]))
        raise _Mismatch(f"is not valid: {error['msg']:.200}", below) from None
    except ValueError as error:
        raise _Mismatch(f"is not valid: {error!s:.200}") from None


def _generic(cls: Any, *args: Any) -> Any:
    return cls[args]


_TYPED_DICT: Any = TypedDict
_CONVERTER = cattrs.Converter()
_CONVERTER.register_structure_hook_factory(lambda _: True, _hook)
_CONVERTER.register_structure_hook(_Hinted, lambda pair, _: _structure(*pair))
# cattrs finds its own hooks for these classes before it asks any factory.
for _cls in (str, bytes, int, float, Enum, Path):
    _CONVERTER.register_structure_hook(_cls, lambda value, cls: _check_for(cls)(value))
