"""Pydantic AI's messages, settings and usage as plain data."""

import dataclasses
import re
from collections.abc import Iterable
from typing import Any

from pydantic_ai.models import Model

from kortecx.integrations._keeping import plain
from kortecx.integrations._steps import Reporter

VOLATILE = frozenset(
    ("timestamp", "request_timestamp", "duration", "run_id", "conversation_id", "record_id")
)
"""Fields that Pydantic AI fills in afresh each time the workflow's code runs."""
GENERATED = re.compile(r"pyd_ai_[0-9a-f]{32}|<\w+:[0-9a-f]{6}>")
"""The random ids that it gives to tool calls and capabilities that came without one."""
_BOOKKEEPING = frozenset(("origin_run_id", "history_digest", "failed_attempts", "usage"))
_SETUP_PARTS = frozenset(
    {
        *("system-prompt", "instruction-delta", "instruction-baseline", "model-settings-delta"),
        *("tool-availability-delta", "capability-load-delta", "capability"),
    }
)
"""Parts of a request that come from the agent's definition, and not from the conversation."""


def as_data(value: Any) -> Any:
    """`value` as data that is the same each time the workflow's code comes to it."""
    return plain.plain(value, _steady_fields)


def _steady_fields(value: Any) -> Any:
    if isinstance(value, Model):
        return value.model_name
    if not (dataclasses.is_dataclass(value) and type(value).__module__.startswith("pydantic_ai.")):
        return value
    return {
        name: member
        for name, member in plain.fields_of(value).items()
        if name not in VOLATILE
        and name not in _BOOKKEEPING
        and not (isinstance(member, str) and GENERATED.fullmatch(member))
    }


def conversation_in(messages: list[dict[str, Any]]) -> list[Any]:
    """What was said in `messages`, which `as_data` made. No edit of the agent changes it."""
    said = []
    for part in (part for message in messages for part in message["parts"]):
        kind = part.get("part_kind")
        # A retry's text can list the tools that the agent has.
        is_retry = kind == "retry-feedback" or part.get("outcome") == "retried"
        if kind not in _SETUP_PARTS:
            content = None if is_retry else part.get("content")
            said.append([kind, part.get("tool_name"), part.get("args"), content])
    return said


def report_usage(reporter: Reporter, attempts: Iterable[Any]) -> None:
    """Report responses and rejected attempts, each as one call of its model."""
    for attempt in attempts:
        usage = attempt.usage
        if usage is None:
            continue
        if usage.unmeasured_requests and not usage.has_values():
            reporter.usage(model=attempt.model_name, provider=attempt.provider_name)
            continue
        reporter.usage(
            model=attempt.model_name,
            provider=attempt.provider_name,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cached_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
