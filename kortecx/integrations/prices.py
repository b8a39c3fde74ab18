"""Costs from the price table that comes with genai-prices. Nothing is fetched."""

import contextlib

from kortecx.errors import MissingExtra
from kortecx.facts import ModelUsed

try:
    from genai_prices import Usage, calc_price
except ImportError as error:
    raise MissingExtra.named("prices", "The price table") from error

__all__ = ["list_price"]


def list_price(call: ModelUsed) -> float | None:
    """Pass as `kortecx.open(prices=list_price)`. None when the model or its tokens are unknown.

    For a provider that the table lacks, such as a proxy, the model's name alone decides.
    """
    if call.model is None or call.input_tokens is None:
        return None
    usage = Usage(
        input_tokens=call.input_tokens,
        output_tokens=call.output_tokens,
        cache_read_tokens=call.cached_tokens,
        cache_write_tokens=call.cache_write_tokens,
    )
    for provider in dict.fromkeys((call.provider, None)):
        with contextlib.suppress(LookupError, ValueError):  # ValueError: counts that contradict
            return float(calc_price(usage, call.model, provider_id=provider).total_price)
    return None
