"""What a reply with a successful status says: its text, its usage, and whether it is an answer."""

from typing import Any

from kortecx.integrations._http.events import Event, at
from kortecx.integrations._http.usage import Billed, billed, usage_in

_TEXT_PLACES = (
    ("choices", 0, "message", "content"),
    ("content", -1, "text"),
    ("output", -1, "content", 0, "text"),
    ("output", "message", "content", -1, "text"),
    ("candidates", 0, "content", "parts", -1, "text"),
)
_DELTA_PLACES = (
    ("choices", 0, "delta", "content"),
    ("delta", "text"),
    ("candidates", 0, "content", "parts", -1, "text"),
)
_TEXT_DELTAS = ("response.output_text.delta", "transcript.text.delta")
_ERROR_EVENTS = ("error", "response.failed", "response.error", "thread.run.failed")

_LAST_EVENTS = {
    "response.": ("response.completed", "response.incomplete"),
    "message_": ("message_stop",),
    "content_block_": ("message_stop",),
    "messageS": ("messageStop",),
    "image_": ("image_generation.completed", "image_edit.completed"),
    "transcript.": ("transcript.text.done",),
    "speech.": ("speech.audio.done",),
}
"""How the names of an API's events begin, and the only events that end its answer.

The parts of an answer have events of their own that sound final, and a proxy may add `[DONE]` to
a stream that broke off behind it.
"""
_FINAL_WORDS = ("[DONE]", "done", "completed", "stop", "end")


class Reading:
    """Is given a reply whole, or event by event."""

    def __init__(self, model: str | None) -> None:
        self.texts: list[str] = []
        self.usage: dict[str, Any] = {}
        self.has_error = False
        self._model = model
        self._last_events: tuple[str, ...] = ()
        self._last_event_came = False
        self._sounds_final = False
        self._choices_finished: dict[int, bool] = {}

    @property
    def billed(self) -> list[Billed]:
        return billed(self.usage, self._model)

    @property
    def has_ended(self) -> bool:
        """Whether the events so far are a whole answer."""
        if self._last_events:
            return self._last_event_came
        finished = self._choices_finished.values()
        return self._sounds_final or (bool(finished) and all(finished))

    def whole(self, reply: dict[str, Any]) -> None:
        self._take(reply)
        self.texts += [text for place in _TEXT_PLACES if _is_text(text := at(reply, *place))]

    def event(self, event: Event) -> str | None:
        """Returns the piece of the answer's text that it holds."""
        name, data = event
        self._take(data)
        self.has_error |= name in _ERROR_EVENTS
        self._follow_end(event)
        places = [("delta",)] if name in _TEXT_DELTAS else _DELTA_PLACES
        text: str | None = next(filter(_is_text, (at(data, *place) for place in places)), None)
        if text:
            self.texts.append(text)
        return text

    def _take(self, data: dict[str, Any]) -> None:
        for holder in (data, data.get("message"), data.get("response")):
            if _is_text(model := at(holder, "model")):
                self._model = model
        self.usage |= usage_in(data)
        self.has_error |= _reports_error(data)

    def _follow_end(self, event: Event) -> None:
        name, data = event
        if not self._last_events:
            known = (last for start, last in _LAST_EVENTS.items() if name.startswith(start))
            self._last_events = next(known, ())
        self._last_event_came |= name in self._last_events
        if name != "ping":
            is_done = data.get("done") is True or bool(data.get("stop_reason"))
            self._sounds_final = is_done or name.endswith(_FINAL_WORDS)
        for choice in _choices(data):
            index = choice["index"] if type(choice.get("index")) is int else 0
            is_finished = bool(choice.get("finish_reason") or choice.get("finishReason"))
            self._choices_finished[index] = is_finished or self._choices_finished.get(index, False)


def _reports_error(data: dict[str, Any]) -> bool:
    """Gateways answer 200 before they ask the provider, and some APIs never answer otherwise."""
    error = data.get("error")
    return (
        # A healthy job or response has an error whose fields are all null.
        (any(error.values()) if isinstance(error, dict) else bool(error))
        or "error" in (data.get("type"), data.get("object"))
        or (data.get("object", "response") == "response" and data.get("status") == "failed")
        or (type(data.get("errors")) is list and bool(data["errors"]) and not data.get("data"))
        or any(one.get("error") or one.get("finish_reason") == "error" for one in _choices(data))
    )


def _choices(data: dict[str, Any]) -> list[dict[str, Any]]:
    choices = data.get("choices") or data.get("candidates")
    return [one for one in choices if isinstance(one, dict)] if isinstance(choices, list) else []


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value)
