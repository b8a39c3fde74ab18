"""Tokens and cost. None means that no call reported it; a sum of some calls is a lower bound."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import asdict

from kortecx.facts import Entry, ModelUsed
from kortecx.views._history import History


class UsageTotals(Struct, frozen=True, gc=False):
    """Sums over model calls. They are lower bounds where some calls reported nothing."""

    calls: int
    input_tokens: int | None
    """Includes the cached tokens."""
    output_tokens: int | None
    cached_tokens: int | None
    cost_usd: float | None
    calls_without_tokens: int
    calls_without_cost: int
    cost_estimated: bool = False
    """Some of the cost is not from the trace, and was worked out from a table of prices."""


class ModelUsage(UsageTotals, frozen=True, kw_only=True, gc=False):
    """The calls that share a provider, a model and a role."""

    provider: str | None
    model: str | None
    role: str | None


def usage_by_model(entries: Iterable[Entry]) -> list[ModelUsage]:
    """One run's model calls by provider, model and role, those with most tokens first."""
    return by_model(History(entries).calls)


def by_model(calls: Iterable[ModelUsed]) -> list[ModelUsage]:
    groups: dict[tuple[str | None, str | None, str | None], list[ModelUsed]] = {}
    for call in calls:
        groups.setdefault((call.provider, call.model, call.role), []).append(call)
    rows = [
        ModelUsage(provider=provider, model=model, role=role, **asdict(totals(group)))
        for (provider, model, role), group in groups.items()
    ]
    return sorted(
        rows, key=lambda row: (-(row.input_tokens or 0) - (row.output_tokens or 0), row.model or "")
    )


def run_totals(history: History) -> UsageTotals:
    if calls := history.calls:
        return totals(calls)
    # A foreign trace without model spans may well have called models.
    nothing = None if history.imported else 0
    return UsageTotals(0, nothing, nothing, nothing, nothing, 0, 0)


def totals(calls: Sequence[ModelUsed]) -> UsageTotals:
    costs = [round(call.cost_usd * 1e9) for call in calls if call.cost_usd is not None]
    return UsageTotals(
        calls=len(calls),
        input_tokens=_sum(call.input_tokens for call in calls),
        output_tokens=_sum(call.output_tokens for call in calls),
        cached_tokens=_sum(call.cached_tokens for call in calls),
        cost_usd=sum(costs) / 1e9 if costs else None,
        calls_without_tokens=sum(c.input_tokens is None and c.output_tokens is None for c in calls),
        calls_without_cost=len(calls) - len(costs),
        cost_estimated=any(call.cost_estimated for call in calls),
    )


def _sum(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
