"""A model whose calls are steps."""

import inspect
from collections.abc import AsyncIterator, Callable
from typing import Any

import openai
from agents import Agent, Model, ModelResponse, RunConfig, Usage
from agents.items import TResponseOutputItem, TResponseStreamEvent
from agents.run_internal import run_loop
from pydantic import TypeAdapter

from kortecx import values
from kortecx.errors import WorkflowError
from kortecx.integrations import _steps
from kortecx.integrations._keeping import objects, outcomes, plain
from kortecx.integrations._steps import Operation, Reporter, Unsuccessful
from kortecx.integrations._wrapping import wrap
from kortecx.integrations.openai_agents import _first_rules
from kortecx.integrations.openai_agents._agent_run import current_run
from kortecx.runtime.extending import Placed, rules

_REQUEST = inspect.signature(Model.get_response)
_USAGE = TypeAdapter(Usage)
_LAST_EVENTS = (
    *("response.completed", "response.failed", "response.incomplete", "response.error", "error"),
)
_CONTROL = "_agents_control"
"""What a model's adapter says of a stream's last event, such as that the turn goes on."""
_CONVERSATION = ("input", "previous_response_id", "conversation_id")
_READ_OF_A_PART: dict[str, dict[str, Any]] = {
    "message": {"content": list[dict[str, Any]]},
    "output_text": {"text": str},
    "function_call": {"name": str, "arguments": str, "call_id": str},
}


def install() -> None:
    wrap(run_loop, "get_model", _get_model)


def _get_model(original: Callable[..., Model], agent: Agent[Any], run_config: RunConfig) -> Any:
    model = original(agent, run_config)
    if not _steps.in_run():
        return model
    is_sandboxed = any(cls.__name__ == "SandboxAgent" for cls in type(agent).__mro__)
    if is_sandboxed and _steps.is_durable() and rules() > 1:
        raise WorkflowError(
            f"{agent.name} is a sandbox agent, and a resume would not have its sandbox. Run it "
            "inside a step with effect=True, which is recorded as a whole."
        )
    names = [name for name in (run_config.model, agent.model) if isinstance(name, str)]
    return RecordedModel(model, agent.name, next(iter(names), type(model).__name__))


class _Items(openai.BaseModel):
    """`construct` builds these as the SDK does from the wire, with unknown values let through."""

    output: list[TResponseOutputItem]
    events: list[TResponseStreamEvent]


class RecordedModel:
    """Passes for the model that it wraps, since the runner treats some classes specially."""

    def __init__(self, inner: Model, agent: str, name: str) -> None:
        own_name = getattr(inner, "model", None)
        self._inner = inner
        self._agent = agent
        self._name = own_name if isinstance(own_name, str) else name

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._inner)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner"), name)

    def _reports_dispatch(self, *, stream: bool) -> bool:
        return False  # A call that is served is never dispatched.

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        async def work(reporter: Reporter) -> dict[str, Any]:
            response = await self._inner.get_response(*args, **kwargs)
            self._report(reporter, response.usage)
            public = {name: part for name, part in vars(response).items() if name[0] != "_"}
            ordered = getattr(response, "_ordered_output", lambda: response.output)()
            return public | {
                "output": [_as_sent(item) for item in ordered],
                "usage": _USAGE.dump_python(response.usage, mode="json"),
            }

        kept = await outcomes.arun(self._operation(args, kwargs), work)
        return _response_from(kept)

    async def stream_response(
        self, *args: Any, **kwargs: Any
    ) -> AsyncIterator[TResponseStreamEvent]:
        async def produce(reporter: Reporter, stream: outcomes.Stream) -> dict[str, Any]:
            last = None
            async for event in self._inner.stream_response(*args, **kwargs):
                if event.type in _LAST_EVENTS:
                    last = event
                    self._report(reporter, getattr(getattr(event, "response", None), "usage", None))
                    stream.hold(_as_sent(event))
                else:
                    stream.send(_as_sent(event))
                if event.type == "response.output_text.delta":
                    reporter.emit(event.delta)
            if last is None or last.type != "response.completed":
                ending = last.type if last else "no result"
                raise Unsuccessful(f"The stream ended with {ending}.", {"events": stream.events})
            return {}

        async with outcomes.Stream(self._operation(args, kwargs, stream=True), produce) as stream:
            async for data in stream:
                yield _event_from(data)

    def _operation(self, args: tuple[Any, ...], kwargs: dict[str, Any], **more: Any) -> Operation:
        request = _REQUEST.bind(self, *args, **kwargs).arguments
        settings = _settings_in(request)
        tools = [_described(tool) for tool in (*request["tools"], *request["handoffs"])]
        schema = request["output_schema"]
        schema = None if not schema or schema.is_plain_text() else schema.json_schema()
        holders = {"model": self._inner, "settings": settings}
        depends_on = {
            "instructions": (request["system_instructions"], request.get("prompt")),
            # The SDK's scripted model stands for a provider, and its script for what that says.
            "model": None if type(self._inner).__name__ == "ScriptedModel" else self._inner,
            "settings": settings,
            "tools": tools,
            "the output type": schema,
        }
        name = f"{self._agent}.model"
        if rules() == 1:
            return Operation(
                name,
                "model",
                _first_rules.model_input(self._name, request, schema, more),
                self._agent,
                secrets=holders,
                raises=_first_rules.MODEL_ERRORS,
                depends_on=depends_on,
            )
        run = current_run()
        conversation = plain.plain({name: request.get(name) for name in _CONVERSATION} | more)
        said = {"model": self._name, "instructions": request["system_instructions"], **conversation}
        setup = {"settings": settings, "tools": tools, "prompt": request.get("prompt")}
        stored = plain.storable(said | {"schema": schema}, plain.plain(setup), run.context)
        run.turn += 1
        return Operation(
            name,
            "model",
            {name: part for name, part in stored.items() if part},
            self._agent,
            secrets=holders,
            depends_on=depends_on,
            placed=Placed(known_by=conversation, place=run.place),
            check=None if more.get("stream") else _as_response,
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


def _settings_in(request: dict[str, Any]) -> dict[str, Any]:
    settings = plain.fields_of(request["model_settings"])
    settings.pop("retry", None)  # It is the runner's, and no part of a request.
    extra = dict(settings.pop("extra_args", {}))
    if str(extra.get("prompt_cache_key")).startswith("agents-sdk:"):  # made up for each run
        del extra["prompt_cache_key"]
    return settings | ({"extra_args": extra} if extra else {})


_OF_THE_RUNNER = frozenset(
    {
        *("executor", "editor", "computer", "needs_approval", "is_enabled", "input_filter"),
        *("tool_input_guardrails", "tool_output_guardrails", "timeout_seconds", "timeout_behavior"),
    }
)
"""Fields of tools and handoffs that a model is never told of."""


def _described(tool: Any) -> dict[str, Any]:
    """What a model is told of a tool or a handoff."""
    told = {
        name: part
        for name, part in plain.fields_of(tool).items()
        if name not in _OF_THE_RUNNER and not callable(part)
    }
    if computer := getattr(tool, "computer", None):
        told |= {name: getattr(computer, name, None) for name in ("environment", "dimensions")}
    if namespace := getattr(tool, "_tool_namespace", None):
        told["namespace"] = [namespace, tool._tool_namespace_description]
    return {"type": type(tool).__name__, **plain.plain(told)}


def _as_sent(item: Any) -> Any:
    if isinstance(item, dict):
        return item
    data = item.model_dump(mode="json", exclude_unset=True, by_alias=True, warnings=False)
    if control := getattr(item, _CONTROL, None):
        data[_CONTROL] = objects.pack(control, "the adapter's mark")
    return data | {"type": item.type}


def _response_from(kept: dict[str, Any]) -> ModelResponse:
    accepted = inspect.signature(ModelResponse).parameters
    fields = {name: part for name, part in kept.items() if name in accepted and name[0] != "_"}
    response = ModelResponse(**{**fields, "output": []})
    _set_output(response, _Items.construct(output=kept["output"]).output)
    return response


def _as_response(value: Any, what: str) -> Any:
    """A provider's items may lack fields that the SDK requires, so only what is read is checked."""
    values.convert(value, dict, what=what)
    items = values.convert(value.get("output"), list[dict[str, Any]], what=f"{what}['output']")
    for number, item in enumerate(items):
        _check_part(item, f"{what}['output'][{number}]")
    _response_from(value)
    return value


def _check_part(part: dict[str, Any], what: str) -> None:
    kind = values.convert(part.get("type"), str, what=f"{what}['type']")
    for name, annotation in _READ_OF_A_PART.get(kind, {}).items():
        values.convert(part.get(name), annotation, what=f"{what}[{name!r}]")
    for number, inner in enumerate(part["content"] if kind == "message" else ()):
        _check_part(inner, f"{what}['content'][{number}]")


def _event_from(data: dict[str, Any]) -> TResponseStreamEvent:
    sent = {name: part for name, part in data.items() if name != _CONTROL}
    (event,) = _Items.construct(events=[sent]).events
    if _CONTROL in data:
        object.__setattr__(event, _CONTROL, objects.unpack(data[_CONTROL]))
    return event


def _set_output(response: Any, items: list[Any]) -> None:
    """Newer releases of the SDK keep updates of the configuration apart from other output."""
    is_apart = hasattr(response, "_configuration_updates")
    updates = [
        (index, item)
        for index, item in enumerate(items)
        if is_apart and item.type == "configuration_update"
    ]
    response.output = [item for index, item in enumerate(items) if index not in dict(updates)]
    if updates:
        response._configuration_updates = tuple(updates)
