"""The wait for a child run to end."""

import time
from contextlib import suppress
from functools import lru_cache
from typing import Any

from kortecx import facts
from kortecx.errors import Conflict, Gone, NoLongerFits, StepFailed, WorkflowError
from kortecx.fold import StepState
from kortecx.runtime._define.workflow import Workflow
from kortecx.runtime._drive.script import Blocking, Script
from kortecx.runtime._engine import serve
from kortecx.runtime._engine.call import Call
from kortecx.runtime._engine.perform import pause_at_misfit
from kortecx.runtime._engine.wait_step import WaitStep
from kortecx.runtime._recorded.record import has_failed
from kortecx.runtime._waiting.waiting import Waiting
from kortecx.storage.protocols import Journal, RunRow, Unless

_PICKUP_S = 1.0
"""A child that is still queued after this long has no worker to hand."""
_STRANGER_POLL_MS = 5_000


class _Result(Waiting):
    kind = "child"

    def __init__(self, call: Call, start: facts.Proposed, recorded: StepState | None) -> None:
        self._child_id: str = call.arguments["child"]
        self.subject = self._child_id
        super().__init__(call, start, recorded)
        self._journal = self.execution.services.backend.journal
        self._end: facts.ChildEnded | None = None
        self._since_seq: int | None = None
        """Word of its end counts if it came after this. Earlier word may be of an earlier try."""

    def until_ms(self, now_ms: int) -> None:
        return None

    def prepare(self) -> Script[None]:
        yield Blocking(self._look_at_child)

    def _look_at_child(self) -> None:
        mailbox = self.waits.mailbox
        writer = self.execution.log.writer
        mailbox.read_on(self._journal, writer.run_id, writer.seq)
        since_seq = mailbox.seq
        row = self._journal.run(self._child_id)
        if row is None:
            _, self._end = mailbox.child_ends.get(self._child_id, (0, _gone(self._child_id)))
        elif row.ended_seq is not None and not self._tries_again(row):
            self._end = end_of(self._journal, row)
        elif row.parent_run != self.execution.run_id:
            # It is the child of this re-run's source, and tells only that run when it ends.
            self.listed.until_ms = self.execution.services.now_ms() + _STRANGER_POLL_MS
        self._since_seq = since_seq
        self.listed.in_hand = row is not None and self._is_worth_holding_for(row)

    def _tries_again(self, row: RunRow) -> bool:
        """Retrying the code that waits for a child retries the child, if that is what failed."""
        if row.status != "failed" or row.erased or row.parent_run != self.execution.run_id:
            return False
        was_told = self.recorded is not None and has_failed(self.recorded)
        if not (was_told or (row.ended_seq or 0) < self.call.frame.failed_seq):
            return False
        retried = facts.RunRetried(at_ms=self.execution.log.now_ms())
        with suppress(Conflict):  # Somebody else has just retried it.
            unless = Unless(row.last_seq, ("run_retried",))
            self._journal.append(row.run_id, [retried], unless=unless)
        return True

    def _is_worth_holding_for(self, row: RunRow) -> bool:
        """A worker never holds for a child, which may need its place. A caller waits anyway."""
        if self.waits.is_for_a_worker:
            return False
        return row.held or time.monotonic() - self.listed.began_s < _PICKUP_S

    def look(self) -> None:
        if self.listed.in_hand and (row := self._journal.run(self._child_id)):
            self.listed.in_hand = row.ended_seq is not None or self._is_worth_holding_for(row)
        super().look()

    def _outcome(self) -> facts.ChildEnded | None:
        if self._end or self._since_seq is None:
            return self._end
        seq, end = self.waits.mailbox.child_ends.get(self._child_id, (0, None))
        return end if seq > self._since_seq else None

    def ready_ms(self, now_ms: int) -> int | None:
        end = self._outcome()
        return end.at_ms if end else None

    def end(self) -> Script[Any]:
        end = self._outcome()
        assert end is not None
        load = self.execution.record.load
        if end.status == "finished":
            yield from self.commit(end.result)
            return (yield from self._committed_result())
        child = f"Run {self._child_id[:8]}"
        if end.status == "cancelled":
            failure = StepFailed("Cancelled", f"{child} was cancelled.")
        elif end.error is None and end.error_type == Gone.__name__:
            failure = StepFailed(Gone.__name__, f"{child} has been erased or pruned.")
        else:
            failure = StepFailed(end.error_type or "Error", (yield from load(end.error)) or "")
        return (yield from self.fail(failure, "exception"))

    def _committed_result(self) -> Script[Any]:
        """A deploy may have changed its class since the child ended."""
        call = self.call
        step = self.execution.log.state().steps[call.id]
        try:
            return (yield from serve.recorded_result(call, step, self.execution.record))
        except NoLongerFits as misfit:
            yield from pause_at_misfit(call, step, str(misfit))
            # A person has accepted that, but the child cannot give another.
            return (yield from self.fail(misfit, "exception"))


def _gone(child_id: str) -> facts.ChildEnded:
    return facts.ChildEnded(child=child_id, status="failed", error_type=Gone.__name__)


def end_of(journal: Journal, row: RunRow) -> facts.ChildEnded:
    """How an ended run's parent is told of that."""
    ended = journal.read(run_id=row.run_id, since=(row.ended_seq or 1) - 1, limit=1)[0].fact
    assert isinstance(ended, facts.RunEnded)
    if row.erased and ended.status != "cancelled":
        return _gone(row.run_id)
    return facts.ChildEnded(
        child=row.run_id,
        status=ended.status,
        result=ended.result,
        error_type=ended.error_type,
        error=ended.error,
        at_ms=ended.at_ms,
    )


def _wait(call: Call, start: facts.Proposed, recorded: StepState | None) -> Script[Any]:
    return _Result(call, start, recorded).script()


def _result(child: str) -> Any:
    raise WorkflowError("A child's result was asked for outside its parent. Use store.get.")


async def _aresult(child: str) -> Any:
    return _result(child)


@lru_cache(256)
def result_step(workflow: Workflow[Any, Any], *, is_async: bool) -> WaitStep[..., Any]:
    """One for each workflow, so that the result comes back in that workflow's annotated type."""
    step = WaitStep(_aresult if is_async else _result, _wait, name="child")
    step._returns = workflow._returns
    return step
