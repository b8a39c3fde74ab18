"""Today's workflow code against a record: every step is served, and nothing is written."""

from collections.abc import Iterable, Mapping
from typing import Any

from kortecx import facts, values
from kortecx.errors import InvalidInput, ReplayDiverged
from kortecx.fold import StepState
from kortecx.runtime._drive.script import Blocking, Script
from kortecx.runtime._drive.stop import Stop
from kortecx.runtime._engine import attempts, dependencies
from kortecx.runtime._engine.call import Call, Deliver
from kortecx.runtime._engine.differences import call_diff, value_diff
from kortecx.runtime._engine.play import Ending, on_its_driver, play
from kortecx.runtime._engine.serve import serve
from kortecx.runtime._recorded.call_key import BUILTIN
from kortecx.runtime._recorded.record import RunRecord, executable, has_outcome
from kortecx.runtime._recorded.source import SourceRun
from kortecx.runtime._services import StoreServices
from kortecx.runtime._write import failures
from kortecx.runtime.runs._execute import Supplies
from kortecx.runtime.runs._offline import offline
from kortecx.runtime.runs._run import Run, run_of
from kortecx.storage.reading import load, read_run

_OVERTAKEN_S = 2.0


def replay(
    services: StoreServices, run_id: str, live: Iterable[str], deps: Any
) -> Script[Run[Any]]:
    def prepare() -> _Replay:
        record = RunRecord(services.backend.content, read_run(services.backend, run_id))
        executable(record.state, "replayed")
        if record.state.status not in ("finished", "failed"):
            raise InvalidInput(
                f"Run {run_id[:8]} is {record.state.status}. Only one that finished or failed "
                "can be replayed."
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
) -> Script[Run[Any]]:
    """A replay that also diverges at any step that `rerun` would execute."""

    def prepare() -> _Replay:
        source = SourceRun(services.backend.journal, record, rerun)
        return _Replay(
            services, record, supplies.deps, connections=supplies.connections, source=source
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
    ) -> None:
        assert record.state.registered is not None
        self._content = services.backend.content
        self._record = record
        self._live = live
        self._source = source
        self._used: set[str] = set()
        args = load(self._content, record.state.registered.args) or {}
        self.execution = offline(services, record, args, deps, connections=connections)

    def run(self) -> Script[Run[Any]]:
        ending = yield from play(self.execution, self._perform)
        if error := ending.escaping or ending.stop.error:
            raise error
        return (yield Blocking(lambda: self._judge(ending)))  # type: ignore[no-any-return]

    def _perform(self, call: Call) -> Script[Any]:
        step = call.step
        recorded = self._record.find(call.id)
        self._used.add(call.id)
        if step.name in self._live and not (step.is_effect or step.approval):
            return (yield from attempts.execute(call, attempts.start_of(call, None), None))
        if recorded is None or not has_outcome(recorded):
            if recorded and not self._record.is_leaf(recorded):  # The run ended around it.
                return (yield from attempts.execute(call, recorded.proposed, None))
            yield from self._missing(call, recorded)
            raise AssertionError("unreachable")
        if self._record.is_leaf(recorded) or (
            recorded.failure and recorded.failure.reason_class == "timeout"
        ):
            if self._source:
                offer = yield from dependencies.offer(call, self._source, recorded)
                if offer.objection:
                    raise ReplayDiverged(f"{step.name} would execute: {offer.objection}.")
            self._used.update(inner.id for inner in self._record.below(recorded.id))
            return (yield from serve(call, recorded, self._record))
        return (yield from self._enter(call, recorded))

    def _enter(self, call: Call, recorded: StepState) -> Script[Any]:
        """A step that called steps is workflow code, so it runs, and must end as it did."""
        try:
            value = yield from attempts.execute(call, recorded.proposed, None, once=True)
        except Deliver as delivery:
            error = delivery.error
            yield Blocking(
                lambda: self._compare(recorded.name, recorded.result, recorded.failure, None, error)
            )
            return (yield from serve(call, recorded, self._record))
        finally:
            self.execution.counts.executed.discard(call.id)
        yield Blocking(
            lambda: self._compare(
                recorded.name, recorded.result, recorded.failure, call.result, None
            )
        )
        return value

    def _missing(self, call: Call, recorded: StepState | None) -> Script[None]:
        latch = self.execution.latch
        if recorded or self._record.state.status == "failed":
            # This branch had got no further when another one ended the run, or cancelled it.
            yield from latch.rest(_OVERTAKEN_S, blocking=call.blocks_loop)
            latch.check()
        name = call.step.name
        near = next((s for s in self._unused() if s.name == name), None)
        if recorded:
            raise ReplayDiverged(f"The code waits for {name}, which has no outcome in the record.")
        if near is None:
            count = sum(step.name == name for step in self._record.state.steps.values())
            more = f"more often than the recorded {count}" if count else "and the record does not"
            expected = next((f" Next there is {s.name}." for s in self._unused()), "")
            raise ReplayDiverged(f"The code calls {name} {more}.{expected}")
        raise ReplayDiverged(
            f"The code calls {name} differently from the record (step {near.id[:8]}).\n"
            + (yield from call_diff(call, near))
        )

    def _unused(self) -> Iterable[StepState]:
        return (
            step
            for step in self._record.state.steps.values()
            if step.id not in self._used
            and has_outcome(step)
            and step.proposed.kind != BUILTIN
            and step.name not in self._live
            and not self._record.is_stale(step)
        )

    def _judge(self, ending: Ending) -> Run[Any]:
        state = self._record.state
        workflow = self.execution.workflow
        assert state.ended is not None
        if ending.stop != Stop("end"):
            raise ReplayDiverged(f"The run would now pause: {ending.stop.detail}")
        failure = state.ended if state.status == "failed" else None
        unused = next(iter(self._unused()), None)
        # A failure cuts concurrent branches short, at a point that depends on timing.
        cut_short = failure and self.execution.latch.concurrent
        if unused and not cut_short and not (ending.error and not failure):
            raise ReplayDiverged(
                f"The code no longer calls {unused.name}, which the record has "
                f"(step {unused.id[:8]})."
            )
        self._compare(workflow.name, state.ended.result, failure, ending.result, ending.error)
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
        elif failure is not None:
            raise ReplayDiverged(
                f"{name} now succeeds. In the record it failed with {failure.error_type}."
            )
        elif recorded != (result.pointer if result else None):
            now = values.decode(result.data, result.pointer.encoding) if result else None
            change = value_diff(load(self._content, recorded), now)
            raise ReplayDiverged(f"{name} returns another result than in the record.\n{change}")
