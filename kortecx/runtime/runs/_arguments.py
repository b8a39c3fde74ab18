"""A run's arguments on their way out of the store."""

from collections.abc import Mapping
from typing import Any

from kortecx.runtime._define.workflow import Workflow


def for_a_resume(
    workflow: Workflow[Any, Any], args: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments of a run that goes on, from those that it stored."""
    return fitting({**defaults, **args}, workflow._resumed(args, defaults))


def fitting(stored: Mapping[str, Any], typed: dict[str, Any]) -> dict[str, Any]:
    """`typed`, unless a renamed field has lost its `stored` value. That raises `NoLongerFits`."""
    for name, plain in stored.items():
        if name in typed and isinstance(plain, dict | list | tuple):
            from kortecx.values.changes import refuse_if_renamed

            refuse_if_renamed(plain, typed[name], f"stored argument {name}")
    return typed
