"""Finding the model calls that two instrumentations both reported, in spans that do not nest."""

from collections.abc import Hashable, Iterator, Mapping

from kortecx.facts import ModelUsed

_CLOCK_SLACK_MS = 1


def group_keys(call: ModelUsed) -> Iterator[Hashable]:
    """Twins have one of these in common."""
    if call.response_id:
        yield call.response_id
    if call.seen_by and call.input_tokens and call.wall_ms is not None:
        yield (call.input_tokens, call.output_tokens)


def repeats(key: Hashable, group: Mapping[str, ModelUsed]) -> set[str]:
    """The steps of a group whose call another one has, and tells better."""
    if isinstance(key, tuple) and len({call.seen_by for call in group.values()}) < 2:
        return set()
    best_first = sorted(group, key=lambda step: _worth(step, group[step]), reverse=True)
    calls = {step: group[step] for step in best_first}
    return _same_response(calls) if isinstance(key, str) else _same_size_and_time(calls)


def _worth(step: str, call: ModelUsed) -> tuple[int, str, str]:
    """It does not depend on the order in which the spans came."""
    known = (call.input_tokens, call.output_tokens, call.cached_tokens, call.model)
    return sum(value is not None for value in known), call.seen_by or "", step


def _same_response(calls: Mapping[str, ModelUsed]) -> set[str]:
    """Some local servers use an id again, so a response of another length is another response."""
    repeated = set()
    lengths: set[int | None] = set()
    for step, call in calls.items():
        if lengths and call.output_tokens in (None, *lengths):
            repeated.add(step)
        lengths.add(call.output_tokens)
    return repeated


def _same_size_and_time(calls: Mapping[str, ModelUsed]) -> set[str]:
    """Two libraries saw as many tokens go in and out, and one span lies within the other's time.

    One library's own calls are never twins, however alike: it may have made several at once.
    """
    rank = {step: place for place, step in enumerate(calls)}
    repeated: set[str] = set()
    unpaired: dict[str | None, list[str]] = {}
    for step in sorted(calls, key=lambda step: (_start_ms(calls[step]), rank[step])):
        call = calls[step]
        others = [steps for library, steps in unpaired.items() if library != call.seen_by and steps]
        matching = next((steps for steps in others if _are_twins(calls[steps[-1]], call)), None)
        if matching is None:
            unpaired.setdefault(call.seen_by, []).append(step)
        else:
            repeated.add(max(step, matching.pop(), key=rank.__getitem__))
    return repeated


def _start_ms(call: ModelUsed) -> int:
    return call.at_ms - (call.wall_ms or 0)


def _are_twins(earlier: ModelUsed, later: ModelUsed) -> bool:
    if earlier.response_id and later.response_id:
        return False  # Their ids say whether they are.
    starts_together = _start_ms(later) - _start_ms(earlier) <= _CLOCK_SLACK_MS
    return starts_together or later.at_ms <= earlier.at_ms + _CLOCK_SLACK_MS
