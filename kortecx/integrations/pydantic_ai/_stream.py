"""A model's stream on its way through a step: as data on one side, and as a stream again.

The data is a list of events. Among them stands the response without its parts, first and whenever
that has changed, so that a stream which is cut short knows its model and its usage.
"""

from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Any

from pydantic_ai import (
    FinalResultEvent,
    ModelResponse,
    ModelResponseStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPartDelta,
)
from pydantic_ai.durable_exec import JSON_CODEC
from pydantic_ai.models import CompletedStreamedResponse, ModelRequestParameters, StreamedResponse

from kortecx.integrations._keeping import objects, outcomes
from kortecx.integrations._steps import Reporter


async def relayed(
    live: StreamedResponse, stream: outcomes.Stream, listeners: Reporter | None
) -> AsyncIterator[ModelResponseStreamEvent]:
    """The events of `live`, each of which is also sent to `stream`."""
    about = _about(live)
    stream.send(_head(live))
    async for event in live:
        if _about(live) != about:
            about = _about(live)
            stream.send(_head(live))
        stream.send(_as_data(event))
        if listeners and (text := _text_in(event)):
            listeners.emit(text)
        yield event


def _about(live: StreamedResponse) -> tuple[object, ...]:
    return repr(live.usage), live.model_name, live.provider_response_id, live.finish_reason


def _head(live: StreamedResponse) -> dict[str, Any]:
    return {
        "head": JSON_CODEC.dump(ModelResponse, replace(live.get(), parts=[])),
        "output_mode": live.model_request_parameters.output_mode,
    }


def _text_in(event: ModelResponseStreamEvent) -> str | None:
    if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
        return event.part.content
    if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
        return event.delta.content_delta
    return None


def _as_data(event: ModelResponseStreamEvent) -> Any:
    if isinstance(event, PartDeltaEvent):
        text = _text_in(event)
        if text is not None and event == _text_event(event.index, text):
            return [event.index, text]  # Most events are these.
        if isinstance(event.delta, ThinkingPartDelta) and callable(event.delta.provider_details):
            # The whole response has what this function comes to.
            event = replace(event, delta=replace(event.delta, provider_details=None))
    return objects.pack(event, "an event of the model's stream")


def _text_event(index: int, text: str) -> PartDeltaEvent:
    return PartDeltaEvent(index=index, delta=TextPartDelta(text))


class RecordedResponse(CompletedStreamedResponse):
    """Gives the events of a step's stream, whether that step is executing or served."""

    _stream: outcomes.Stream
    _on_response: Callable[[ModelResponse], None]

    @classmethod
    async def of(
        cls,
        stream: outcomes.Stream,
        prepare: Callable[[ModelRequestParameters], ModelRequestParameters],
        parameters: ModelRequestParameters,
        on_response: Callable[[ModelResponse], None],
    ) -> "RecordedResponse":
        """Waits until the model has begun to answer, and raises its error if it has not."""
        first = await anext(aiter(stream))
        # A model that answers through others, as a fallback does, leaves the mode to them.
        if parameters.output_mode == "auto" and first["output_mode"] != "auto":
            parameters = parameters.with_default_output_mode(first["output_mode"])
            if first["output_mode"] != "tool":
                parameters = replace(parameters, output_tools=[])
        head = JSON_CODEC.load(ModelResponse, first["head"])
        response = cls(head, model_request_parameters=prepare(parameters), replay_events=[])
        response._stream = stream
        response._on_response = on_response
        on_response(head)
        return response

    async def _iter_buffered(self, events: object) -> AsyncIterator[ModelResponseStreamEvent]:
        async for data in self._stream:
            if self.cancelled:
                return
            if isinstance(data, dict) and "head" in data:
                self.response = JSON_CODEC.load(ModelResponse, data["head"])
                continue
            event = _text_event(*data) if isinstance(data, list) else objects.unpack(data)
            self._parts_manager.apply_event(event)
            if isinstance(event, FinalResultEvent):
                self.final_result_event = event
            yield event
        if self._stream.result is None or self.cancelled:
            self._cancelled = True
            return
        self.response = JSON_CODEC.load(ModelResponse, self._stream.result["response"])
        self.state = self.response.state
        self._finished = True
        self._replay_events = False  # From here on `get` gives the whole response.
        self._on_response(self.response)

    def __aiter__(self) -> AsyncIterator[ModelResponseStreamEvent]:
        return self._event_iterator or super().__aiter__()

    async def close_stream(self) -> None:
        self._stream.stop()
