"""Recording from a host's own loop."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from types import TracebackType
from typing import Self

from msgspec.structs import replace

from kortecx import facts
from kortecx.errors import Conflict, KortecxError, WorkflowError
from kortecx.facts import clean_name
from kortecx.fold import fold
from kortecx.runtime._drive.script import Blocking
from kortecx.runtime._services import StoreServices, new_run_id
from kortecx.runtime._write.failures import describe
from kortecx.runtime._write.reporter import Reporter, name_or_none
from kortecx.runtime._write.writer import Batch, now_ms

_open_step: ContextVar["StepRecorder | None"] = ContextVar("kortecx_open_step", default=None)


class _Recorder(Reporter):
    name: str
    _run: "RunRecorder"
    _last_settled: str | None = None

    def _say(self, make: Callable[[Batch], facts.Remark]) -> None:
        with self._run._guard():
            super()._say(make)

    def _store(self, fact: facts.Remark, batch: Batch) -> None:
        self._run._write(batch.add(fact))

    def _record(self, make: Callable[[Batch], facts.Fact], *, flush: bool = False) -> None:
        with self._run._guard():
            fact = replace(make(batch := Batch()), at_ms=now_ms())
            facts.encode(fact)
            self._run._write(batch.add(fact), flush=flush)

    def _keep(self, batch: Batch, value: object, what: str) -> facts.Pointer | None:
        """Under best effort, a value that cannot be stored is dropped and its fact is kept."""
        with self._run._guard():
            return batch.keep(value, what)
        return None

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
        run, parent = self._run, self if isinstance(self, StepRecorder) else _open_step.get()
        if parent is not None and parent._run is not run:
            parent = None
        before: _Recorder = parent or run
        pointer = self._keep(batch := Batch(), input, f"the input of {name}")
        name = clean_name(str(name))
        call = facts.call_id(name, pointer)
        edges = tuple(step.id for step in uses)
        step = StepRecorder(
            run,
            facts.Proposed(
                run._new_step_id(call, before.step_id),
                name,
                pointer,
                nd_class,
                clean_name(str(kind)),
                name_or_none(agent) or (parent._proposed.agent if parent else None),
                before.step_id,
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
        counts = self._run._kickbacks
        count = counts[to] + 1
        counts[to] += (accepted := limit is None or count <= limit)
        self._kickback(to, reason, sender or self.name, count, limit, accepted)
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
        self._run, self._writer, self._pricer = run, run._writer, run._pricer
        self._proposed, self._parent, self._blobs = proposed, parent, blobs
        self._settled = self._staged = self._reported_tool = False

    def _begin(self) -> None:
        self._clock = self._began = time.monotonic()

        def make(batch: Batch) -> facts.Proposed:
            batch.blobs += self._blobs
            return self._proposed

        self._record(make)

    def _settle(self, make: Callable[[Batch], facts.Fact]) -> None:
        with self._run._guard():
            if self._settled:
                raise WorkflowError(f"Step {self.name} is settled already.")
            fact = replace(make(batch := Batch()), at_ms=now_ms())
            used = self._proposed.kind == "tool" and not isinstance(fact, facts.Skipped)
            if used and not self._reported_tool:
                wall_ms = round((time.monotonic() - self._began) * 1000)
                self.tool(self.name, wall_ms=wall_ms, failed=isinstance(fact, facts.Failed))
            self._settled, self._parent._last_settled = True, self.id
            self._run._write(batch.add(fact), flush=True)

    def _store(self, fact: facts.Remark, batch: Batch) -> None:
        self._reported_tool |= isinstance(fact, facts.ToolUsed)
        super()._store(fact, batch)

    def commit(self, result: object = None) -> None:
        what = f"the result of {self.name}"
        self._settle(lambda batch: facts.Committed(self.id, self._keep(batch, result, what)))

    def fail(
        self, error: BaseException | str, *, retry: bool = False, in_doubt: bool = False
    ) -> None:
        """End this attempt. With `retry`, the next one starts at once."""
        type_name, message = ("Error", error) if isinstance(error, str) else describe(error)
        self._settle(
            lambda batch: facts.Failed(
                self.id,
                type_name,
                batch.keep(message),
                "exception" if isinstance(error, Exception | str) else "cancelled",
                retry,
                in_doubt,
            )
        )
        if retry:
            self._proposed = replace(self._proposed, attempt=self._proposed.attempt + 1)
            self._settled = self._staged = self._reported_tool = False
            self._begin()

    def skip(self, reason: str | None = None) -> None:
        self._settle(lambda batch: facts.Skipped(self.id, self._keep(batch, reason, "reason")))

    def stage(self, key: str, *, idempotent: bool = False) -> None:
        """An effect is about to fire. If no outcome follows, it is listed as in doubt."""
        self._staged = not idempotent
        self._record(lambda _: facts.EffectStaged(self.id, key, idempotent), flush=True)

    def request_approval(self, prompt: str | None = None, *, question: bool = False) -> str:
        """List the step among the approvals, and return the id by which it is decided."""
        approval_id = facts.derive_id("approval", self._run.id, self.id)[:32]
        self._record(
            lambda batch: facts.ApprovalRequested(
                self.id, approval_id, question, batch.keep(prompt, "prompt")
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
        self.name, self.step_id = registered.name, None
        self.cancel_requested = False
        """Someone has asked for the run to stop. Only the host can do that."""
        self._run, self._services, self._pricer = self, services, services.pricer
        self._registered, self._args, self._best_effort = registered, args, best_effort
        self._writer = services.writer(new_run_id(), best_effort=best_effort)
        self._clock = time.monotonic()
        self._step_ids: set[str] = set()
        self._counts: Counter[tuple[str, str | None]] = Counter()
        self._kickbacks: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._open = self._queueing = self._paused = False

    @property
    def id(self) -> str:
        return self._writer.run_id

    @property
    def lost(self) -> int:
        """How many facts or values best-effort recording has dropped."""
        return self._writer.lost

    def finish(self, result: object = None) -> None:
        """End the run with its answer. Leaving the block ends it without one."""
        self._end(lambda batch: facts.RunEnded("finished", self._keep(batch, result, "the result")))

    def fail(self, error: BaseException | str) -> None:
        type_name, message = ("Error", error) if isinstance(error, str) else describe(error)
        self._end(
            lambda batch: facts.RunEnded(
                "failed", None, "exception", type_name, batch.keep(message)
            )
        )

    def cancel(self) -> None:
        self._end(lambda _: facts.RunEnded("cancelled"))

    def pause(self, reason: str, detail: str | None = None) -> None:
        """Leave the run waiting. Recording again with the same key carries it on."""
        self._end(lambda batch: facts.RunPaused(clean_name(reason), None, batch.keep(detail)))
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
        journal = self._services.backend.journal
        writer = self._services.writer(run_id, best_effort=self._best_effort)
        row = journal.run(run_id)
        if row is None or row.mode != "recorded" or row.ended_seq or row.erased:
            raise Conflict(
                f"The key {self._registered.key!r} belongs to run {run_id[:8]}, "
                "which cannot be recorded further. Use another key."
            )
        writer.acquire()
        try:
            entries = journal.read(run_id=run_id)
        except KortecxError:
            writer.close()
            raise
        writer.count, writer.seq, self._writer = len(entries), entries[-1].seq, writer
        state = fold(entries)
        self._step_ids, self.cancel_requested = set(state.steps), state.cancel_requested
        for entry in entries:
            if isinstance(entry.fact, facts.KickedBack):
                self._kickbacks[entry.fact.to] += entry.fact.accepted

    def __enter__(self) -> Self:
        key = self._registered.key
        with self._guard():
            if key and (taken := self._services.backend.journal.key(self.name, key)):
                self._reopen(taken.run_id)
        if self._writer.count:
            batch = Batch(facts.RunResumed(at_ms=now_ms()))
        else:
            args = self._keep(batch := Batch(), self._args, f"the arguments of {self.name}")
            self._services.register(batch, self.id, replace(self._registered, args=args))
        self._writer.on_cancel = lambda: setattr(self, "cancel_requested", True)
        self._writer.add(batch)
        try:
            self._writer.drain()
        except BaseException:
            self._writer.close()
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
