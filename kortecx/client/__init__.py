"""The operations on a store as Python calls, in this process or through a gateway.

A client holds one transport. Each of its attributes is a namespace of `kortecx.operations`, whose
methods check their arguments and hand them to the transport: `_local` carries the operation out
here, and `_http` sends it to a gateway. Both give the same answers and raise the same errors.
`locating` finds the store or gateway that is meant when none is named.
"""

from typing import TYPE_CHECKING

from kortecx import lazy_exports
from kortecx.client._client import AsyncKxClient, KxClient

if TYPE_CHECKING:
    from kortecx.operations import (
        AgentAnswer,
        Delta,
        Event,
        EventPage,
        Listener,
        Outcome,
        RunDetail,
        RunList,
        RunSummary,
    )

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

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_exports(
        globals(),
        {
            "kortecx.operations": [
                "AgentAnswer",
                "Delta",
                "Event",
                "EventPage",
                "Listener",
                "Outcome",
                "RunDetail",
                "RunList",
                "RunSummary",
            ],
        },
    )
