"""Exact sums of model calls. They are Python integers, so they neither overflow nor drift."""

from collections.abc import Iterable, Sequence
from decimal import Decimal

from msgspec import Struct

from kortecx.facts import ModelUsed
from kortecx.storage.sidecars._rows import ModelTotals, Window

_FIGURES = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "wall_ms")
_COST_DIGITS = 15


class Tally(Struct):
    """One model's calls. A call can be taken out again, when it is superseded or pruned."""

    model: str | None
    count: int = 0
    with_usage: int = 0
    sums: dict[str, int] = {}
    known: dict[str, int] = {}
    """How many calls reported each figure."""
    providers: dict[str, int] = {}
    roles: dict[str, int] = {}

    def add(self, call: ModelUsed, sign: int = 1) -> None:
        self.count += sign
        if call.input_tokens is not None and call.output_tokens is not None:
            self.with_usage += sign
        figures = {name: getattr(call, name) for name in _FIGURES}
        if call.cost_usd is not None:
            figures["cost"] = round(Decimal(repr(call.cost_usd)).scaleb(_COST_DIGITS))
        for name, figure in figures.items():
            if figure is not None:
                self.sums[name] = self.sums.get(name, 0) + sign * figure
                _count(self.known, name, sign)
        _count(self.providers, call.provider, sign)
        _count(self.roles, call.role, sign)

    def totals(self) -> ModelTotals:
        sums = {name: self.sums[name] for name in self.known}
        providers, roles = sorted(self.providers), sorted(self.roles)
        return ModelTotals(
            model_id=self.model,
            provider=providers[0] if len(providers) == 1 else None,
            role=roles[0] if len(roles) == 1 else None,
            providers=providers,
            roles=roles,
            count=self.count,
            total_input_tokens=sums.get("input_tokens"),
            total_output_tokens=sums.get("output_tokens"),
            total_cached_tokens=sums.get("cached_tokens"),
            total_cache_write_tokens=sums.get("cache_write_tokens"),
            total_wall_clock_ms=sums.get("wall_ms"),
            total_cost_usd=sums["cost"] / 10**_COST_DIGITS if "cost" in sums else None,
            unknown_usage_count=self.count - self.with_usage,
            unknown_cost_count=self.count - self.known.get("cost", 0),
        )


def _count(counts: dict[str, int], name: str | None, sign: int) -> None:
    if name is not None:
        counts[name] = counts.get(name, 0) + sign
        if not counts[name]:
            del counts[name]


def tally(calls: Iterable[ModelUsed]) -> list[Tally]:
    tallies: dict[str | None, Tally] = {}
    for call in calls:
        if call.model not in tallies:
            tallies[call.model] = Tally(call.model)
        tallies[call.model].add(call)
    return list(tallies.values())


def window_of(calls: Sequence[ModelUsed]) -> Window:
    walls = sorted(call.wall_ms for call in calls if call.wall_ms is not None)
    outputs = [call.output_tokens for call in calls if call.output_tokens is not None]

    def nearest_rank(percent: int) -> int | None:
        return walls[(len(walls) * percent + 99) // 100 - 1] if walls else None

    return Window(len(calls), nearest_rank(50), nearest_rank(95), sum(outputs) if outputs else None)
