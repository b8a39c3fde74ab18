"""Costs from the price table that comes with genai-prices. Nothing is fetched."""

from kortecx.errors import MissingExtra
from kortecx.facts import ModelUsed
from kortecx.formats import table_price

try:
    import genai_prices  # noqa: F401  (so that a missing extra is named now, and not in a run)
except ImportError as error:
    raise MissingExtra.named("prices", "The price table") from error

__all__ = ["list_price"]


def list_price(call: ModelUsed) -> float | None:
    """Pass as `kortecx.open(prices=list_price)`. None when the model or its tokens are unknown.

    The provider may be a name or a host. For one that the table lacks, such as a proxy, the
    model's name alone decides.
    """
    return table_price(call)
