"""Today's workflow code against a record: every step is served, and nothing is written."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from kortecx import facts, values
from kortecx.credentials import REDACTED
from kortecx.errors import InvalidInput, NoLongerFits, ReplayDiverged
from kortecx.fold import StepState
from kortecx.runtime._defaults import makes_defaults
from kortecx.runtime._drive.script import Blocking, Script
from kortecx.runtime._drive.stop import Stop, pause
from kortecx.runtime._engine import approvals, attempts, dependencies
from kortecx.runtime._engine.call import Call, Deliver, Frame
from kortecx.runtime._engine.differences import call_diff, value_diff
from kortecx.runtime._engine.play import Ending, on_its_driver, play
from kortecx.runtime._engine.serve import serve
from kortecx.runtime._engine.widening import ReplayFrame
from kortecx.runtime._recorded.call_key import BUILTIN, DIVERGENCE, QUESTION
from kortecx.runtime._recorded.record import RunRecord, executable, has_outcome
from kortecx.runtime._recorded.source import SourceRun
from kortecx.runtime._services import StoreServices
from kortecx.runtime._write import failures
from kortecx.runtime.runs._execute import Supplies
from kortecx.runtime.runs._offline import offline
from kortecx.runtime.runs._run import Run, run_of
from kortecx.storage.reading import load, read_run

_AS_RECORDED = pause("recorded", None, "The record ends here.")
_ADDRESS = re.compile(r"0x[0-9a-f]+")


def replay(
    services: StoreServices, run_id: str, live: Iterable[str], deps: Any
) -> Script[Run[Any]]:
    def prepare() -> _Replay:
        record = RunRecord(services.backend.content, read_run(services.backend, run_id))
        executable(record.state, "replayed")
        if record.state.status not in ("finished", "failed", "paused"):
            raise InvalidInput(
                f"Run {run_id[:8]} is {record.state.status}. Only one that finished, failed "
                "or paused can be replayed."
            )
        names = record.named(live, "live")
        for step in record.state.steps.values():
            if step.name in names and (step.nd_class == "effect" or step.request):
                raise InvalidInput(
                    f"{step.name} is an effect or needs a person, so a replay cannot execute it. "
                    "Re-run instead."
                )
        return _Replay(services, record, deps, live=frozenset(names))

    prepared: _Replay = yield Blocking(prepare)
    return (yield from on_its_driver(prepared.execution, prepared.run()))


def probe(
    services: StoreServices,
    record: RunRecord,
    rerun: facts.RunRegistered,
    supplies: Supplies,
    *,
    counts_writes: bool = True,
) -> Script[Run[Any]]:
    """A replay that also diverges at any step that `rerun` would execute.

    Without `counts_writes`, it passes a step that would execute only for the state that it changes.
    """

    def prepare() -> _Replay:
        source = SourceRun(services.backend.journal, record, rerun)
        return _Replay(
            services,
            record,
            supplies.deps,
            connections=supplies.connections,
            source=source,
            counts_writes=counts_writes,
        )

    prepared: _Replay = yield Blocking(prepare)
    return (yield from on_its_driver(prepared.execution, prepared.run()))


class _Replay:
    def __init__(
        self,
        services: StoreServices,
        record: RunRecord,
        deps: Any,
        *,
        live: frozenset[str] = frozenset(),
        connections: Mapping[str, Any] | None = None,
        source: SourceRun | None = None,
        counts_writes: bool = True,
    ) -> None:
        assert record.state.registered is not None
        self._content = services.backend.content
        self._record = record
        self._live = live
        self._source = source
        self._counts_writes = counts_writes
        self._last_effect: WeakKeyDictionary[Frame, dict[str, StepState]] = WeakKeyDictionary()
        """In each branch, the last call that was an effect or had one inside."""
        args = load(self._content, record.state.registered.args) or {}
        self.execution = offline(
            services, record, args, deps, connections=connections, is_replay=not live
        )

    def run(self) -> Script[Run[Any]]:
        # A probe foretells a re-run, which knows a call by its exact arguments.
        frames = Frame if self._source else ReplayFrame
        ending = yield from play(self.execution, self._perform, frames=frames)
        if error := ending.escaping or ending.stop.error:
            raise error
        return (yield Blocking(lambda: self._judge(ending)))  # type: ignore[no-any-return]

    def _perform(self, call: Call) -> Script[Any]:
        step = call.step
        record = self._record
        recorded = record.find(call.id)
        # New defaults are no difference in themselves. A step that is given them shows one.
        is_live = step.name in self._live or (recorded is None and makes_defaults(step))
        if is_live and not (step.is_effect or step.approval):
            return (yield from attempts.execute(call, attempts.start_of(call, None), None))
        if recorded:
            self._check_approval(call, recorded)
        if recorded is None or not has_outcome(recorded):
            if recorded and not record.is_leaf(recorded):  # The run ended or paused around it.
                return (yield from self._run_again(call, recorded))
            return (yield from self._missing(call, recorded))
        self._check_order_of_effects(call, recorded)
        timed_out = recorded.failure and recorded.failure.reason_class == "timeout"
        if not (record.is_leaf(recorded) or timed_out or self._only_asks(call, recorded)):
            return (yield from self._enter(call, recorded))
        if self._source:
            offer = yield from dependencies.offer(
                call, self._source, recorded, counts_writes=self._counts_writes
            )
            if offer.objection:
                raise ReplayDiverged(f"{step.name} would execute: {offer.objection}.")
        yield from self._check_request(call, recorded)
        try:
            return (yield from serve(call, recorded, record))
        except NoLongerFits as misfit:
            raise ReplayDiverged(str(misfit)) from None

    def _only_asks(self, call: Call, recorded: StepState) -> bool:
        return (
            call.placed.only_asks
            and self._source is None
            and all(
                inner.proposed.kind in ("model", QUESTION) and inner.name not in self._live
                for inner in self._record.below(recorded.id)
            )
        )

    def _check_request(self, call: Call, recorded: StepState) -> Script[None]:
        """A resume serves a model's turn after an edit of its prompt, but a replay is a test.

        A turn from before the run's last resume may have been served in just that way.
        """
        if call.step.kind != "model" or recorded.proposed.input == call.pointer:
            return
        if recorded.proposed_seq > self._last_resumed_seq:
            raise ReplayDiverged(
                f"The code calls {recorded.name} differently from the record "
                f"(step {recorded.id[:8]}).\n" + (yield from call_diff(call, recorded))
            )

    @cached_property
    def _last_resumed_seq(self) -> int:
        entries = self._record.entries
        return max((e.seq for e in entries if isinstance(e.fact, facts.RunResumed)), default=0)

    def _check_approval(self, call: Call, recorded: StepState) -> None:
        request = recorded.request
        # A re-run asks about effects of its own accord, and says so in the prompt.
        is_runtimes = request is not None and request.prompt is not None and call.step.is_effect
        was_given = recorded.reused_from or recorded.edit
        if is_runtimes or was_given or self._record.is_proposal(recorded):
            return
        with contextlib.suppress(Deliver):  # The rule may need deps that a replay lacks.
            if approvals.is_wanted(call) != (request is not None):
                change = "no longer needs" if request else "now needs"
                raise ReplayDiverged(f"{call.step.name} {change} approval (step {call.id[:8]}).")

    def _check_order_of_effects(self, call: Call, recorded: StepState) -> None:
        """Other steps may change places, since only their results matter."""
        steps = (recorded, *self._record.below(recorded.id))
        acts = any(step.nd_class == "effect" for step in steps)
        # An effect that is moved ahead of a question no longer waits for the answer.
        if not (acts or any(step.request for step in steps)):
            return
        by_branch = self._last_effect.setdefault(call.frame, {})
        path = call.frame.branches.current().path
        last = by_branch.get(path)
        if acts:
            by_branch[path] = recorded
        if last and (recorded.committed_seq or recorded.failed_seq) < last.proposed_seq:
            raise ReplayDiverged(
                f"The code now calls {last.name} (step {last.id[:8]}) before {recorded.name} "
                f"(step {recorded.id[:8]}). In the record they came the other way round."
            )

    def _run_again(self, call: Call, recorded: StepState) -> Script[Any]:
        failed_seq = self._record.last_attempt_after(recorded)
        if has_outcome(recorded):  # Later attempts at the code around it were only served that.
            call.outer_failed_seq = min(call.outer_failed_seq, self._record.failed_around(recorded))
        try:
            return (
                yield from attempts.execute(
                    call, recorded.proposed, None, once=True, failed_seq=failed_seq
                )
            )
        finally:
            self.execution.counts.executed.discard(call.id)

    def _enter(self, call: Call, recorded: StepState) -> Script[Any]:
        """A step that called steps is workflow code, so it runs, and must end as it did."""
        try:
            value = yield from self._run_again(call, recorded)
        except Deliver as delivery:
            error = delivery.error
            yield Blocking(
                lambda: self._compare(recorded.name, recorded.result, recorded.failure, None, error)
            )
            return (yield from serve(call, recorded, self._record))
        yield Blocking(
            lambda: self._compare(
                recorded.name, recorded.result, recorded.failure, call.result, None
            )
        )
        return value

    def _missing(self, call: Call, recorded: StepState | None) -> Script[NoReturn]:
        """The record has no outcome for this call."""
        status = self._record.state.status
        may_be_cut_off = recorded or status != "finished" or self._is_left_behind(call)
        if may_be_cut_off and not call.blocks_loop:
            # This branch had got no further when another one ended the run, or cancelled it.
            yield from call.wait_until(lambda: False, call.frame.root)
        if status == "paused" and (recorded or not any(self._unused())):
            yield from call.wait(_AS_RECORDED)
        name = call.step.name
        if recorded:
            raise ReplayDiverged(f"The code waits for {name}, which has no outcome in the record.")
        near = next((s for s in self._unused() if s.name == name), None)
        if near is None:
            count = sum(step.name == name for step in self._record.state.steps.values())
            more = f"more often than the recorded {count}" if count else "and the record does not"
            expected = next((f" Next there is {s.name}." for s in self._unused()), "")
            raise ReplayDiverged(f"The code calls {name} {more}.{expected}")
        raise ReplayDiverged(
            f"The code calls {name} differently from the record (step {near.id[:8]}).\n"
            + (yield from call_diff(call, near))
        )

    def _is_left_behind(self, call: Call) -> bool:
        """It is made by code that the workflow did not wait for."""
        around = (self._record.find(f.caller.id) for f in call.frame.and_those_above() if f.caller)
        is_cut_off = any(step and not has_outcome(step) for step in around)
        return is_cut_off or self.execution.stopping.has_returned

    def _unused(self) -> Iterable[StepState]:
        is_paused = self._record.state.status == "paused"
        replaced = self._replaced
        return (
            step
            for step in self._record.state.steps.values()
            if step.id not in self.execution.cursor.asked
            and (has_outcome(step) or (is_paused and step.request and step.id not in replaced))
            and step.proposed.kind not in (BUILTIN, DIVERGENCE)
            and step.name not in self._live
            and not self._record.is_stale(step)
            # One from before a retry may have been called by the failed attempt alone.
            and step.proposed_seq > self._record.state.failed_seq
        )

    @cached_property
    def _replaced(self) -> set[str | None]:
        return {step.request.replaces for step in self._record.state.steps.values() if step.request}

    def _judge(self, ending: Ending) -> Run[Any]:
        state = self._record.state
        workflow = self.execution.workflow
        paused_alike = state.paused and ending.stop.reason in (_AS_RECORDED.reason, "limit")
        if ending.stop != Stop("end") and not paused_alike:
            raise ReplayDiverged(f"The run would now pause: {ending.stop.detail}")
        failure = state.ended if state.status == "failed" else None
        unused = next(iter(self._unused()), None)
        # A failure cuts concurrent branches short, at a point that depends on timing.
        cut_short = failure and ending.had_branches
        if unused and not cut_short and not (ending.error and not failure and not paused_alike):
            raise ReplayDiverged(
                f"The code no longer calls {unused.name}, which the record has "
                f"(step {unused.id[:8]})."
            )
        if state.ended:
            self._compare(workflow.name, state.ended.result, failure, ending.result, ending.error)
        elif not paused_alike:
            how = f"fails with {ending.error!r:.200}" if ending.error else "finishes"
            raise ReplayDiverged(f"{workflow.name} now {how}. In the record it is paused.")
        return run_of(
            self._content, state, workflow._returns, self.execution.counts.totals(), ending.error
        )

    def _compare(
        self,
        name: str,
        recorded: facts.Pointer | None,
        failure: facts.Failed | facts.RunEnded | None,
        result: facts.Blob | None,
        error: BaseException | None,
    ) -> None:
        if error is not None:
            type_name, message = failures.describe(error, self.execution.failures.secrets())
            if failure is None or failure.error_type != type_name:
                before = f"failed with {failure.error_type}" if failure else "succeeded"
                raise ReplayDiverged(
                    f"{name} now fails with {type_name}: {message}\nIn the record it {before}."
                ) from error
            was = load(self._content, failure.error) or ""
            if not self._live and not _same_message(was, message):
                raise ReplayDiverged(
                    f"{name} now fails with another {type_name}.\n{value_diff(was, message)}"
                ) from error
        elif failure is not None:
            raise ReplayDiverged(
                f"{name} now succeeds. In the record it failed with {failure.error_type}."
            )
        elif recorded != (result.pointer if result else None):
            now = values.decode(result.data, result.pointer.encoding) if result else None
            change = value_diff(load(self._content, recorded), now)
            raise ReplayDiverged(f"{name} returns another result than in the record.\n{change}")


def _same_message(recorded: str, now: str) -> bool:
    """Addresses of objects aside, and the order in a group, and whatever was redacted."""
    if REDACTED in recorded:  # A replay may lack the deps that said what to redact.
        return all(part in now for part in _ADDRESS.sub("", recorded).split(REDACTED))
    return sorted(_ADDRESS.sub("", recorded).split("; ")) == sorted(
        _ADDRESS.sub("", now).split("; ")
    )
