"""The `@workflow` and `@agent` decorators."""

from __future__ import annotations

import contextlib
import difflib
import functools
import inspect
from collections.abc import Callable, Container, Iterable, Mapping
from types import MethodType
from typing import Any, Concatenate, ParamSpec, Self, TypeAlias, TypeVar, overload

import msgspec
from attrs import frozen

from kortecx import credentials, values
from kortecx.errors import InvalidInput, Unencodable
from kortecx.facts import Blob
from kortecx.runtime._define.chain import Condition, with_follow_ups
from kortecx.runtime._define.namesakes import note_workflow
from kortecx.runtime._define.schedule import Schedule
from kortecx.runtime._define.step import Step
from kortecx.runtime._define.wrapper import Wrapper

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
T = TypeVar("T")

FollowUp: TypeAlias = "Workflow[..., Any] | str | tuple[Workflow[..., Any] | str, Condition]"


@frozen
class Parameter:
    """One parameter of a workflow, as lists and forms show it."""

    name: str
    type: str
    required: bool
    default: Any


class Workflow(Wrapper[P, R]):
    """Code that calls steps. Called inside another run, it nests there as a child."""

    def __init__(
        self,
        fn: Callable[P, R],
        name: str | None = None,
        *,
        then: Iterable[FollowUp] | None = None,
        max_depth: int = 5,
        cron: str | None = None,
        zone: str | None = None,
    ) -> None:
        super().__init__(fn, name or getattr(fn, "__name__", None))
        note_workflow(self.name)
        self.doc = inspect.getdoc(fn) or ""
        self.is_agent = then is not None
        self.max_depth = max_depth
        self.then = [link if isinstance(link, tuple) else (link, None) for link in then or ()]
        parameters = self._signature.parameters.values()
        self._named = {
            p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        }
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        if any(p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) for p in parameters):
            raise InvalidInput(f"Workflow {self.name} must take its arguments by name.")
        if self.is_agent and "message" not in self._named:
            raise InvalidInput(f"Agent {self.name} must have a parameter called `message`.")
        for link in self.then:
            if len(link) != 2 or not (
                isinstance(link[0], str) or getattr(link[0], "is_agent", False)
            ):
                raise InvalidInput(
                    f"`then` of {self.name} lists agents or their names, each alone or paired "
                    f"with a condition. It has {link[0]!r:.60}."
                )
        self.schedule = self._schedule(cron, zone)
        self.body: Callable[..., Any] = with_follow_ups(self) if self.then else fn
        """What a run executes: the function, and for an agent its follow-ups too."""
        self._child: Step[P, R] = Step(
            self.body,
            name=self.name,
            kind="agent" if self.is_agent else "workflow",
            agent=self.name if self.is_agent else None,
        )
        self._child._local_names = self._local_names

    def _schedule(self, cron: str | None, zone: str | None) -> Schedule | None:
        if cron is None:
            if zone is not None:
                raise InvalidInput(f"Workflow {self.name} has a zone, and no cron line for it.")
            return None
        for name, parameter in self._named.items():
            if parameter.default is parameter.empty:
                raise InvalidInput(
                    f"Workflow {self.name} has a schedule, which passes no arguments. "
                    f"Give {name} a default."
                )
        return Schedule(cron, zone, self.name)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._child(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: Workflow[Concatenate[Any, Q], T], instance: object, owner: type | None = None
    ) -> Workflow[Q, T]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """On a method it is bound as the method would be. The instance is never stored."""
        if instance is None or isinstance(self.fn, MethodType):
            return self
        is_defined_here = owner and any(
            self.fn.__qualname__.startswith(f"{cls.__qualname__}.") for cls in owner.__mro__
        )
        if not is_defined_here:  # It is a workflow that a class merely holds.
            return self
        then: Any = self.then if self.is_agent else None
        bound = Workflow(
            MethodType(self.fn, instance), self.name, then=then, max_depth=self.max_depth
        )
        bound._local_names = bound._child._local_names = self._local_names
        return bound

    @property
    def _instance(self) -> object | None:
        """What it is a method of."""
        return self.fn.__self__ if isinstance(self.fn, MethodType) else None

    @property
    def parameters(self) -> list[Parameter]:
        """What a run of it takes."""
        return [
            Parameter(
                name,
                inspect.formatannotation(self._hints[name]),
                p.default is p.empty,
                None if p.default is p.empty else p.default,
            )
            for name, p in self._named.items()
        ]

    def _takes(self, name: str) -> bool:
        return self._takes_any or name in self._named

    def _typed(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """`args`, checked against the parameters and in their annotated types."""
        if not isinstance(args, Mapping) or not all(isinstance(name, str) for name in args):
            raise InvalidInput(f"The arguments of {self.name} go in a dict, by name.")
        takes = f"It takes {', '.join(self._named) or 'none'}."
        for name in args:
            if not self._takes(name):
                close = difflib.get_close_matches(name, self._named, 1)
                hint = f"Did you mean {close[0]}?" if close else takes
                raise InvalidInput(f"{self.name} has no argument {name!r:.80}. {hint}")
        for name, parameter in self._named.items():
            if parameter.default is parameter.empty and name not in args:
                raise InvalidInput(f"{self.name} needs the argument {name}. {takes}")
        return {
            name: values.convert(args[name], self._hints.get(name, Any), what=f"argument {name}")
            for name in sorted(args)
        }

    def _stored(self, args: Mapping[str, Any]) -> tuple[Blob, dict[str, Any]]:
        """The bytes to store for `args`, and the arguments that a resume would make of them."""
        given = self._typed(args)
        blob, restored = self._there_and_back(given)
        if all(_is_stored_alike(value, restored[name]) for name, value in given.items()):
            return blob, restored
        from kortecx.values.changes import difference

        for name, value in given.items():
            if change := difference(value, restored[name], name):
                raise Unencodable(
                    f"The argument {name} of {self.name} would not come back from the store as it "
                    f"is: {change}. Annotate it with its exact class, or pass plain data."
                )
        # Only a field such as `rate: float = 0` differs. It is converted, as a parameter would be.
        return self._there_and_back(restored)

    def _there_and_back(self, typed: dict[str, Any]) -> tuple[Blob, dict[str, Any]]:
        blob = values.encode(typed, what="arguments")
        return blob, self._typed(values.decode(blob.data, blob.pointer.encoding))

    def _defaults_for(self, given: Container[str]) -> dict[str, Any]:
        """The defaults that a run with these arguments relies on, where they can be stored."""
        return {
            name: p.default
            for name, p in self._named.items()
            if name not in given and p.default is not p.empty and self._can_keep(name, p.default)
        }

    def _can_keep(self, name: str, default: object) -> bool:
        if credentials.may_be_one(name, default):
            return False
        try:
            values.encode_result(default, self._hints[name])
        except InvalidInput:
            return False
        return True

    def _resumed(self, args: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of a run that goes on. It keeps its `defaults` where those have changed."""
        arguments = self._typed(args)
        for name, was in defaults.items():
            parameter = self._named.get(name)
            if parameter is None or name in arguments:
                continue
            # An unchanged default stays the very object that it is, which code may test for.
            with contextlib.suppress(InvalidInput):
                if values.to_json(parameter.default) == values.to_json(was):
                    continue
            what = f"argument {name}"
            hint = Any if was is None else self._hints[name]
            arguments[name] = values.convert(was, hint, what=what)
        return arguments

    def _same(self, one: bytes, other: bytes) -> bool:
        """Whether stored arguments differ only in the order of keys, or in defaults spelled out."""
        defaults = {}
        for parameter in self.parameters:
            with contextlib.suppress(InvalidInput):
                if not parameter.required:
                    defaults[parameter.name] = values.to_json(parameter.default)
        try:
            both = [defaults | msgspec.json.decode(data, type=dict) for data in (one, other)]
        except msgspec.DecodeError:  # The key was taken by a recorded run.
            return False
        return len({msgspec.json.encode(args, order="sorted") for args in both}) == 1


@overload
def workflow(
    fn: Callable[P, R],
    /,
    *,
    name: str | None = None,
    cron: str | None = None,
    zone: str | None = None,
) -> Workflow[P, R]: ...
@overload
def workflow(
    *, name: str | None = None, cron: str | None = None, zone: str | None = None
) -> Callable[[Callable[P, R]], Workflow[P, R]]: ...
def workflow(
    fn: Any = None, /, *, name: str | None = None, cron: str | None = None, zone: str | None = None
) -> Any:
    """Make a function a workflow. Between its steps it must be deterministic.

    cron: a line such as "0 2 * * *". Workers start one run for each of its slots.
    zone: the IANA time zone of that line; UTC by default.
    """
    make = functools.partial(Workflow, name=name, cron=cron, zone=zone)
    return make if fn is None else make(fn)


@overload
def agent(
    fn: Callable[P, R],
    /,
    *,
    name: str | None = None,
    then: Iterable[FollowUp] = (),
    max_depth: int = 5,
) -> Workflow[P, R]: ...
@overload
def agent(
    *, name: str | None = None, then: Iterable[FollowUp] = (), max_depth: int = 5
) -> Callable[[Callable[P, R]], Workflow[P, R]]: ...
def agent(
    fn: Any = None, /, *, name: str | None = None, then: Iterable[FollowUp] = (), max_depth: int = 5
) -> Any:
    """Make a function an agent: a workflow that takes a `message` and answers it.

    Each agent in `then` gets the answer as its message, if its condition holds for that answer.
    Follow-ups go at most `max_depth` deep.
    """
    make = functools.partial(Workflow, name=name, then=then, max_depth=max_depth)
    return make if fn is None else make(fn)


def _is_stored_alike(one: object, other: object) -> bool:
    return values.encode(one, identity=True) == values.encode(other, identity=True)
