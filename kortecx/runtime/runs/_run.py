"""What `store.run` and its siblings return."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from kortecx.errors import Gone, RunNotFinished
from kortecx.fold import RunState, RunStatus
from kortecx.runtime._recorded.call_key import BUILTIN, DIVERGENCE
from kortecx.runtime._services import StoreServices
from kortecx.storage.protocols import ContentStore
from kortecx.storage.reading import load

R_co = TypeVar("R_co", covariant=True)


class Run(Generic[R_co]):
    """A run as it stood when this was made."""

    def __init__(
        self, state: RunState, result: Callable[[], R_co], executed: int, reused: int
    ) -> None:
        self.state = state
        """The fold of its facts."""
        self.executed = executed
        """The leaf steps that this call executed."""
        self.reused = reused
        """The leaf steps that this call took from a record."""
        self._result = result

    @property
    def id(self) -> str:
        """32 hex digits."""
        return self.state.run_id or ""

    @property
    def status(self) -> RunStatus:
        """running, paused, finished, failed or cancelled."""
        return self.state.status

    def result(self) -> R_co:
        """What the workflow returned. Raises `RunNotFinished`, saying why, unless it finished."""
        return self._result()

    def __repr__(self) -> str:
        return f"<Run {self.id[:8]} of {self.state.name}: {self.status}>"


def run_of(
    content: ContentStore,
    state: RunState,
    returns: Any = Any,
    counts: tuple[int, int] | None = None,
    cause: BaseException | None = None,
) -> Run[Any]:
    """The result is read now, so that it outlives the store. Without `counts`, nothing executed."""
    value = None
    problem: tuple[type[Exception], str] | None = None
    try:
        if state.ended and state.status == "finished":
            value = load(content, state.ended.result, returns)
        else:
            problem = RunNotFinished, _why_not(content, state)
    except Gone:
        problem = Gone, f"Run {(state.run_id or '')[:8]} has been erased."

    def result() -> Any:
        if problem:
            raise problem[0](problem[1]) from cause
        return value

    return Run(state, result, *(counts or (0, _committed_leaves(state))))


def as_it_stands(services: StoreServices, state: RunState) -> Run[Any]:
    """A run that this call did not execute."""
    workflow = services.app.workflows.get(state.name)
    return run_of(services.backend.content, state, workflow._returns if workflow else Any)


def _why_not(content: ContentStore, state: RunState) -> str:
    run = f"Run {(state.run_id or '')[:8]} of {state.name}"
    if state.paused:
        return f"{run} is paused: {load(content, state.paused.detail) or state.paused.reason}"
    if state.ended and state.status == "failed":
        return f"{run} failed with {state.ended.error_type}: {load(content, state.ended.error)}"
    return f"{run} was cancelled." if state.ended else f"{run} has not ended."


def _committed_leaves(state: RunState) -> int:
    steps = [
        step for step in state.steps.values() if step.proposed.kind not in (BUILTIN, DIVERGENCE)
    ]
    parents = {step.parent for step in steps}
    return sum(step.state == "committed" and step.id not in parents for step in steps)
