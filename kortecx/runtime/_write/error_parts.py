"""The arguments and attributes of a declared exception, into the record and back.

Plain data is stored as it is. An enum or a record is stored with its label, which picks among the
classes that the exception's own class names: in an annotation, its constructor or a default.
"""

import contextlib
import inspect
import types
import typing
from collections.abc import Callable
from typing import Any, NoReturn, Union

import msgspec

from kortecx import values
from kortecx.errors import Corrupt, InvalidInput, NoLongerFits, WorkflowError
from kortecx.values.signatures import annotations_of


class Unkept:
    """Takes the place of an argument that could not be stored. It can only be printed."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text

    def _refuse(self, *_: object) -> NoReturn:
        raise WorkflowError(
            "This argument of the exception was not kept when its step failed. Catch the error in "
            "the step, and raise one of your own that holds what is needed as data."
        )

    __eq__ = __bool__ = __hash__ = __getitem__ = _refuse


def builtin_base(cls: type) -> type[Exception]:
    return next(base for base in cls.__mro__ if base.__module__ == "builtins")


def arguments_of(error: Exception) -> list[Any]:
    return list(builtin_base(type(error)).__reduce__(error)[1])


def attributes_of(error: Exception) -> dict[str, Any]:
    """What it holds in its `__dict__` and its slots. No property is called."""
    found = dict(vars(error))
    for name, slot in _slots_of(type(error)).items():
        with contextlib.suppress(AttributeError):  # a slot that was never set
            value = slot.__get__(error)
            if value is not None or slot.__objclass__.__module__ != "builtins":
                found[name] = value
    return found


def set_attribute(error: Exception, name: str, value: object) -> None:
    """Put `value` where `attributes_of` finds it, past any property or frozen flag."""
    if slot := _slots_of(type(error)).get(name):
        slot.__set__(error, value)
    else:
        vars(error)[name] = value


def _slots_of(cls: type) -> dict[str, Any]:
    # A group's are read-only, and `AttributeError.obj` may be the whole of any object.
    passed_over = (BaseException, BaseExceptionGroup, AttributeError)
    return {
        name: slot
        for base in reversed(cls.__mro__)
        if base not in passed_over
        for name, slot in vars(base).items()
        if type(slot) is types.MemberDescriptorType
    }


def as_plain(value: object) -> list[Any]:
    """`value` as it would come back from the store, in a list. Empty if it would not."""
    try:
        return values.encode_result([value], Any, what="exception")[1]  # type: ignore[no-any-return]
    except InvalidInput:
        return []


def is_data(value: object) -> bool:
    """Whether an annotation could have kept it, as opposed to a handle such as a response."""
    try:
        values.encode(value)
    except InvalidInput:
        return False
    return True


def as_labelled(value: object, cls: type, redact: Callable[[Any], Any]) -> list[Any]:
    """The stored form of a part of an exception of `cls`, in a list. Empty if it has none."""
    with contextlib.suppress(InvalidInput):
        data = values.encode([value], identity=True).data
        # Bytes are stored as Base64, in which a credential could not be found.
        if b'"$kx":"bytes"' not in data:
            values.encode_result(value, _classes_named_by(cls))
            (form,) = msgspec.json.decode(data)
            if values.encode([from_labelled(form, cls, "part")], identity=True).data == data:
                form = redact(form)
                from_labelled(form, cls, "part")
                return as_plain(form)
    return []


def from_labelled(form: Any, cls: type, what: str) -> Any:
    """Raises `NoLongerFits` unless each label finds its class."""
    from kortecx.values.changes import Fit, reread

    data = msgspec.json.encode(form)
    try:
        return reread(data, "json", _classes_named_by(cls), Fit.LABELLED, what=what)
    except Corrupt as error:  # A part of it was withheld, and has not been found again.
        raise NoLongerFits(f"The stored {what} cannot be read without the run's deps.") from error


def _classes_named_by(cls: type) -> Any:
    """One annotation for all of its parts, since a constructor may keep each under any name."""
    hints: list[Any] = list(values.type_hints(cls).values())
    for base in cls.__mro__:
        if base.__module__ == "builtins":
            continue
        hints += [type(held) for name, held in vars(base).items() if not name.startswith("__")]
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            hints += _parameter_hints(constructor, base)
    # With no record among them, a label that finds no class would be read as plain data.
    union: Any = _Nothing
    for hint in hints:
        with contextlib.suppress(TypeError):  # Such as ClassVar, it is no type of a value.
            union = Union[union, hint]  # noqa: UP007
    return union


class _Nothing(msgspec.Struct):
    """A record that no stored value is."""

    nothing_has_this_field: None


def _parameter_hints(constructor: Any, owner: type) -> list[Any]:
    defaults = (*(constructor.__defaults__ or ()), *(constructor.__kwdefaults__ or {}).values())
    hints: list[Any] = [type(default) for default in defaults]
    for annotation in annotations_of(constructor).values():
        holder = types.SimpleNamespace(__annotations__={"hint": annotation})
        # One may name an import that only a type checker makes.
        with contextlib.suppress(NameError, AttributeError, TypeError, SyntaxError):
            found = typing.get_type_hints(holder, constructor.__globals__, dict(vars(owner)))
            hints.append(found["hint"])
    return hints
