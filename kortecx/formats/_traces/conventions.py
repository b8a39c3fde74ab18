"""What a span's attributes mean.

The conventions are OpenTelemetry's for GenAI, OpenInference, OpenLLMetry, the Vercel AI SDK's,
Monocle's and those of Langfuse's SDKs. The first that says something counts.
"""

from typing import Any

from kortecx import facts
from kortecx.formats._reading.fields import Fields, as_text, from_json_text, input_with_cache
from kortecx.formats._traces import messages
from kortecx.formats._traces.messages import Events
from kortecx.formats._traces.record import SpanRecord

RUN_ID = "kortecx.run.id"
RUN_STATUS = "kortecx.run.status"
"""Marks the span that stands for a run itself rather than for a step."""
TAGS = "kortecx.run.tags"
STEP_STATE = "kortecx.step.state"
COST_ESTIMATED = "kortecx.cost.estimated"
SESSION = ("gen_ai.conversation.id", "session.id")

_KINDS_BY_LABEL = {
    "traceloop.span.kind": {"tool": "tool", "agent": "agent", "workflow": "workflow"},
    "langfuse.observation.type": {
        "generation": "model",
        "embedding": "model",
        "tool": "tool",
        "agent": "agent",
    },
    "span.type": {
        "inference": "model",
        "inference.framework": "model",
        "agentic.tool.invocation": "tool",
        "agentic.invocation": "agent",
    },
}
_MERGED_TOOLS = ("(merged tools)", "(merged)")
"""Google's ADK adds a span of this name for the joint result of tools that have their own."""
_COUNTS_IN_EVENTS = {
    "prompt_tokens": "gen_ai.usage.prompt_tokens",
    "input_tokens": "gen_ai.usage.prompt_tokens",
    "completion_tokens": "gen_ai.usage.completion_tokens",
    "output_tokens": "gen_ai.usage.completion_tokens",
    "total_tokens": "llm.usage.total_tokens",
    "cached_tokens": "gen_ai.usage.cache_read_input_tokens",
    "cache_read_input_tokens": "gen_ai.usage.cache_read_input_tokens",
    "cache_creation_input_tokens": "gen_ai.usage.cache_creation_input_tokens",
}
_ENTITY_NAMES = {"model": "llm.model_name", "tool": "tool.name", "agent": "agent.name"}
_SIGNS_OF_A_CALL = ("llm.token_count.", "llm.input_messages", "llm.output_messages", "llm.prompts")
_ABOUT_THE_CALL = ("gen_ai.usage.", "llm.token_count.", "gen_ai.input.", "gen_ai.output.")
_MODEL_OPERATIONS = ("chat", "text_completion", "generate_content", "embeddings")
_VERCEL_MODEL_ENDINGS = (".doGenerate", ".doStream", ".doEmbed")

_MODEL = (
    "gen_ai.response.model",
    "llm.model_name",
    "gen_ai.request.model",
    "ai.model.id",
    "embedding.model_name",
    "langfuse.observation.model.name",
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
_REASONING_TOKENS = (
    "gen_ai.usage.reasoning.output_tokens",
    "gen_ai.usage.reasoning_tokens",
    "llm.token_count.completion_details.reasoning",
    "ai.usage.reasoningTokens",
)
_TOTAL_TOKENS = (
    "gen_ai.usage.total_tokens",
    "llm.usage.total_tokens",
    "llm.token_count.total",
    "ai.usage.totalTokens",
)
_PLAIN_BUCKETS = (
    *("input", "input_tokens", "prompt_tokens", "promptTokens", "total", "total_tokens"),
    *("output", "output_tokens", "completion_tokens", "completionTokens"),
)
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
_INPUT = (
    "input.value",
    "ai.prompt",
    "traceloop.entity.input",
    "gcp.vertex.agent.llm_request",
    "langfuse.observation.input",
)
_OUTPUT = (
    "output.value",
    "final_result",
    "traceloop.entity.output",
    "gcp.vertex.agent.llm_response",
    "langfuse.observation.output",
)


def attributes_of(record: SpanRecord) -> dict[str, Any]:
    """The span's own, over what some instrumentations say elsewhere: in events, or as entities."""
    own = record.attributes
    found: dict[str, Any] = {}
    for event in record.events:
        found |= {k: v for k, v in event.attributes.items() if k.startswith(_ABOUT_THE_CALL)}
        counts = sorted(event.attributes.keys() & _COUNTS_IN_EVENTS)
        found |= {_COUNTS_IN_EVENTS[key]: event.attributes[key] for key in counts}
    if any(key in own for key in (*_INPUT_TOKENS, *_OUTPUT_TOKENS)):
        found = {key: value for key, value in found.items() if "token" not in key}
    if isinstance(buckets := from_json_text(own.get("langfuse.observation.usage_details")), dict):
        found |= bucketed_usage(Fields(buckets, lambda _: None))
    if "span.type" in own:
        found |= _entities(own)
    return found | own


def _entities(attributes: dict[str, Any]) -> dict[str, Any]:
    """Monocle lists what took part in a span, each with a type such as `model.llm.gpt-4o`."""
    found: dict[str, Any] = {}
    for entity in messages.numbered(attributes, "entity."):
        role, _, rest = as_text(entity.get("type")).partition(".")
        if role == "inference":
            found.setdefault("llm.provider", rest)
        elif key := _ENTITY_NAMES.get(role):
            found.setdefault(key, entity.get("name"))
    return found


def bucketed_usage(buckets: Fields) -> dict[str, Any]:
    """Langfuse's counts as attributes. Each token is in one bucket, such as `input_cache_read`.

    Older integrations also count a bucket's tokens in `input` or `output`. Then those two add up
    to the total. A dotted name is a detail that an instrumentation gave, and no bucket.
    """
    tokens_in = buckets.count("input", "input_tokens", "prompt_tokens", "promptTokens")
    tokens_out = buckets.count("output", "output_tokens", "completion_tokens", "completionTokens")
    if not (tokens_in or tokens_out):
        return {}
    counts = {
        key: buckets.count(key) or 0
        for key in buckets.data
        if key not in _PLAIN_BUCKETS and not isinstance(buckets.data[key], dict)
    }
    cached = {key: n for key, n in counts.items() if "cache" in key}
    written = sum(n for key, n in cached.items() if "creation" in key or "write" in key)
    read = sum(cached.values()) - written
    if buckets.count("total", "total_tokens") != (tokens_in or 0) + (tokens_out or 0):
        # Gemini's counts by modality divide the input and the output, and add nothing to them.
        apart = {key: n for key, n in counts.items() if "." not in key and "modality" not in key}
        more_in = sum(n for key, n in apart.items() if "input" in key or "cache" in key)
        more_out = sum(n for key, n in apart.items() if "output" in key or "reasoning" in key)
        tokens_in = (tokens_in or 0) + more_in if more_in else tokens_in
        tokens_out = (tokens_out or 0) + more_out if more_out else tokens_out
    usage = {
        _INPUT_TOKENS[0]: tokens_in,
        _OUTPUT_TOKENS[0]: tokens_out,
        _CACHED_TOKENS[0]: read or None,
        _CACHE_WRITE_TOKENS[0]: written or None,
    }
    return {key: count for key, count in usage.items() if count is not None}


def kind_of(given: Fields, record: SpanRecord) -> str:
    """The kind of step: model, tool, agent, workflow or step."""
    kind = _labelled_kind(given)
    if record.kind and kind not in ("tool", "agent"):
        kind = record.kind
    if kind == "tool" and tool_of(given) in _MERGED_TOOLS:
        return "step"
    return "step" if kind == "model" and _is_helper(given, record) else kind


def _labelled_kind(given: Fields) -> str:
    operation = given.name("gen_ai.operation.name")
    label = (given.name("openinference.span.kind") or "").upper()
    vercel = given.name("ai.operationId") or ""
    if operation == "execute_tool" or label == "TOOL" or vercel == "ai.toolCall":
        return "tool"
    is_unlabelled = not operation and not label
    if (
        operation in _MODEL_OPERATIONS
        or label in ("LLM", "EMBEDDING")
        or vercel.endswith(_VERCEL_MODEL_ENDINGS)
        or (is_unlabelled and given.get("gen_ai.request.model"))
    ):
        return "model"
    if operation == "invoke_agent" or label == "AGENT":
        return "agent"
    if operation == "invoke_workflow":
        return "workflow"
    if is_unlabelled and given.get("gen_ai.tool.name"):
        return "tool"
    # Monocle's span of the provider's client lies inside the one that has the usage, or has it.
    if given.get("span.type") == "inference.modelapi" and given.get(*_INPUT_TOKENS) is not None:
        return "model"
    others = (kinds.get(as_text(given.get(key))) for key, kinds in _KINDS_BY_LABEL.items())
    return next(filter(None, others), "step")


def _is_helper(given: Fields, record: SpanRecord) -> bool:
    """LlamaIndex labels every method of a model's class as LLM, also those that send nothing.

    Such a method is private, and has neither token counts nor messages.
    """
    is_private = (record.name or "").rpartition(".")[2].startswith("_")
    if not is_private or as_text(given.get("openinference.span.kind")).upper() != "LLM":
        return False
    return not any(key.startswith(_SIGNS_OF_A_CALL) for key in given.data)


def agent_of(given: Fields) -> str | None:
    return given.name("gen_ai.agent.name", "agent.name", "graph.node.id")


def tool_call_id_of(given: Fields) -> str | None:
    """The id that the model's provider gave to a tool call."""
    return given.name("gen_ai.tool.call.id", "ai.toolCall.id", "tool_call.id")


def tool_of(given: Fields) -> str | None:
    return given.name("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")


def usage_of(given: Fields, kind: str) -> facts.ModelUsed | None:
    """What the span itself claims. Whether that counts depends on the other spans."""
    tokens_in = given.count(*_INPUT_TOKENS)
    tokens_out = given.count(*_OUTPUT_TOKENS)
    if kind == "tool" or (kind != "model" and tokens_in is None and tokens_out is None):
        return None
    cached = given.count(*_CACHED_TOKENS)
    written = given.count(*_CACHE_WRITE_TOKENS)
    is_own_export = given.get(RUN_ID) is not None
    if not is_own_export:  # our own counts need no guess at the convention
        total = given.count(*_TOTAL_TOKENS)
        reasoning = given.count(*_REASONING_TOKENS)
        if reasoning and total == (tokens_in or 0) + (tokens_out or 0) + reasoning:
            # It is reported apart, and billed as output.
            tokens_out = (tokens_out or 0) + reasoning
        tokens_in = input_with_cache(tokens_in, (cached or 0) + (written or 0), tokens_out, total)
    cost_usd = given.usd(*_COST)
    return facts.ModelUsed(
        model=given.name(*_MODEL),
        provider=given.name(*_PROVIDER),
        role=given.name("kortecx.role"),
        input_tokens=tokens_in,
        output_tokens=tokens_out,
        cached_tokens=cached,
        cache_write_tokens=written,
        cost_usd=cost_usd,
        cost_estimated=cost_usd is not None and given.get(COST_ESTIMATED) is True,
        response_id=given.name("gen_ai.response.id", "ai.response.id"),
    )


def input_of(given: Fields, kind: str, events: Events) -> Any:
    plain = _plain(given, "input", *_TOOL_INPUT, *_INPUT)
    if plain is not None and kind != "model":
        return plain
    if plain is None:
        plain = from_json_text(messages.in_event(events, "data.input", "input", "query", "Inputs"))
    return messages.sent(given, events) or plain


def output_of(given: Fields, kind: str, events: Events) -> Any:
    plain = _plain(given, "output", *_TOOL_OUTPUT, *_OUTPUT)
    if plain is not None and kind != "model":
        return plain
    if plain is None:
        plain = from_json_text(messages.in_event(events, "data.output", "response"))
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
