"""Going around a function of a framework that offers no hook for it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from kortecx.errors import WorkflowError


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """From now on, calling `owner.name(...)` calls `around(original, ...)`.

    `owner` is a module or a class. Raises `WorkflowError` if it has no such function, since a run
    would otherwise go unrecorded in silence.
    """
    if not hasattr(owner, name):
        raise WorkflowError(
            f"kortecx does not work with this release of {_package_of(owner)}, which has no "
            f"{owner.__name__}.{name}. Install one that the integration's extra allows."
        )
    original = getattr(owner, name)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        return await around(original, *args, **kwargs)

    wrapped = functools.wraps(original)(
        awaiting if inspect.iscoroutinefunction(original) else wrapper
    )
    # A class method is bound already.
    setattr(owner, name, staticmethod(wrapped) if inspect.ismethod(original) else wrapped)


def _package_of(owner: Any) -> str:
    module = owner.__module__ if isinstance(owner, type) else owner.__name__
    return str(module).partition(".")[0]
