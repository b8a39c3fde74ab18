"""`kortecx.current()`, and how code finds the run that it is part of."""

import contextlib
import contextvars
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, ParamSpec, Protocol, TypeVar

from kortecx import facts
from kortecx.errors import WorkflowError
from kortecx.facts import check_name
from kortecx.runtime._drive.branches import Branch, Branches
from kortecx.runtime._drive.script import Script
from kortecx.runtime._write.reporter import MakeRemark, Reporter
from kortecx.runtime._write.writer import Batch

P = ParamSpec("P")
R = TypeVar("R")


class Context(Reporter):
    """The running step and its run. Outside a run, what is reported to it is dropped."""

    run_id: str | None = None
    step_id: str | None = None
    name: str = ""
    """The step's name or, between steps, the workflow's."""
    session: str | None = None
    attempt: int = 1
    """Counted from 1, across crashes too."""
    nd_class: facts.NdClass | None = None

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
        """Record that work goes back to the step named `to`. Past `limit`, the run pauses."""

    def append(self, fact: object, *more: object) -> None:
        """Add facts of your own to the run, once, however often it is resumed.

        A step's are stored together with its outcome, so an attempt that is killed or tried again
        leaves none. A re-run that reuses the step has them too.
        """

    def emit(self, delta: str, *, kind: Literal["token", "narration"] = "token") -> None:
        """Stream a piece of the answer, or of the reasoning, to listeners."""

    async def flush(self) -> None:
        """In async code, wait until what was said so far would survive a crash."""
        if self.run_id:
            await super().flush()

    def _say(self, make: MakeRemark) -> None:
        if self.run_id:
            super()._say(make)

    def _store(self, fact: facts.Remark, batch: Batch) -> None:
        pass


class StepCall(Protocol):
    """One call of a step inside a run."""

    @property
    def id(self) -> str:
        """The step's id in the record."""

    def script(self) -> Script[Any]:
        """Gives the call's result, from the record or by executing it."""


class JobRecord(Protocol):
    """What the record has, and is to have, of the jobs that some code gives to thread pools."""

    def has_calls_of(self, job: Branch) -> bool: ...

    def was_called_off(self, job: Branch) -> bool:
        """Whether it was cancelled before it began."""

    def note_called_off(self, job: Branch) -> None: ...

    def wait_to_be_called_off(self, job: Branch) -> None: ...

    def times_out(
        self,
        name: str,
        is_done_within: Callable[[float], bool],
        seconds: float,
        *,
        in_parts: bool = False,
    ) -> bool:
        """Block on a wait for jobs, and say whether its time ran out.

        A wait `in_parts` returns as each job ends, under one name, and only its last times out.
        """

    def look(self, see: Callable[[], R]) -> R:
        """Find out with `see` which jobs are done, at the same point in every pass."""

    def note_ending(self, job: Branch) -> None:
        """Is called in the job's thread, before anyone has its result."""

    def comes_first(self, name: str, other: str, is_ready: Callable[[], bool]) -> bool:
        """Wait for the turn of whichever the record has. False if that is `other`.

        For `name`, also wait until `is_ready()`. With neither, let the rest of the record go first.
        """

    def note(self, name: str) -> None:
        """This has happened in a thread."""

    def wake(self, name: str) -> None:
        """A job has ended, and so may the wait of this name."""


class ActiveFrame(Protocol):
    """The code of a workflow or a step, while it runs. It is all that a definition knows of
    the engine."""

    @property
    def context(self) -> Context:
        """What `current()` returns."""

    @property
    def branches(self) -> Branches:
        """Its tasks and threads."""

    @property
    def is_workflow_code(self) -> bool:
        """It is the workflow's own, or has called a step. Such code runs again on a resume."""

    @property
    def is_over(self) -> bool:
        """The attempt has ended, though threads that it started may run on."""

    @property
    def agents(self) -> tuple[str, ...]:
        """The agents that this code is inside, outermost first."""

    @property
    def workflow(self) -> Any:
        """The `Workflow` that the run executes."""

    @property
    def on_trio(self) -> bool:
        """Whether an event loop that has to be started for the run should be trio's."""

    def call(
        self, step: Any, scope: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> StepCall:
        """Begin a call of a `Step`."""

    def find_workflow(self, name: str) -> Any:
        """The `Workflow` of that name in the store's app."""

    @property
    def jobs(self) -> JobRecord | None:
        """None once the attempt is over."""

    def note_unrecorded(self, refusal: WorkflowError) -> None:
        """A thread that this code started is calling a step. Raises `refusal` if that matters."""


class Place(NamedTuple):
    """Where in a run the code is."""

    frame: ActiveFrame
    scope: str
    is_implied: bool = False
    """The code got here as a job of a thread pool, and did not ask to."""


place: contextvars.ContextVar[Place | None] = contextvars.ContextVar("kortecx_place", default=None)
previous: contextvars.ContextVar[tuple[Context, str] | None] = contextvars.ContextVar(
    "kortecx_previous", default=None
)
"""The step that last settled in this task, after the context of the code that called it."""

if hasattr(os, "register_at_fork"):  # A forked child is not the run's owner.
    os.register_at_fork(after_in_child=lambda: place.set(None))

_OUTSIDE = Context()


def current() -> Context:
    """The running step and its run."""
    here = place.get()
    return here.frame.context if here else _OUTSIDE


@contextlib.contextmanager
def scope(name: str | int) -> Iterator[None]:
    """Make `name` part of the identity of the calls inside, to tell them from identical ones."""
    name = check_name(str(name), "A scope's name")
    here = place.get()
    token = place.set(here and here._replace(scope=f"{here.scope}\n{name}"))
    try:
        yield
    finally:
        place.reset(token)
