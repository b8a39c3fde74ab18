"""Counting a model call once when both an integration and the code around it report it."""

from attrs import frozen
from msgspec.structs import replace

from kortecx.facts import ModelUsed


@frozen
class CountedCall:
    """A request whose usage an integration has taken care of."""

    model: str | None
    input_tokens: int | None
    cached_tokens: int
    """How much of the input was read from a cache or written to one."""
    output_tokens: int | None
    recorded: ModelUsed | None
    """The fact, if this process wrote it. Otherwise an earlier pass or run paid for the request."""


def claim(unclaimed: list[CountedCall], report: ModelUsed) -> list[ModelUsed]:
    """The facts to store for `report`. The calls that it repeats are taken out of `unclaimed`.

    It repeats one call if its counts are that call's, and all of them if its counts are their
    sums. Failing that, it gives the size of a call to its model that had none.
    """
    latest_first = unclaimed[::-1]
    same = next((call for call in latest_first if _adds_up(report, [call])), None)
    if same is None and _adds_up(report, unclaimed):
        unclaimed.clear()
        return []
    same = same or next((call for call in latest_first if _may_measure(report, call)), None)
    if same is None:
        return [report]
    unclaimed.remove(same)
    return [] if same.recorded is None else [_completed(same.recorded, report)]


def _adds_up(report: ModelUsed, calls: list[CountedCall]) -> bool:
    if not calls or (report.input_tokens is None and report.output_tokens is None):
        return False
    tokens_in = sum(call.input_tokens or 0 for call in calls)
    tokens_out = sum(call.output_tokens or 0 for call in calls)
    # Code that copies Anthropic's own count leaves the cached tokens out.
    fresh = tokens_in - sum(call.cached_tokens for call in calls)
    same_input = report.input_tokens in (None, tokens_in, fresh)
    return same_input and report.output_tokens in (None, tokens_out)


def _may_measure(report: ModelUsed, call: CountedCall) -> bool:
    """Whether one of the two has no counts to compare, and they do not name different models."""
    asked = call.model or ""
    named = report.model or ""
    has_counts = [(one.input_tokens, one.output_tokens) != (None, None) for one in (report, call)]
    return not all(has_counts) and (asked.startswith(named) or named.startswith(asked))


def _completed(recorded: ModelUsed, report: ModelUsed) -> ModelUsed:
    """`recorded`, with what only the program knows. It has the same key, and so replaces it."""
    if recorded.input_tokens is None and recorded.output_tokens is None:
        recorded = replace(
            recorded,
            input_tokens=report.input_tokens,
            output_tokens=report.output_tokens,
            cached_tokens=report.cached_tokens,
            cache_write_tokens=report.cache_write_tokens,
        )
    cost_usd = recorded.cost_usd if report.cost_usd is None else report.cost_usd
    return replace(recorded, role=report.role, cost_usd=cost_usd)
