"""The cost of a model call that reported none."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from kortecx.errors import InvalidInput
from kortecx.facts import ModelUsed

Pricer: TypeAlias = Callable[[ModelUsed], float | None]
Prices: TypeAlias = Pricer | Mapping[str, Mapping[str, float]]

_REQUIRED = {"input", "output"}
_OPTIONAL = {"cached", "cache_write"}


def pricer(prices: Prices | None) -> Pricer | None:
    """`prices` is such a function already, or US dollars per million tokens by model."""
    if not isinstance(prices, Mapping):
        return prices
    for model, rates in prices.items():
        if not (
            isinstance(rates, Mapping)
            and _REQUIRED <= rates.keys() <= _REQUIRED | _OPTIONAL
            and all(isinstance(rate, int | float) and rate >= 0 for rate in rates.values())
        ):
            raise InvalidInput(
                f"The price of {model!r} must give `input` and `output`, and may give `cached` "
                f"and `cache_write`, in dollars per million tokens. It is {rates!r}."
            )

    def cost_usd(call: ModelUsed) -> float | None:
        rates = prices.get(call.model or "")
        if rates is None or call.input_tokens is None or call.output_tokens is None:
            return None
        cached, written = call.cached_tokens or 0, call.cache_write_tokens or 0
        return (
            max(call.input_tokens - cached - written, 0) * rates["input"]
            + cached * rates.get("cached", rates["input"])
            + written * rates.get("cache_write", rates["input"])
            + call.output_tokens * rates["output"]
        ) / 1e6

    return cost_usd
