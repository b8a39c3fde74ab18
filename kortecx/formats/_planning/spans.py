"""A run that is made of spans, which may come in any order, more than once, or unfinished."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from attrs import Factory, define
from msgspec.structs import replace

from kortecx import facts
from kortecx.facts import Entry, Fact, notes
from kortecx.formats._planning.calls import CallTree
from kortecx.formats._planning.tools import ToolCalls
from kortecx.formats._reading.source import Source


@define
class Span:
    """One span as facts. Which model calls it stands for depends on the others."""

    begun: facts.Proposed
    start_ns: int
    end_ns: int
    remarks: list[Fact] = Factory(list)
    ending: facts.Committed | facts.Failed | facts.Skipped | None = None
    usage: facts.ModelUsed | None = None
    tool: facts.ToolUsed | None = None

    def run_ending(self) -> facts.RunEnded | None:
        """How the run ended, if this span is its root."""
        match self.ending:
            case None:
                return None
            case facts.Failed(step, error_type, error, reason_class):
                at_ms = self.ending.at_ms
                return facts.RunEnded(
                    "failed", None, reason_class, error_type, error, step, at_ms=at_ms
                )
            case ending:
                result = ending.result if isinstance(ending, facts.Committed) else None
                return facts.RunEnded("finished", result, at_ms=ending.at_ms)


class Result(NamedTuple):
    """What a span gave."""

    step: str
    kind: str
    start_ms: int
    end_ms: int
    value: facts.Pointer


class SpanRun:
    """What is stored of the run, as far as the next spans need it. It is built from facts alone."""

    def __init__(self) -> None:
        self.seq = 0
        self.registered: facts.RunRegistered | None = None
        self.ended: facts.RunEnded | None = None
        self.raw_refs: set[facts.Pointer | None] = set()
        """The raw records that belong to no step."""
        self.measured = False
        self._agents: dict[str, str | None] = {}
        self._open: dict[str, facts.Proposed] = {}
        self._results: list[Result] = []
        self._calls = CallTree()
        self._tools = ToolCalls()

    def __len__(self) -> int:
        return len(self._calls)

    def catch_up(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.seq = entry.seq
            match fact := entry.fact:
                case facts.Proposed():
                    self._agents[fact.step] = fact.agent
                    self._open[fact.step] = fact
                    self._calls.add(fact.step, fact.parent, fact.kind)
                    self._tools.add_span(fact)
                case facts.ToolUsed():
                    self._tools.count(fact)
                case facts.Committed() | facts.Failed() | facts.Skipped():
                    self._close(fact)
                case facts.ModelUsed():
                    self.measured = True
                    if fact.step:
                        self._calls.restore(fact.step, fact)
                case facts.Noted(notes.RAW, None):
                    self.raw_refs.add(fact.ref)
                case facts.RunRegistered():
                    self.registered = fact
                case facts.RunEnded():
                    self.ended = fact

    def _close(self, ending: facts.Committed | facts.Failed | facts.Skipped) -> None:
        begun = self._open.pop(ending.step, None)
        if begun and isinstance(ending, facts.Committed) and ending.result and begun.kind != "tool":
            result = Result(begun.step, begun.kind, begun.at_ms, ending.at_ms, ending.result)
            self._results.append(result)

    def results_latest_first(self) -> list[Result]:
        """Of the agents, the model calls and the spans around them; failing those, of any span.

        Of two spans that ended together, the outer comes first.
        """
        of_models = [
            result
            for result in self._results
            if result.kind == "agent" or self._calls.has_call(result.step)
        ]
        results = of_models or self._results
        return sorted(results, key=lambda one: (-one.end_ms, one.start_ms, one.step))

    def is_news(self, span: Span) -> bool:
        step = span.begun.step
        return step not in self._agents or (step in self._open and span.ending is not None)

    def add(self, spans: Sequence[Span], source: Source) -> list[Fact]:
        """The facts for those of `spans` that are news, in the order in which things happened."""
        timed: list[tuple[tuple[int, int, int], list[Fact]]] = []
        closings: dict[str | None, list[Fact]] = {}
        tool_calls: list[facts.ToolUsed] = []
        for order, span in enumerate(_parents_first(self._news(spans))):
            step = span.begun.step
            closing = closings[step] = []
            if step not in self._agents:
                timed.append(((span.start_ns, 0, order), [self._begin(span, source)]))
                tool_calls += [span.tool] if span.tool else []
            if span.usage:
                self.measured = True
                self._calls.report(step, replace(span.usage, step=step, key=step[:32]))
            closing += span.remarks
            if span.ending:
                self._close(span.ending)
                closing.append(span.ending)
            timed.append(((max(span.end_ns, span.start_ns), 1, -order), closing))
        # Inner spans first, which is how they come when each is sent as it ends.
        for call in reversed(tool_calls):
            if not self._tools.is_counted(call):
                self._tools.count(call)
                closings[call.step].insert(0, call)
        corrections: list[Fact] = []
        for usage in self._calls.changes():
            closings.get(usage.step, corrections).insert(0, usage)
        timed.sort(key=lambda pair: pair[0])
        return [*corrections, *(fact for _, group in timed for fact in group)]

    def end(self, endings: Iterable[facts.RunEnded | None]) -> list[Fact]:
        """Of several roots a failed one decides, else the last to end, whichever arrives first."""
        known = [ending for ending in (self.ended, *endings) if ending]
        best = max(known, key=lambda end: (end.status != "finished", end.at_ms), default=None)
        if best is None or best is self.ended:
            return []
        self.ended = best
        return [best]

    def _news(self, spans: Iterable[Span]) -> dict[str, Span]:
        news: dict[str, Span] = {}
        for span in filter(self.is_news, spans):
            first = news.get(span.begun.step)
            if first is None or (span.ending and not first.ending):
                news[span.begun.step] = span
        return news

    def _begin(self, span: Span, source: Source) -> facts.Proposed:
        begun = span.begun
        if not self._calls.add(begun.step, begun.parent, begun.kind):
            source.warn("a span is its own ancestor, and is shown with no parent.")
            begun = replace(begun, parent=None)
        agent = self._agents[begun.step] = begun.agent or self._agents.get(begun.parent or "")
        self._open[begun.step] = begun
        self._tools.add_span(begun)
        return replace(begun, agent=agent)


def _parents_first(spans: dict[str, Span]) -> Iterator[Span]:
    waiting = dict(spans)
    for span in sorted(spans.values(), key=lambda span: span.start_ns):
        line: list[Span] = []
        step: str | None = span.begun.step
        while step in waiting:
            line.append(waiting.pop(step))
            step = line[-1].begun.parent
        yield from reversed(line)
