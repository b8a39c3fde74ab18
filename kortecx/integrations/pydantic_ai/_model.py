"""A model whose requests are steps."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from typing import Any

from attrs import evolve
from pydantic_ai import ModelMessage, ModelResponse, RunContext
from pydantic_ai._model_request_attempts import (
    AttemptStart,
    carried_attempts,
    carried_partial_response,
    mark_attempt_timing,
)
from pydantic_ai._utils import override_now_utc
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.durable_exec import JSON_CODEC, durable_unit_scope
from pydantic_ai.durable_exec._utils import DurableModel, consume_event_stream
from pydantic_ai.exceptions import FallbackExceptionGroup
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters, StreamedResponse
from pydantic_ai.models._request_timeout import open_durable_unit_stream
from pydantic_ai.models.test import TestModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from kortecx.integrations._keeping import outcomes, plain
from kortecx.integrations._keeping.carrying import ToolWatch
from kortecx.integrations._steps import Operation, Reporter
from kortecx.integrations.pydantic_ai import _agent_run, _shapes, _stream
from kortecx.runtime.extending import Placed


class RecordedModel(DurableModel):
    """Sends each request through `wrapped`, inside a step.

    It is a `DurableModel` so that Pydantic AI knows it for one, and does not wrap it again.
    """

    def __init__(
        self,
        wrapped: Model,
        agent: str,
        ctx: RunContext[Any],
        handler: EventStreamHandler[Any] | None,
    ) -> None:
        WrapperModel.__init__(self, wrapped)
        self._agent = agent
        self._ctx = ctx
        self._handler = handler

    def _hands_requests_to_durable_unit(self) -> bool:
        return False  # So `request` is given all the settings, and they count for a re-run.

    def _with_serving_wrapper(self, wrap: Callable[[Model], Model]) -> Model:
        return RecordedModel(wrap(self.wrapped), self._agent, self._ctx, self._handler)

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        asked = (messages, model_settings, model_request_parameters)
        return await self._respond(
            self._operation("request", *asked), lambda: self.wrapped.request(*asked)
        )

    async def compact_messages(
        self, request_context: ModelRequestContext, *, instructions: str | None = None
    ) -> ModelResponse:
        operation = self._operation(
            "compact_messages",
            request_context.messages,
            {**(request_context.model_settings or {}), "instructions": instructions},
            request_context.model_request_parameters,
        )
        inner = replace(request_context, model=self.wrapped)
        return await self._respond(
            operation, lambda: self.wrapped.compact_messages(inner, instructions=instructions)
        )

    async def count_tokens(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> RequestUsage:
        asked = (messages, model_settings, model_request_parameters)

        async def work(reporter: Reporter) -> Any:
            return JSON_CODEC.dump(RequestUsage, await self.wrapped.count_tokens(*asked))

        counted = await outcomes.arun(self._operation("count_tokens", *asked, kind="step"), work)
        return JSON_CODEC.load(RequestUsage, counted)  # type: ignore[no-any-return]

    async def cancel_suspended_response(self, response: ModelResponse) -> None:
        operation = self._operation("cancel_suspended_response", [response], kind="step")
        await outcomes.arun(operation, lambda _: self.wrapped.cancel_suspended_response(response))

    @contextlib.asynccontextmanager
    async def request_stream(  # type: ignore[override]
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        asked = (messages, model_settings, model_request_parameters)
        # The handler is the user's code, and is given the context as a tool is.
        watch = ToolWatch({"deps": self._ctx.deps}, self._handler, in_thread=False)

        async def produce(reporter: Reporter, stream: outcomes.Stream) -> dict[str, Any]:
            with self._in_step(reporter):
                async with open_durable_unit_stream(self.wrapped, *asked, run_context) as live:
                    try:
                        await self._relay(live, stream, reporter, watch)
                    finally:  # The tokens are spent, however the stream ends.
                        _report(reporter, live.get())
            return {"response": JSON_CODEC.dump(ModelResponse, live.get())}

        operation = self._operation("request_stream", *asked, watch=self._handler and watch)
        async with outcomes.Stream(operation, produce) as stream:
            yield await _stream.RecordedResponse.of(
                stream,
                lambda parameters: self.wrapped.prepare_request(model_settings, parameters)[1],
                model_request_parameters,
                lambda response: _agent_run.note_response(self._ctx, response),
            )

    async def _relay(
        self, live: StreamedResponse, stream: outcomes.Stream, reporter: Reporter, watch: ToolWatch
    ) -> None:
        # A handler chooses for itself what listeners are told.
        events = _stream.relayed(live, stream, None if self._handler else reporter)

        def consume() -> Awaitable[None]:
            return consume_event_stream(run_context=self._ctx, stream=events, handler=self._handler)

        await (watch.arun(consume) if self._handler else consume())

    async def _respond(
        self, operation: Operation, ask: Callable[[], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        async def work(reporter: Reporter) -> Any:
            with self._in_step(reporter):
                response = await ask()
            _report(reporter, response)
            return JSON_CODEC.dump(ModelResponse, response)

        response: ModelResponse = JSON_CODEC.load(
            ModelResponse, await outcomes.arun(evolve(operation, check=_as_response), work)
        )
        _agent_run.note_response(self._ctx, response)
        return response

    @contextlib.contextmanager
    def _in_step(self, reporter: Reporter) -> Any:
        start = AttemptStart()
        try:
            with durable_unit_scope(), override_now_utc(_agent_run.real_time):
                yield
        except Exception as error:
            mark_attempt_timing(error, start)
            partial = carried_partial_response(error)
            attempts = error.attempts if isinstance(error, FallbackExceptionGroup) else ()
            paid_for = [*attempts, *carried_attempts(error), *([partial] if partial else ())]
            _shapes.report_usage(reporter, paid_for)
            raise

    def _operation(
        self,
        verb: str,
        messages: list[Any],
        settings: Any = None,
        parameters: ModelRequestParameters | None = None,
        *,
        kind: str = "model",
        watch: ToolWatch | None = None,
    ) -> Operation:
        said = _shapes.as_data(messages)
        offered = _shapes.as_data(parameters) or {}
        instructions = offered.pop("instruction_parts", None)
        holders = {"deps": self._ctx.deps, "model": self.wrapped, "settings": settings}
        return Operation(
            f"{self._agent}.model.{verb}",
            kind,
            plain.storable(
                {"model": self.model_name, "messages": said},
                {"settings": [_shapes.as_data(settings), offered]},
                self._ctx.deps,
            ),
            self._agent,
            secrets=holders,
            depends_on={
                "instructions": instructions,
                "messages": said,
                "model": _settings_of(self.wrapped),
                "settings": settings,
                "tools": offered,
                "native tools": parameters and parameters.native_tools,
                "event handler": self._handler and (self._handler, self._ctx.deps),
            },
            placed=Placed(
                known_by=_shapes.conversation_in(said), place=_agent_run.place(), watch=watch
            ),
        )


def _as_response(value: Any, what: str) -> Any:
    return JSON_CODEC.dump(ModelResponse, JSON_CODEC.load(ModelResponse, value))


def _settings_of(model: Model) -> object:
    if isinstance(model, TestModel):  # It keeps the last request, for tests to look at.
        return type(model), {k: v for k, v in vars(model).items() if not k.startswith("last_")}
    return model


def _report(reporter: Reporter, response: ModelResponse) -> None:
    _shapes.report_usage(reporter, [*(response.failed_attempts or ()), response])
