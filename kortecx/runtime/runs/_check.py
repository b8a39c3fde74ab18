"""Before a deploy: what would each unended run do under today's code?

The workflow's code goes through the record as in a resume, but no step executes and nothing is
written. Where a step would execute ahead of something that the record still holds, a stand-in
result lets the code go on. For a step that executes *again*, that is first its old result and then
a changed one, since either may come, and the second shows what depends on it.
"""

import contextlib
import typing
from collections.abc import Callable
from typing import Any

from attrs import Factory, define

from kortecx import facts, values
from kortecx.errors import InvalidInput, KortecxError, NoLongerFits, StorageError
from kortecx.fold import StepState
from kortecx.runtime._defaults import makes_defaults
from kortecx.runtime._drive.script import Blocking, Script
from kortecx.runtime._drive.stop import pause
from kortecx.runtime._engine import approvals, attempts, claims
from kortecx.runtime._engine.call import Call
from kortecx.runtime._engine.decide import Execute, Serve
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._engine.perform import decision_for, doubt_about, pause_at_misfit
from kortecx.runtime._engine.play import Ending, on_its_driver, play
from kortecx.runtime._engine.serve import recorded_result, serve
from kortecx.runtime._engine.wait_step import WaitStep
from kortecx.runtime._recorded.call_key import BUILTIN, QUESTION, WORKFLOW_KINDS
from kortecx.runtime._recorded.record import RunRecord, executable, needs_result
from kortecx.runtime._services import StoreServices
from kortecx.runtime._write import failures
from kortecx.runtime._write.writer import Batch
from kortecx.runtime.runs._arguments import for_a_resume
from kortecx.runtime.runs._offline import offline
from kortecx.storage.protocols import RunQuery
from kortecx.storage.reading import load, read_run
from kortecx.views.deploys import RunCheck, Verdict

_STAND_INS_MAX = 200
"""With made-up results a loop might never end."""
_AT_THE_FRONT = pause("front", None, "The record ends here.")
_EMPTY_OF = (str, bytes, int, float, bool, list, dict, set, frozenset, tuple)


def check(services: StoreServices, run_id: str | None, deps: Any) -> Script[list[RunCheck]]:
    """Of one run or, with None, of every unended run of a workflow, oldest first."""
    run_ids: list[str] = yield Blocking(lambda: [run_id] if run_id else _unended(services))
    checks = []
    for each in run_ids:
        checks.append((yield from _check_one(services, each, deps)))
    return checks


def _unended(services: StoreServices) -> list[str]:
    journal = services.backend.journal
    rows = [*journal.runs(RunQuery(status="running")), *journal.runs(RunQuery(status="paused"))]
    rows.sort(key=lambda row: row.registered_seq)
    return [row.run_id for row in rows if row.mode == "durable" and not row.erased]


def _check_one(services: StoreServices, run_id: str, deps: Any) -> Script[RunCheck]:
    backend = services.backend
    entries = yield Blocking(lambda: read_run(backend, run_id))
    record: RunRecord = yield Blocking(lambda: RunRecord(backend.content, entries))
    if record.state.ended:
        raise InvalidInput(f"Run {run_id[:8]} has ended, so no deploy can strand it. Replay it.")
    found = yield from _rehearse(services, record, deps, change=lambda stored: stored)
    if found.executes_again and not found.problem:
        record = yield Blocking(lambda: RunRecord(backend.content, entries))
        otherwise = yield from _rehearse(services, record, deps, change=_changed)
        found.stale_answers = otherwise.stale_answers
        if otherwise.diverging_effects:
            found.diverging_effects = otherwise.diverging_effects
            again = ", ".join(dict.fromkeys(found.executes_again))
            found.problem = f"If {again} gives another result: {otherwise.problem}"
    verdict: Verdict = "asks_again" if found.stale_answers else "goes_on"
    return RunCheck(
        instance_id=run_id,
        name=record.state.name,
        verdict="stranded" if found.problem else verdict,
        problem=found.problem,
        served=found.served,
        executes_again=found.executes_again,
        executes=found.executes,
        stale_answers=found.stale_answers,
        diverging_effects=found.diverging_effects,
    )


@define
class _Findings:
    problem: str | None = None
    served: list[str] = Factory(list)
    executes_again: list[str] = Factory(list)
    executes: list[str] = Factory(list)
    stale_answers: list[str] = Factory(list)
    diverging_effects: list[str] = Factory(list)


def _rehearse(
    services: StoreServices, record: RunRecord, deps: Any, change: Callable[[Any], Any]
) -> Script[_Findings]:
    def prepare() -> Execution:
        registered = executable(record.state, "resumed")
        content = services.backend.content
        args = load(content, registered.args) or {}
        execution = offline(services, record, args, deps)
        defaults = load(content, registered.defaults) or {}
        execution.arguments = for_a_resume(execution.workflow, args, defaults)
        execution.resumed = True
        return execution

    try:
        execution: Execution = yield Blocking(prepare)
    except StorageError:
        raise
    except KortecxError as error:
        return _Findings(problem=str(error))
    return (yield from on_its_driver(execution, _Rehearsal(execution, change).run()))


class _Rehearsal:
    def __init__(self, execution: Execution, change: Callable[[Any], Any]) -> None:
        self._execution = execution
        self._record = execution.record
        self._change = change
        self._found = _Findings()
        self._made_up: list[str] = []
        """The new steps whose result nothing could stand in for."""
        self._served: set[str] = set()
        self._replaced: set[str] = set()
        self._misfits: dict[str, StepState] = {}
        """The steps at which the run would pause, because their outcome cannot be served."""

    def run(self) -> Script[_Findings]:
        ending = yield from play(self._execution, self._perform, checks_claims=True)
        if isinstance(ending.escaping, KeyboardInterrupt):
            raise ending.escaping
        found = self._found
        found.problem = self._problem(ending)
        if self._misfits:  # The code gets no further, so what it has not called says nothing.
            stuck = self._misfits.values()
            found.diverging_effects = [s.name for s in stuck if self._record.has_fired(s)]
        elif found.problem:
            unclaimed = self._execution.cursor.unclaimed()
            found.diverging_effects = [s.name for s in unclaimed if self._record.has_fired(s)]
        return found

    def _problem(self, ending: Ending) -> str | None:
        execution = self._execution
        # Code that has caught its own unwinding may do anything next, and none of that counts.
        has_paused = ending.stop.kind != "end" and ending.stop.reason != "diverged"
        raised = None if has_paused else ending.error
        error = ending.escaping or ending.stop.error or raised
        said = error and ": ".join(failures.describe(error, execution.failures.secrets()))
        if self._made_up and said:
            # That may be for the made-up result alone, which matters only if something is at stake.
            if not execution.cursor.has_unclaimed():
                return None
            return (
                f"What follows the new step {self._made_up[0]} cannot be told without its result."
            )
        if said:
            return f"It would fail with {said}"
        if ending.stop.reason == "diverged" or (self._misfits and ending.stop.detail):
            return (ending.stop.detail or "").rpartition("\n")[0]  # less the advice on what to do
        return None

    def _perform(self, call: Call) -> Script[Any]:
        recorded = call.recorded()
        decision = yield from decision_for(call, recorded)
        if isinstance(decision, Serve):
            served = self._found.served
            # A retried parent is served the same step in each attempt.
            if call.step.kind != BUILTIN and call.id not in self._served:
                served.append(call.step.name)
            self._served.add(call.id)
            try:
                return (yield from serve(call, decision.step, self._record))
            except NoLongerFits as misfit:
                with contextlib.suppress(ValueError):
                    served.remove(call.step.name)
                self._misfits[call.id] = decision.step
                yield from pause_at_misfit(call, decision.step, str(misfit))
                del self._misfits[call.id]
        if recorded and needs_result(recorded):
            self._misfits[call.id] = recorded
            yield from call.wait((yield from doubt_about(call, recorded)))
        is_clock_or_id = call.step.name in ("now", "uuid") and call.step.kind == BUILTIN
        if is_clock_or_id or makes_defaults(call.step):
            return (yield from attempts.execute(call, attempts.start_of(call, None), None))
        earlier = None if recorded else (yield from self._earlier_version(call))
        known = recorded or earlier
        if call.step.kind in WORKFLOW_KINDS or (known and not self._record.is_leaf(known)):
            start = attempts.start_of(call, recorded)
            return (yield from attempts.execute(call, start, recorded, claims.before_parent_ends))
        is_stale = isinstance(decision, Execute) and decision.stale is not None
        if is_stale or (earlier and earlier.request):
            self._found.stale_answers.append(call.arguments.get("question") or call.step.name)
        yield from claims.before_acting(call, recorded)
        if call.step.is_effect and not (recorded and (recorded.staged or call.blocks_loop)):
            asks_anew = recorded is None and approvals.is_wanted(call)
            yield from claims.before_effect(call, asks_anew=asks_anew)
        return (yield from self._stand_in(call, recorded, earlier))

    def _earlier_version(self, call: Call) -> Script[StepState | None]:
        """A recorded step of this name, which the code would have called but for the edit."""

        def find() -> StepState | None:
            steps = self._record.calls_of(call.frame.context.step_id)
            asked = self._execution.cursor.asked
            unasked = (s for s in steps if s.id not in asked and s.id not in self._replaced)
            return next((step for step in unasked if step.name == call.step.name), None)

        if find() and not call.blocks_loop:  # It may be another branch's.
            yield from call.wait_until(lambda: not find(), call.frame.root)
        if earlier := find():
            self._replaced.add(earlier.id)
            if earlier.request and not earlier.staged:  # It is asked anew, so it is not left over.
                self._execution.cursor.ask(earlier.id)
        return earlier

    def _stand_in(
        self, call: Call, recorded: StepState | None, earlier: StepState | None
    ) -> Script[Any]:
        found = self._found
        known = recorded or earlier
        has_result = known is not None and known.state == "committed"
        is_work = call.step.kind != QUESTION and not isinstance(call.step, WaitStep)
        was_rejected = recorded and recorded.decision and not recorded.decision.approved
        if is_work and not (was_rejected or (recorded and recorded.state == "in_doubt")):
            (found.executes_again if has_result else found.executes).append(call.step.name)
        if known and has_result and not known.request:
            try:
                yield from recorded_result(call, known, self._record)
            except NoLongerFits:  # Then the old result cannot stand in for the new one.
                has_result = False
        if not has_result:
            if not call.blocks_loop:
                yield from call.wait_until(self._is_through, call.frame.root)
            if self._is_through() or len(self._made_up) >= _STAND_INS_MAX:
                yield from call.wait(_AT_THE_FRONT)
            self._made_up.append(call.step.name)
        value = _empty(call.step._returns)
        if known and has_result:
            value = yield from self._record.load(known.result)
            value = value if known.request else self._change(value)
        batch = Batch(attempts.start_of(call, recorded))
        pointer = batch.keep(value)
        yield from attempts.store(
            call, batch.add(facts.Committed(step=call.id, result=pointer)), flush=False
        )
        with contextlib.suppress(NoLongerFits):
            if pointer:
                return values.decode(batch.blobs[-1].data, pointer.encoding, call.step._returns)
        return value

    def _is_through(self) -> bool:
        """Nothing is left in the record that a person or the world has a stake in."""
        cursor = self._execution.cursor
        return not cursor.has_unclaimed() and not cursor.has_unasked_request()


def _empty(annotation: Any) -> Any:
    cls = typing.get_origin(annotation) or annotation
    return cls() if cls in _EMPTY_OF else None


def _changed(stored: Any) -> Any:
    """Another value of the same shape. A flag stays, or the code would take another way for it."""
    if isinstance(stored, str):
        return f"{stored} (anew)"
    if type(stored) in (int, float):
        return stored + 1
    if type(stored) is dict:
        return {key: _changed(member) for key, member in stored.items()}
    if type(stored) in (list, tuple):
        return type(stored)(map(_changed, stored))
    return stored
