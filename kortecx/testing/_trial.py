"""One run of a workflow from start to end, through one schedule of crashes."""

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import frozen

from kortecx import facts
from kortecx.runtime import Run, Workflow
from kortecx.runtime.extending import Script
from kortecx.storage.protocols import Backend
from kortecx.testing._driving import BY, Approve, call, decide
from kortecx.testing._process import Died, Process, When
from kortecx.testing._waiting import Messages, Surroundings


@frozen
class Crash:
    when: When
    write: int
    """Counted from 1 in each process."""
    what: str
    """The facts in that write."""

    def __str__(self) -> str:
        return f"crash {self.when} write {self.write} ({self.what})"


@frozen
class Subject:
    workflow: Workflow[..., Any]
    args: Mapping[str, Any] | None
    deps: Any
    approve: Approve
    answers: Mapping[str, Any] | None
    messages: Messages
    options: dict[str, Any]
    """For `kortecx.open`."""

    def new_deps(self) -> Any:
        return self.deps() if callable(self.deps) else self.deps


Plan = tuple[tuple[When, int], ...]
Firing = tuple[facts.EffectStaged, facts.Committed | facts.Failed]


class Trial:
    def __init__(self, subject: Subject, plan: Plan, backend: Backend) -> None:
        self.deps = subject.new_deps()
        self.crashes: list[Crash] = []
        """Those of the plan that the run lived long enough to meet."""
        self.writes = 0
        """By the latest process."""
        self.settled = 0
        self._subject, self._plan, self._backend = subject, plan, backend
        self._processes: list[Process] = []
        self._surroundings = Surroundings(subject.messages)

    def play(self) -> Script[Run[Any]]:
        """Until the run ends, or waits for something that no stand-in can give."""
        subject, store = self._subject, self._new_process().store
        while True:
            try:
                run = yield from call(
                    store, "run", subject.workflow, subject.args, key=BY, deps=self.deps
                )
                surroundings = self._surroundings
                return (
                    yield from surroundings.to_its_end(store, run, self._decide, deps=self.deps)
                )
            except Died:
                store = self._new_process().store

    def _decide(self, run: Run[Any]) -> bool:
        subject = self._subject
        return self._settle(run) or decide(self.store, run, subject.approve, subject.answers)

    def _new_process(self) -> Process:
        self.writes = 0
        options = {**self._subject.options, "clock": self._surroundings, "hold_s": 0}
        known = self._processes[-1].store.workflows.values() if self._processes else ()
        self._processes.append(Process(self._backend, self._fate, **options))
        for workflow in known:  # A child's code is found through the parent that spawned it.
            self._processes[-1].store._services.app.use(workflow)
        self.store = self._processes[-1].store
        return self._processes[-1]

    def _fate(self, batch: Sequence[facts.Fact]) -> When | None:
        self.writes += 1
        due = self._plan[len(self.crashes) :]
        if not due or due[0][1] != self.writes:
            return None
        self.crashes.append(Crash(*due[0], self._describe(batch)))
        return due[0][0]

    def _describe(self, batch: Sequence[facts.Fact]) -> str:
        names = {f.step: f.name for f in self._attempted() if isinstance(f, facts.Proposed)}
        return ", ".join(
            f"{facts.kind_of(fact)} {names.get(getattr(fact, 'step', ''), '')}".strip()
            for fact in batch
        )

    def _attempted(self) -> list[facts.Fact]:
        return [fact for process in self._processes for fact in process.attempted.facts]

    def _settle(self, run: Run[Any]) -> bool:
        """Say what became of each effect that a crash left in doubt, as one who had looked."""
        before = self.settled
        for step in run.state.steps.values():
            if step.state == "in_doubt" and step.failure and step.failure.reason_class == "crash":
                firings = self.firings().get((run.id, step.id))
                outcome = firings[-1][1] if firings else None
                if isinstance(outcome, facts.Failed):
                    continue  # It raised, and would be in doubt without any crash.
                self._record_outcome(run.id, step.id, outcome)
                self.settled += 1
        return self.settled > before

    def _record_outcome(self, run_id: str, step_id: str, outcome: facts.Committed | None) -> None:
        """The effect's own result is put back as it was, and not checked as a person's would be."""
        settled = facts.EffectSettled(step=step_id, happened=outcome is not None, by=BY)
        found = [outcome] if outcome else []
        wanted = {pointer for fact in found for pointer in facts.pointers(fact)}
        attempted = (blob for process in self._processes for blob in process.attempted.blobs)
        blobs = [blob for blob in attempted if blob.pointer in wanted]
        self._backend.journal.append(run_id, [settled, *found], blobs=blobs)

    def firings(self) -> dict[tuple[str, str], list[Firing]]:
        """Each time that an effect's code ran and may have changed something, by run and step."""
        found: dict[tuple[str, str], list[Firing]] = {}
        for process in self._processes:
            staged: dict[tuple[str, str], facts.EffectStaged] = {}
            for run_id, fact in zip(process.run_ids, process.attempted.facts, strict=True):
                if isinstance(fact, facts.EffectStaged):
                    staged[run_id, fact.step] = fact
                elif isinstance(fact, facts.Committed | facts.Failed):
                    began = staged.pop((run_id, fact.step), None)
                    if began and getattr(fact, "reason_class", None) not in (
                        "not_applied",
                        "crash",
                    ):
                        found.setdefault((run_id, fact.step), []).append((began, fact))
        return found
