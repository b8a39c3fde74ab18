"""A run's life, with each turn of events drawn by Hypothesis."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, TypeVar

from attrs import define
from hypothesis import strategies as st
from msgspec.structs import replace

from kortecx import facts
from kortecx.values.own import encode_own

T = TypeVar("T")
Event = Callable[[], None]

BLOBS = [facts.blob(text, "text") for text in (b"tides", b"waves", b"no")]
"""All the content that a history's built-in facts point to."""
_VALUES = [blob.pointer for blob in BLOBS]
_CLASSES: dict[str, facts.NdClass] = {
    "draft": "nondet",
    "send": "effect",
    "upsert": "effect",
    "search": "read",
    "parse": "pure",
}
_IDEMPOTENT = "upsert"


@define(eq=False)
class _Step:
    start: facts.Proposed
    state: Literal["running", "due", "asked", "approved", "rejected", "doubt", "unsure", "done"]
    """Due: to be tried again. Unsure: an effect whose process died, before a resume has said so."""

    @property
    def id(self) -> str:
        return self.start.step

    @property
    def unrepeatable(self) -> bool:
        return self.start.nd_class == "effect" and self.start.name != _IDEMPOTENT


class History:
    """It keeps its own account of the run, since the fold is among the things that it tests."""

    def __init__(self, draw: st.DrawFn) -> None:
        self._draw, self._run_id = draw, draw(st.binary(min_size=16, max_size=16)).hex()
        self.entries: list[facts.Entry] = []
        self._steps: list[_Step] = []
        self._source = self._pick([None, facts.derive_id("source", self._run_id)[:32]])
        self._owned = self._pick([True, False])
        self._add(
            facts.RunRegistered(
                "flow",
                self._pick(_VALUES),
                "durable",
                queued=not self._owned,
                source_run=self._source,
                family=self._source,
            )
        )

    def _pick(self, options: Sequence[T]) -> T:
        return options[self._draw(st.integers(0, len(options) - 1))]

    def _add(self, *new: facts.Fact) -> None:
        last = self.entries[-1] if self.entries else None
        seq = (last.seq if last else 0) + self._pick([0, 0, 1, 4096])
        # A clock can stand still or step back.
        at_ms = (last.at_ms if last else 1_700_000_000_000) + self._pick([1, 0, 900, -5])
        for number, fact in enumerate(new, seq + 1):
            self.entries.append(facts.Entry(number, self._run_id, replace(fact, at_ms=at_ms)))

    def append(self, instance: Any) -> None:
        """Add a fact of the host's own, which anyone may do at any time."""
        own, _ = encode_own(instance)
        self._add(own)
        added = self.entries.pop()
        self.entries.append(replace(added, fact=instance, own=added.fact))

    def advance(self) -> None:
        self._pick([*self._by_the_owner(), *self._by_others()])()

    def _in(self, *states: str) -> list[_Step]:
        return [step for step in self._steps if step.state in states]

    def _busy(self, parent: _Step) -> bool:
        return any(s.start.parent == parent.id and s.state != "done" for s in self._steps)

    def _has_children(self, parent: _Step) -> bool:
        return any(step.start.parent == parent.id for step in self._steps)

    def _executing(self) -> list[_Step]:
        return [step for step in self._in("running") if not self._has_children(step)]

    def _by_the_owner(self) -> Iterator[Event]:
        if not self._owned:
            return
        yield from [self._call] * 3
        for step in self._in("running"):
            if not self._busy(step):
                yield from (partial(act, step) for act in (self._commit, self._fail, self._spend))
        yield from (partial(self._attempt, step) for step in self._in("due", "approved"))
        yield from (partial(self._refuse, step) for step in self._in("rejected", "unsure"))
        if self._in("asked", "doubt"):
            yield from [self._pause] * 2
        elif not self._executing():
            yield self._interrupt
        yield self._kill

    def _by_others(self) -> Iterator[Event]:
        if not self._owned:
            yield self._resume
        yield from (partial(self._decide, step) for step in self._in("asked"))
        yield from (partial(self._settle, step) for step in self._in("doubt"))

    def _call(self) -> None:
        name, given = self._pick(list(_CLASSES)), self._pick(_VALUES)
        parents = [step.id for step in self._in("running") if step.start.nd_class != "effect"]
        parent, call = self._pick([None, *parents]), facts.call_id(name, given)
        twins = [step.start for step in self._steps if step.start.call == call]
        step_id = facts.step_id(call, parent, sum(twin.parent == parent for twin in twins))
        after = self._pick([None, *(s.id for s in self._in("done") if s.start.parent == parent)])
        start = facts.Proposed(step_id, name, given, _CLASSES[name], parent=parent, after=after)
        step = _Step(replace(start, call=call, occurrence=len(twins)), "approved")
        self._steps.append(step)
        how = self._pick(["execute", "execute", "ask", "reuse" if self._source else "execute"])
        if how == "ask":
            step.state = "asked"
            self._add(step.start, facts.ApprovalRequested(step_id, self._key("approval", step)))
        elif how == "reuse":
            step.state = "done"
            self._add(step.start, facts.Reused(step_id, self._pick(_VALUES), self._source or ""))
        else:
            self._attempt(step)

    def _key(self, purpose: str, step: _Step) -> str:
        return facts.derive_id(purpose, self._run_id, step.id)[:32]

    def _attempt(self, step: _Step) -> None:
        step.start = replace(step.start, attempt=step.start.attempt + (step.state == "due"))
        step.state = "running"
        staged = facts.EffectStaged(step.id, self._key("key", step), not step.unrepeatable)
        self._add(step.start, *([staged] if step.start.nd_class == "effect" else []))

    def _commit(self, step: _Step) -> None:
        step.state = "done"
        self._add(facts.Committed(step.id, self._pick([*_VALUES, None])))

    def _fail(self, step: _Step) -> None:
        reason = self._pick(["exception", "timeout", "not_applied"])
        doubt = step.unrepeatable and reason != "not_applied"
        again = not step.unrepeatable and self._pick([True, False])
        step.state = "doubt" if doubt else "due" if again else "done"
        self._add(facts.Failed(step.id, "Error", self._pick(_VALUES), reason, again, doubt))

    def _spend(self, step: _Step) -> None:
        tokens, key = self._pick([900, 0, None]), self._pick([None, "call-1", "call-2"])
        used = facts.ModelUsed(step.id, "model", input_tokens=tokens, output_tokens=tokens, key=key)
        self._add(replace(used, cost_usd=self._pick([None, 0.1])))

    def _refuse(self, step: _Step) -> None:
        doubt = step.state == "unsure"
        step.state = "doubt" if doubt else "done"
        name, reason = ("Crash", "crash") if doubt else ("Rejected", "rejected")
        self._add(facts.Failed(step.id, name, self._pick(_VALUES), reason, in_doubt=doubt))

    def _decide(self, step: _Step) -> None:
        approved = self._pick([True, True, False])
        step.state = "approved" if approved else "rejected"
        self._add(facts.ApprovalDecided(step.id, self._key("approval", step), approved))

    def _settle(self, step: _Step) -> None:
        happened = self._pick([True, False])
        step.state = "done" if happened else "due"
        self._add(facts.EffectSettled(step.id, happened, _VALUES[0] if happened else None))

    def _pause(self) -> None:
        for sibling in self._executing():
            self._commit(sibling)
        step, self._owned = self._in("asked", "doubt")[0], False
        self._add(facts.RunPaused("approval" if step.state == "asked" else "in_doubt", step.id))

    def _interrupt(self) -> None:
        self._owned = False
        self._add(facts.RunInterrupted())

    def _kill(self) -> None:
        """It leaves no fact. What gives it away is a resume with no pause before it."""
        self._owned = False
        for step in self._executing():
            step.state = "unsure" if step.unrepeatable else "due"

    def _resume(self) -> None:
        self._owned = True
        self._add(facts.RunResumed())

    def _see_through(self, step: _Step) -> None:
        next_event = {
            "running": self._commit,
            "due": self._attempt,
            "approved": self._attempt,
            "rejected": self._refuse,
            "unsure": self._refuse,
            "asked": self._decide,
            "doubt": self._settle,
        }
        while step.state != "done":
            next_event[step.state](step)

    def end(self) -> None:
        if self._pick([False, False, True]):
            self._add(facts.CancelRequested(), facts.RunEnded("cancelled"))
        else:
            if not self._owned:
                self._resume()
            for step in reversed(self._steps):
                self._see_through(step)
            finished = facts.RunEnded("finished", self._pick(_VALUES))
            failed = facts.RunEnded("failed", None, "exception", "Error", _VALUES[-1])
            self._add(self._pick([finished, failed]))
        if self._pick([False, False, False, True]):
            self._add(facts.Erased())
            self.entries = [entry.as_stored() for entry in self.entries]
