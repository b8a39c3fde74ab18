"""One set of operations on a store, in this process or through a gateway."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kortecx.client._client import AsyncKxClient, KxClient

if TYPE_CHECKING:
    from kortecx.client._events import Delta, Event, Listener
    from kortecx.client._ops.deployed import AgentAnswer
    from kortecx.client._ops.events import EventPage
    from kortecx.client._rows import Outcome, RunDetail, RunList, RunSummary

__all__ = [
    "AgentAnswer",
    "AsyncKxClient",
    "Delta",
    "Event",
    "EventPage",
    "KxClient",
    "Listener",
    "Outcome",
    "RunDetail",
    "RunList",
    "RunSummary",
]

_LAZY = {
    "Delta": "_events",
    "Event": "_events",
    "Listener": "_events",
    "Outcome": "_rows",
    "RunDetail": "_rows",
    "RunList": "_rows",
    "RunSummary": "_rows",
    "EventPage": "_ops.events",
    "AgentAnswer": "_ops.deployed",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
