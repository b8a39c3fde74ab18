"""Chat messages from each convention's attributes, as lists of dicts with `role` and `content`.

A message may also have `tool_calls` (each with `id`, `name` and `arguments`) or a `tool_call_id`.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from kortecx.formats._reading.fields import Fields, as_text, from_json_text
from kortecx.formats._traces.record import Event

Messages: TypeAlias = list[dict[str, Any]]
Events: TypeAlias = list[Event]

_NUMBERED = re.compile(r"([0-9]{1,9})\.(.+)", re.DOTALL)
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_ROLES = ("system", "developer", "user", "human", "assistant", "model", "ai", "tool")
_CALL_PARTS = ("tool_call", "tool-call", "tool_use")
_RESULT_PARTS = ("tool_call_response", "tool-result", "tool_result")


def sent(given: Fields, events: Events) -> Messages:
    from_events = [
        _message(attributes, role[1])
        for name, attributes in _logged(given, events)
        if (role := _MESSAGE_EVENT.fullmatch(name))
    ]
    messages = (
        _listed(given.get("gen_ai.input.messages", "ai.prompt.messages", "gen_ai.prompt"), "user")
        or _flattened(given.data, "llm.input_messages.", "user")
        or _flattened(given.data, "gen_ai.prompt.", "user")
        or from_events
        or _by_role(in_event(events, "data.input", "input"))
    )
    if system := from_json_text(given.get("gen_ai.system_instructions")):
        return [_message({"content": system}, "system"), *messages]
    return messages


def received(given: Fields, events: Events) -> Messages:
    choices = [
        _message(_choice(attributes), "assistant")
        for name, attributes in _logged(given, events)
        if name == "gen_ai.choice"
    ]
    vercel = {
        "content": given.get("ai.response.text", "ai.response.object", "ai.result.text"),
        "tool_calls": given.get("ai.response.toolCalls", "ai.result.toolCalls"),
    }
    return (
        _listed(given.get("gen_ai.output.messages", "gen_ai.completion"), "assistant")
        or _flattened(given.data, "llm.output_messages.", "assistant")
        or _flattened(given.data, "gen_ai.completion.", "assistant")
        or choices
        or _by_role(in_event(events, "data.output", "response"))
        or ([_message(vercel, "assistant")] if any(vercel.values()) else [])
    )


def in_event(events: Events, name: str, *keys: str) -> Any:
    """The first of these attributes that an event of this name has."""
    found = (_first(event.attributes, *keys) for event in events if event.name == name)
    return next((value for value in found if value is not None), None)


def _logged(given: Fields, events: Events) -> list[tuple[str, dict[str, Any]]]:
    """Older releases of Pydantic AI put a span's events in one of its attributes."""
    inside = from_json_text(given.get("events"))
    listed = [one for one in inside if isinstance(one, dict)] if isinstance(inside, list) else []
    named = [(as_text(one.get("event.name")), one) for one in listed]
    return [*named, *((event.name, event.attributes) for event in events)]


def _by_role(given: object) -> Messages:
    """Monocle writes a message as an object with its role for the one key."""
    given = from_json_text(given)
    items = [from_json_text(item) for item in (given if isinstance(given, list) else [given])]
    return [
        _message({"content": content}, role)
        for item in items
        if isinstance(item, dict) and len(item) == 1
        for role, content in item.items()
        if role in _ROLES
    ]


def with_parts(value: object, role: str) -> Messages:
    """Text or chat messages in the GenAI convention's own shape. Any other value gives none."""
    if isinstance(value, dict) and "role" not in value:
        value = value.get("messages")
    items = [{"content": value}] if isinstance(value, str) else value
    items = [items] if isinstance(items, dict) else items
    if not isinstance(items, list) or not all(map(_is_message, items)):
        return []
    return [_as_parts(_message(item, role)) for item in items]


def _as_parts(message: dict[str, Any]) -> dict[str, Any]:
    content = message["content"]
    if answers := message.get("tool_call_id"):
        parts = [{"type": "tool_call_response", "id": answers, "response": content}]
    else:
        parts = [{"type": "text", "content": content}] if content else []
    parts += [{"type": "tool_call", **call} for call in message.get("tool_calls", ())]
    return {"role": message["role"], "parts": parts}


def numbered(attributes: Mapping[str, Any], prefix: str) -> list[dict[str, Any]]:
    """Keys such as `prefix3.role` as a list. The numbers need not start at 0 or be gapless."""
    groups: dict[int, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(prefix) and (found := _NUMBERED.fullmatch(key, len(prefix))):
            groups.setdefault(int(found[1]), {})[found[2]] = value
    return [groups[number] for number in sorted(groups)]


def _choice(attributes: dict[str, Any]) -> dict[str, Any]:
    message = from_json_text(attributes.get("message"))
    if message is None:
        return attributes
    return message if isinstance(message, dict) else {"content": message}


def _listed(given: object, role: str) -> Messages:
    given = from_json_text(given)
    if not given:
        return []
    items = [from_json_text(item) for item in given] if isinstance(given, list) else [given]
    return [_message(item if _is_message(item) else {"content": item}, role) for item in items]


def _is_message(item: object) -> bool:
    return isinstance(item, dict) and not item.keys().isdisjoint(("role", "content", "parts"))


def _flattened(attributes: Mapping[str, Any], prefix: str, role: str) -> Messages:
    messages = []
    for group in numbered(attributes, prefix):
        message = {key.removeprefix("message."): value for key, value in group.items()}
        if parts := numbered(message, "contents."):
            message["content"] = [
                _without(part, "message_content.", "tool_call.", "function.") for part in parts
            ]
        if calls := numbered(message, "tool_calls."):
            message["tool_calls"] = [_without(c, "tool_call.", "function.") for c in calls]
        messages.append(_message(message, role))
    return messages


def _without(group: dict[str, Any], *prefixes: str) -> dict[str, Any]:
    for prefix in prefixes:
        group = {key.removeprefix(prefix): value for key, value in group.items()}
    return group


def _message(given: dict[str, Any], role: str) -> dict[str, Any]:
    calls = from_json_text(given.get("tool_calls"))
    calls = [call for call in calls if isinstance(call, dict)] if isinstance(calls, list) else []
    answers = given.get("tool_call_id")
    texts = []
    for part in _parts(given.get("parts", given.get("content"))):
        if not isinstance(part, dict):
            texts.append(as_text(part))
        elif part.get("type") in _CALL_PARTS or isinstance(part.get("toolUse"), dict):
            calls.append(part["toolUse"] if isinstance(part.get("toolUse"), dict) else part)
        elif part.get("type") in _RESULT_PARTS:
            answers = _first(part, "id", "toolCallId", "tool_use_id")
            texts.append(as_text(_first(part, "response", "result", "output", "content")))
        elif part.get("type", "text") in ("text", "input_text", "output_text"):
            text = _first(part, "text", "content")
            texts.append(as_text(part if text is None else text))
        else:
            texts.append(f"[{as_text(part['type']):.40}]")  # an image, say; the raw span has it
    message: dict[str, Any] = {"role": as_text(given.get("role")) or role}
    message["content"] = "\n".join(filter(None, texts))
    if asked := _once_each(map(_call, calls)):
        message["tool_calls"] = asked
    if answers:
        message["tool_call_id"] = answers
    return message


def _once_each(calls: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """OpenInference gives a call among the message's parts too, at times with only its type."""
    kept: dict[object, dict[str, Any]] = {}
    for number, call in enumerate(calls):
        if any(call.values()):
            kept.setdefault(as_text(call["id"]) or number, call)
    return list(kept.values())


def _parts(content: object) -> list[Any]:
    """Some producers put the list of parts in a string. Other JSON in a string is just text."""
    parts = from_json_text(content)
    if isinstance(content, list):
        return content
    if isinstance(parts, list) and parts and all(map(_is_part, parts)):
        return parts
    return [as_text(content)]


def _is_part(part: object) -> bool:
    if not isinstance(part, dict):
        return False
    known = part.get("type") in ("text", "image_url", *_CALL_PARTS, *_RESULT_PARTS)
    return known or part.keys() in ({"text"}, {"toolUse"}, {"toolResult"})


def _call(given: dict[str, Any]) -> dict[str, Any]:
    if isinstance(function := given.get("function"), dict):
        given = given | function
    return {
        "id": _first(given, "id", "toolCallId", "toolUseId"),
        "name": _first(given, "name", "toolName"),
        "arguments": from_json_text(_first(given, "arguments", "args", "input")),
    }


def _first(given: dict[str, Any], *keys: str) -> Any:
    return next((given[key] for key in keys if given.get(key) is not None), None)
