"""What a reply was billed, from each provider's way of saying it."""

from typing import Any

from attrs import evolve, frozen

from kortecx.integrations._http.events import at

_COUNT_MAX = 10**12
_USD_MAX = 1e6
_XAI_TICKS_PER_USD = 10**10

_PROVIDERS = {"api.openai.com": "openai", "api.anthropic.com": "anthropic"}
_USAGE_PLACES = (
    ("usage",),
    ("message", "usage"),
    ("response", "usage"),
    ("x_groq", "usage"),
    ("usageMetadata",),
    ("amazon-bedrock-invocationMetrics",),
)
_OLLAMA_COUNTS = ("prompt_eval_count", "eval_count")

_INPUT_WITH_CACHE = ("prompt_tokens", "promptTokenCount", "prompt_eval_count")
_INPUT = ("input_tokens", "inputTokens", "inputTokenCount")
"""These leave out the cached tokens that are reported beside them, as Anthropic counts."""
_OUTPUT = (
    *("completion_tokens", "output_tokens", "outputTokens", "outputTokenCount"),
    *("candidatesTokenCount", "eval_count"),
)
_TOTAL = ("total_tokens", "totalTokenCount")
_READ_BESIDE = ("cache_read_input_tokens", "cacheReadInputTokens", "cacheReadInputTokenCount")
_WRITTEN_BESIDE = (
    *("cache_creation_input_tokens", "cacheWriteInputTokens", "cacheWriteInputTokenCount"),
)
_READ_WITHIN = ("cached_tokens", "prompt_cache_hit_tokens", "cachedContentTokenCount")


@frozen
class Billed:
    """One model's share of a request. `input_tokens` includes both kinds of cached token."""

    model: str | None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost_usd: float | None = None


def provider_at(host: str, path: str) -> str:
    """The provider's name, or else its host, by which the price table also finds it."""
    if host == "router.huggingface.co" and not path.startswith("/v1/"):
        return f"huggingface_{path.split('/')[1]}"
    return _PROVIDERS.get(host, host)


def usage_in(data: dict[str, Any]) -> dict[str, Any]:
    """The usage fields that a reply, or one event of it, gives a value to."""
    found = {name: data.get(name) for name in _OLLAMA_COUNTS}
    for place in _USAGE_PLACES:
        if isinstance(usage := at(data, *place), dict):
            found |= usage
    return {name: value for name, value in found.items() if value is not None}


def billed(usage: dict[str, Any], model: str | None) -> list[Billed]:
    """The request's own model first, then any other that worked on it, such as an advisor."""
    whole = _counts(usage, model)
    iterations = usage.get("iterations")
    # Anthropic's own totals leave out the iterations that compact the context or ask an advisor.
    parts = [it for it in iterations if isinstance(it, dict)] if type(iterations) is list else []
    by_model = {model: Billed(model)}
    for part in parts:
        its_model = part.get("model") if isinstance(part.get("model"), str) else model
        so_far = by_model.get(its_model, Billed(its_model))
        by_model[its_model] = _sum(so_far, _counts(part, its_model))
    measured = [share for share in by_model.values() if share.input_tokens is not None]
    first, *others = measured or [whole]
    return [evolve(first, cost_usd=_cost_usd(usage)), *others]


def _counts(usage: dict[str, Any], model: str | None) -> Billed:
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    read = _count(usage, *_READ_BESIDE)
    written = _count(usage, *_WRITTEN_BESIDE)
    tokens_in = _count(usage, *_INPUT_WITH_CACHE)
    if tokens_in is None and (fresh := _count(usage, *_INPUT)) is not None:
        tokens_in = fresh + (read or 0) + (written or 0)
    if tokens_in is not None:
        tokens_in += _count(usage, "toolUsePromptTokenCount") or 0
    tokens_out = _count(usage, *_OUTPUT)
    total = _count(usage, *_TOTAL)
    if total is not None and tokens_in is not None and total - tokens_in >= (tokens_out or 0):
        # xAI and Gemini leave reasoning out of the output count, and bill it as output.
        tokens_out = total - tokens_in
    elif total is not None and tokens_in is None and tokens_out is None:
        tokens_in = total  # embeddings and re-ranking, which have no output
        tokens_out = 0
    return Billed(
        model=model,
        input_tokens=tokens_in,
        output_tokens=tokens_out,
        cached_tokens=read or _count(usage, *_READ_WITHIN) or _count(details, "cached_tokens"),
        cache_write_tokens=written or _count(details, "cache_write_tokens"),
    )


def _sum(one: Billed, other: Billed) -> Billed:
    def plus(a: int | None, b: int | None) -> int | None:
        return None if a is None and b is None else (a or 0) + (b or 0)

    return Billed(
        model=one.model,
        input_tokens=plus(one.input_tokens, other.input_tokens),
        output_tokens=plus(one.output_tokens, other.output_tokens),
        cached_tokens=plus(one.cached_tokens, other.cached_tokens),
        cache_write_tokens=plus(one.cache_write_tokens, other.cache_write_tokens),
    )


def _cost_usd(usage: dict[str, Any]) -> float | None:
    """What the provider says that it charged, which is better than any price table."""
    if (ticks := usage.get("cost_in_usd_ticks")) is not None and type(ticks) is int:
        return _usd(ticks / _XAI_TICKS_PER_USD) if ticks.bit_length() < 64 else None
    stated = (usage.get("cost"), at(usage, "cost", "total_cost"), usage.get("estimated_cost"))
    cost = next((usd for usd in map(_usd, stated) if usd is not None), None)
    if cost is not None and usage.get("is_byok") is True:
        # With the user's own key, OpenRouter's cost is only its fee.
        cost += _usd(at(usage, "cost_details", "upstream_inference_cost")) or 0
    return cost


def _usd(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value <= _USD_MAX else None


def _count(holder: object, *names: str) -> int | None:
    counts = (at(holder, name) for name in names)
    return next((n for n in counts if type(n) is int and 0 <= n <= _COUNT_MAX), None)
