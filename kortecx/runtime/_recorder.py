"""Recording from a host's own loop."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from types import TracebackType
from typing import Self

from msgspec.structs import replace

from kortecx import facts
from kortecx.errors import Conflict, WorkflowError
from kortecx.facts import clean_name
from kortecx.fold import fold
from kortecx.runtime._drive.script import Blocking
from kortecx.runtime._services import StoreServices
from kortecx.runtime._write.failures import describe
from kortecx.runtime._write.kickbacks import Kickbacks
from kortecx.runtime._write.registration import new_run_id
from kortecx.runtime._write.reporter import MakeRemark, Reporter, name_or_none
from kortecx.runtime._write.writer import Batch

_open_step: ContextVar["StepRecorder | None"] = ContextVar("kortecx_open_step", default=None)


class _Recorder(Reporter):
    name: str
    _run: "RunRecorder"
    _last_settled: str | None = None

    def _say(self, make: MakeRemark) -> None:
        with self._run._guard():
            super()._say(make)

    def _store(self, fact: facts.Remark, batch: Batch) -> None:
        self._run._write(batch.add(fact))

    def _record(self, make: Callable[[Batch], facts.Fact], *, flush: bool = False) -> None:
        with self._run._guard():
            batch = Batch()
            fact = replace(make(batch), at_ms=self._writer.clock.now_ms())
            facts.encode(fact)
            self._run._write(batch.add(fact), flush=flush)

    def _keep(self, batch: Batch, value: object, what: str) -> facts.Pointer | None:
        """Under best effort, a value that cannot be stored is dropped and its fact is kept."""
        with self._run._guard():
            return batch.keep(value, what)
        return None

    def append(self, fact: object, *more: object) -> None:
        """Add facts of your own to the run, all or none. `kortecx.fact` declares their classes."""
        from kortecx.values.own import encode_own  # Most programs never need it.

        with self._run._guard():
            at_ms = self._writer.clock.now_ms()
            encoded = [encode_own(each, step=self.step_id, at_ms=at_ms) for each in (fact, *more)]
            batch = Batch(*(own for own, _ in encoded), blobs=[fields for _, fields in encoded])
            self._run._write(batch, flush=True)

    def step(
        self,
        name: str,
        *,
        input: object = None,
        agent: str | None = None,
        kind: str = "step",
        nd_class: facts.NdClass = "nondet",
        uses: Iterable["StepRecorder"] = (),
    ) -> "StepRecorder":
        """Start a step. Leaving its `with` block settles it; so do `commit`, `fail` and `skip`.

        It nests under this step or, on a run, under the step whose block is open. `uses` names
        the steps whose results went into it.
        """
        run = self._run
        parent = self if isinstance(self, StepRecorder) else _open_step.get()
        if parent is not None and parent._run is not run:
            parent = None
        before: _Recorder = parent or run
        batch = Batch()
        pointer = self._keep(batch, input, f"the input of {name}")
        name = clean_name(str(name))
        call = facts.call_id(name, pointer)
        edges = tuple(step.id for step in uses)
        step = StepRecorder(
            run,
            facts.Proposed(
                step=run._new_step_id(call, before.step_id),
                name=name,
                input=pointer,
                nd_class=nd_class,
                kind=clean_name(str(kind)),
                agent=name_or_none(agent) or (parent._proposed.agent if parent else None),
                parent=before.step_id,
                uses=edges,
                after=None if edges else before._last_settled,
            ),
            before,
            batch.blobs,
        )
        step._begin()
        return step

    def kickback(
        self, to: str, reason: str, *, sender: str | None = None, limit: int | None = None
    ) -> bool:
        """Send work back to the step named `to`. False when that is past `limit`."""
        _, accepted = self._send_back(self._run._kickbacks, to, reason, sender or self.name, limit)
        return accepted


class StepRecorder(_Recorder):
    """One step of a recorded run."""

    def __init__(
        self,
        run: "RunRecorder",
        proposed: facts.Proposed,
        parent: _Recorder,
        blobs: list[facts.Blob],
    ) -> None:
        self.id = self.step_id = proposed.step
        self.name = proposed.name
        self._run = run
        self._writer = run._writer
        self._pricer = run._pricer
        self._proposed = proposed
        self._parent = parent
        self._blobs = blobs

    def _begin(self) -> None:
        self._settled = False
        self._staged = False
        """An effect that is not idempotent may have fired, so a failure leaves it in doubt."""
        self._start_timing()

        def make(batch: Batch) -> facts.Proposed:
            batch.blobs += self._blobs
            return self._proposed

        self._record(make)

    def _settle(self, make: Callable[[Batch], facts.Fact]) -> None:
        with self._run._guard():
            if self._settled:
                raise WorkflowError(f"Step {self.name} is settled already.")
            batch = Batch()
            fact = replace(make(batch), at_ms=self._writer.clock.now_ms())
            if self._proposed.kind == "tool" and not isinstance(fact, facts.Skipped):
                batch.add(*self._own_tool_use(self.name, failed=isinstance(fact, facts.Failed)))
            is_leaf = self._last_settled is None
            if self._proposed.kind == "model" and is_leaf and isinstance(fact, facts.Committed):
                batch.add(*self._own_model_use(self, self._parent))
            self._settled = True
            self._parent._last_settled = self.id
            self._run._write(batch.add(fact), flush=True)

    def commit(self, result: object = None) -> None:
        """Settle the step with its result."""
        what = f"the result of {self.name}"
        self._settle(
            lambda batch: facts.Committed(step=self.id, result=self._keep(batch, result, what))
        )

    def fail(
        self, error: BaseException | str, *, retry: bool = False, in_doubt: bool = False
    ) -> None:
        """End this attempt. With `retry`, the next one starts at once."""
        type_name, message = ("Error", error) if isinstance(error, str) else describe(error)
        self._settle(
            lambda batch: facts.Failed(
                step=self.id,
                error_type=type_name,
                error=batch.keep(message),
                reason_class="exception" if isinstance(error, Exception | str) else "cancelled",
                will_retry=retry,
                in_doubt=in_doubt,
            )
        )
        if retry:
            self._proposed = replace(self._proposed, attempt=self._proposed.attempt + 1)
            self.attempt = self._proposed.attempt
            self._begin()

    def skip(self, reason: str | None = None) -> None:
        """Settle the step as one that was not done."""
        self._settle(
            lambda batch: facts.Skipped(step=self.id, reason=self._keep(batch, reason, "reason"))
        )

    def stage(self, key: str, *, idempotent: bool = False) -> None:
        """An effect is about to fire. If no outcome follows, it is listed as in doubt."""
        self._staged = not idempotent
        self._record(
            lambda _: facts.EffectStaged(step=self.id, key=key, idempotent=idempotent), flush=True
        )

    def request_approval(self, prompt: str | None = None, *, question: bool = False) -> str:
        """List the step among the approvals, and return the id by which it is decided."""
        approval_id = facts.derive_id("approval", self._run.id, self.id)[:32]
        self._record(
            lambda batch: facts.ApprovalRequested(
                step=self.id,
                approval_id=approval_id,
                question=question,
                prompt=batch.keep(prompt, "prompt"),
            ),
            flush=True,
        )
        return approval_id

    def __enter__(self) -> Self:
        self._outer = _open_step.get()
        _open_step.set(self)
        return self

    def __exit__(
        self, cls: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        _open_step.set(self._outer)
        if self._settled or self._run._paused:
            return
        if error is None:
            self.commit()
        else:
            self.fail(error, in_doubt=self._staged and describe(error)[0] != "NotApplied")

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, cls: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.__exit__(cls, error, traceback)
        await Blocking(self._writer.drain, shield=True).arun()


class RunRecorder(_Recorder):
    """A run that the host drives. It lasts as long as its `with` or `async with` block.

    Under `async with`, methods queue their facts, and leaving a block waits until they are stored.
    """

    def __init__(
        self,
        services: StoreServices,
        registered: facts.RunRegistered,
        args: object,
        best_effort: bool,
    ) -> None:
        self.name = registered.name
        self.step_id = None
        self.cancel_requested = False
        """Someone has asked for the run to stop. Only the host can do that."""
        self._run = self
        self._services = services
        self._pricer = services.pricer
        self._registered = registered
        self._args = args
        self._best_effort = best_effort
        self._writer = services.writer(new_run_id(), best_effort=best_effort)
        self._start_timing()
        self._step_ids: set[str] = set()
        self._counts: Counter[tuple[str, str | None]] = Counter()
        self._kickbacks = Kickbacks()
        self._lock = threading.Lock()
        self._open = False
        self._paused = False
        self._queueing = False
        """It was entered with `async with`, so no method may wait for the store."""

    @property
    def id(self) -> str:
        """The run's id."""
        return self._writer.run_id

    @property
    def lost(self) -> int:
        """How many facts or values best-effort recording has dropped."""
        return self._writer.lost

    def finish(self, result: object = None) -> None:
        """End the run with its answer. Leaving the block ends it without one."""
        self._end(
            lambda batch: facts.RunEnded(
                status="finished", result=self._keep(batch, result, "the result")
            )
        )

    def fail(self, error: BaseException | str) -> None:
        """End the run as failed, which raises an alert."""
        type_name, message = ("Error", error) if isinstance(error, str) else describe(error)
        self._end(
            lambda batch: facts.RunEnded(
                status="failed",
                reason_class="exception",
                error_type=type_name,
                error=batch.keep(message),
            )
        )

    def cancel(self) -> None:
        """End the run as cancelled."""
        self._end(lambda _: facts.RunEnded(status="cancelled"))

    def pause(self, reason: str, detail: str | None = None) -> None:
        """Leave the run waiting. Recording again with the same key carries it on."""
        self._end(
            lambda batch: facts.RunPaused(reason=clean_name(reason), detail=batch.keep(detail))
        )
        self._paused = True

    def _end(self, make: Callable[[Batch], facts.Fact]) -> None:
        self._record(make, flush=True)
        self._open = False

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._best_effort:
                raise
            self._writer.lose(error)

    def _write(self, batch: Batch, *, flush: bool = False) -> None:
        if not self._open:
            raise WorkflowError(
                f"Run {self.name} is not open. Record inside its `with` block, before it ends."
            )
        self._writer.add(batch, flush=flush)
        if self._queueing:
            self._writer.kick()
        else:
            self._writer.drain()

    def _new_step_id(self, call: str, parent: str | None) -> str:
        with self._lock:
            while True:
                step_id = facts.step_id(call, parent, self._counts[call, parent])
                self._counts[call, parent] += 1
                if step_id not in self._step_ids:
                    return step_id

    def _reopen(self, run_id: str) -> None:
        """Carry on with the run that has our key."""
        services = self._services
        row = services.backend.journal.run(run_id)
        if row is None or row.mode != "recorded" or row.ended_seq or row.erased:
            raise Conflict(
                f"The key {self._registered.key!r} belongs to run {run_id[:8]}, "
                "which cannot be recorded further. Use another key."
            )
        writer = services.writer(run_id, best_effort=self._best_effort)
        entries = services.take_over(writer)
        state = fold(entries)
        self.cancel_requested = state.cancel_requested
        self._writer = writer
        self._step_ids = set(state.steps)
        self._kickbacks.add(entry.fact for entry in entries)

    def __enter__(self) -> Self:
        key = self._registered.key
        with self._guard():
            if key and (taken := self._services.backend.journal.key(self.name, key)):
                self._reopen(taken.run_id)
        batch = Batch()
        if self._writer.count:
            batch.add(facts.RunResumed(at_ms=self._writer.clock.now_ms()))
        else:
            args = self._keep(batch, self._args, f"the arguments of {self.name}")
            self._services.register(batch, self.id, replace(self._registered, args=args))
        self._writer.on_cancel = lambda: setattr(self, "cancel_requested", True)
        try:
            self._writer.write(batch)
        except BaseException:
            self._services.let_go(self._writer)
            raise
        self._open = True
        self._services.heartbeat.add(self._writer)
        return self

    def __exit__(
        self, cls: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if not self._open:
                pass
            elif error is None:
                self.finish()
            elif isinstance(error, Exception):
                self.fail(error)
            else:
                self._end(lambda _: facts.RunInterrupted())
            self._writer.drain()
        finally:
            self._services.let_go(self._writer)

    async def __aenter__(self) -> Self:
        self._queueing = True
        return await Blocking(self.__enter__, undo=self._abandon).arun()  # type: ignore[no-any-return]

    def _abandon(self, _: object) -> None:
        self.__exit__(None, KeyboardInterrupt(), None)

    async def __aexit__(
        self, cls: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await Blocking(lambda: self.__exit__(cls, error, traceback), shield=True).arun()
