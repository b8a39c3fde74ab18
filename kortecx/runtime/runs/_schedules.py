"""Starting the runs of workflows that have a cron line.

Every worker does this for the workflows that it has. A run's key is its slot, so however many of
them try, one run is queued.
"""

from kortecx.errors import InvalidInput, WorkflowError
from kortecx.fold import UNDER_WAY, fold
from kortecx.runtime._define.schedule import Schedule
from kortecx.runtime._define.spans import as_datetime
from kortecx.runtime._define.workflow import Workflow
from kortecx.runtime._services import StoreServices
from kortecx.runtime._write.registration import Labels
from kortecx.runtime._write.writer import log
from kortecx.runtime.runs._start import make_plan, queue
from kortecx.storage.engine import restores
from kortecx.storage.protocols import RunQuery, RunRow

TAG = "scheduled"


class Scheduler:
    """Of the slots that have passed, only the latest fires, once the last run is out of its way."""

    def __init__(self, services: StoreServices) -> None:
        self._services = services
        self._done_ms: dict[Schedule, int] = {}
        """Up to when each schedule has been dealt with."""
        self._next_ms: dict[Schedule, int | None] = {}
        if self._scheduled():
            services.built_in("A schedule")

    def _scheduled(self) -> list[tuple[Workflow[..., object], Schedule]]:
        workflows = list(self._services.app.workflows.values())
        return [(workflow, workflow.schedule) for workflow in workflows if workflow.schedule]

    def start_what_is_due(self) -> None:
        scheduled = self._scheduled()
        if not scheduled:
            return
        now_ms = self._services.now_ms()
        for workflow, schedule in scheduled:
            if schedule not in self._done_ms:
                schedules = self._services.built_in("A schedule").schedules
                rule = f"{schedule.cron} {schedule.zone}"
                since_ms = schedules.in_force_since_ms(workflow.name, rule, now_ms)
                self._done(schedule, since_ms - 1)
            next_ms = self._next_ms[schedule]
            if next_ms is not None and next_ms <= now_ms:
                self._fire(workflow, schedule, now_ms)

    def _done(self, schedule: Schedule, until_ms: int) -> None:
        self._done_ms[schedule] = until_ms
        self._next_ms[schedule] = schedule.slot_after(until_ms)

    def _fire(self, workflow: Workflow[..., object], schedule: Schedule, now_ms: int) -> None:
        services = self._services
        if self._last_is_going(workflow.name):
            return
        slot_ms = schedule.latest_slot(self._done_ms[schedule], now_ms)
        assert slot_ms is not None
        key = f"{as_datetime(slot_ms):%Y-%m-%dT%H:%M:%SZ}"
        if services.backend.journal.key(workflow.name, key) is None:
            labels = Labels(key=key, tags=(TAG,))
            try:
                queue(services, make_plan(services, workflow, None, labels, trio=False))
            except (InvalidInput, WorkflowError) as error:  # which must not stop the worker
                log.warning("The slot %s of %s is skipped: %s", key, workflow.name, error)
        self._done(schedule, slot_ms)

    def _last_is_going(self, name: str) -> bool:
        """One that waits for a person, a message or a time holds nothing up."""
        journal = self._services.backend.journal
        # These wait for a person too, since a restore has held them.
        held = set(restores.held_runs(self._services.built_in("A schedule").db))

        def counts(row: RunRow) -> bool:
            return TAG in row.tags and not row.source_run and row.run_id not in held

        if any(map(counts, journal.runs(RunQuery(name=name, status="running")))):
            return True
        latest = journal.runs(RunQuery(name=name, status="paused"), 1)
        if not latest or not counts(latest[0]):
            return False
        pause = fold(journal.read(run_id=latest[0].run_id, kinds=["run_paused"])).paused
        return pause is not None and pause.reason in UNDER_WAY
