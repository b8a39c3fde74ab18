"""How an operation is declared. Both clients, the routes and the OpenAPI document read this."""

from __future__ import annotations

import inspect
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from functools import cached_property, update_wrapper
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    get_type_hints,
    overload,
)

from kortecx.errors import InvalidInput
from kortecx.operations.params import LISTENER, Param

if TYPE_CHECKING:
    from kortecx.operations.site import Site

API_PREFIX = "/v1"


class Sync:
    """Marks a namespace whose calls block."""


class Async:
    """Marks a namespace whose calls are awaited."""


Mode = TypeVar("Mode", Sync, Async)
P = ParamSpec("P")
R = TypeVar("R")
Arguments = dict[str, Any]


class Transport(Protocol):
    """Carries checked arguments to wherever the operation runs."""

    def call(self, declared: Declared, arguments: Arguments) -> Any: ...

    def stream(self, declared: Declared, arguments: Arguments) -> Any: ...


class Namespace(Generic[Mode]):
    """A group of operations. A client's copy has a transport; the one that runs them has a site."""

    _name: ClassVar[str]
    _transport: Transport
    _site: Site

    def __init__(self, transport: Transport | None = None) -> None:
        if transport is not None:
            self._transport = transport


class Declared:
    """One operation: its route, its parameters, and the function that carries it out."""

    def __init__(
        self,
        function: Callable[..., Any],
        method: Literal["GET", "POST"],
        path: str,
        *,
        creates: bool = False,
        slow: bool = False,
    ) -> None:
        self.function = function
        self.method = method
        self.path = API_PREFIX + path
        self.creates = creates
        """It may be the first thing to happen to a store."""
        self.slow = slow
        """It runs users' code or waits, so no time limit applies."""

    def __set_name__(self, owner: type[Namespace[Any]], name: str) -> None:
        self._owner = owner
        self.name = name

    @property
    def id(self) -> str:
        return f"{self._owner._name}.{self.name}"

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def writes(self) -> bool:
        return self.method != "GET"

    @cached_property
    def signature(self) -> inspect.Signature:
        whole = inspect.signature(self.function)
        return whole.replace(parameters=list(whole.parameters.values())[1:])

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)

    @property
    def returns(self) -> Any:
        return self._hints["return"]

    @property
    def takes_listener(self) -> bool:
        return LISTENER in self.signature.parameters

    @cached_property
    def params(self) -> dict[str, Param]:
        """Everything that travels. A listener does not."""
        declared = [p for p in self.signature.parameters.values() if p.name != LISTENER]
        has_body = self.writes and not any(Param.is_upload(self._hints[p.name]) for p in declared)
        elsewhere: Literal["body", "query"] = "body" if has_body else "query"
        return {
            p.name: Param(
                p.name,
                self._hints[p.name],
                p.default,
                "path" if f"{{{p.name}}}" in self.path else elsewhere,
            )
            for p in declared
        }

    def from_python(self, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
        """A call's arguments, checked and in the form in which they travel."""
        try:
            given = self.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{self.id}(): {error}") from None
        return {
            name: value if name == LISTENER else self.params[name].from_python(value)
            for name, value in given.items()
        }

    def require(self, arguments: Arguments) -> None:
        for param in self.params.values():
            if param.required and param.name not in arguments:
                raise InvalidInput(f"{self.id} needs `{param.name}`.")

    def execute(self, site: Site, arguments: Arguments) -> Any:
        namespace = self._owner()
        namespace._site = site
        return self.function(
            namespace,
            **{
                name: value if name == LISTENER else self.params[name].to_python(value)
                for name, value in arguments.items()
            },
        )

    def _bind(self, send: Callable[[Declared, Arguments], Any]) -> Callable[..., Any]:
        def method(*args: Any, **kwargs: Any) -> Any:
            return send(self, self.from_python(args, kwargs))

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            return await method(*args, **kwargs)

        bound = coroutine if inspect.iscoroutinefunction(send) else method
        update_wrapper(bound, self.function)
        vars(bound)["__signature__"] = self.signature
        return bound


class Operation(Declared, Generic[P, R]):
    """An operation with one answer."""

    @overload
    def __get__(self, namespace: None, owner: Any) -> Self: ...
    @overload
    def __get__(self, namespace: Namespace[Sync], owner: Any) -> Callable[P, R]: ...
    @overload
    def __get__(
        self, namespace: Namespace[Async], owner: Any
    ) -> Callable[P, Coroutine[Any, Any, R]]: ...
    def __get__(self, namespace: Namespace[Any] | None, owner: Any) -> Any:
        return self if namespace is None else self._bind(namespace._transport.call)


class Stream(Declared, Generic[P, R]):
    """An operation that yields without end.

    Its function yields a list at least once a second, empty if need be, so that whoever drives it
    from a thread can stop.
    """

    @overload
    def __get__(self, namespace: None, owner: Any) -> Self: ...
    @overload
    def __get__(
        self, namespace: Namespace[Sync], owner: Any
    ) -> Callable[P, Generator[R, None, None]]: ...
    @overload
    def __get__(
        self, namespace: Namespace[Async], owner: Any
    ) -> Callable[P, AsyncGenerator[R, None]]: ...
    def __get__(self, namespace: Namespace[Any] | None, owner: Any) -> Any:
        return self if namespace is None else self._bind(namespace._transport.stream)


def operation(
    method: Literal["GET", "POST"], path: str, *, creates: bool = False, slow: bool = False
) -> Callable[[Callable[Concatenate[Any, P], R]], Operation[P, R]]:
    """Declare a method of a namespace. GET is for what a read-only token may call."""
    return lambda function: Operation(function, method, path, creates=creates, slow=slow)


def stream(
    path: str,
) -> Callable[[Callable[Concatenate[Any, P], Generator[list[R], None, None]]], Stream[P, R]]:
    return lambda function: Stream(function, "GET", path)
