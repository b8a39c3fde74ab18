"""What a span's attributes mean, in the GenAI, OpenInference and Vercel AI SDK conventions."""

from typing import Any

from kortecx import facts
from kortecx.formats._otlp import messages
from kortecx.formats._otlp.messages import Events
from kortecx.formats._reading.fields import Fields, from_json_text, input_with_cache

RUN_ID = "kortecx.run.id"
SESSION = ("gen_ai.conversation.id", "session.id")

_MODEL_OPERATIONS = ("chat", "text_completion", "generate_content", "embeddings")
_VERCEL_MODEL_ENDINGS = (".doGenerate", ".doStream", ".doEmbed")

_MODEL = (
    "gen_ai.response.model",
    "llm.model_name",
    "gen_ai.request.model",
    "ai.model.id",
    "embedding.model_name",
)
_PROVIDER = (
    "gen_ai.provider.name",
    "gen_ai.system",
    "llm.provider",
    "llm.system",
    "ai.model.provider",
)
_INPUT_TOKENS = (
    "gen_ai.usage.input_tokens",
    "gen_ai.usage.prompt_tokens",
    "llm.token_count.prompt",
    "ai.usage.promptTokens",
    "ai.usage.inputTokens",
    "ai.usage.tokens",
    "gen_ai.aggregated_usage.input_tokens",
)
_OUTPUT_TOKENS = (
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
    "ai.usage.completionTokens",
    "ai.usage.outputTokens",
    "gen_ai.aggregated_usage.output_tokens",
)
_CACHED_TOKENS = (
    "gen_ai.usage.cache_read.input_tokens",
    "gen_ai.usage.cache_read_input_tokens",
    "llm.token_count.prompt_details.cache_read",
    "gen_ai.usage.input_tokens.cached",
    "ai.usage.cachedInputTokens",
    "ai.usage.inputTokenDetails.cacheReadTokens",
    "gen_ai.aggregated_usage.cache_read.input_tokens",
)
_CACHE_WRITE_TOKENS = (
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_write.input_tokens",
    "gen_ai.usage.input_tokens.cache_write",
    "gen_ai.usage.cache_write_input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
    "llm.token_count.prompt_details.cache_write",
    "ai.usage.inputTokenDetails.cacheWriteTokens",
)
_TOTAL_TOKENS = ("gen_ai.usage.total_tokens", "llm.usage.total_tokens", "llm.token_count.total")
_COST = ("gen_ai.usage.cost", "llm.cost.total", "operation.cost")

_TOOL_INPUT = (
    "gen_ai.tool.call.arguments",
    "ai.toolCall.args",
    "gcp.vertex.agent.tool_call_args",
    "tool_arguments",
)
_TOOL_OUTPUT = (
    "gen_ai.tool.call.result",
    "ai.toolCall.result",
    "gcp.vertex.agent.tool_response",
    "tool_response",
)
_INPUT = ("input.value", "ai.prompt", "traceloop.entity.input", "gcp.vertex.agent.llm_request")
_OUTPUT = (
    "output.value",
    "final_result",
    "traceloop.entity.output",
    "gcp.vertex.agent.llm_response",
)


def kind_of(given: Fields) -> str:
    operation = given.name("gen_ai.operation.name")
    label = (given.name("openinference.span.kind") or "").upper()
    vercel = given.name("ai.operationId") or ""
    if operation == "execute_tool" or label == "TOOL" or vercel == "ai.toolCall":
        return "tool"
    if (
        operation in _MODEL_OPERATIONS
        or label in ("LLM", "EMBEDDING")
        or vercel.endswith(_VERCEL_MODEL_ENDINGS)
        or (not operation and not label and given.get("gen_ai.request.model"))
    ):
        return "model"
    if operation == "invoke_agent" or label == "AGENT":
        return "agent"
    return "workflow" if operation == "invoke_workflow" else "step"


def agent_of(given: Fields) -> str | None:
    return given.name("gen_ai.agent.name", "agent.name", "graph.node.id")


def tool_of(given: Fields) -> str | None:
    return given.name("gen_ai.tool.name", "tool.name", "ai.toolCall.name")


def usage_of(given: Fields, kind: str, wall_ms: int | None, at_ms: int) -> facts.ModelUsed | None:
    """What the span itself claims. Whether that counts depends on the spans beneath it."""
    tokens_in, tokens_out = given.count(*_INPUT_TOKENS), given.count(*_OUTPUT_TOKENS)
    if kind == "tool" or (kind != "model" and tokens_in is None and tokens_out is None):
        return None
    cached, written = given.count(*_CACHED_TOKENS), given.count(*_CACHE_WRITE_TOKENS)
    if given.get(RUN_ID) is None:  # our own counts need no guess at the convention
        total = given.count(*_TOTAL_TOKENS)
        tokens_in = input_with_cache(tokens_in, (cached or 0) + (written or 0), tokens_out, total)
    return facts.ModelUsed(
        None,
        given.name(*_MODEL),
        given.name(*_PROVIDER),
        given.name("kortecx.role"),
        tokens_in,
        tokens_out,
        cached,
        written,
        given.usd(*_COST),
        wall_ms,
        at_ms=at_ms,
    )


def input_of(given: Fields, kind: str, events: Events) -> Any:
    plain = _plain(given, "input", *_TOOL_INPUT, *_INPUT)
    if kind == "model" or plain is None:
        return messages.sent(given, events) or plain
    return plain


def output_of(given: Fields, kind: str, events: Events) -> Any:
    plain = _plain(given, "output", *_TOOL_OUTPUT, *_OUTPUT)
    if kind != "model" and plain is not None:
        return plain
    said = messages.received(given, events)
    if kind != "model" and len(said) == 1 and "tool_calls" not in said[0]:
        return said[0]["content"]  # an agent's or a tool's answer, not a turn of a chat
    return said or plain


def sources_of(given: Fields) -> list[dict[str, str]]:
    sources = []
    for number, document in enumerate(messages.numbered(given.data, "retrieval.documents."), 1):
        metadata = from_json_text(document.get("document.metadata"))
        about = Fields(document | (metadata if isinstance(metadata, dict) else {}), given.warn)
        source = {"title": about.name("title", "source", "document.id") or f"document {number}"}
        if isinstance(quote := document.get("document.content"), str):
            source["quote"] = quote
        sources.append(source)
    return sources


def _plain(given: Fields, side: str, *keys: str) -> Any:
    value = given.get(*keys)
    return value if given.get(f"{side}.mime_type") == "text/plain" else from_json_text(value)
