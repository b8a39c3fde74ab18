"""What the body of an OpenAI or Anthropic reply says of its usage, its text and its end."""

import contextlib
import json
import time
import uuid
from typing import Any

from kortecx.integrations._steps import Reporter

_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "text.done")
_ERROR_EVENTS = ("error", "response.failed")


class Reading:
    """Is fed one reply's body, and reports to the step as it learns."""

    def __init__(self, reporter: Reporter, provider: str, model: object) -> None:
        self.problem: str | None = "The stream stopped before its last event."
        """Why a stream of events is not a whole answer."""
        self.texts: list[str] = []
        self._reporter, self._provider, self._model = reporter, provider, model
        self._usage: dict[str, Any] = {}
        self._line: list[bytes] = []
        self._began, self._key = time.monotonic(), uuid.uuid4().hex
        self._failed = False

    def whole(self, body: bytes) -> None:
        self._take(reply := _object(body))
        paths = (
            ("choices", 0, "message", "content"),
            ("content", -1, "text"),
            ("output", -1, "content", 0, "text"),
        )
        self.texts += [text for path in paths if isinstance(text := _at(reply, *path), str)]

    def streamed(self, chunk: bytes) -> None:
        *ended, rest = chunk.replace(b"\r", b"\n").split(b"\n")
        for end in ended:
            field, _, data = b"".join([*self._line, end]).partition(b":")
            self._line.clear()
            if field == b"data":
                self._event(data.strip())
        self._line.append(rest)

    def _event(self, data: bytes) -> None:
        event, had_usage = _object(data), bool(self._usage)
        self._take(event)
        if self._usage and not had_usage:
            self.report()  # The input is paid for, even if the process dies before the end.
        kind, choice = str(event.get("type")), _at(event, "choices", 0)
        text = _at(choice, "delta", "content") or _at(event, "delta", "text")
        if kind == "response.output_text.delta":
            text = event.get("delta")
        if text and isinstance(text, str):
            self.texts.append(text)
            self._reporter.emit(text)
        if kind in _ERROR_EVENTS or event.get("error"):
            self.problem, self._failed = "The stream reported an error.", True
        elif not self._failed and (
            data == b"[DONE]" or kind.endswith(_LAST_EVENTS) or _at(choice, "finish_reason")
        ):
            self.problem = None

    def _take(self, event: dict[str, Any]) -> None:
        for holder in (event, event.get("message"), event.get("response")):
            self._model = _at(holder, "model") or self._model
            if isinstance(usage := _at(holder, "usage"), dict):
                self._usage |= {name: n for name, n in usage.items() if n is not None}

    def report(self) -> None:
        if not (self._usage or self._model):
            return
        read, written = (self._count(f"cache_{how}_input_tokens") for how in ("read", "creation"))
        tokens_in, tokens_out = self._count("prompt_tokens"), self._count("completion_tokens")
        details = "prompt_tokens_details"
        if tokens_in is None:
            tokens_in, tokens_out = self._count("input_tokens"), self._count("output_tokens")
            details = "input_tokens_details"
            if tokens_in is not None:  # Anthropic's count leaves out the cached tokens.
                tokens_in += (read or 0) + (written or 0)
        self._reporter.usage(
            model=self._model if isinstance(self._model, str) else None,
            provider=self._provider,
            input_tokens=tokens_in,
            output_tokens=tokens_out,
            cached_tokens=read or self._count(details, "cached_tokens"),
            cache_write_tokens=written or self._count(details, "cache_write_tokens"),
            wall_ms=round((time.monotonic() - self._began) * 1000),
            key=self._key,
        )

    def _count(self, *path: str) -> int | None:
        count = _at(self._usage, *path)
        return count if type(count) is int and 0 <= count < 2**50 else None


def _object(data: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(data), dict):
            return value
    return {}


def _at(value: Any, *path: str | int) -> Any:
    with contextlib.suppress(LookupError, TypeError):
        for key in path:
            value = value[key]
        return value
    return None
