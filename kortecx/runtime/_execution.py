"""One process's pass over a run: what all of its step calls share."""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from kortecx import facts
from kortecx.errors import InvalidInput
from kortecx.facts import Entry
from kortecx.fold import RunState, StepState, fold
from kortecx.runtime._edges import Edges
from kortecx.runtime._latch import Latch, Stop, Unwind
from kortecx.runtime._past import Past
from kortecx.runtime._script import Blocking, Script
from kortecx.runtime._writer import Batch, Writer

if TYPE_CHECKING:
    from kortecx.runtime._call import Call
    from kortecx.runtime._family import Source
    from kortecx.runtime._host import Host
    from kortecx.runtime._step import Step
    from kortecx.runtime._workflow import Workflow


class Execution:
    def __init__(
        self,
        host: Host,
        workflow: Workflow[Any, Any],
        writer: Writer,
        past: Past,
        perform: Callable[[Call], Script[Any]],
        *,
        arguments: dict[str, Any],
        deps: Any,
        connections: Mapping[str, Any] | None = None,
        source: Source | None = None,
    ) -> None:
        assert past.state.registered is not None
        self.host, self.workflow, self.writer, self.past = host, workflow, writer, past
        self.perform, self.arguments, self.source = perform, arguments, source
        self.connections = dict(connections or {})
        self.registered: facts.RunRegistered = past.state.registered
        self.run_id = writer.run_id
        self.family = self.registered.family or self.run_id
        self.limits = past.state.limits
        self.latch = Latch(concurrent=workflow.is_async)
        self.edges = Edges()
        self.lock = threading.RLock()
        self.executed: set[str] = set()
        self.served: set[str] = set()
        self.firing: set[str] = set()
        self.fingerprints: dict[Step[Any, Any], str] = {}
        self.blamed: deque[tuple[BaseException, str, str]] = deque(maxlen=64)
        """Recent step failures, each with its step and reason class."""
        self.abort: Callable[[], None] = lambda: None
        self.resumed = False
        self.proposals: set[str] = set()
        self._deps = deps
        self._folded = past.state
        self._unfolded: list[facts.Fact] = []
        self._sealed = False
        self._occurrence_of: dict[str, int] = {}
        self._next_occurrence: dict[str, int] = {}
        writer.on_cancel = self.cancel

    @property
    def deps(self) -> Any:
        if self._deps is None and self.registered.had_deps:
            # Handing the code None would fail the run for good.
            self.latch.fail(
                InvalidInput(
                    f"Run {self.run_id[:8]} was started with deps, and has none now. Pass deps=, "
                    "or define deps() in the app's module."
                )
            )
        return self._deps

    @property
    def secrets(self) -> tuple[object, ...]:
        return (self._deps, self.connections)

    @property
    def counts(self) -> tuple[int, int]:
        """The leaf steps that executed, and those that were served from a record."""
        return len(self.executed), len(self.served - self.executed)

    def cancel(self) -> None:
        self.latch.close(Stop("cancel"))
        self.abort()

    def queue(self, batch: Batch, *, flush: bool = False, last: bool = False) -> None:
        with self.lock:
            if self._sealed:
                raise Unwind
            self._sealed = last
            self._unfolded += batch.facts
            self.writer.add(batch, flush=flush)

    def store(self, batch: Batch, *, flush: bool = False) -> Script[None]:
        self.queue(batch, flush=flush)
        yield Blocking(self.writer.drain)

    def state(self) -> RunState:
        """The record with what this execution has added. New facts get stand-in seqs."""
        with self.lock:
            numbered = enumerate(self._unfolded, self._folded.seq + 1)
            entries = [Entry(seq, self.run_id, fact) for seq, fact in numbered]
            self._folded, self._unfolded = fold(entries, onto=self._folded), []
            return self._folded

    def occurrence(self, call: Call) -> int:
        """A new step's number among the run's identical calls. It keeps the source's if it can."""
        with self.lock:
            if call.id not in self._occurrence_of:
                twin = self.source and self.source.past.find(call.id)
                number = twin.proposed.occurrence if twin else None
                while number is None or (call.identity, number) in self._occurrences:
                    number = self._next_occurrence.get(call.identity, 0)
                    self._next_occurrence[call.identity] = number + 1
                self._occurrences.add((call.identity, number))
                self._occurrence_of[call.id] = number
            return self._occurrence_of[call.id]

    @cached_property
    def _occurrences(self) -> set[tuple[str | None, int]]:
        return {(s.proposed.call, s.proposed.occurrence) for s in self.past.state.steps.values()}

    @cached_property
    def unasked(self) -> dict[str, StepState]:
        """Recorded effects and approval requests that the code has not come to again."""
        return {
            step.id: step
            for step in self.past.state.steps.values()
            if (step.staged or step.request) and not self.past.is_stale(step)
        }

    @cached_property
    def kickbacks(self) -> Counter[tuple[str | None, str]]:
        """How often each step, or with None the workflow, has sent work back to each name."""
        return Counter(
            (fact.step, fact.to)
            for entry in self.past.entries
            if isinstance(fact := entry.fact, facts.KickedBack) and fact.accepted
        )

    def blame(self, error: BaseException) -> tuple[str | None, str]:
        """The step in which `error` began, and its reason class."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        for known, step_id, reason in tuple(self.blamed):
            if known is error or known is error.__cause__:
                return step_id, reason
        return None, "exception"
