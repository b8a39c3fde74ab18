"""Taking up runs that nobody owns: queued, interrupted, answered or due."""

import contextlib
import threading
import time
from typing import Self

from kortecx import facts
from kortecx.errors import InvalidInput, KortecxError, RunHeld, StorageError
from kortecx.fold import fold, goes_on_at_ms, readiness
from kortecx.runtime._define.app import DepsUnavailable
from kortecx.runtime._drive.script import drive
from kortecx.runtime._drive.stop import Stop
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._services import StoreServices
from kortecx.runtime._write.failures import describe
from kortecx.runtime._write.writer import Batch, Listener, RunWriter, log
from kortecx.runtime.runs._decisions import announce_end
from kortecx.runtime.runs._execute import Supplies, run_workflow
from kortecx.runtime.runs._resume import carry_on
from kortecx.runtime.runs._schedules import Scheduler
from kortecx.runtime.runs._sessions import SessionBusy
from kortecx.storage.engine import SqlBackend, restores
from kortecx.storage.protocols import Lease, RunQuery

_POLL_S = 0.25
_LOOK_S = 0.1
"""How long a timer that has run out may go unnoticed."""
_SCAN_S = 5.0
_REST_S = 0.02
_SUSPECT_CRASHES = 2
_DEPS_RETRY_S = 2.0


class Worker:
    """Executes up to `concurrency` runs at once, each in a thread. Use it in a `with` block."""

    def __init__(
        self, services: StoreServices, concurrency: int, max_crashes: int, listener: Listener | None
    ) -> None:
        if concurrency < 1 or max_crashes < 1:
            raise InvalidInput("A worker's concurrency and max_crashes must be at least 1.")
        if not services.app.workflows:
            raise InvalidInput("A worker needs code. Pass --app, or kortecx.open(app=...).")
        self._services = services
        self._concurrency = concurrency
        self._max_crashes = max_crashes
        self._listener = listener
        self._scheduler = Scheduler(services)
        self._scanned_s = -_SCAN_S
        self._running: dict[Lease, Execution | None] = {}
        self._changed = threading.Condition()
        self._stopping = threading.Event()
        self._interrupting = False
        self._claimer: threading.Thread | None = None
        self._claiming = threading.Lock()
        self._suspects = threading.Lock()
        self._errors: dict[str, str] = {}
        self._without_deps: dict[str, float] = {}
        """Workflows whose deps could not be made, and when to claim their runs again."""
        backend = services.backend
        if isinstance(backend, SqlBackend) and (held := restores.held_runs(backend.db)):
            log.warning(
                "Runs are held since a restore or a failover (%d). %s", len(held), restores.ADVICE
            )

    def start(self) -> None:
        """Work in the background until `stop`."""
        if self._claimer is None:
            self._claimer = threading.Thread(target=self._serve, name="kortecx-worker", daemon=True)
            self._claimer.start()

    def run_until_idle(self) -> None:
        """Work until no run is executing here, and none is due now."""
        while not self._stopping.is_set():
            idle = not self._running
            if not self._claim() and idle:
                return
            with self._changed:
                if self._running:
                    self._changed.wait(_POLL_S)

    def stop(self, timeout_s: float = 30) -> None:
        """Claim no more, and wait at most `timeout_s` for the runs in hand.

        Those still going after a third of that time stop at their next step, for another worker.
        """
        if self._stopping.is_set():
            return
        self._stopping.set()
        with self._claiming, self._changed:
            if not self._changed.wait_for(lambda: not self._running, timeout_s / 3):
                self._interrupting = True
                for execution in filter(None, self._running.values()):
                    execution.latch.close(Stop("interrupt"))
                self._changed.wait_for(lambda: not self._running, timeout_s * 2 / 3)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _serve(self) -> None:
        journal = self._services.backend.journal
        failing = False
        while not self._stopping.is_set():
            try:
                head = journal.head()
                self._claim()
                failing = False
                with self._changed:
                    if len(self._running) >= self._concurrency:
                        self._changed.wait(_POLL_S)
                        continue
                # On a busy journal the wait returns at once, and claims would crowd out steps.
                if not self._stopping.wait(_REST_S):
                    journal.wait(head, _LOOK_S)
            except KortecxError as error:
                if not failing and not self._stopping.is_set():
                    log.warning("The worker cannot claim runs, and will keep trying: %s", error)
                failing = True
                self._stopping.wait(_POLL_S)

    def _claim(self) -> bool:
        with self._claiming:
            if self._stopping.is_set():
                return False
            self._scheduler.start_what_is_due()
            room = self._concurrency - len(self._running)
            if room <= 0:
                return False
            services = self._services
            now = time.monotonic()
            names = [
                n for n in list(services.app.workflows) if self._without_deps.get(n, now) <= now
            ]
            leases = services.backend.leases.claim(names, services.lease_s, room)
            leases = leases or self._woken_unnoticed(names, room)
            for lease in leases:
                with self._changed:
                    self._running[lease] = None
                threading.Thread(
                    target=self._work, args=(lease,), name="kortecx-run", daemon=True
                ).start()
        return bool(leases)

    def _woken_unnoticed(self, names: list[str], room: int) -> list[Lease]:
        """A backend of the host's own may claim by a rule that knows no timers or messages."""
        services = self._services
        backend = services.backend
        if isinstance(backend, SqlBackend) or time.monotonic() - self._scanned_s < _SCAN_S:
            return []
        leases: list[Lease] = []
        for row in backend.journal.runs(RunQuery(status="paused")):
            if row.name in names and len(leases) < room:
                ready = readiness(backend.journal.read(run_id=row.run_id))
                from_ms = (
                    goes_on_at_ms(ready) if ready.awaited or ready.due_ms is not None else None
                )
                if from_ms is not None and from_ms <= services.now_ms():
                    with contextlib.suppress(RunHeld):
                        leases.append(backend.leases.acquire(row.run_id, services.lease_s))
        if not leases:
            self._scanned_s = time.monotonic()
        return leases

    def _work(self, lease: Lease) -> None:
        services = self._services
        run_id = lease.run_id
        writer = services.writer(run_id, self._listener)
        try:
            self._execute(lease, writer)
            self._errors.pop(run_id, None)
        except BaseException as error:
            self._errors[run_id] = ": ".join(describe(error))
            log.warning("Run %s was interrupted by %s", run_id[:8], self._errors[run_id])
            self._stopping.wait(_POLL_S)
        finally:
            services.let_go(writer)
            with self._changed:
                del self._running[lease]
                self._changed.notify_all()

    def _execute(self, lease: Lease, writer: RunWriter) -> None:
        entries = self._services.take_over(writer, lease)
        state = fold(entries)
        crashes = state.crashes + state.owned
        if crashes >= self._max_crashes and not state.ended and not state.cancel_requested:
            self._dead_letter(writer, crashes)
            announce_end(self._services, lease.run_id)
            return
        # One suspect at a time, so that the run that kills the process is the one that is blamed.
        with self._suspects if crashes >= _SUSPECT_CRASHES else contextlib.nullcontext():
            if self._interrupting:
                return
            try:
                begun = carry_on(self._services, writer, entries, Supplies(listener=self._listener))
            except SessionBusy:
                self._stopping.wait(_REST_S)
                return
            except DepsUnavailable as error:
                self._without_deps[state.name] = time.monotonic() + _DEPS_RETRY_S
                log.warning("Run %s waits, and will be tried again. %s", lease.run_id[:8], error)
                return
            except StorageError:
                raise
            except KortecxError:
                # Counted as a crash, or a run that cannot start would be claimed for ever.
                writer.write(Batch(facts.RunResumed(at_ms=writer.clock.now_ms())))
                self._stopping.wait(min(2**crashes * _POLL_S, 10))
                raise
            if isinstance(begun, Execution):
                with self._changed:
                    self._running[lease] = begun
                    if self._interrupting:
                        begun.latch.close(Stop("interrupt"))
                drive(run_workflow(begun, supervised=True))

    def _dead_letter(self, writer: RunWriter, crashes: int) -> None:
        text = f"The run's process died or gave up {crashes} times with no step committed between."
        if error := self._errors.get(writer.run_id):
            text += f" The last error was {error}"
        batch = Batch()
        ended = facts.RunEnded(
            status="failed",
            reason_class="dead_letter",
            error_type="DeadLetter",
            error=batch.keep(text),
            at_ms=writer.clock.now_ms(),
        )
        writer.write(batch.add(ended), flush=True)
