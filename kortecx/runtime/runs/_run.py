"""What `store.run` and its siblings return."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from kortecx.errors import Gone, KortecxError, RunNotFinished
from kortecx.fold import RunState, RunStatus, StepState
from kortecx.runtime._recorded.call_key import BUILTIN, DIVERGENCE
from kortecx.runtime._services import StoreServices
from kortecx.storage.protocols import ContentStore
from kortecx.storage.reading import load
from kortecx.views import tables, words

R_co = TypeVar("R_co", covariant=True)


class Run(Generic[R_co]):
    """A run as it stood when this was made."""

    def __init__(
        self,
        state: RunState,
        result: Callable[[], R_co],
        executed: int,
        reused: int,
        args: Callable[[], Any] = dict,
    ) -> None:
        self.state = state
        """The fold of its facts."""
        self.executed = executed
        """The leaf steps that this call executed."""
        self.reused = reused
        """The leaf steps that this call took from a record."""
        self._result = result
        self._args = args

    @property
    def id(self) -> str:
        """32 hex digits."""
        return self.state.run_id or ""

    @property
    def status(self) -> RunStatus:
        """running, paused, finished, failed or cancelled."""
        return self.state.status

    @property
    def args(self) -> Any:
        """The arguments that it was given, by name, as plain data. Its store must be open."""
        return self._args()

    def result(self) -> R_co:
        """What the workflow returned. Raises `RunNotFinished`, saying why, unless it finished."""
        return self._result()

    def __repr__(self) -> str:
        return f"<Run {self.id[:8]} of {self.state.name}: {self.status}>"

    def rows(self) -> list[tables.Row]:
        """One flat dict for each step, as `pandas.DataFrame` takes them."""
        return [_step_row(self.id, step) for step in self.state.steps.values()]

    def _repr_html_(self) -> str:
        title = f"Run {self.id[:8]} of {self.state.name}: {self.status}"
        try:
            result = self.result()
            outcome = result if isinstance(result, str) else repr(result)
        except KortecxError as error:
            outcome = str(error)
        usage = self.state.usage
        spent = (
            f"{words.plural(usage.calls, 'model call')}, {usage.input_tokens:,} tokens in and "
            f"{usage.output_tokens:,} out, {words.cost_words(usage.cost_usd)}"
        )
        steps = [
            {name: cell for name, cell in row.items() if not name.endswith("_id")}
            for row in self.rows()
        ]
        return "".join(
            (
                tables.html_text(title, "h4"),
                tables.html_text(outcome, "pre"),
                tables.html_text(spent) if usage.calls else "",
                tables.html_table(steps),
            )
        )


def _step_row(run_id: str, step: StepState) -> tables.Row:
    start = step.proposed
    is_timed = start.at_ms and step.ended_ms
    return {
        "run_id": run_id,
        "step_id": step.id,
        "parent_id": step.parent,
        "name": step.name,
        "kind": start.kind,
        "state": step.state,
        "reused": step.reused_from is not None,
        "edited": step.edit is not None,
        "attempts": start.attempt,
        "started": tables.moment(start.at_ms),
        "duration_ms": max((step.ended_ms or 0) - start.at_ms, 0) if is_timed else None,
        "why": start.why,
        "error_type": step.failure.error_type if step.failure else None,
    }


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

    def args() -> Any:
        given = load(content, state.registered.args) if state.registered else None
        return {} if given is None else given

    executed, reused = counts or (0, _committed_leaves(state))
    return Run(state, result, executed, reused, args)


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
