"""Everything that can be asked of a store, each operation declared once.

An operation is a method of a class in `namespaces`, marked with `@operation`. Its signature says
what travels and its body carries it out. Both Python clients, the gateway's routes, the OpenAPI
document and the TypeScript SDK are derived from `table()`, so they cannot disagree.

What the clients and the gateway build on:

- `declaration`: `@operation`, and how a call's arguments reach the method.
- `params`: the types of parameters. An argument is checked alike, wherever it comes from.
- `site`: what an operation runs against, which is a store and who is asking.
- `events`: facts as the events that a tail or a listener receives.
- `wire`: what both ends of HTTP agree on.

A namespace is imported on first use, so that listing runs does not load the runtime.
"""

from typing import TYPE_CHECKING

from kortecx import lazy_exports

if TYPE_CHECKING:
    from kortecx.operations._rows import Outcome, RunDetail, RunList, RunSummary
    from kortecx.operations._table import table
    from kortecx.operations.events import Delta, Event, Listener
    from kortecx.operations.namespaces.alerts import Alerts
    from kortecx.operations.namespaces.content import Content
    from kortecx.operations.namespaces.decisions import Approvals, Effects
    from kortecx.operations.namespaces.deployed import AgentAnswer, Agents, Workflows
    from kortecx.operations.namespaces.events import EventPage, Events
    from kortecx.operations.namespaces.experiments import Experiments
    from kortecx.operations.namespaces.projections import Projections, Subscriptions
    from kortecx.operations.namespaces.reasoning import Eval, React, Rerank
    from kortecx.operations.namespaces.runs import Runs
    from kortecx.operations.namespaces.sidecars import Feedback, Telemetry
    from kortecx.operations.namespaces.upkeep import Upkeep

__all__ = [
    "AgentAnswer",
    "Agents",
    "Alerts",
    "Approvals",
    "Content",
    "Delta",
    "Effects",
    "Eval",
    "Event",
    "EventPage",
    "Events",
    "Experiments",
    "Feedback",
    "Listener",
    "Outcome",
    "Projections",
    "React",
    "Rerank",
    "RunDetail",
    "RunList",
    "RunSummary",
    "Runs",
    "Subscriptions",
    "Telemetry",
    "Upkeep",
    "Workflows",
    "table",
]

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_exports(
        globals(),
        {
            "kortecx.operations._rows": ["Outcome", "RunDetail", "RunList", "RunSummary"],
            "kortecx.operations._table": ["table"],
            "kortecx.operations.events": ["Delta", "Event", "Listener"],
            "kortecx.operations.namespaces.alerts": ["Alerts"],
            "kortecx.operations.namespaces.content": ["Content"],
            "kortecx.operations.namespaces.decisions": ["Approvals", "Effects"],
            "kortecx.operations.namespaces.deployed": ["AgentAnswer", "Agents", "Workflows"],
            "kortecx.operations.namespaces.events": ["EventPage", "Events"],
            "kortecx.operations.namespaces.experiments": ["Experiments"],
            "kortecx.operations.namespaces.projections": ["Projections", "Subscriptions"],
            "kortecx.operations.namespaces.reasoning": ["Eval", "React", "Rerank"],
            "kortecx.operations.namespaces.runs": ["Runs"],
            "kortecx.operations.namespaces.sidecars": ["Feedback", "Telemetry"],
            "kortecx.operations.namespaces.upkeep": ["Upkeep"],
        },
    )
