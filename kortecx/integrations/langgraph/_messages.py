"""LangChain's messages: as people read them, and what they say of a model's usage."""

from collections.abc import Iterator
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.types import Command, Send

from kortecx.integrations._keeping import plain


def readable(value: Any) -> Any:
    """`value` as plain data, with each message as its role and content, and without its id."""
    return plain.plain(value, _readable_part)


def _readable_part(value: Any) -> Any:
    if isinstance(value, Send):
        return {"send": value.node, "input": value.arg}
    if not isinstance(value, BaseMessage):
        return value
    calls = getattr(value, "tool_calls", None)
    return {"role": value.type, "content": value.content} | ({"tool_calls": calls} if calls else {})


def messages_in(value: object) -> Iterator[BaseMessage]:
    """The messages in a state or in an update of one."""
    if isinstance(value, BaseMessage):
        yield value
    elif isinstance(value, Command):
        yield from messages_in(value.update)
    elif isinstance(value, list | tuple | dict):
        for member in value.values() if isinstance(value, dict) else value:
            yield from messages_in(member)


def has_failed(message: BaseMessage) -> bool:
    """Whether the message tells a model that its tool call failed."""
    return isinstance(message, ToolMessage) and message.status == "error"


def usage_of(message: BaseMessage) -> dict[str, Any] | None:
    """The arguments of `usage` for the call that made `message`, if that reported any."""
    usage = message.usage_metadata if isinstance(message, AIMessage) else None
    if not usage:
        return None
    about = message.response_metadata
    details: dict[str, Any] = dict(usage.get("input_token_details", {}))
    # langchain-anthropic gives cache writes by their lifetime, and then leaves their total at 0.
    by_lifetime = sum(
        count or 0 for name, count in details.items() if name.startswith("ephemeral_")
    )
    return {
        "model": about.get("model_name", about.get("model")),
        "provider": about.get("model_provider"),
        "input_tokens": usage["input_tokens"],
        "output_tokens": usage["output_tokens"],
        "cached_tokens": _in_any_tier(details, "cache_read"),
        "cache_write_tokens": _in_any_tier(details, "cache_creation")
        or by_lifetime
        or (details.get("cache_creation")),
    }


def _in_any_tier(details: dict[str, Any], count: str) -> int | None:
    """langchain-openai puts the service tier in front, as in `flex_cache_read`."""
    found = [tokens or 0 for name, tokens in details.items() if name.endswith(count)]
    return sum(found) if found else None
