"""What the test helpers do in place of a run's caller, and of the person it waits for."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from kortecx.errors import InvalidInput
from kortecx.runtime import Run
from kortecx.runtime.extending import DIVERGENCE, Script
from kortecx.store import Store

Approve: TypeAlias = bool | Callable[[str, dict[str, Any]], bool]

BY = "test"


class _Either:
    def __init__(self, store: Store, method: str, *args: Any, **options: Any) -> None:
        self.run = lambda: getattr(store, method)(*args, **options)
        self.arun = lambda: getattr(store, f"a{method}")(*args, **options)


def call(store: Store, method: str, *args: Any, **options: Any) -> Script[Run[Any]]:
    """A method of the store or its async twin, whichever suits the script's driver."""
    run: Run[Any] = yield _Either(store, method, *args, **options)
    return run


def decide(
    store: Store, run: Run[Any], approve: Approve | None, answers: Mapping[str, Any] | None
) -> bool:
    """Decide every approval and question that `run` waits for. False if there is none."""
    # A divergence is a fault to report, and nothing that a stand-in for a person may accept.
    pending = [
        waiting
        for waiting in store.journal.pending("approval", run_id=run.id)
        if run.state.steps[waiting.step].proposed.kind != DIVERGENCE
    ]
    for waiting in pending:
        step, approval_id = run.state.steps[waiting.step], waiting.approval_id or ""
        arguments = store.load(step.proposed.input) or {}
        if step.request and step.request.question:
            question = arguments["question"]
            if not answers or question not in answers:
                raise InvalidInput(
                    f"{run.state.name} asks a question. Pass answers={{{question!r}: ...}}."
                )
            store.approve(approval_id, by=BY, answer=answers[question])
        elif approve is None:
            raise InvalidInput(
                f"{step.name} needs approval, and would then really execute. Pass approve=True, "
                "approve=False, or a function of the step's name and arguments."
            )
        elif approve(step.name, arguments) if callable(approve) else approve:
            store.approve(approval_id, by=BY)
        else:
            store.reject(approval_id, by=BY)
    return bool(pending)
