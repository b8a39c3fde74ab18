"""Which tool spans of a trace are calls of their own, as spans arrive in any order.

A framework and an instrumentation of it often both report one call, in a span within the other's
or beside it. A stored tool call cannot be withdrawn, so the one that is judged first counts.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator

from kortecx.facts import Proposed, ToolUsed

_SPANS_BETWEEN_MAX = 8
_NEIGHBOURS = 16
"""How many calls that end just before or after a call are looked at."""
_CLOCK_SLACK_MS = 1


class ToolCalls:
    """The spans of a run, and the tool calls among them that have been counted."""

    def __init__(self) -> None:
        self._spans: dict[str, Proposed] = {}
        self._children: dict[str | None, list[str]] = defaultdict(list)
        self._counted: dict[str | None, ToolUsed] = {}
        self._by_tool: dict[str, list[ToolUsed]] = defaultdict(list)
        """In the order in which they ended."""

    def add_span(self, begun: Proposed) -> None:
        """Any span, since plain ones may stand between two that tell of one call."""
        self._spans[begun.step] = begun
        self._children[begun.parent].append(begun.step)

    def count(self, call: ToolUsed) -> None:
        """Take in a call that is stored, or is about to be."""
        self._counted[call.step] = call
        insort(self._by_tool[call.tool], call, key=_end_ms)

    def is_counted(self, call: ToolUsed) -> bool:
        """Whether another span has told of this call."""
        span = self._spans[call.step or ""]
        for other in (*self._above(span), *self._beneath(span, span.name, _SPANS_BETWEEN_MAX)):
            twin = self._counted.get(other.step)
            if twin and twin.tool == call.tool and not self._are_told_apart(call, twin):
                return True
        same_tool = self._by_tool[call.tool]
        at = bisect_left(same_tool, call.at_ms, key=_end_ms)
        nearby = same_tool[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS]
        return any(
            _are_one_side_by_side(call, twin) and not self._are_told_apart(call, twin)
            for twin in nearby
        )

    def _are_told_apart(self, call: ToolUsed, twin: ToolUsed) -> bool:
        """One library saw two calls, as when a tool calls itself.

        Between two libraries a difference says nothing, since each writes a call in its own way.
        """
        if not call.seen_by or call.seen_by != twin.seen_by:
            return False
        inputs = {self._spans[each.step or ""].input for each in (call, twin)}
        ids = {call.call_id, twin.call_id}
        return len(inputs - {None}) > 1 or len(ids - {None}) > 1

    def _above(self, span: Proposed) -> Iterator[Proposed]:
        above = span
        for _ in range(_SPANS_BETWEEN_MAX + 1):
            parent = self._spans.get(above.parent or "")
            if parent is None or not _only_wraps(parent, span.name):
                return
            yield parent
            above = parent

    def _beneath(self, span: Proposed, tool: str, spans_between: int) -> Iterator[Proposed]:
        for step in self._children.get(span.step, ()):
            child = self._spans[step]
            if _only_wraps(child, tool):
                yield child
                if spans_between:
                    yield from self._beneath(child, tool, spans_between - 1)


def _only_wraps(span: Proposed, tool: str) -> bool:
    """An agent, a model or another tool in between has made a call of its own."""
    return span.kind == "step" or (span.kind == "tool" and span.name == tool)


def _are_one_side_by_side(call: ToolUsed, twin: ToolUsed) -> bool:
    """The times must agree even where the ids do, as some local servers use an id again."""
    if not (_lies_within(call, twin) or _lies_within(twin, call)):
        return False
    if call.call_id and twin.call_id:
        return call.call_id == twin.call_id
    return bool(call.seen_by and twin.seen_by) and call.seen_by != twin.seen_by


def _lies_within(inner: ToolUsed, outer: ToolUsed) -> bool:
    if inner.wall_ms is None or outer.wall_ms is None:
        return False
    starts_later = inner.at_ms - inner.wall_ms >= outer.at_ms - outer.wall_ms - _CLOCK_SLACK_MS
    return starts_later and inner.at_ms <= outer.at_ms + _CLOCK_SLACK_MS


def _end_ms(call: ToolUsed) -> int:
    return call.at_ms
