"""Today's code on one case. Unlike a strict replay, it goes as far as the recording allows.

Workflow code, pure steps and the case's `live` steps execute. Every other step is served from the
recording, so that no model is called and no effect fires.
"""

from collections import defaultdict
from typing import Any

from attrs import Factory, define
from msgspec.structs import replace

from kortecx import facts, values
from kortecx.errors import ReplayDiverged, RunNotFinished
from kortecx.evals.suites import PYTHON, Case, ToolUse
from kortecx.fold import StepState
from kortecx.runtime import Run
from kortecx.runtime import extending as runtime
from kortecx.runtime.extending import BUILTIN, WORKFLOW_KINDS, Call, RunRecord, Script, has_outcome
from kortecx.store import Store


@define
class Trajectory:
    """What the code did. Values are in their stored JSON form."""

    answered: bool = False
    answer: Any = None
    error_type: str | None = None
    trouble: str | None = None
    """Why there is no answer, for people."""
    tools: list[ToolUse] = Factory(list)
    in_order: bool = True
    """False if the code has concurrent branches, whose order depends on timing."""
    model_calls: int = 0
    evidence: list[Any] = Factory(list)
    served: set[str] = Factory(set)
    stale: set[str] = Factory(set)
    """The served steps whose code is no longer what was recorded."""
    has_old_fingerprints: bool = False
    """The recording is from a release whose fingerprints cannot be compared with today's."""
    edited: set[str] = Factory(set)
    """The steps whose results in the recording, which is of a fork, a person gave."""
    run: Run[Any] | None = None
    """All this as scorers take it. None if the code came to no end."""


def is_tool(kind: str, nd_class: str) -> bool:
    return kind in ("tool", "agent") or nd_class == "effect"


def plain(blob: facts.Blob | None) -> Any:
    return values.to_json(values.decode(blob.data, blob.pointer.encoding)) if blob else None


def attempt(store: Store, case: Case, recording: RunRecord | None) -> Trajectory:
    blank = facts.Entry(1, "0" * 32, facts.RunRegistered(case.workflow, mode="durable"))
    trial = _Trial(store, case, recording or RunRecord(store.content, [blank]))
    return runtime.drive(runtime.on_its_driver(trial.execution, trial.run()))


class _Trial:
    def __init__(self, store: Store, case: Case, record: RunRecord) -> None:
        self._case = case
        self._record = record
        self._called: set[str] = set()
        self._seen = Trajectory(evidence=[case.args])
        self._parents = {
            step.name for step in record.state.steps.values() if not record.is_leaf(step)
        }
        self._unused: dict[str | None, dict[str, StepState]] = defaultdict(dict)
        for step in filter(has_outcome, record.state.steps.values()):
            self._unused[step.proposed.call][step.id] = step
        args = values.from_json(case.args, what="args")
        self.execution = runtime.offline(
            store._services, record, args, case.deps, name=case.workflow, is_replay=False
        )

    def run(self) -> Script[Trajectory]:
        seen = self._seen
        ending = yield from runtime.play(self.execution, self._perform, frames=runtime.ReplayFrame)
        if isinstance(ending.escaping, KeyboardInterrupt):
            raise ending.escaping
        if ending.stop.kind != "end" and not ending.escaping:
            seen.trouble = str(ending.stop.error or ending.stop.detail or "It was interrupted.")
        elif error := ending.escaping or ending.error:
            secrets = self.execution.failures.secrets()
            seen.error_type, message = runtime.describe(error, secrets)
            seen.trouble = f"It fails with {seen.error_type}: {secrets.for_the_record(message)}"
        else:
            seen.answered, seen.answer = True, plain(ending.result)
        if seen.answered or seen.error_type:
            seen.run = self._as_run(ending.result)
        return seen

    def _as_run(self, answer: facts.Blob | None) -> Run[Any]:
        """Its steps are those that the code called, whether they were served or executed."""
        seen = self._seen
        returns = self.execution.workflow._returns
        state = self.execution.log.state()
        ended = facts.RunEnded(
            "finished" if seen.answered else "failed", error_type=seen.error_type
        )
        called = {step.id: step for step in state.steps.values() if step.id in self._called}
        steps = type(state.steps)().extended(called)
        state = replace(state, status=ended.status, ended=ended, steps=steps)

        def result() -> Any:
            if not seen.answered:
                raise RunNotFinished(seen.trouble)
            return values.decode(answer.data, answer.pointer.encoding, returns) if answer else None

        executed, reused = self.execution.counts.totals()
        return Run(state, result, executed, reused, lambda: values.from_json(self._case.args))

    def _perform(self, call: Call) -> Script[Any]:
        step, seen = call.step, self._seen
        seen.in_order &= not call.branch.path
        seen.model_calls += step.kind == "model"
        if tool := is_tool(step.kind, step.nd_class):
            seen.tools.append(ToolUse(step.name, plain(call.input) or {}))
        if self._executes(call):
            self._called.add(call.id)
            result = yield from runtime.execute(call, runtime.start_of(call, None), None)
        else:
            result = yield from self._serve(call)
        if tool or step.nd_class == "read":
            seen.evidence.append(values.to_json(result))
        return result

    def _executes(self, call: Call) -> bool:
        step = call.step
        recorded = self._record.find(call.id)
        if step.is_effect or step.approval or (recorded and recorded.edit):
            return False
        if recorded is None and runtime.makes_defaults(step):
            return True
        is_parent = step.kind in WORKFLOW_KINDS or step.name in self._parents
        return is_parent or step.nd_class == "pure" or step.name in self._case.live

    def _serve(self, call: Call) -> Script[Any]:
        step, case, unused = call.step, self._case, self._unused[call.identity]
        recorded = self._record.find(call.id)
        if not (recorded and has_outcome(recorded)):  # The same call may have had another parent.
            recorded = next(iter(unused.values()), None)
        if recorded is None:
            if step.propose:
                return runtime.as_proposal(call)
            raise ReplayDiverged((yield from self._unrecorded(call)))
        # A framework's model turn is known by its conversation, and its prompt is in its input.
        if step.kind == "model" and recorded.proposed.input != call.pointer:
            raise ReplayDiverged((yield from self._unrecorded(call, recorded)))
        unused.pop(recorded.id, None)
        self._called.add(recorded.id)
        if recorded.edit:
            self._seen.edited.add(recorded.edit)
        elif step.kind != BUILTIN and case.python in (None, PYTHON):
            is_edited = yield from runtime.is_edited(call, recorded, self._record)
            if is_edited is None:
                self._seen.has_old_fingerprints = True
            else:
                self._seen.served.add(step.name)
            if is_edited and step.name not in case.trusted:
                self._seen.stale.add(step.name)
        return (yield from runtime.serve(call, recorded, self._record))

    def _unrecorded(self, call: Call, near: StepState | None = None) -> Script[str]:
        name = call.step.name
        unused = (step for steps in tuple(self._unused.values()) for step in tuple(steps.values()))
        near = near or next((step for step in unused if step.name == name), None)
        if near:
            change = yield from runtime.call_diff(call, near)
            return f"It calls {name} with arguments that the recording has no result for.\n{change}"
        return f"It calls {name}, which is not pure or live and has no recorded result."
