"""Callables as steps, and calling one from a script whether it is sync or async."""

import functools
import inspect
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any, NamedTuple

from attrs import define

from kortecx.errors import InvalidInput
from kortecx.runtime import Step, current
from kortecx.runtime.extending import Call, Placed, Play, Script, place, previous

_OPTIONS = (
    "name retries backoff_s timeout_s nd_class idempotent approval raises version depends agent"
    " vouched expires_s throttle"
)


class Unbound(NamedTuple):
    """What is inside a bound method or a `functools.partial`, and the arguments bound to it."""

    fn: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        return getattr(self.fn, "__name__", None) or type(self.fn).__name__


def unbind(given: Callable[..., Any]) -> Unbound:
    if isinstance(given, MethodType):
        given = functools.partial(given.__func__, given.__self__)
    if isinstance(given, functools.partial):
        inner = unbind(given.func)
        return Unbound(inner.fn, inner.args + given.args, inner.kwargs | given.keywords)
    return Unbound(given, (), {})


def model_step(
    model: Callable[..., Any],
    name: str,
    ask: Callable[..., Any],
    read: Callable[..., Any],
    returns: Any,
    ignore: Iterable[str] = (),
) -> Step[Any, Any]:
    """A step that gives `read(ask(model, **arguments), **arguments)`, with the model's options."""
    if not callable(model):
        raise InvalidInput(f"The model is a function that calls one, not {model!r:.60}.")
    inner, options = unbind(model), dict[str, Any](name=name)
    if isinstance(inner.fn, Step):
        options = {option: getattr(inner.fn, option) for option in _OPTIONS.split()}
        model = functools.partial(inner.fn.fn, *inner.args, **inner.kwargs)

    # The fingerprint follows these closures into the model's own code.
    def call(**arguments: Any) -> Any:
        return read(ask(model, **arguments), **arguments)

    async def acall(**arguments: Any) -> Any:
        return read(await ask(model, **arguments), **arguments)

    plain = inner.fn.fn if isinstance(inner.fn, Step) else inner.fn
    is_async = any(map(inspect.iscoroutinefunction, (inspect.unwrap(plain), type(plain).__call__)))
    fn = acall if is_async or inspect.iscoroutinefunction(plain) else call
    fn.__module__ = plain.__module__  # so that an installed app still counts as one project
    step = Step(fn, kind="model", ignore=ignore, **options)
    step._returns = returns
    return step


class Invocation:
    """One call of a step. Inside a run its id is known before it starts."""

    def __init__(self, step: Step[Any, Any], /, *args: Any, **kwargs: Any) -> None:
        here = place.get()
        self._call = here.frame.call(step, here.scope, args, kwargs) if here else None
        self._context = current()
        self._plain = _Outside(functools.partial(step, *args, **kwargs), step.is_async)
        self.id = self._call.id if self._call else ""

    def result(self) -> Script[Any]:
        if (call := self._call) is None:
            return (yield Play(self._plain.script(), self._plain.is_async))
        result = yield Play(call.script(), self._plain.is_async)
        previous.set((self._context, call.id))  # A step played in a thread set it only there.
        return result


class Turn(Invocation):
    """One call of a loop's model. With `known_by`, it has the identity of that input."""

    def __init__(self, think: Step[Any, Any], messages: list[Any], known_by: object) -> None:
        placed = {} if known_by is None else {"placed": Placed(known_by=known_by)}
        super().__init__(think, messages=messages, **placed)
        if isinstance(self._call, Call):
            # It has done its work. Neither the model, its approval rule nor a re-run may see it.
            self._call.kwargs.pop("placed", None)
            self._call.ignored.pop("placed")


@define
class _Outside:
    work: Callable[[], Any]
    is_async: bool

    def script(self) -> Script[Any]:
        return (yield self)

    def run(self) -> Any:
        return self.work()

    async def arun(self) -> Any:
        return await self.work()
