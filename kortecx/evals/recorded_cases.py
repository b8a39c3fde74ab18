"""A recorded run as a case's recording, and the case that expects what that run did."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kortecx import values
from kortecx.errors import InvalidInput
from kortecx.evals._trial import is_tool
from kortecx.evals.suites import PYTHON, Case, Expect, ToolUse
from kortecx.facts import Pointer
from kortecx.formats import import_runs
from kortecx.runtime.extending import RunRecord, executable, has_outcome
from kortecx.storage.reading import read_run
from kortecx.store import Store
from kortecx.store import open as open_store


def load_recording(store: Store, source: Path | io.BytesIO) -> RunRecord:
    """Importing the export checks its hash chain and its content."""
    runs = import_runs(store.backend, source).runs
    if len(runs) != 1:
        raise InvalidInput(f"{source} holds {len(runs)} runs, and a recording is of one.")
    past = RunRecord(store.content, read_run(store.backend, runs[0].instance_id))
    executable(past.state, "replayed as a case")
    if past.state.status not in ("finished", "failed"):
        raise InvalidInput(
            f"Run {runs[0].instance_id[:8]} is {past.state.status}. Only one that finished or "
            "failed can be a case."
        )
    return past


def case_of(export: bytes, live: Iterable[str] = ()) -> Case:
    """Its `recording` is left for whoever names the files."""
    with open_store(":memory:") as store:

        def stored(pointer: Pointer | None) -> Any:
            return values.to_json(store.load(pointer))

        past = load_recording(store, io.BytesIO(export))
        registered, ended = past.state.registered, past.state.ended
        assert registered is not None
        assert ended is not None
        steps = [s for s in past.state.steps.values() if has_outcome(s) and not past.is_stale(s)]
        names = past.named(live, "--live")
        for step in steps:
            if step.name in names and (step.nd_class == "effect" or step.request):
                raise InvalidInput(
                    f"{step.name} is an effect or needs a person, so it cannot be live."
                )
        tools = [
            ToolUse(step.name, stored(step.proposed.input) or {})
            for step in steps
            if is_tool(step.proposed.kind, step.nd_class)
        ]
        finished = ended.status == "finished"
        ending = {"answer": stored(ended.result)} if finished else {"error": ended.error_type}
        model_calls = sum(step.proposed.kind == "model" for step in steps)
        return Case(
            workflow=registered.name,
            note=f"Expects what run {past.state.run_id} did.",
            args=stored(registered.args) or {},
            python=PYTHON,
            live=names,
            expect=Expect(**ending, tools=tools, model_calls=model_calls or None),
        )
