"""The `@step` decorator."""

from __future__ import annotations

import functools
import os
import types
import typing
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, overload

from kortecx import facts
from kortecx.errors import InvalidInput, WorkflowError
from kortecx.facts import check_name
from kortecx.runtime._define.current import place
from kortecx.runtime._define.joining import refuse_if_handed_over
from kortecx.runtime._define.namesakes import Definition
from kortecx.runtime._define.spans import Span, span_ms
from kortecx.runtime._define.throttle import Throttle
from kortecx.runtime._define.wrapper import Wrapper
from kortecx.runtime._drive.script import adrive, drive
from kortecx.runtime._write.failures import can_rebuild

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
T = TypeVar("T")


class Step(Wrapper[P, R]):
    """A function whose calls inside a run are recorded, and served from the record afterwards.

    `kortecx.step` makes one, and describes the options.
    """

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
        expires_s: Span | None = None,
        throttle: Throttle | None = None,
        raises: type[Exception] | Iterable[type[Exception]] = (),
        version: object = None,
        depends: Iterable[str | os.PathLike[str]] = (),
        vouched: bool = False,
        kind: str = "step",
        agent: str | None = None,
    ) -> None:
        super().__init__(fn, name)
        self.retries = retries
        self.backoff_s = backoff_s
        self.timeout_s = timeout_s
        self.nd_class: facts.NdClass = nd_class or ("effect" if effect or propose else "nondet")
        self.is_effect = self.nd_class == "effect"
        self.idempotent = idempotent
        self.propose = propose
        self.approval = approval
        self.expires_s = expires_s
        self.throttle = throttle
        self.ignore = frozenset(_one_or_several(ignore, str))
        self.raises: tuple[type[Exception], ...] = _one_or_several(raises, type)
        self.version = version
        self.depends = _one_or_several(depends, str | os.PathLike)
        self.vouched = vouched
        self.kind = check_name(kind, "A step's kind")
        self.agent = agent and check_name(agent, "An agent's name")
        self.owner: type | None = None
        """The class that it is a method of."""
        self._check_edit: Callable[[Any, str, Any], Any] | None = None
        """An integration's step has this in place of an annotation. It takes a fork's edit, what
        to call that, and the recorded result, and returns the value to store."""
        self._definition = Definition(self)
        parameters = self._signature.parameters.values()
        self._kwargs_name = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)
        self._ignored_defaults = dict.fromkeys(sorted(self.ignore)) | {
            p.name: p.default for p in parameters if p.name in self.ignore
        }
        # Most calls give every argument by position, and those need no `Signature.bind`.
        is_plain = all(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)
        self._plain_arity = len(parameters) if is_plain else None
        if problem := self._problem(says_effect=effect or propose):
            raise InvalidInput(f"Step {self.name}: {problem}")

    def _problem(self, *, says_effect: bool) -> str | None:
        """What makes no sense in the options."""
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
        if self.expires_s is not None and not self.approval:
            return "expires_s says how long an approval may take. Add approval=True."
        if self.expires_s is not None and not span_ms(self.expires_s, "expires_s"):
            return "expires_s must be above 0."
        if not isinstance(self.throttle, Throttle | None):
            return f"throttle takes a kortecx.Throttle, not {self.throttle!r:.60}."
        if self.retries and self.is_effect and not self.idempotent:
            return (
                "retries could make this effect happen twice. If the other side drops repeats of "
                "current().idempotency_key, add idempotent=True."
            )
        for cls in self.raises:
            if not (isinstance(cls, type) and issubclass(cls, Exception)):
                return "raises takes exception classes."
            if not can_rebuild(cls):
                return (
                    f"{cls.__name__} cannot be made again from a record. Declare a base class of "
                    "it, or catch it in the step and raise an exception of your own."
                )
        unknown = self.ignore - self._signature.parameters.keys()
        if unknown and not self._kwargs_name:
            return f"ignore names {min(unknown)!r}, which is not one of its parameters."
        return None

    def _split(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments that identify a call, and the ignored ones, each by name."""
        if not kwargs and len(args) == self._plain_arity:
            named = dict(zip(self._signature.parameters, args, strict=True))
        else:
            named = self._bind(args, kwargs)
        ignored = {
            name: named.pop(name, default) for name, default in self._ignored_defaults.items()
        }
        return (dict(sorted(named.items())) if len(named) > 1 else named), ignored

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}(): {error}") from None
        if self.is_effect or self.approval:  # A person must see all that the call will do.
            bound.apply_defaults()
        named = bound.arguments
        if self._kwargs_name in named and self._kwargs_name not in self.ignore:
            extra = named.pop(self._kwargs_name)
            named |= {self._kwargs_name: extra} if named.keys() & extra.keys() else extra
        return named

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        here = place.get()
        # A job that a step left behind in a pool is no longer part of anything.
        if here is None or (here.is_implied and here.frame.is_over):
            refuse_if_handed_over(self.name)
            if self.is_effect or self.approval:
                raise WorkflowError(
                    f"{self.name} changes the world or needs approval, and was called outside a "
                    "run. In a thread, use kortecx.bind(fn); in a test, call its .fn."
                )
            return self.fn(*args, **kwargs)
        script = here.frame.call(self, here.scope, args, kwargs).script()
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


def _one_or_several(given: Any, single: Any) -> tuple[Any, ...]:
    return (given,) if isinstance(given, single) else tuple(given)


@overload
def step(
    fn: Callable[P, R],
    /,
    *,
    name: str | None = ...,
    retries: int = ...,
    backoff_s: float = ...,
    timeout_s: float | None = ...,
    ignore: Iterable[str] = ...,
    nd_class: facts.NdClass | None = ...,
    effect: bool = ...,
    idempotent: bool = ...,
    propose: bool = ...,
    approval: bool | Callable[..., bool] = ...,
    expires_s: Span | None = ...,
    throttle: Throttle | None = ...,
    raises: type[Exception] | Iterable[type[Exception]] = ...,
    version: object = ...,
    depends: Iterable[str | os.PathLike[str]] = ...,
    vouched: bool = ...,
    kind: str = ...,
    agent: str | None = ...,
) -> Step[P, R]: ...
@overload
def step(
    *,
    name: str | None = ...,
    retries: int = ...,
    backoff_s: float = ...,
    timeout_s: float | None = ...,
    ignore: Iterable[str] = ...,
    nd_class: facts.NdClass | None = ...,
    effect: bool = ...,
    idempotent: bool = ...,
    propose: bool = ...,
    approval: bool | Callable[..., bool] = ...,
    expires_s: Span | None = ...,
    throttle: Throttle | None = ...,
    raises: type[Exception] | Iterable[type[Exception]] = ...,
    version: object = ...,
    depends: Iterable[str | os.PathLike[str]] = ...,
    vouched: bool = ...,
    kind: str = ...,
    agent: str | None = ...,
) -> Callable[[Callable[P, R]], Step[P, R]]: ...
def step(
    fn: Any = None,
    /,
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
    expires_s: Span | None = None,
    throttle: Throttle | None = None,
    raises: type[Exception] | Iterable[type[Exception]] = (),
    version: object = None,
    depends: Iterable[str | os.PathLike[str]] = (),
    vouched: bool = False,
    kind: str = "step",
    agent: str | None = None,
) -> Any:
    """Make a function a durable step.

    name: what it is recorded as; by default its `__qualname__`.
    retries, backoff_s: further attempts, the first after about `backoff_s` and each twice as late.
    timeout_s: the time that one attempt may take.
    ignore: arguments to keep out of its id and out of the store.
    nd_class: pure, nondet, read or effect. `effect=True` is short for the last.
    idempotent: the effect may fire again under the same `current().idempotency_key`.
    propose: record the effect without firing it, and return a `Proposal`.
    approval: wait for a person, always or when this function of the arguments returns True.
    expires_s: how long the person has. After that the step raises `Rejected`.
    throttle: a `Throttle` that each attempt waits for.
    raises: exception classes that callers get as themselves, and not as `StepFailed`.
    version, depends: a value and files whose change makes a re-run execute it again.
    vouched: only its arguments, `version` and `depends` count for a re-run.
    kind, agent: labels for the views, which know the kinds model and tool.
    """
    make = functools.partial(
        Step,
        name=name,
        retries=retries,
        backoff_s=backoff_s,
        timeout_s=timeout_s,
        ignore=ignore,
        nd_class=nd_class,
        effect=effect,
        idempotent=idempotent,
        propose=propose,
        approval=approval,
        expires_s=expires_s,
        throttle=throttle,
        raises=raises,
        version=version,
        depends=depends,
        vouched=vouched,
        kind=kind,
        agent=agent,
    )
    return make if fn is None else make(fn)
