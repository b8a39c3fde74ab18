"""One process's pass over a run: what all of its step calls share."""

from __future__ import annotations

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from kortecx import facts
from kortecx.facts import Entry
from kortecx.fold import RunState, StepState, fold
from kortecx.runtime._drive.script import Blocking, Script, Sleep
from kortecx.runtime._drive.stop import Latch, Stop, Unwind, pause
from kortecx.runtime._drive.threads import in_thread
from kortecx.runtime._engine.edges import Edges
from kortecx.runtime._recorded.record import RunRecord, has_failed
from kortecx.runtime._write.writer import Batch, RunWriter

if TYPE_CHECKING:
    from kortecx.runtime._define.step import Step
    from kortecx.runtime._define.workflow import Workflow
    from kortecx.runtime._engine.call import Call
    from kortecx.runtime._recorded.source import SourceRun
    from kortecx.runtime._services import StoreServices

NO_DEPS = pause(
    "deps",
    None,
    "The run was started with deps, and has none now. Resume it with deps=, or with deps() defined "
    "in the app's module.",
)
_TURN_S = 2.0
_STUCK_S = 1.0


class Execution:
    def __init__(
        self,
        services: StoreServices,
        workflow: Workflow[Any, Any],
        writer: RunWriter,
        past: RunRecord,
        perform: Callable[[Call], Script[Any]],
        *,
        arguments: dict[str, Any],
        deps: Any,
        connections: Mapping[str, Any] | None = None,
        source: SourceRun | None = None,
    ) -> None:
        assert past.state.registered is not None
        self.services, self.workflow, self.writer, self.past = services, workflow, writer, past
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
        self.asked: set[str] = set()
        """The recorded steps that the code has come to again."""
        self.firing: set[str] = set()
        self.fingerprints: dict[tuple[Step[Any, Any], type | None], str] = {}
        self.blamed: deque[tuple[BaseException, str, str]] = deque(maxlen=64)
        """Recent step failures, each with its step and reason class."""
        self.quotable: deque[object] = deque(maxlen=64)
        """The arguments of recent calls that failed."""
        self.abort: Callable[[], None] = lambda: None
        self.resumed = False
        self.proposals: set[str] = set()
        self._deps = deps
        self._folded = past.state
        self._unfolded: list[facts.Fact] = []
        self._sealed = self._unsticking = False
        self._occurrence_of: dict[str, int] = {}
        self._next_occurrence: dict[str, int] = {}
        writer.on_cancel = self.cancel

    @property
    def lacks_deps(self) -> bool:
        return self._deps is None and self.registered.had_deps

    @property
    def deps(self) -> Any:
        if self.lacks_deps:  # Handing the code None would fail the run for good.
            self.latch.close(NO_DEPS)
            raise Unwind
        return self._deps

    @property
    def secrets(self) -> tuple[object, ...]:
        return (self._deps, self.connections, *self.quotable)

    @property
    def counts(self) -> tuple[int, int]:
        """The leaf steps that executed, and those that were served from a record."""
        return len(self.executed), len(self.served - self.executed)

    def cancel(self) -> None:
        self.latch.close(Stop("cancel"))
        self.abort()

    def unstick(self) -> None:
        """A task has been unwound. The workflow may be waiting on it in a way that never ends."""

        def abort_once_idle() -> None:
            time.sleep(_STUCK_S)
            while self.latch.busy and not self._sealed:
                time.sleep(_STUCK_S)
            self.abort()

        if self.workflow.is_async and not self._unsticking:
            self._unsticking = True
            in_thread(abort_once_idle)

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

    def unasked(self, name: str) -> list[StepState]:
        """Recorded effects and approval requests that the code has not come to again."""
        left = [step for step in self._weighty.get(name, ()) if step.id not in self.asked]
        self._weighty[name] = left
        return left

    @cached_property
    def _weighty(self) -> dict[str, list[StepState]]:
        by_name: dict[str, list[StepState]] = {}
        for step in self.past.state.steps.values():
            if (self.past.has_fired(step) or step.request) and not self.past.is_stale(step):
                by_name.setdefault(step.name, []).append(step)
        return by_name

    @cached_property
    def kickbacks(self) -> Counter[tuple[str | None, str]]:
        """How often each step, or with None the workflow, has sent work back to each name."""
        return Counter(
            (fact.step, fact.to)
            for entry in self.past.entries
            if isinstance(fact := entry.fact, facts.KickedBack) and fact.accepted
        )

    def turn_of(self, failed: StepState) -> Script[None]:
        """Hold back a recorded failure until the steps that settled before it have been served.

        Otherwise it would overtake them, and cut short branches that had really got further.
        """
        waited_s, ahead = 0.0, self._outcomes
        while ahead and (first := ahead[0])[0] < failed.failed_seq:
            if first[1] in self.asked or waited_s > _TURN_S:
                waited_s *= first[1] not in self.asked
                with self.lock:
                    if ahead and ahead[0] is first:
                        ahead.popleft()
            else:
                yield Sleep(0.005)
                waited_s += 0.005
                self.latch.check()

    @cached_property
    def _outcomes(self) -> deque[tuple[int, str]]:
        past = self.past
        leaves = (step for step in past.below(None) if past.is_leaf(step))
        return deque(
            sorted(
                (step.committed_seq or step.failed_seq, step.id)
                for step in leaves
                if (step.state == "committed" or has_failed(step)) and not past.is_stale(step)
            )
        )

    def blame(self, error: BaseException) -> tuple[str | None, str]:
        """The step in which `error` began, and its reason class."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        for known, step_id, reason in tuple(self.blamed):
            if known is error or known is error.__cause__:
                return step_id, reason
        return None, "exception"
