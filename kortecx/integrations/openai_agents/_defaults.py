"""A tool's arguments, a handoff's input and an output have the same defaults in each pass."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import agents.tool
import pydantic_core
from agents.function_schema import FuncSchema
from agents.util import _json

from kortecx.integrations import _steps
from kortecx.integrations._keeping import plain
from kortecx.integrations._wrapping import wrap
from kortecx.integrations.openai_agents._agent_run import current_run
from kortecx.runtime.extending import with_recorded_defaults

function: ContextVar[Any] = ContextVar("kortecx_tool_function", default=None)
"""The user's function behind the tool that is being called."""
_written: ContextVar[Any] = ContextVar("kortecx_written", default=None)
"""The SDK parses a call's arguments, and validates them next."""


def install() -> None:
    wrap(agents.tool, "_parse_function_tool_json_input", _parse)
    wrap(FuncSchema, "to_call_args", _to_call_args)
    wrap(_json, "validate_json", _validate_json)


def _parse(original: Callable[..., Any], **given: Any) -> Any:
    parsed = original(**given)
    _written.set(plain.plain(parsed) if _steps.is_durable() else None)
    return parsed


def _to_call_args(original: Callable[..., Any], schema: FuncSchema, data: Any) -> Any:
    written = _written.get()
    if written is not None:
        _written.set(None)
        place = f"{current_run().place}/{schema.name}/{plain.digest(written)}"
        data = with_recorded_defaults(data, written, place=place, function=function.get())
    return original(schema, data)


def _validate_json(
    original: Callable[..., Any], json_str: str, type_adapter: Any, partial: bool, **options: Any
) -> Any:
    validated = original(json_str, type_adapter, partial, **options)
    if partial or not _steps.is_durable():
        return validated
    place = f"{current_run().place}/{plain.digest(json_str)}"
    return with_recorded_defaults(validated, pydantic_core.from_json(json_str), place=place)
