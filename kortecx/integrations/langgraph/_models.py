"""A chat model's calls from inside a node as steps.

A node that waits for a person is entered again when the run goes on. It must then get the reply
that it had, on which the person's answer rests.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.outputs import ChatResult

from kortecx import values
from kortecx.errors import InvalidInput
from kortecx.integrations import _steps
from kortecx.integrations._keeping import objects, outcomes, plain
from kortecx.integrations._steps import Operation, Reporter
from kortecx.integrations._wrapping import wrap
from kortecx.integrations.langgraph import _invocation, _messages
from kortecx.runtime.extending import Placed

_REPLY = "the model's reply"


def install() -> None:
    wrap(BaseChatModel, "_generate_with_cache", _generate)
    wrap(BaseChatModel, "_agenerate_with_cache", _agenerate)
    wrap(BaseChatModel, "stream", _stream)
    wrap(BaseChatModel, "astream", _astream)


def _is_recorded() -> bool:
    return _invocation.task.get() is not None and not _steps.in_model_step()


def _generate(
    original: Callable[..., Any], model: BaseChatModel, messages: Any, *args: Any, **options: Any
) -> Any:
    if not _is_recorded():
        return original(model, messages, *args, **options)

    def work(reporter: Reporter) -> Any:
        return _stored(reporter, model, original(model, messages, *args, **options))

    return objects.unpack(outcomes.run(_operation(model, messages, options), work)["result"])


async def _agenerate(
    original: Callable[..., Any], model: BaseChatModel, messages: Any, *args: Any, **options: Any
) -> Any:
    if not _is_recorded():
        return await original(model, messages, *args, **options)

    async def work(reporter: Reporter) -> Any:
        return _stored(reporter, model, await original(model, messages, *args, **options))

    stored = await outcomes.arun(_operation(model, messages, options), work)
    return objects.unpack(stored["result"])


def _stream(
    original: Callable[..., Any],
    model: BaseChatModel,
    input: Any,
    config: Any = None,
    **options: Any,
) -> Iterator[Any]:
    """The graph's own stream gets each chunk at once. The node gets them once they are stored."""
    if not _is_recorded():
        yield from original(model, input, config, **options)
        return

    def work(reporter: Reporter) -> Any:
        chunks = list(original(model, input, config, **options))
        _report_chunks(reporter, model, chunks)
        return objects.pack(chunks, _REPLY)

    messages = model._convert_input(input).to_messages()
    yield from objects.unpack(outcomes.run(_operation(model, messages, options, True), work))


async def _astream(
    original: Callable[..., Any],
    model: BaseChatModel,
    input: Any,
    config: Any = None,
    **options: Any,
) -> AsyncIterator[Any]:
    if not _is_recorded():
        async for chunk in original(model, input, config, **options):
            yield chunk
        return

    async def produce(reporter: Reporter, stream: outcomes.Stream) -> dict[str, Any]:
        chunks = []
        try:
            async for chunk in original(model, input, config, **options):
                chunks.append(chunk)
                stream.send(objects.pack(chunk, _REPLY))
        finally:
            _report_chunks(reporter, model, chunks)
        return {}

    operation = _operation(model, model._convert_input(input).to_messages(), options, True)
    async with outcomes.Stream(operation, produce) as stream:
        async for data in stream:
            yield objects.unpack(data)


def _name_of(model: BaseChatModel) -> str:
    return str(
        getattr(model, "model_name", None) or getattr(model, "model", None) or model._llm_type
    )


def _stored(reporter: Reporter, model: BaseChatModel, result: Any) -> Any:
    # Each of several choices repeats the usage of the one call.
    reply = result.generations[0].message
    _report(reporter, model, reply)
    return {"reply": _messages.readable(reply), "result": objects.pack(result, _REPLY)}


def _as_result(value: Any, what: str) -> Any:
    """The node gets only `result`, so an edit of `reply` alone would be lost."""
    stored = values.convert(value, dict, what=what).get("result")
    result = values.convert(objects.unpack(stored), ChatResult, what=f"{what}['result']")
    message = result.generations[0].message
    type(message).model_validate(dict(message))
    reply = _messages.readable(message)
    if value.get("reply", reply) != reply:
        raise InvalidInput(
            f"{what} says one thing in 'reply' and another in 'result'. Edit the message in "
            "'result', and leave out 'reply'."
        )
    return {"reply": reply, "result": objects.pack(result, what)}


def _report_chunks(reporter: Reporter, model: BaseChatModel, chunks: list[Any]) -> None:
    if chunks:
        _report(reporter, model, add_ai_message_chunks(*chunks) if chunks[1:] else chunks[0])


def _report(reporter: Reporter, model: BaseChatModel, reply: BaseMessage) -> None:
    usage = _messages.usage_of(reply) or {}
    usage["model"] = usage.get("model") or _name_of(model)
    reporter.usage(**usage)


def _operation(
    model: BaseChatModel,
    messages: list[BaseMessage],
    options: dict[str, Any],
    streams: bool = False,
) -> Operation:
    task = _invocation.task.get()
    assert task is not None
    settings = {name: value for name, value in options.items() if name != "run_manager"}
    said = [message for message in messages if not isinstance(message, SystemMessage)]
    holders = {"model": model, "settings": settings}
    return Operation(
        f"{task.name}.model",
        "model",
        plain.storable(
            {"model": _name_of(model), "messages": _messages.readable(messages)},
            {"settings": plain.plain(settings)},
            settings,
        ),
        secrets=holders,
        depends_on={
            "messages": [
                message.model_dump(exclude={"id"}, warnings=False) for message in messages
            ],
            "model": model,
            "settings": settings,
        },
        placed=Placed(known_by=[_messages.readable(said), streams]),
        check=None if streams else _as_result,
    )
