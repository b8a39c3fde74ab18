"""Checking the result that a person gives for a framework's step in a fork.

A user's own step has an annotation for that. An integration's step stores a form of its own, so it
brings a `Check`.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias, get_args, get_origin

from kortecx import values
from kortecx.errors import InvalidInput
from kortecx.integrations._keeping import classes, objects
from kortecx.runtime.extending import return_annotation

Check: TypeAlias = Callable[[Any, str], Any]
"""Takes the value and what to call it. Returns the form to store, or raises."""

_FRAMEWORKS = frozenset({"pydantic_ai", "agents", "langchain_core", "langgraph"})


def checked(check: Check | None, value: Any, what: str, recorded: Any) -> Any:
    """Without a `check`, the value must be laid out as the `recorded` result is."""
    try:
        return check(value, what) if check else _laid_out_as(recorded, value, what)
    except Exception as error:  # A check reads the value with a framework's own code.
        if isinstance(error, InvalidInput) and str(error).startswith(what):
            raise
        raise InvalidInput(
            f"{what} is not in the form of that step's output: {error!s:.300}"
        ) from None


def of_a_tool(function: object) -> Check:
    """The check for a step that stores what the user's `function` returns."""
    return lambda value, what: objects.pack(
        returned_by(function, objects.unpack(value), what), what
    )


def returned_by(function: Any, value: Any, what: str) -> Any:
    """`value` in the classes that `function` is annotated to return, if it is a function."""
    annotation = return_annotation(function) if inspect.isroutine(inspect.unwrap(function)) else Any
    return typed(value, annotation if _can_be_given(annotation) else Any, what)


def typed(value: Any, annotation: Any, what: str) -> Any:
    """`values.convert`, which also looks into the instances of the user's classes."""
    converted = values.convert(value, annotation, what=what)
    _check_fields(converted, what, set())
    return converted


def _check_fields(value: Any, what: str, seen: set[int]) -> None:
    """An instance that was given in its stored form has been built without its constructor."""
    cls: Any = type(value)
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            _check_fields(member, f"{what}[{key!r}]", seen)
    elif classes.is_record(cls) and classes.is_of_the_project(cls):
        hints = values.type_hints(cls)
        for name, member in classes.attributes_of(value).items():
            if member is not None:  # It is often a default that the annotation leaves out.
                values.convert(member, hints.get(name, Any), what=f"{what}.{name}")
                _check_fields(member, f"{what}.{name}", seen)


def _can_be_given(annotation: Any) -> bool:
    """Not a class that is kept as the model is shown it, nor a framework's wrapper of a result."""
    if classes.package_of(get_origin(annotation) or annotation) in _FRAMEWORKS:
        return False
    if isinstance(annotation, type) and annotation is not Any:
        return not objects.is_opaque_class(annotation)
    return all(map(_can_be_given, get_args(annotation)))


def _laid_out_as(recorded: Any, value: Any, what: str) -> Any:
    """Only the top is compared. Below that, two results of one step may differ in any way."""
    if recorded is None:
        return value
    values.convert(value, type(recorded), what=what)
    for key, part in recorded.items() if isinstance(recorded, dict) else ():
        if key not in value:
            raise InvalidInput(f"{what}[{key!r}] is missing.")
        if part is not None and value[key] is not None:
            values.convert(value[key], type(part), what=f"{what}[{key!r}]")
    return value
