"""What a model is shown and what it replies. Messages have the chat completions shape."""

import json
from typing import Any, TypeAlias

from attrs import field, frozen

from kortecx import values

Message: TypeAlias = dict[str, Any]
"""One message of a conversation, as a dict with a `role`."""
REFUSED = "Refused: "
"""What an observation starts with when its call was not carried out."""


@frozen
class ToolCall:
    """`arguments` is a dict, or the JSON text that the model wrote. `id` is the provider's."""

    name: str
    arguments: Any = field(factory=dict)
    id: str = ""


def _listed(calls: Any) -> list[ToolCall]:
    return list(calls or ())


@frozen
class Reply:
    """With calls, `text` is the model's thought. With none, it is the answer."""

    text: str | None = None
    calls: list[ToolCall] = field(factory=list, converter=_listed)


def as_text(value: object) -> str:
    return (
        value if isinstance(value, str) else json.dumps(values.to_json(value), ensure_ascii=False)
    )


def assistant(reply: Reply, turn: int) -> Message:
    message: Message = {"role": "assistant", "content": reply.text or ""}
    if reply.calls:
        message["tool_calls"] = [
            {
                "id": call.id or f"call_{turn}_{place}",
                "type": "function",
                "function": {"name": call.name, "arguments": as_text(call.arguments)},
            }
            for place, call in enumerate(reply.calls, 1)
        ]
    return message


def observed(said: Message, observations: list[str]) -> list[Message]:
    """Providers refuse a conversation in which a call has no result, so each gets one."""
    if "tool_calls" not in said:
        return [{"role": "user", "content": text} for text in observations]
    return [
        {"role": "tool", "tool_call_id": call["id"], "content": text}
        for call, text in zip(said["tool_calls"], observations, strict=True)
    ]
