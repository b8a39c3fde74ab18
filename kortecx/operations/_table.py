"""The table of operations."""

from kortecx.operations.declaration import Declared
from kortecx.operations.namespaces.alerts import Alerts
from kortecx.operations.namespaces.content import Content
from kortecx.operations.namespaces.decisions import Approvals, Effects
from kortecx.operations.namespaces.deployed import Agents, Workflows
from kortecx.operations.namespaces.events import Events
from kortecx.operations.namespaces.experiments import Experiments
from kortecx.operations.namespaces.projections import Projections, Subscriptions
from kortecx.operations.namespaces.reasoning import Eval, React, Rerank
from kortecx.operations.namespaces.runs import Runs
from kortecx.operations.namespaces.sidecars import Feedback, Telemetry
from kortecx.operations.namespaces.upkeep import Upkeep

_NAMESPACES = (
    Runs,
    Events,
    Content,
    React,
    Rerank,
    Telemetry,
    Alerts,
    Feedback,
    Eval,
    Experiments,
    Approvals,
    Effects,
    Workflows,
    Agents,
    Projections,
    Subscriptions,
    Upkeep,
)


def table() -> list[Declared]:
    """Every operation, in the order of the reference."""
    return [
        member
        for namespace in _NAMESPACES
        for cls in namespace.__mro__
        for member in vars(cls).values()
        if isinstance(member, Declared)
    ]
