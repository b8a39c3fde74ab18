"""A model whose calls are steps."""

import inspect
from collections.abc import AsyncIterator
from contextvars import ContextVar
from typing import Any

import openai
from agents import AgentsException, Model, ModelProvider, ModelResponse, Usage
from agents.items import TResponseOutputItem, TResponseStreamEvent
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from kortecx.integrations import _steps
from kortecx.integrations._relay import AsyncRelay
from kortecx.integrations._steps import Operation, Reporter, Unsuccessful

speaker: ContextVar[str] = ContextVar("kortecx_speaker", default="agent")
"""The agent whose turn it is. The SDK tells neither a model nor its provider."""

_REQUEST = inspect.signature(Model.get_response)
_USAGE = TypeAdapter(Usage)
_FAILURES = ("response.failed", "response.incomplete", "response.error", "error")


class _Items(openai.BaseModel):
    """`construct` builds these as the SDK does from the wire, with unknown values let through."""

    output: list[TResponseOutputItem]
    events: list[TResponseStreamEvent]


class RecordedProvider(ModelProvider):
    def __init__(self, inner: ModelProvider) -> None:
        self._inner = inner

    def get_model(self, model_name: str | None) -> Model:
        return RecordedModel.of(self._inner.get_model(model_name), model_name)

    async def aclose(self) -> None:
        await self._inner.aclose()


class RecordedModel(Model):
    def __init__(self, inner: Model, name: str | None) -> None:
        own_name = getattr(inner, "model", None)
        self._inner = inner
        self._name = own_name if isinstance(own_name, str) else name or type(inner).__name__
        for method in vars(Model).keys() - Model.__abstractmethods__:
            if inspect.isfunction(vars(Model)[method]):
                setattr(self, method, getattr(inner, method))

    @classmethod
    def of(cls, model: Model, name: str | None = None) -> Model:
        return model if isinstance(model, cls) else cls(model, name)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner"), name)

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        async def work(reporter: Reporter) -> dict[str, Any]:
            response = await self._inner.get_response(*args, **kwargs)
            self._report(reporter, response.usage)
            return vars(response) | {
                "output": [_sent(item) for item in response.output],
                "usage": _USAGE.dump_python(response.usage, mode="json"),
            }

        kept = await self._operation(args, kwargs).arun(work)
        response = ModelResponse(**{**kept, "output": []})
        response.output = _Items.construct(output=kept["output"]).output
        return response

    async def stream_response(
        self, *args: Any, **kwargs: Any
    ) -> AsyncIterator[TResponseStreamEvent]:
        relay, relayed = AsyncRelay(), 0

        async def work(reporter: Reporter) -> dict[str, Any]:
            events, last = [], None
            async for event in self._inner.stream_response(*args, **kwargs):
                events.append(_sent(event))
                if event.type == "response.output_text.delta":
                    reporter.emit(event.delta)
                if event.type in ("response.completed", *_FAILURES):
                    last = event.type
                    self._report(reporter, getattr(getattr(event, "response", None), "usage", None))
                elif (
                    last is None
                ):  # The runner acts on the last event, so that waits for the commit.
                    relay.send(event)
            if last != "response.completed":
                raise Unsuccessful(
                    f"The stream ended with {last or 'no result'}.", {"events": events}
                )
            return {"events": events}

        relay.start(self._operation(args, kwargs, stream=True).arun(work))
        try:
            async for event in relay:
                relayed += 1
                yield event
        finally:
            relay.abort()
        try:
            kept = relay.outcome.result(0)
        except Unsuccessful as failure:
            kept = failure.reply
        for event in _Items.construct(events=kept["events"][relayed:]).events:
            yield event

    def _operation(self, args: tuple[Any, ...], kwargs: dict[str, Any], **more: Any) -> Operation:
        request = _REQUEST.bind(self, *args, **kwargs).arguments
        settings = _steps.without_credentials(vars(request["model_settings"]))
        # The runner makes up a new cache key for each run.
        extra = _steps.without_credentials(settings["extra_args"] or {})
        settings["extra_args"] = {k: v for k, v in extra.items() if k != "prompt_cache_key"} or None
        schema = request["output_schema"]
        input = {
            "model": self._name,
            "instructions": request["system_instructions"],
            "input": request["input"],
            "settings": {name: value for name, value in settings.items() if value is not None},
            "tools": [_described(tool) for tool in (*request["tools"], *request["handoffs"])],
            "schema": None if not schema or schema.is_plain_text() else schema.json_schema(),
            **{
                name: request.get(name)
                for name in ("previous_response_id", "conversation_id", "prompt")
            },
            **more,
        }
        return Operation(
            f"{speaker.get()}.model",
            "model",
            _plain({name: value for name, value in input.items() if value}),
            speaker.get(),
            secrets=getattr(getattr(self._inner, "_client", None), "api_key", None),
            raises=_steps.with_subclasses(AgentsException, openai.OpenAIError),
        )

    def _report(self, reporter: Reporter, usage: Any) -> None:
        if not (usage and (usage.input_tokens or usage.output_tokens)):
            return reporter.usage(model=self._name)
        details = usage.input_tokens_details
        return reporter.usage(
            model=self._name,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cached_tokens=getattr(details, "cached_tokens", None),
            cache_write_tokens=getattr(details, "cache_write_tokens", None),
        )


def _sent(item: Any) -> Any:
    data = item.model_dump(mode="json", exclude_unset=True, by_alias=True, warnings=False)
    return data | {"type": item.type}


def _plain(value: object) -> Any:
    return to_jsonable_python(value, bytes_mode="base64", fallback=lambda v: type(v).__name__)


def _described(tool: object) -> dict[str, Any]:
    """A tool's or a handoff's settings, without its code and whatever that holds."""
    return {
        name: _steps.without_credentials(value) if name == "tool_config" else value
        for name, value in vars(tool).items()
        if isinstance(value, str | int | float | dict | list)
        and not name.startswith("_")
        and not name.endswith("guardrails")
    }
