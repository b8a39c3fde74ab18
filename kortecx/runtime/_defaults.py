"""Keeping what validation fills in where a model wrote nothing, such as a new id or the time.

A model's reply is served on a resume, but it is validated again, and a `default_factory` then
makes another value. A step that was given that value would not be found in the record: a person
would be asked about it for ever. So such values are the result of a built-in step, as `uuid()` is.

A default that is written out in the class or the signature is the same each time, and is not kept.
"""

import copy
import dataclasses
import enum
import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

import attrs
import msgspec

from kortecx import credentials, values
from kortecx.errors import InvalidInput
from kortecx.runtime._define.current import current
from kortecx.runtime._define.step import Step, step
from kortecx.runtime._engine.call import active_execution
from kortecx.runtime._engine.placing import Placed
from kortecx.runtime._recorded.call_key import BUILTIN
from kortecx.values.signatures import signature_of

T = TypeVar("T")
Path: TypeAlias = tuple[str | int, ...]

_ABSENT: Any = object()
_EMPTY: tuple[object, ...] = ("", [], {}, (), set(), frozenset())


class _Field(NamedTuple):
    is_required: bool = False
    default: object = _ABSENT
    """Only one that is written out."""
    alias: object = None


@step(name="defaults", kind=BUILTIN, ignore="placed")
def _recorded(made: dict[str, Any], placed: Placed) -> dict[str, Any]:
    return made


def makes_defaults(called: Step[Any, Any]) -> bool:
    """Whether it is the built-in step that keeps them."""
    return called is _recorded


def with_recorded_defaults(
    validated: T,
    written: object,
    *,
    place: str = "",
    function: Callable[..., Any] | None = None,
    schema: object = None,
) -> T:
    """`validated`, where all that was filled in is as it was when the run first came here.

    written: the data that was validated.
    place: tells this validation from others in the same step. Without one, their order does.
    function: the one that `validated` holds arguments for, if any.
    schema: the class that declares those arguments, if the function's signature does not.
    """
    execution = active_execution()
    # A run that release 0.1 began has no such step, and an effect is recorded as a whole.
    if execution is None or execution.registered.rules < 2 or current().nd_class == "effect":
        return validated
    search = _Search(_fields_of(schema) if isinstance(schema, type) else _parameters_of(function))
    made = {
        path: value
        for path, value in search.made_in(validated, written, (), is_made=False)
        if _may_be_stored(path, value, function, execution.failures.of_the_run.known)
    }
    if not made:
        return validated
    stored = {_label(path): _as_stored(value) for path, value in made.items()}
    recorded = _recorded(stored, Placed(known_by=[place], place=place))
    for path, value in made.items():
        # A deploy may have added the field, or changed its enum.
        was = recorded.get(_label(path), _ABSENT)
        if isinstance(value, enum.Enum):
            was = next((member for member in type(value) if member.value == was), _ABSENT)
        if was is not _ABSENT and not _is_same(was, value):
            validated = _replaced(validated, path, was)
    return validated


class _Search:
    """Goes through a validated value and the data that it was made of, side by side."""

    def __init__(self, parameters: dict[str, _Field]) -> None:
        self._parameters = parameters
        self._seen: set[int] = set()

    def made_in(
        self, value: Any, written: Any, path: Path, *, is_made: bool
    ) -> Iterator[tuple[Path, Any]]:
        """Each storable part that was filled in. `is_made` says that all of `value` was."""
        if value is written:
            return
        if is_made and _is_plain(value):
            if not any(type(value) is type(empty) and value == empty for empty in _EMPTY):
                yield path, value
            return
        fields = _fields_of(type(value))
        if not (fields or isinstance(value, dict | list | tuple)) or id(value) in self._seen:
            return
        self._seen.add(id(value))
        if fields:
            members = {name: getattr(value, name, None) for name in fields}
        elif isinstance(value, dict):
            members = {name: member for name, member in value.items() if type(name) is str}
            fields = {} if path else self._parameters
        else:
            given = written if isinstance(written, list | tuple) else ()
            for index, member in enumerate(value):
                source = given[index] if len(given) == len(value) else _ABSENT
                yield from self.made_in(member, source, (*path, index), is_made=is_made)
            return
        is_known = isinstance(written, Mapping)
        for name, member in members.items():
            field = fields.get(name, _Field(is_required=not is_known))
            source = _written_for(name, field, written)
            is_filled_in = source is _ABSENT and (is_made or not field.is_required)
            # A model writes the fields of a tool's only argument in place of that argument.
            if source is _ABSENT and not path and len(members) == 1 and _fields_of(type(member)):
                source = written if written else source
                is_filled_in = is_filled_in and not written
            if not (is_filled_in and _is_same(member, field.default)):
                yield from self.made_in(member, source, (*path, name), is_made=is_filled_in)


def _written_for(name: str, field: _Field, written: object) -> object:
    if not isinstance(written, Mapping):
        return _ABSENT
    is_aliased = isinstance(field.alias, str) and field.alias in written
    return written.get(field.alias if is_aliased else name, _ABSENT)


def _fields_of(cls: Any) -> dict[str, _Field]:
    """Empty unless `cls` is a dataclass, or a pydantic, attrs or msgspec class."""
    if described := getattr(cls, "__pydantic_fields__", None):
        return {name: _pydantic_field(info) for name, info in described.items()}
    if issubclass(cls, msgspec.Struct):
        return {
            each.name: _Field(each.required, each.default, each.encode_name)
            for each in msgspec.structs.fields(cls)
        }
    if attrs.has(cls):
        return {
            each.name: _Field(each.init and each.default is attrs.NOTHING, each.default)
            for each in attrs.fields(cls)
        }
    if dataclasses.is_dataclass(cls):
        missing = dataclasses.MISSING
        return {
            each.name: _Field(
                each.init and each.default is missing and each.default_factory is missing,
                each.default,
            )
            for each in dataclasses.fields(cls)
        }
    return {}


def _pydantic_field(info: Any) -> _Field:
    return _Field(info.is_required(), info.default, info.validation_alias)


def _parameters_of(function: Callable[..., Any] | None) -> dict[str, _Field]:
    if function is None:
        return {}
    return {
        name: _pydantic_field(parameter.default)
        if hasattr(parameter.default, "validation_alias")
        else _Field(default=parameter.default)
        for name, parameter in signature_of(function).parameters.items()
        if parameter.default is not inspect.Parameter.empty
    }


def _as_stored(value: object) -> object:
    return value.value if isinstance(value, enum.Enum) else value


def _is_plain(value: object) -> bool:
    """Whether the store gives it back as it is, with no annotation."""
    try:
        values.encode_result(_as_stored(value))
    except InvalidInput:
        return False
    return True


def _is_same(one: object, other: object) -> bool:
    if one is other or type(one) is not type(other):
        return one is other
    try:
        return values.encode(one).pointer == values.encode(other).pointer
    except InvalidInput:
        return False


def _may_be_stored(path: Path, value: object, function: object, known: set[str]) -> bool:
    """A default may be a credential. One that is an argument of a step is stored in any case."""
    if isinstance(function, Step):
        return path[0] not in function.ignore
    is_named_as_one = any(credentials.is_credential_name(str(name)) for name in path)
    is_from_environment = isinstance(value, str) and value in os.environ.values()
    return not (is_named_as_one or is_from_environment or credentials.strip(value, known).removed)


def _label(path: Path) -> str:
    return ".".join(map(str, path))


def _replaced(holder: Any, path: Path, value: object) -> Any:
    """A copy of `holder`, since a factory may hand out an object that others share."""
    if not path:
        return value
    name = path[0]
    rest = path[1:]
    if isinstance(holder, tuple):
        members = _replaced(list(holder), path, value)
        make: Callable[[Any], Any] = getattr(holder, "_make", tuple)
        return make(members)
    holder = copy.copy(holder)
    if isinstance(holder, dict | list):
        holder[name] = _replaced(holder[name], rest, value)  # type: ignore[index]
    elif isinstance(holder, msgspec.Struct):
        member = _replaced(getattr(holder, str(name)), rest, value)
        msgspec.structs.force_setattr(holder, str(name), member)
    else:
        object.__setattr__(holder, str(name), _replaced(getattr(holder, str(name)), rest, value))
    return holder
