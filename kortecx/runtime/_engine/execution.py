"""One process's pass over a run: what all of its step calls share."""

import math
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, TypeAlias

from attrs import Factory, define

from kortecx import facts
from kortecx.fold import Usage
from kortecx.runtime._define.workflow import Workflow
from kortecx.runtime._drive.stop import Latch, Stop, Unwind, pause
from kortecx.runtime._drive.threads import in_thread
from kortecx.runtime._engine.blame import RecentFailures
from kortecx.runtime._engine.budgets import limits_to_keep
from kortecx.runtime._engine.cursor import RecordCursor
from kortecx.runtime._engine.edges import Edges
from kortecx.runtime._engine.log import RunLog
from kortecx.runtime._engine.open_waits import OpenWaits
from kortecx.runtime._engine.own_facts import OwnFacts
from kortecx.runtime._engine.replacements import Replacements
from kortecx.runtime._engine.spending import Spending
from kortecx.runtime._engine.subjects import Subjects
from kortecx.runtime._recorded.call_key import CallKey
from kortecx.runtime._recorded.family import Firings
from kortecx.runtime._recorded.record import RunRecord
from kortecx.runtime._recorded.source import SourceRun
from kortecx.runtime._reuse.check import Checker
from kortecx.runtime._reuse.fingerprint import Fingerprinter
from kortecx.runtime._services import StoreServices
from kortecx.runtime._write.kickbacks import Kickbacks
from kortecx.runtime._write.redaction import AllSecret
from kortecx.runtime._write.writer import RunWriter

SharedLimit: TypeAlias = Callable[[str, Usage], str | None]
"""Is told a run's id and usage before each step executes. It answers why the run must pause."""

NO_DEPS = pause(
    "deps",
    None,
    "The run was started with deps, and has none now. Resume it with deps=, or with deps() defined "
    "in the app's module.",
)
_STUCK_S = 1.0


@define
class StepCounts:
    """Which leaf steps executed in this pass, and which came from a record."""

    executed: set[str] = Factory(set)
    served: set[str] = Factory(set)

    def totals(self) -> tuple[int, int]:
        return len(self.executed), len(self.served - self.executed)


@define
class EffectsInHand:
    """The effects that this pass is firing, and those that it has proposed instead."""

    firing: set[str] = Factory(set)
    proposed: set[str] = Factory(set)


class Stopping:
    """Brings the workflow's own code to a halt, which the latch alone does only at a step call."""

    def __init__(self, latch: Latch, log: RunLog) -> None:
        self.abort: Callable[[], None] = lambda: None
        """Cancels async workflow code at its next `await`."""
        self.has_returned = False
        """The workflow's own code has."""
        self.caller: Any = None
        """The asyncio task that waits for the workflow's own."""
        self.is_unwinding = False
        self.interrupted_by: BaseException | None = None
        """It reaches the run's caller, whatever the code makes of it."""
        self.lost_deadline_s = math.inf
        """The first that the code was waiting for when it was interrupted."""
        self._latch = latch
        self._log = log
        self._may_unstick = True
        self.wake_threads: Callable[[], None] = lambda: None
        """Unwinds the threads of sync workflow code that wait for each other."""

    @property
    def is_under_way(self) -> bool:
        """A loop that shuts down cancels all its tasks at once, before the latch can be closed."""
        return self._latch.stop is not None or bool(self.caller and self.caller.cancelling())

    @property
    def has_reached_the_code(self) -> bool:
        """A worker that is asked to stop leaves the code undisturbed until its next step call."""
        stop = self._latch.stop
        if stop is None or stop.kind != "interrupt":
            return self.is_under_way
        return self.is_unwinding or bool(self.caller and self.caller.cancelling())

    def cancel(self) -> None:
        """Someone has asked for the run to be cancelled."""
        self._latch.close(Stop("cancel"))
        self.abort()

    def unstick(self) -> None:
        """A branch has been unwound. The workflow may be waiting on it in a way that never ends."""
        if self._may_unstick:
            self._may_unstick = False
            in_thread(self._abort_once_idle)

    def _abort_once_idle(self) -> None:
        time.sleep(_STUCK_S)
        while self._latch.busy and not self._log.sealed:
            time.sleep(_STUCK_S)
        self.abort()
        while not (self._log.sealed or self.has_returned):
            self.wake_threads()
            time.sleep(_STUCK_S)


class Execution:
    """Holds the parts of a pass. Each part has one job, and the verbs for it."""

    def __init__(
        self,
        services: StoreServices,
        workflow: Workflow[Any, Any],
        writer: RunWriter,
        record: RunRecord,
        *,
        arguments: dict[str, Any],
        deps: Any,
        connections: Mapping[str, Any] | None = None,
        source: SourceRun | None = None,
        limits: facts.Limits | None = None,
        shared_limit: SharedLimit | None = None,
        resumed: bool = False,
        is_live: bool = True,
    ) -> None:
        assert record.state.registered is not None
        # What the pass was given. None of it changes.
        self.services = services
        self.workflow = workflow
        self.record = record
        self.source = source
        self.arguments = arguments
        self.given_deps = deps
        self.connections = dict(connections or {})
        self.registered: facts.RunRegistered = record.state.registered
        self.run_id = writer.run_id
        self.family = self.registered.family or self.run_id
        self.limits = limits or record.state.limits
        self.shared_limit = shared_limit
        self.resumed = resumed
        self.is_live = is_live
        """False for a replay and its like, which write nothing and fire nothing."""
        # What it keeps as it goes.
        self.log = RunLog(writer, record.state)
        self.cursor = RecordCursor(record, source, self.log)
        self.latch = Latch()
        self.stopping = Stopping(self.latch, self.log)
        self.failures = RecentFailures((deps, AllSecret(self.connections)))
        self.counts = StepCounts()
        self.effects = EffectsInHand()
        self.waits = OpenWaits(record, services.hold_s)
        self.has_spending_limit = is_live and bool(
            limits_to_keep(services, self.run_id, self.registered, self.limits)
        )
        self.spending = Spending(record.entries if self.has_spending_limit else (), services.pricer)
        self.edges = Edges()
        self.subjects = Subjects()
        self.replacements = Replacements(record.accepted.same_object)
        self.own_facts = OwnFacts(record.entries, services.backend.content)
        supplied = {"deps": deps, "connections": self.connections}
        self.fingerprinter = Fingerprinter(workflow.fn, supplied)
        self.checkers: dict[RunRecord, Checker] = {}
        """Of each record that steps are taken from, once one has been asked for."""
        writer.on_cancel = self.stopping.cancel

    @property
    def lacks_deps(self) -> bool:
        return self.given_deps is None and self.registered.had_deps

    @property
    def deps(self) -> Any:
        if self.lacks_deps:  # Handing the code None would fail the run for good.
            self.latch.close(NO_DEPS)
            raise Unwind
        return self.given_deps

    def firings_by_relatives(self, key: CallKey) -> Firings:
        """Blocks on the store."""
        return self.services.families[self.family].firings(key, self.run_id)

    @cached_property
    def kickbacks(self) -> Kickbacks:
        return Kickbacks(entry.fact for entry in self.record.entries)
