"""A run's record, indexed for serving steps from it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from msgspec.structs import replace

from kortecx import facts, values
from kortecx.errors import Gone, InvalidInput
from kortecx.facts import Entry, Pointer, clean_name
from kortecx.fold import RunState, StepState, fold
from kortecx.runtime._drive.script import Blocking, Script
from kortecx.storage._reading import read_bytes
from kortecx.storage.protocols import ContentStore

BUILTIN = "builtin"
"""The kind of `now`, `uuid` and `history`. Calling one does not make a step a parent."""
WORKFLOW_KINDS = ("workflow", "agent")

_WINDOW_BYTES = 4 << 20
_CACHE_BYTES = 32 << 20


def executable(state: RunState, verb: str) -> facts.RunRegistered:
    """The registration of a run whose code this release can run again."""
    registered, run = state.registered, f"Run {(state.run_id or '')[:8]}"
    if registered is None or registered.mode != "durable":
        how = "imported" if registered and registered.mode == "imported" else "recorded by a host"
        raise InvalidInput(f"{run} was {how}, so it has no workflow and cannot be {verb}.")
    if state.erased:
        raise Gone(f"{run} has been erased, so it cannot be {verb}.")
    if state.unknown_kinds:
        raise InvalidInput(
            f"{run} has a fact of kind {clean_name(state.unknown_kinds[0])}, from a later release, "
            f"so it cannot be {verb}. Upgrade kortecx."
        )
    return registered


def has_failed(step: StepState) -> bool:
    return step.state == "failed" and step.failure is not None and not step.failure.will_retry


class RunRecord:
    def __init__(self, content: ContentStore, entries: list[Entry]) -> None:
        self.entries = entries
        self.state: RunState = fold(entries)
        self.find = self.state.steps.find
        self.children: dict[str | None, list[StepState]] = {}
        self._content = content
        self._refs: list[str] = []
        builtins: list[str] = []
        for step in self.state.steps.values():
            if step.proposed.kind != BUILTIN:
                self.children.setdefault(step.proposed.parent, []).append(step)
            if step.result:
                (builtins if step.name in ("now", "uuid") else self._refs).append(step.result.ref)
        # These two are called without `await`, so serving them must never touch storage.
        self._builtins = content.get_many(builtins) if builtins else {}
        self._cache: dict[str, bytes] = {}
        self._cached_bytes, self._window = 0, 8

    def named(self, names: Iterable[str], option: str) -> tuple[str, ...]:
        """The recorded names that `names` stand for. A method's name may leave out its class."""
        known, found = dict.fromkeys(step.name for step in self.state.steps.values()), []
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
        return step.id not in self.children and step.proposed.kind not in WORKFLOW_KINDS

    def below(self, step_id: str | None) -> Iterator[StepState]:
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

    def seconds_until(self, step: StepState) -> float:
        """How long the process that started `step` had been executing the run by then."""
        began_ms = step.proposed.at_ms
        for entry in self.entries:
            if isinstance(entry.fact, facts.RunRegistered | facts.RunResumed):
                began_ms = entry.fact.at_ms
            elif entry.fact is step.proposed:
                break
        return max(step.proposed.at_ms - began_ms, 0) / 1000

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

    def repeats(self, fact: facts.Remark) -> bool:
        """Whether workflow code that is being entered again has said this before."""
        key = _untimed(fact)
        self._unrepeated[key] -= 1
        return self._unrepeated[key] >= 0

    @cached_property
    def _unrepeated(self) -> Counter[facts.Remark]:
        return Counter(_untimed(e.fact) for e in self.entries if isinstance(e.fact, facts.Remark))

    def value(self, pointer: Pointer | None, as_type: Any = Any) -> Script[Any]:
        if pointer is None:
            return None
        ref = pointer.ref
        if (data := self._cache.get(ref, self._builtins.get(ref))) is None:
            data = yield Blocking(lambda: self._fetch(ref))
        return values.decode(data, pointer.encoding, as_type)

    def _fetch(self, ref: str) -> bytes:
        """Results are asked for roughly in order, so those that follow are read along."""
        if (at := self._places.get(ref)) is None:
            return read_bytes(self._content, ref)
        found = self._content.get_many(self._refs[at : at + self._window])
        size = sum(map(len, found.values()))
        self._window = min(self._window * 4, 1024) if size * 4 < _WINDOW_BYTES else 8
        if self._cached_bytes > _CACHE_BYTES:
            self._cache, self._cached_bytes = {}, 0
        self._cache.update(found)
        self._cached_bytes += size
        return found[ref] if ref in found else read_bytes(self._content, ref)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {ref: at for at, ref in enumerate(self._refs)}


def _untimed(fact: facts.Remark) -> facts.Remark:
    if isinstance(fact, facts.ModelUsed | facts.ToolUsed):
        return replace(fact, at_ms=0, wall_ms=None)
    return replace(fact, at_ms=0)
