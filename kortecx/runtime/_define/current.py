"""`kortecx.current()`: the running step and its run."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar

from kortecx import facts
from kortecx.errors import KortecxError, WorkflowError
from kortecx.facts import check_name, clean_name
from kortecx.runtime._drive.stop import ThreadUnwound, Unwind, pause
from kortecx.runtime._drive.threads import bound_call, branch, current_task
from kortecx.runtime._recorded.record import WORKFLOW_KINDS
from kortecx.runtime._write.reporter import Reporter
from kortecx.runtime._write.writer import Batch

if TYPE_CHECKING:
    from kortecx.runtime._engine.call import Call
    from kortecx.runtime._engine.execution import Execution

P = ParamSpec("P")
R = TypeVar("R")

_USAGE_WAIT_S = 0.01

place: contextvars.ContextVar[tuple[Frame, str] | None] = contextvars.ContextVar(
    "kortecx_place", default=None
)
"""The frame in which steps are being called, and the scope."""
previous: contextvars.ContextVar[tuple[Frame, str] | None] = contextvars.ContextVar(
    "kortecx_previous", default=None
)
"""The step that last settled in this task, and the frame that called it."""

if hasattr(os, "register_at_fork"):  # A forked child is not the run's owner.
    os.register_at_fork(after_in_child=lambda: place.set(None))


class Context(Reporter):
    """The running step and its run. Outside a run, what is reported to it is dropped."""

    run_id: str | None = None
    step_id: str | None = None
    name: str = ""
    session: str | None = None
    attempt: int = 1
    nd_class: facts.NdClass | None = None
    _clock = 0.0

    @property
    def deps(self) -> Any:
        """What the run was given to work with. It is never stored."""
        raise WorkflowError("There are no deps outside a run. Start one with store.run().")

    @property
    def connections(self) -> Mapping[str, Any]:
        """Addresses and credentials that were sent with this run alone. They are never stored."""
        return {}

    @property
    def idempotency_key(self) -> str | None:
        """The same for every attempt at this step, whatever crashes in between."""
        return None

    @property
    def previous_step_id(self) -> str | None:
        """The step that this code last called, in this task or thread."""
        last = previous.get()
        return last[1] if last and last[0] is self else None

    def kickback(
        self, to: str, reason: str, *, sender: str | None = None, limit: int | None = None
    ) -> None:
        """Record that work goes back to the step named `to`. RunRecord `limit`, the run pauses."""

    def _say(self, make: Callable[[Batch], facts.Remark]) -> None:
        if self.run_id:
            super()._say(make)

    def _store(self, fact: facts.Remark, batch: Batch) -> None:
        pass

    def emit(self, delta: str, *, kind: Literal["token", "narration"] = "token") -> None:
        pass

    async def flush(self) -> None:
        if self.run_id:
            await super().flush()


class Frame(Context):
    """One attempt at a step, or the workflow's own code."""

    def __init__(
        self,
        execution: Execution,
        call: Call | None = None,
        *,
        attempt: int = 1,
        continuing: bool = False,
        failed_seq: int = 0,
    ) -> None:
        self._execution, self._call, self._continuing = execution, call, continuing
        self._writer, self._pricer = execution.writer, execution.services.pricer
        self._began = self._clock = time.monotonic()
        self.run_id, self.session = execution.run_id, execution.registered.session
        self.attempt = attempt
        self._counts: dict[str, int] = {}
        self._effects: dict[str, Call] = {}
        self._kickbacks: Counter[str] | None = None
        self._branch: object = None
        self._is_parent = self._tainted = self._closed = self._reported_tool = False
        if call is None:
            self.name = execution.workflow.name
            self._agents: tuple[str, ...] = (self.name,) if execution.workflow.is_agent else ()
            self._agent = self._agents[0] if self._agents else None
            self._via: str | None = None
            self._retried, self._failed_seq = False, 0
            return
        step, above = call.step, call.frame
        self.name, self.step_id, self._agent = step.name, call.id, call.agent
        self.nd_class = step.nd_class
        is_agent = step.kind == "agent"
        self._agents = (*above._agents, step.name) if is_agent else above._agents
        self._via = step.name if is_agent else above._via
        self._retried = above._retried or attempt > 1
        # A child's failure from before this belongs to an earlier attempt, and is not served.
        self._failed_seq = max(above._failed_seq, failed_seq)

    @property
    def deps(self) -> Any:
        self._tainted |= self._execution.lacks_deps
        return self._execution.deps

    @property
    def connections(self) -> Mapping[str, Any]:
        return self._execution.connections

    @property
    def idempotency_key(self) -> str:
        return self._call.key if self._call else self._execution.family

    @property
    def _abandoned(self) -> bool:
        """This attempt, or one that it is inside, is over."""
        return self._closed or (self._call is not None and self._call.frame._abandoned)

    def _ignored(self) -> list[object]:
        """The ignored arguments of this step and of those that it is inside."""
        return [*self._call.ignored, *self._call.frame._ignored()] if self._call else []

    def __enter__(self) -> None:
        self._branch = branch()
        self._token = place.set((self, self._call.scope if self._call else ""))

    def __exit__(self, cls: object, *_: object) -> None:
        if cls is not GeneratorExit:  # An abandoned coroutine is collected in some other context.
            place.reset(self._token)

    def _store(self, fact: facts.Remark, batch: Batch) -> None:
        execution, spent = self._execution, isinstance(fact, facts.ModelUsed)
        # A step that is entered again may really have called a model again. A workflow may not.
        if not (spent and self._call and self._call.step.kind not in WORKFLOW_KINDS):
            if self._tainted or self._abandoned:
                return
            if self._continuing and execution.past.repeats(fact):
                return
        self._reported_tool |= isinstance(fact, facts.ToolUsed)
        execution.queue(batch.add(fact))
        if current_task() is not None:
            # Money spent should outlive a crash, so the loop waits for it, but only a moment.
            self._writer.kick(_USAGE_WAIT_S if spent else 0)
            return
        try:
            self._writer.drain()
        except KortecxError as error:
            self._tainted = True
            execution.latch.fail(error)

    def emit(self, delta: str, *, kind: Literal["token", "narration"] = "token") -> None:
        stop, firing = self._execution.latch.stop, self._call and self._call.step.is_effect
        if stop and stop.kind == "cancel" and not firing:
            self._tainted = True
            raise Unwind
        if not self._abandoned:
            Reporter.emit(self, delta, kind=kind)

    def propose_write(
        self,
        operation: str,
        arguments: object = None,
        *,
        kind: str = "effect",
        target: str | None = None,
        via: str | None = None,
    ) -> None:
        super().propose_write(operation, arguments, kind=kind, target=target, via=via or self._via)

    def kickback(
        self, to: str, reason: str, *, sender: str | None = None, limit: int | None = None
    ) -> None:
        execution, to = self._execution, clean_name(to)
        if execution.limits.kickbacks is not None:
            limit = execution.limits.kickbacks
        with execution.lock:
            mine = self._kickbacks = self._kickbacks or Counter()
            mine[to] += 1
            if mine[to] <= execution.kickbacks[self.step_id, to]:
                return
            count = 1 + sum(n for (_, name), n in execution.kickbacks.items() if name == to)
            execution.kickbacks[self.step_id, to] += (accepted := limit is None or count <= limit)
        self._kickback(to, reason, sender or self.name, count, limit, accepted)
        if not accepted:
            detail = (
                f"Work has gone back to {to} {count - 1} times, which is its limit. "
                "Resume the run with a higher limit on kickbacks."
            )
            execution.latch.close(pause("limit", self.step_id, detail))
            self._tainted = True
            raise Unwind


_OUTSIDE = Context()


def current() -> Context:
    """The running step and its run."""
    here = place.get()
    return here[0] if here else _OUTSIDE


@contextlib.contextmanager
def scope(name: str | int) -> Iterator[None]:
    """Tell apart the calls made inside from identical ones in a concurrent branch."""
    name = check_name(str(name), "A scope's name")
    here = place.get()
    token = place.set(here and (here[0], f"{here[1]}\n{name}"))
    try:
        yield
    finally:
        place.reset(token)


def bind(fn: Callable[P, R]) -> Callable[P, R]:
    """`fn` as part of the current run, from whichever thread it is called."""
    context = contextvars.copy_context()
    if here := place.get():
        here[0]._execution.latch.concurrent = True

    @functools.wraps(fn)
    def bound(*args: P.args, **kwargs: P.kwargs) -> R:
        own = context.copy()
        own.run(bound_call.set, object())
        try:
            return own.run(fn, *args, **kwargs)
        except Unwind as unwind:
            raise ThreadUnwound("The run has stopped.") from unwind

    return bound
