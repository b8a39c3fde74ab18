"""The table of operations: one class per namespace, imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kortecx.client._operation import Declared

if TYPE_CHECKING:
    from kortecx.client._ops.alerts import Alerts as Alerts
    from kortecx.client._ops.content import Content as Content
    from kortecx.client._ops.decisions import Approvals as Approvals
    from kortecx.client._ops.decisions import Effects as Effects
    from kortecx.client._ops.deployed import Agents as Agents
    from kortecx.client._ops.deployed import Workflows as Workflows
    from kortecx.client._ops.events import Events as Events
    from kortecx.client._ops.reasoning import Eval as Eval
    from kortecx.client._ops.reasoning import React as React
    from kortecx.client._ops.reasoning import Rerank as Rerank
    from kortecx.client._ops.runs import Runs as Runs
    from kortecx.client._ops.sidecars import Feedback as Feedback
    from kortecx.client._ops.sidecars import Telemetry as Telemetry
    from kortecx.client._ops.upkeep import Upkeep as Upkeep

_MODULES = {
    "Runs": "runs",
    "Events": "events",
    "Content": "content",
    "React": "reasoning",
    "Rerank": "reasoning",
    "Telemetry": "sidecars",
    "Alerts": "alerts",
    "Feedback": "sidecars",
    "Eval": "reasoning",
    "Approvals": "decisions",
    "Effects": "decisions",
    "Workflows": "deployed",
    "Agents": "deployed",
    "Upkeep": "upkeep",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def table() -> list[Declared]:
    """Every operation, in the order of the reference."""
    return [
        member
        for name in _MODULES
        for cls in __getattr__(name).__mro__
        for member in vars(cls).values()
        if isinstance(member, Declared)
    ]
