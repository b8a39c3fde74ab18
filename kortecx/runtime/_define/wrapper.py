"""What steps and workflows share: each passes for the function that it wraps."""

import functools
import inspect
import types
import typing
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

from kortecx.errors import InvalidInput
from kortecx.facts import check_name
from kortecx.values.signatures import annotations_of, signature_of

P = ParamSpec("P")
R = TypeVar("R")


class Wrapper(Generic[P, R]):
    """Passes for the function that it wraps, so that frameworks can take it as a tool."""

    __name__: str
    __qualname__: str

    def __init__(self, fn: Callable[P, R], name: str | None) -> None:
        if not callable(fn):
            raise InvalidInput(
                f"Only a function can be decorated, not {fn!r:.60}. Options go by name."
            )
        inner = inspect.unwrap(fn)
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise InvalidInput(
                f"{inner.__qualname__} is a generator, which has no one result to keep. Return "
                "the whole, and stream its pieces with kortecx.current().emit()."
            )
        functools.update_wrapper(self, fn, updated=())  # type: ignore[arg-type]
        for attribute in ("__code__", "__defaults__", "__kwdefaults__", "__globals__"):
            if hasattr(fn, attribute):
                setattr(self, attribute, getattr(fn, attribute))
        self.fn = fn
        """The plain function."""
        self.name = check_name(name or getattr(fn, "__qualname__", None), "A step's name")
        """What it is recorded as."""
        self.is_async = any(map(inspect.iscoroutinefunction, (fn, inner, type(fn).__call__)))
        self.__annotations__ = annotations_of(fn)  # From 3.14 on, update_wrapper leaves them.
        self._signature = signature_of(fn)
        # A class defined beside a nested function can be named only in the scope around it.
        is_nested = "<locals>" in getattr(fn, "__qualname__", "")
        self._local_names = _classes_of_caller() if is_nested else {}

    def _hint(self, annotation: Any) -> Any:
        """An annotation as a type, even if it was written as text."""
        if annotation is inspect.Parameter.empty:
            return Any
        holder = types.SimpleNamespace(__annotations__={"hint": annotation})
        names = getattr(inspect.unwrap(self.fn), "__globals__", {})
        try:
            hints = typing.get_type_hints(holder, names, self._local_names, include_extras=True)
        except (NameError, AttributeError, TypeError, SyntaxError):
            return Any  # A value that needed it is refused when it is stored.
        return hints["hint"]

    @functools.cached_property
    def _returns(self) -> Any:
        return self._hint(self._signature.return_annotation)

    @functools.cached_property
    def _hints(self) -> dict[str, Any]:
        return {name: self._hint(p.annotation) for name, p in self._signature.parameters.items()}

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<{type(self).__name__.lower()} {self.name}>"


def _classes_of_caller() -> dict[str, Any]:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    if frame is None:
        return {}
    return {name: value for name, value in frame.f_locals.items() if isinstance(value, type)}
