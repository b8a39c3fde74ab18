"""A run's record, indexed for serving steps from it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice

from msgspec.structs import replace

from kortecx import facts
from kortecx.errors import Gone, InvalidInput
from kortecx.facts import Entry, clean_name
from kortecx.facts.notes import DECLARED_FIELDS
from kortecx.fold import RunState, StepState, fold
from kortecx.runtime._recorded.accepted import Accepted
from kortecx.runtime._recorded.call_key import BUILTIN, DIVERGENCE, WORKFLOW_KINDS
from kortecx.runtime._recorded.given import GivenResults
from kortecx.runtime._recorded.stored_values import StoredValues
from kortecx.storage.protocols import ContentStore

NEEDS_RESULT = "NoLongerFits"
"""The `error_type` of an effect that has happened, and is in doubt only as to its result."""


def executable(state: RunState, verb: str) -> facts.RunRegistered:
    """The registration of a run whose code this release can run again."""
    registered, run = state.registered, f"Run {(state.run_id or '')[:8]}"
    if registered is None or registered.mode != "durable":
        how = "imported" if registered and registered.mode == "imported" else "recorded by a host"
        raise InvalidInput(f"{run} was {how}, so it has no workflow and cannot be {verb}.")
    if state.erased:
        raise Gone(f"{run} has been erased, so it cannot be {verb}.")
    if state.erased_quotes:
        raise Gone(f"{run} has lost values that quoted an erased turn, so it cannot be {verb}.")
    if state.unknown_kinds:
        raise InvalidInput(
            f"{run} has a fact of kind {clean_name(state.unknown_kinds[0])}, from a later release, "
            f"so it cannot be {verb}. Upgrade kortecx."
        )
    return registered


def has_failed(step: StepState) -> bool:
    """It failed for good: its caller was given the failure."""
    return step.state == "failed" and step.failure is not None and not step.failure.will_retry


def has_outcome(step: StepState) -> bool:
    """Its caller was given a result or a failure."""
    return step.state == "committed" or has_failed(step)


def needs_result(step: StepState) -> bool:
    """It is an effect that has happened, and waits for a person to give it a result that fits."""
    failure = step.failure if step.state == "in_doubt" else None
    # An effect's own code may raise an error of that name too, but never as a crash.
    return bool(failure and failure.error_type == NEEDS_RESULT and failure.reason_class == "crash")


class RunRecord:
    """A run's facts as they stood when it was read."""

    def __init__(self, content: ContentStore, entries: list[Entry]) -> None:
        self.content = content
        self.entries = entries
        self.state: RunState = fold(entries)
        self.find = self.state.steps.find
        """The step with an id, or None."""
        stored = StoredValues(content, self.state)
        self.load = stored.load
        self.read = stored.read
        self.children: dict[str | None, list[StepState]] = {}
        """The steps that each step called, built-in ones aside. None stands for the workflow."""
        self.divergences: list[StepState] = []
        self._calls: dict[str | None, list[StepState]] = {}
        for step in self.state.steps.values():
            start = step.proposed
            if start.kind == DIVERGENCE:
                self.divergences.append(step)
                continue
            self._calls.setdefault(start.parent, []).append(step)
            if start.kind != BUILTIN:
                self.children.setdefault(start.parent, []).append(step)
        self.accepted = Accepted(content, () if self.state.erased else self.divergences)
        self.given = GivenResults(content, self.state)

    def calls_of(self, parent: str | None) -> list[StepState]:
        """The steps that a step or the workflow called, built-in ones too."""
        return self._calls.get(parent, [])

    def is_of_branch(self, step: StepState, path: str) -> bool:
        """Whether the branch with this path made the call: its marks start with a hash of that."""
        marks = step.proposed.branch
        return facts.derive_id(path).startswith(marks.partition(".")[0]) if marks else not path

    def notes_of(self, kind: str) -> set[tuple[str | None, facts.Pointer | None]]:
        """The step and the value of each note of one kind."""
        return self._notes.get(kind, set())

    @cached_property
    def _notes(self) -> dict[str, set[tuple[str | None, facts.Pointer | None]]]:
        found: dict[str, set[tuple[str | None, facts.Pointer | None]]] = {}
        for entry in self.entries:
            if isinstance(note := entry.fact, facts.Noted):
                found.setdefault(note.kind, set()).add((note.step, note.ref))
        return found

    def declared_fields(self, step: StepState) -> facts.Pointer | None:
        """The note that was stored with the result that the step's own code gave."""
        notes = (fact for fact in self.said_by(step) if isinstance(fact, facts.Noted))
        found = next((note.ref for note in notes if note.kind == DECLARED_FIELDS), None)
        return None if step.edit else found

    def named(self, names: Iterable[str], option: str) -> tuple[str, ...]:
        """The recorded names that `names` stand for. A method's name may leave out its class."""
        known = dict.fromkeys(step.name for step in self.state.steps.values())
        found = []
        for name in [names] if isinstance(names, str) else names:
            matches = [name] if name in known else [k for k in known if k.endswith(f".{name}")]
            if not matches:
                raise InvalidInput(
                    f"{option} names {name!r:.80}, which is not a step of this run. "
                    f"Its steps are {', '.join(islice(known, 20)) or 'none'}."
                )
            found += matches
        return tuple(found)

    def is_leaf(self, step: StepState) -> bool:
        """It called no steps, and is no workflow."""
        return step.id not in self.children and step.proposed.kind not in WORKFLOW_KINDS

    def below(self, step_id: str | None) -> Iterator[StepState]:
        """The steps inside a step, at any depth."""
        for child in self.children.get(step_id, ()):
            yield child
            yield from self.below(child.id)

    def is_stale(self, step: StepState) -> bool:
        """Only an earlier attempt at one of its ancestors is known to have called it."""
        ancestor = step
        while ancestor.parent and (above := self.find(ancestor.parent)):
            ancestor = above
            gave_up = ancestor.failure is not None and not ancestor.failure.will_retry
            if step.proposed_seq < ancestor.failed_seq and (
                not gave_up or ancestor.proposed.attempt > 1
            ):
                return True
        return False

    @cached_property
    def longest_pass_s(self) -> float:
        """The most time that the code has ever had, and so the longest timeout that has passed."""
        began_ms = longest_ms = 0
        for entry in self.entries:
            fact = entry.fact
            if isinstance(fact, facts.RunRegistered | facts.RunResumed):
                began_ms = fact.at_ms
            elif isinstance(fact, facts.Proposed | facts.Failed | facts.Abandoned | facts.RunEnded):
                longest_ms = max(longest_ms, fact.at_ms - began_ms)
        return longest_ms / 1000

    def was_settled(self, step: StepState) -> bool:
        """Its result is one that a person gave."""
        return step.nd_class == "effect" and step.committed_seq in self._settled_seqs

    @cached_property
    def _settled_seqs(self) -> set[int]:
        return {entry.seq for entry in self.entries if isinstance(entry.fact, facts.EffectSettled)}

    @cached_property
    def has_proposals(self) -> bool:
        return any(map(self.is_proposal, self.state.steps.values()))

    def last_attempt_after(self, step: StepState) -> int:
        """The seq of the failure that its latest attempt followed, or 0."""
        return self._retried_after.get(step.id, 0) if step.proposed.attempt > 1 else 0

    def failed_around(self, step: StepState) -> int:
        """The seq of the last failure of a step that it is inside, before its outcome, or 0."""
        ended_seq = step.committed_seq or step.failed_seq
        found = 0
        while step.parent and (above := self.find(step.parent)):
            step = above
            found = max(
                found, 0, *(seq for seq in self._failures.get(step.id, ()) if seq < ended_seq)
            )
        return found

    @cached_property
    def _failures(self) -> dict[str, list[int]]:
        failures: dict[str, list[int]] = {}
        for entry in self.entries:
            if isinstance(entry.fact, facts.Failed):
                failures.setdefault(entry.fact.step, []).append(entry.seq)
        return failures

    @cached_property
    def _retried_after(self) -> dict[str, int]:
        failed: dict[str, int] = {}
        retried: dict[str, int] = {}
        for entry in self.entries:
            if isinstance(entry.fact, facts.Failed):
                failed[entry.fact.step] = entry.seq
            elif isinstance(entry.fact, facts.Proposed):
                retried[entry.fact.step] = failed.get(entry.fact.step, 0)
        return retried

    def has_fired(self, step: StepState) -> bool:
        """An effect that was staged here, or was taken from a run that fired it."""
        reused = step.reused_from is not None and step.nd_class == "effect"
        return step.staged is not None or (reused and not self.is_proposal(step))

    def is_proposal(self, step: StepState) -> bool:
        """An effect that was recorded in place of being fired."""
        return (
            step.nd_class == "effect"
            and step.staged is None
            and any(isinstance(fact, facts.WriteProposed) for fact in self.said_by(step))
        )

    def said_by(self, step: StepState) -> list[facts.Remark]:
        """What the attempt that committed said of itself, usage aside."""
        return self._said_by.get(step.id, [])

    @cached_property
    def _said_by(self) -> dict[str, list[facts.Remark]]:
        said: dict[str, list[facts.Remark]] = {}
        started: dict[str | None, list[facts.Remark]] = {}
        for entry in self.entries:
            fact = entry.fact
            if isinstance(fact, facts.Proposed):
                started[fact.step] = []
            elif isinstance(fact, facts.Committed | facts.Reused):
                said[fact.step] = started.pop(fact.step, [])
            elif isinstance(fact, facts.ModelUsed | facts.ToolUsed):
                pass
            elif isinstance(fact, facts.Remark) and fact.step in started:
                started[fact.step].append(fact)
        return said

    @cached_property
    def first_turns(self) -> dict[str | None, facts.TurnTaken]:
        """By the step of a loop's turn, the first that was said of that turn."""
        latest_first = (entry.fact for entry in reversed(self.entries))
        return {fact.step: fact for fact in latest_first if isinstance(fact, facts.TurnTaken)}

    def repeats(self, fact: facts.Remark) -> bool:
        """Whether workflow code that is being entered again has said this before."""
        key = _untimed(fact)
        self._unrepeated[key] -= 1
        return self._unrepeated[key] >= 0

    @cached_property
    def _unrepeated(self) -> Counter[facts.Remark]:
        return Counter(_untimed(e.fact) for e in self.entries if isinstance(e.fact, facts.Remark))


def _untimed(fact: facts.Remark) -> facts.Remark:
    if isinstance(fact, facts.ModelUsed | facts.ToolUsed):
        return replace(fact, at_ms=0, wall_ms=None)
    return replace(fact, at_ms=0)
