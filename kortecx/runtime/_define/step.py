"""The `@step` decorator."""

from __future__ import annotations

import functools
import inspect
import itertools
import os
import types
import typing
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from kortecx import facts
from kortecx.errors import InvalidInput, WorkflowError
from kortecx.facts import check_name
from kortecx.runtime._define.current import place
from kortecx.runtime._drive.script import adrive, drive
from kortecx.runtime._engine.call import Call
from kortecx.runtime._write.failures import can_rebuild
from kortecx.values._annotations import annotations_of, signature_of

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
T = TypeVar("T")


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
        self.is_async = any(map(inspect.iscoroutinefunction, (fn, inner, type(fn).__call__)))
        self.__annotations__ = annotations_of(fn)  # From 3.14 on, update_wrapper leaves them.
        self._signature = signature_of(fn)
        # A class defined beside a nested function can be named only in the scope around it.
        self._local_names = (
            _caller_classes() if "<locals>" in getattr(fn, "__qualname__", "") else {}
        )

    def _hint(self, annotation: Any) -> Any:
        if annotation is inspect.Parameter.empty:
            return Any
        holder = types.SimpleNamespace(__annotations__={"hint": annotation})
        names = getattr(inspect.unwrap(self.fn), "__globals__", {})
        try:
            return typing.get_type_hints(holder, names, self._local_names, include_extras=True)[
                "hint"
            ]
        except (NameError, AttributeError, TypeError, SyntaxError):
            return Any  # A value that needed it is refused when it is stored.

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


def _caller_classes() -> dict[str, Any]:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("kortecx.runtime."):
        frame = frame.f_back
    return {k: v for k, v in frame.f_locals.items() if isinstance(v, type)} if frame else {}


class Step(Wrapper[P, R]):
    """A function whose calls inside a run are recorded, and served from the record afterwards."""

    def __init__(
        self,
        fn: Callable[P, R],
        *,
        name: str | None = None,
        retries: int = 0,
        backoff_s: float = 0.2,
        timeout_s: float | None = None,
        ignore: Iterable[str] = (),
        nd_class: facts.NdClass | None = None,
        effect: bool = False,
        idempotent: bool = False,
        propose: bool = False,
        approval: bool | Callable[..., bool] = False,
        raises: type[Exception] | Iterable[type[Exception]] = (),
        version: object = None,
        depends: Iterable[str | os.PathLike[str]] = (),
        kind: str = "step",
        agent: str | None = None,
    ) -> None:
        super().__init__(fn, name)
        self.retries, self.backoff_s, self.timeout_s = retries, backoff_s, timeout_s
        self.nd_class: facts.NdClass = nd_class or ("effect" if effect or propose else "nondet")
        self.is_effect = self.nd_class == "effect"
        self.idempotent, self.propose, self.approval = idempotent, propose, approval
        self.ignore = frozenset(_several(ignore, str))
        self.raises: tuple[type[Exception], ...] = _several(raises, type)
        self.version, self.depends = version, _several(depends, str | os.PathLike)
        self.kind = check_name(kind, "A step's kind")
        self.agent = agent and check_name(agent, "An agent's name")
        self.owner: type | None = None
        parameters = self._signature.parameters.values()
        self._rest = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)
        self._ignored_defaults = dict.fromkeys(self.ignore) | {
            p.name: p.default for p in parameters if p.name in self.ignore
        }
        plain = all(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)
        self._plain_arity = len(parameters) if plain else None
        if problem := self._problem(effect or propose):
            raise InvalidInput(f"Step {self.name}: {problem}")

    def _problem(self, says_effect: bool) -> str | None:
        if self.nd_class not in typing.get_args(facts.NdClass):
            return f"nd_class is pure, nondet, read or effect, not {self.nd_class!r}."
        if says_effect and not self.is_effect:
            return f"an effect cannot have nd_class={self.nd_class!r}."
        if self.idempotent and not self.is_effect:
            return "idempotent=True describes an effect. Add effect=True."
        if not isinstance(self.retries, int) or self.retries < 0 or self.backoff_s < 0:
            return "retries and backoff_s are numbers, 0 or more."
        if self.timeout_s is not None and not self.timeout_s > 0:
            return "timeout_s must be above 0."
        if self.retries and self.is_effect and not self.idempotent:
            return (
                "retries could make this effect happen twice. If the other side drops repeats of "
                "current().idempotency_key, add idempotent=True."
            )
        if not all(isinstance(cls, type) and issubclass(cls, Exception) for cls in self.raises):
            return "raises takes exception classes."
        for cls in itertools.filterfalse(can_rebuild, self.raises):
            return (
                f"{cls.__name__} cannot be made again from a record. Declare a base class of it, "
                "or catch it in the step and raise an exception of your own."
            )
        if not self._rest and (unknown := self.ignore - self._signature.parameters.keys()):
            return f"ignore names {min(unknown)!r}, which is not one of its parameters."
        return None

    def _split(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[dict[str, Any], list[Any]]:
        """The arguments that identify a call, by name, and the ignored ones."""
        if not kwargs and len(args) == self._plain_arity:
            named = dict(zip(self._signature.parameters, args, strict=True))
        else:
            named = self._bind(args, kwargs)
        ignored = [named.pop(name, default) for name, default in self._ignored_defaults.items()]
        return (dict(sorted(named.items())) if len(named) > 1 else named), ignored

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}(): {error}") from None
        if self.is_effect or self.approval:  # A person must see all that the call will do.
            bound.apply_defaults()
        named = bound.arguments
        if self._rest in named and self._rest not in self.ignore:
            extra = named.pop(self._rest)
            named |= {self._rest: extra} if named.keys() & extra.keys() else extra
        return named

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if (here := place.get()) is None:
            if self.is_effect or self.approval:
                raise WorkflowError(
                    f"{self.name} changes the world or needs approval, and was called outside a "
                    "run. In a thread, use kortecx.bind(fn); in a test, call its .fn."
                )
            return self.fn(*args, **kwargs)
        script = Call(self, here[0], here[1], args, kwargs).script()
        if not self.is_async:
            return drive(script)  # type: ignore[no-any-return]
        coroutine: Any = adrive(script)
        coroutine.__qualname__ = self.name  # for the warning that it was never awaited
        return coroutine  # type: ignore[no-any-return]

    def __set_name__(self, owner: type, name: str) -> None:
        self.owner = owner

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: Step[Concatenate[Any, Q], T], instance: object, owner: type | None = None
    ) -> Callable[Q, T]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)


def _several(given: Any, single: Any) -> tuple[Any, ...]:
    return (given,) if isinstance(given, single) else tuple(given)


class _Options(typing.TypedDict, total=False):
    name: str | None
    retries: int
    backoff_s: float
    timeout_s: float | None
    ignore: Iterable[str]
    nd_class: facts.NdClass | None
    effect: bool
    idempotent: bool
    propose: bool
    approval: bool | Callable[..., bool]
    raises: type[Exception] | Iterable[type[Exception]]
    version: object
    depends: Iterable[str | os.PathLike[str]]
    kind: str
    agent: str | None


@overload
def step(fn: Callable[P, R], /, **options: typing.Unpack[_Options]) -> Step[P, R]: ...
@overload
def step(**options: typing.Unpack[_Options]) -> Callable[[Callable[P, R]], Step[P, R]]: ...
def step(fn: Any = None, /, **options: typing.Unpack[_Options]) -> Any:
    """Make a function a durable step.

    name: what it is recorded as; by default its `__qualname__`.
    retries, backoff_s: further attempts, the first after about `backoff_s` and each twice as late.
    timeout_s: the time that one attempt may take.
    ignore: arguments to keep out of its id and out of the store.
    nd_class: pure, nondet, read or effect. `effect=True` is short for the last.
    idempotent: the effect may fire again under the same `current().idempotency_key`.
    propose: record the effect without firing it, and return a `Proposal`.
    approval: wait for a person, always or when this function of the arguments returns True.
    raises: exception classes that callers get as themselves, and not as `StepFailed`.
    version, depends: a value and files whose change makes a re-run execute it again.
    kind, agent: labels for the views, which know the kinds model and tool.
    """
    return functools.partial(Step, **options) if fn is None else Step(fn, **options)
