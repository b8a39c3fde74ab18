"""One pass that files a run's facts under the attempts they belong to. Most views start here."""

from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from kortecx import facts
from kortecx.facts import Entry, ModelUsed, Noted, Pointer, Proposed
from kortecx.fold import fold, standing
from kortecx.views._status import run_status, was_cut_short
from kortecx.views._tree import walk_tree
from kortecx.views.content import Content, Load

Ending: TypeAlias = (
    facts.Committed | facts.Reused | facts.Failed | facts.Skipped | facts.EffectSettled
)
Outcome: TypeAlias = Literal[
    "committed", "reused", "edited", "failed", "in_doubt", "skipped", "abandoned"
]


class Attempt(Struct):
    """One try at a step, from its start to its ending."""

    start: Proposed
    seq: int
    end: Ending | None = None
    end_seq: int | None = None
    remarks: list[Entry] = []
    """Every other fact about the step that came while this was its latest attempt."""
    entered_seq: int = 0
    """The latest start: an attempt that a pause unwound is entered again."""

    @property
    def outcome(self) -> Outcome | None:
        match self.end:
            case None:
                is_abandoned = any(isinstance(e.fact, facts.Abandoned) for e in self.remarks)
                return "abandoned" if is_abandoned else None
            case facts.Failed(in_doubt=in_doubt):
                return "in_doubt" if in_doubt else "failed"
            case facts.Reused():
                return "reused"
            case facts.Committed(edit=str()):
                return "edited"
            case facts.Skipped():
                return "skipped"
            case facts.EffectSettled(happened=False):
                return "failed"
        return "committed"

    @property
    def result(self) -> Pointer | None:
        return (
            None if isinstance(self.end, facts.Failed | facts.Skipped | None) else self.end.result
        )

    @property
    def ended_ms(self) -> int | None:
        return (self.end.at_ms or None) if self.end else None

    @property
    def duration_ms(self) -> int | None:
        return between(self.start.at_ms, self.ended_ms)

    @property
    def calls(self) -> list[ModelUsed]:
        return [entry.fact for entry in self.remarks if isinstance(entry.fact, ModelUsed)]

    def notes(self, kind: str) -> list[Noted]:
        return [fact for _, fact in notes_in(self.remarks, kind)]


class Attempts:
    """Files facts one at a time."""

    def __init__(self) -> None:
        self.by_step: dict[str, list[Attempt]] = {}
        self._paused_seq = 0

    def add(self, entry: Entry) -> Attempt | None:
        """The attempt that the fact belongs to, or None when it is about the run."""
        fact = entry.fact
        if isinstance(fact, facts.RunPaused):
            self._paused_seq = entry.seq
        if (step := getattr(fact, "step", None)) is None or isinstance(fact, facts.RunEnded):
            return None
        attempt = tried[-1] if (tried := self.by_step.get(step)) else None
        if isinstance(fact, Proposed):
            if attempt is None or not self._continues(attempt, fact):
                attempt = self._begin(fact, entry.seq)
            attempt.entered_seq = entry.seq
            return attempt
        if attempt is None:
            if not isinstance(fact, facts.StepFact):
                return None
            attempt = self._begin(Proposed(step, "", at_ms=fact.at_ms), entry.seq)
        if isinstance(fact, facts.RunPaused) and was_cut_short(attempt.end):
            # The step itself paused the run, as at a limit: it waits, and has not failed.
            attempt.end = None
            attempt.end_seq = None
        if isinstance(fact, Ending):
            if attempt.end is not None and attempt.end_seq is not None:
                attempt.remarks.append(Entry(attempt.end_seq, entry.run_id, attempt.end))
            attempt.end, attempt.end_seq = fact, entry.seq
        else:
            attempt.remarks.append(entry)
        return attempt

    def _continues(self, attempt: Attempt, start: Proposed) -> bool:
        return (
            attempt.end is None
            and self._paused_seq > attempt.entered_seq
            and start.input == attempt.start.input
        )

    def _begin(self, start: Proposed, seq: int) -> Attempt:
        attempt = Attempt(start, seq)
        self.by_step.setdefault(start.step, []).append(attempt)
        return attempt


class History:
    """A run's entries, folded and filed."""

    def __init__(
        self, entries: Iterable[Entry], load: Load | None = None, live: bool | None = None
    ) -> None:
        entries = [entry.as_stored() for entry in entries]
        self.state = fold(entries)
        self.entries = standing(entries)
        self.run_id = self.state.run_id or ""
        self.status = run_status(self.state, live)
        self.content = Content(load, erased=self.state.erased)
        filed = Attempts()
        self.loose = [entry for entry in self.entries if filed.add(entry) is None]
        """Facts that belong to no attempt."""
        self.by_step = filed.by_step
        if self.imported:
            self._inherit_agents()

    def places(self) -> Iterator[tuple[str, str | None, int]]:
        """Each step with its parent and depth, depth first."""
        return walk_tree({step: tried[-1].start.parent for step, tried in self.by_step.items()})

    def _inherit_agents(self) -> None:
        # A span can arrive before the parent that names its agent.
        for step, parent, _ in self.places():
            if parent and (agent := self.by_step[parent][-1].start.agent):
                for attempt in self.by_step[step]:
                    attempt.start = replace(attempt.start, agent=attempt.start.agent or agent)

    @property
    def attempts(self) -> list[Attempt]:
        """In the order they started."""
        return sorted((a for tried in self.by_step.values() for a in tried), key=lambda a: a.seq)

    @property
    def calls(self) -> list[ModelUsed]:
        return [entry.fact for entry in self.entries if isinstance(entry.fact, ModelUsed)]

    @property
    def imported(self) -> bool:
        return self.state.registered is not None and self.state.registered.mode == "imported"

    @property
    def started_ms(self) -> int | None:
        return (self.state.registered.at_ms or None) if self.state.registered else None

    @property
    def ended_ms(self) -> int | None:
        return (self.state.ended.at_ms or None) if self.state.ended else None

    @property
    def duration_ms(self) -> int | None:
        return between(self.started_ms, self.ended_ms)

    def name_of(self, step: str | None) -> str | None:
        return tried[-1].start.name if step and (tried := self.by_step.get(step)) else None


def notes_in(entries: Iterable[Entry], kind: str) -> Iterator[tuple[int, Noted]]:
    for entry in entries:
        if isinstance(entry.fact, Noted) and entry.fact.kind == kind:
            yield entry.seq, entry.fact


def between(start_ms: int | None, end_ms: int | None) -> int | None:
    """A duration, unless a time is unknown. A clock that stepped back gives 0."""
    return max(end_ms - start_ms, 0) if start_ms and end_ms else None
