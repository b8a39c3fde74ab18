"""Costs from the price table that comes with genai-prices, when that is installed."""

import contextlib
import functools
import importlib.util
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any, TypeAlias

from msgspec.structs import replace

from kortecx.facts import Fact, ModelUsed

Pricer: TypeAlias = Callable[[ModelUsed], float | None]


def estimated(fact: Fact, pricer: Pricer | None) -> Fact:
    """A model call that reported no cost, with one from `pricer` or else from the table."""
    if not isinstance(fact, ModelUsed) or fact.cost_usd is not None or fact.withdrawn:
        return fact
    cost_usd = pricer(fact) if pricer else None
    if cost_usd is None and _table_is_installed():
        cost_usd = table_price(fact)
    return fact if cost_usd is None else replace(fact, cost_usd=cost_usd, cost_estimated=True)


def table_price(call: ModelUsed) -> float | None:
    """What the call cost at its provider's list price of that day, if the table knows."""
    if call.model is None or call.input_tokens is None:
        return None
    from genai_prices import Usage, calc_price

    when = datetime.fromtimestamp(call.at_ms // 1000, UTC) if call.at_ms else None
    for model, provider in _spellings(call.model, call.provider):
        with contextlib.suppress(LookupError, ValueError):  # ValueError: counts that contradict
            usage = Usage(
                input_tokens=call.input_tokens,
                output_tokens=call.output_tokens,
                cache_read_tokens=call.cached_tokens,
                cache_write_tokens=call.cache_write_tokens,
            )
            price = calc_price(usage, model, genai_request_timestamp=when, **provider)
            return float(price.total_price)
    return None


@functools.cache
def _table_is_installed() -> bool:
    return importlib.util.find_spec("genai_prices") is not None


def _spellings(model: str, provider: str | None) -> Iterator[tuple[str, dict[str, Any]]]:
    """How the table may know the model and who served it, from the most exact to the least."""
    vendor, _, bare = model.rpartition("/")  # as in `openai/gpt-4o` and `models/gemini-2.5-pro`
    places: list[dict[str, Any]] = []
    if provider:
        # The transport gives a host. Spans give names such as `x_ai` and `groq.chat`.
        names = (provider, provider.partition(".")[0].replace("_", "-"))
        places.append({"provider_api_url": f"https://{provider}/"})
        places += ({"provider_id": name} for name in dict.fromkeys(names))
    if vendor:
        places.append({"provider_id": vendor})
    for place in (*places, {}):
        yield from ((name, place) for name in dict.fromkeys((model, bare)))
