"""Showing people how two values, or two calls, differ."""

from typing import Any

from kortecx import values
from kortecx.fold import StepState
from kortecx.runtime._drive.script import Script
from kortecx.runtime._engine.call import Call


def value_diff(old: Any, new: Any) -> str:
    """A unified diff of two values."""
    from kortecx.views import outline, text_diff

    before = outline(values.to_json(old))
    after = outline(values.to_json(new))
    return text_diff(before, after) if before != after else "They differ in type or in order."


def call_diff(call: Call, recorded: StepState) -> Script[str]:
    """How a call's arguments differ from those of a step in its run's record."""
    if recorded.proposed.input == call.pointer:
        return "The arguments are the same, but the parent step, scope or number of calls is not."
    old = yield from call.execution.record.load(recorded.proposed.input)
    new = values.decode(call.input.data, call.input.pointer.encoding) if call.input else None
    return value_diff(old, new)
