"""The question and the answer of a run, from the values that its spans were given and gave.

A root span is often a web request or a `main` function, which knows neither.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from kortecx.facts import Pointer
from kortecx.formats._planning.plan import Context
from kortecx.formats._planning.spans import SpanRun
from kortecx.formats._reading.fields import from_json_text
from kortecx.formats._traces.steps import TraceSpan

_ASKING_ROLES = ("user", "human")
_ANSWERING_ROLES = ("assistant", "model", "ai")
_OTHER_ROLES = ("system", "developer", "tool", "function")
_QUESTION_KEYS = (
    *("messages", "contents", "new_message", "question", "query", "input", "prompt", "task"),
    *("user_msg", "message", "args", "kwargs"),
)
_ANSWER_KEYS = (
    *("messages", "choices", "candidates", "message", "answer", "output", "final_output"),
    *("response", "result", "content"),
)
_TEXT_PARTS = ("text", "input_text", "output_text")
_DEPTH_MAX = 6
_LOOKS_MAX = 50
"""How many spans' values are read in search of one, so that a huge trace is not read twice."""


def question(context: Context, top: TraceSpan, spans: Iterable[TraceSpan]) -> Pointer | None:
    """The root's own input, or else what the earliest span that was asked something was asked."""
    own = top.span.begun.input if top.is_root else None
    if _says_something(context.load(own)):
        return own
    asked = [one.span for one in spans if one.span.begun.input and one.span.begun.kind != "tool"]
    asked.sort(key=lambda span: (span.start_ns, -span.end_ns))
    texts = (question_in(context.load(span.begun.input)) for span in asked[:_LOOKS_MAX])
    given_to_agent = (span.begun.input for span in asked if span.begun.kind == "agent")
    return context.value(next(filter(None, texts), None)) or own or next(given_to_agent, None)


def answer(context: Context, run: SpanRun) -> Pointer | None:
    """What the last span that had to do with a model gave, in words if it or its model used any."""
    results = run.results_latest_first()[:_LOOKS_MAX]
    if not results:
        return None
    latest = context.load(results[0].value)
    last_call = next((result.value for result in results if result.kind == "model"), None)
    text = answer_in(latest) or answer_in(context.load(last_call))
    return context.value(text or latest)


def question_in(value: object) -> str | None:
    """The last thing that a user said in `value`."""
    return _said(value, _ASKING_ROLES, _QUESTION_KEYS, _DEPTH_MAX)


def answer_in(value: object) -> str | None:
    """What a model said at the end of `value`."""
    return _said(value, _ANSWERING_ROLES, _ANSWER_KEYS, _DEPTH_MAX)


def _says_something(value: object) -> bool:
    """Instructions alone are no question, nor are the empty arguments of a traced function."""
    if isinstance(value, list) and value and all(map(_role_of, value)):
        return any(_role_of(message) in _ASKING_ROLES for message in value)
    return any(value.values()) if isinstance(value, dict) else value not in (None, "", [])


def _said(value: Any, roles: tuple[str, ...], keys: tuple[str, ...], depth: int) -> str | None:
    value = from_json_text(value)
    if isinstance(value, str):
        return value if value.strip() else None
    if depth == 0:
        return None
    if role := _role_of(value):
        return ("\n".join(_texts(_unwrapped(value))) or None) if role in roles else None
    if isinstance(value, list):
        # An answer ends a chat, while the question may lie several tool calls back.
        inside = value[-1:] if roles is _ANSWERING_ROLES else value[::-1]
    elif isinstance(value, dict):
        inside = [value[key] for key in keys if key in value]
    else:
        return None
    return next(filter(None, (_said(one, roles, keys, depth - 1) for one in inside)), None)


def _unwrapped(message: dict[str, Any]) -> dict[str, Any]:
    """LangChain's serialised messages keep their fields one level down."""
    inner = message.get("kwargs") or message.get("data")
    return inner if isinstance(inner, dict) and "content" in inner else message


def _role_of(value: object) -> str | None:
    if not isinstance(value, dict):
        return None
    role = _unwrapped(value).get("role") or _unwrapped(value).get("type")
    return role if role in (*_ASKING_ROLES, *_ANSWERING_ROLES, *_OTHER_ROLES) else None


def _texts(message: dict[str, Any]) -> Iterator[str]:
    """Without its reasoning, images and tool calls."""
    content = message.get("parts") or message.get("content")
    for part in content if isinstance(content, list) else [content]:
        text = part
        if isinstance(part, dict) and part.get("type", "text") in _TEXT_PARTS:
            text = None if part.get("thought") else part.get("text", part.get("content"))
        if isinstance(text, str) and text.strip():
            yield text
