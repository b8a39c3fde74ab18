"""Crashing a workflow at every write, and judging what comes of it."""

import copy
import random
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any, get_args

from attrs import frozen

from kortecx.errors import InvalidInput, KortecxError, MissingExtra, ReplayDiverged, RunNotFinished
from kortecx.fold import StepState
from kortecx.runtime import Run, Workflow
from kortecx.runtime.extending import BUILTIN, RunRecord, Script, adrive, drive, value_diff
from kortecx.storage import open_backend
from kortecx.testing._driving import Approve, call
from kortecx.testing._process import When
from kortecx.testing._trial import Crash, Plan, Subject, Trial
from kortecx.testing._waiting import Messages

try:
    import time_machine

    from kortecx.testing._elsewhere import NotPortable, divergence_elsewhere
except ImportError as error:
    raise MissingExtra.named("testing", "check_crashes") from error

# Together these pass a year, and change the weekday, the hour and every smaller unit.
_CLOCK_SHIFTS = [timedelta(days=53, hours=3, minutes=37, seconds=11.3) * n for n in range(8)]
_USE_A_STEP = (
    "Between steps a workflow must be deterministic: use kortecx.now() and kortecx.uuid(), and "
    "move whatever else can change into a step."
)


class CrashCheckFailed(KortecxError, AssertionError):
    """`schedule` is the shortest series of crashes that shows the fault. It may be empty."""

    code = "crash_check_failed"

    def __init__(self, message: str, schedule: Iterable[Crash] = ()) -> None:
        super().__init__(message)
        self.schedule = tuple(schedule)


@frozen
class CrashReport:
    """A crash check that passed: the undisturbed run, and how much was tried."""

    run: Run[Any]
    """The run that had no crash."""
    schedules: int
    """How many others there were."""
    settled: int
    """How often a crash left an effect in doubt. In production each would wait for a person."""


def check_crashes(
    workflow: Workflow[..., Any],
    args: Mapping[str, Any] | None = None,
    *,
    deps: Any = None,
    observe: Callable[[Any], object] | None = None,
    varies: Iterable[str] = (),
    approve: Approve = True,
    answers: Mapping[str, Any] | None = None,
    messages: Messages = (),
    crashes: int = 1,
    hash_seeds: int = 3,
    app: Any = None,
    prices: Any = None,
) -> CrashReport:
    """Crash a workflow before and after each of its writes, resume it, and check how it ends.

    Steps really execute, many times over, so give them fakes. Raises `CrashCheckFailed`.

    deps: a function that makes the deps, anew for each schedule. They outlive its crashes.
    observe: a function of the deps, whose value no crash may change.
    varies: names of steps that may return something else each time.
    approve: True (the default), False, or a function of a step's name and arguments.
    answers: to `kortecx.ask`, by question.
    messages: pairs of a topic and a body, each sent once when `kortecx.receive` waits for it.
        Otherwise time is skipped to the next deadline. Child runs are executed, and crashed too.
    crashes: the most in one schedule; 1 by default.
    hash_seeds: in how many other processes, each ordering sets its own way, the run is replayed.
    app, prices: as for `kortecx.open`.
    """
    __tracebackhide__ = True
    check = _Check(
        workflow,
        args,
        deps=deps,
        observe=observe,
        varies=varies,
        approve=approve,
        answers=answers,
        messages=messages,
        crashes=crashes,
        hash_seeds=hash_seeds,
        app=app,
        prices=prices,
    )
    return _raising(drive(check.search()))


async def acheck_crashes(
    workflow: Workflow[..., Any],
    args: Mapping[str, Any] | None = None,
    *,
    deps: Any = None,
    observe: Callable[[Any], object] | None = None,
    varies: Iterable[str] = (),
    approve: Approve = True,
    answers: Mapping[str, Any] | None = None,
    messages: Messages = (),
    crashes: int = 1,
    hash_seeds: int = 3,
    app: Any = None,
    prices: Any = None,
) -> CrashReport:
    """`check_crashes`, on the caller's event loop."""
    __tracebackhide__ = True
    check = _Check(
        workflow,
        args,
        deps=deps,
        observe=observe,
        varies=varies,
        approve=approve,
        answers=answers,
        messages=messages,
        crashes=crashes,
        hash_seeds=hash_seeds,
        app=app,
        prices=prices,
    )
    return _raising(await adrive(check.search()))


def _raising(outcome: CrashReport | CrashCheckFailed) -> CrashReport:
    """Raised here, a failure has no frames of ours in its traceback."""
    __tracebackhide__ = True
    if isinstance(outcome, CrashCheckFailed):
        raise outcome
    return outcome


@frozen
class _Ending:
    run: Run[Any]
    result: Any
    observed: object
    leaves: dict[str, StepState]


class _Check:
    def __init__(
        self,
        workflow: Workflow[..., Any],
        args: Mapping[str, Any] | None,
        *,
        deps: Any = None,
        observe: Callable[[Any], object] | None = None,
        varies: Iterable[str] = (),
        approve: Approve = True,
        answers: Mapping[str, Any] | None = None,
        messages: Messages = (),
        crashes: int = 1,
        hash_seeds: int = 3,
        app: Any = None,
        prices: Any = None,
    ) -> None:
        if not isinstance(crashes, int) or crashes < 1:
            raise InvalidInput(f"crashes must be 1 or more, not {crashes!r:.40}.")
        if observe and not callable(deps):
            raise InvalidInput("observe needs fresh deps for each run. Pass a function as deps=.")
        options = {"app": app, "prices": prices}
        self._subject = Subject(workflow, args, deps, approve, answers, tuple(messages), options)
        self._observe = observe
        self._varies = varies
        self._crashes = crashes
        self._hash_seeds = hash_seeds

    def search(self) -> Script[CrashReport | CrashCheckFailed]:
        """Breadth first, so the first schedule to fail is a shortest one."""
        with open_backend(":memory:") as backend:
            trial = Trial(self._subject, (), backend)
            run = yield from trial.play()
            if unfinished := _unfinished(run):
                return CrashCheckFailed(f"The workflow must finish without a crash. {unfinished}")
            past = RunRecord(backend.content, backend.journal.read(run_id=run.id))
            self._varies, expected = past.named(self._varies, "varies"), self._ending(trial, run)
            if fault := (yield from self._unsteady(trial, run)):
                return _failure(run, trial, fault)
            if fault := self._other_process(trial, run):
                return _failure(run, trial, fault)
        plans, schedules, settled = deque(_longer((), trial.writes)), 0, 0
        while plans:
            plan = plans.popleft()
            with open_backend(":memory:") as backend:
                trial = Trial(self._subject, plan, backend)
                if fault := (yield from self._fault(trial, expected)):
                    return _failure(run, trial, fault)
            schedules, settled = schedules + 1, settled + trial.settled
            if len(trial.crashes) == len(plan) < self._crashes:
                plans += _longer(plan, trial.writes)
        return CrashReport(run, schedules, settled)

    def _ending(self, trial: Trial, run: Run[Any]) -> _Ending:
        assert run.state.ended is not None
        observed = copy.deepcopy(self._observe(trial.deps)) if self._observe else None
        steps = run.state.steps
        parents = {step.parent for step in steps.values() if step.proposed.kind != BUILTIN}
        leaves = {id: step for id, step in steps.items() if id not in parents}
        return _Ending(run, trial.store.load(run.state.ended.result), observed, leaves)

    def _replayed(self, trial: Trial, run: Run[Any], deps: Any) -> Script[str | None]:
        try:
            yield from call(trial.store, "replay", run.id, deps=deps)
        except ReplayDiverged as error:
            return f"Run again over its record, as in a resume, it went another way. {error}"
        return None

    def _unsteady(self, trial: Trial, run: Run[Any]) -> Script[str | None]:
        """Only workflow code runs in a replay, so the clock can be moved and the dice watched."""
        draws = set()
        for shift in _CLOCK_SHIFTS:
            deps, before = self._subject.new_deps(), random.getstate()
            with time_machine.travel(shift):
                fault = yield from self._replayed(trial, run, deps)
            if fault:
                later = f"\nThis was with the clock {shift.days} days on." if shift else ""
                return f"{fault}{later}\n{_USE_A_STEP}"
            if (after := random.getstate()) != before:
                draws.add(after)
        # Code that seeds the generator first leaves it in the same state every time.
        if len(draws) == len(_CLOCK_SHIFTS):
            return f"It draws from `random` outside any step.\n{_USE_A_STEP}"
        return None

    def _other_process(self, trial: Trial, run: Run[Any]) -> str | None:
        if not self._hash_seeds:
            return None
        workflow = self._subject.workflow
        try:
            fault = divergence_elsewhere(
                trial.store, workflow, run, self._subject.new_deps(), self._hash_seeds
            )
        except NotPortable as error:
            warnings.warn(
                f"{workflow.name} could not be replayed in another process, so a loop over a set "
                f"would go unnoticed ({error}). Pass hash_seeds=0 to do without.",
                stacklevel=1,
            )
            return None
        return fault and (
            f"Resumed in another process, it went another way. {fault}\n"
            "Each process orders a set of strings its own way, so sort one before you loop over it."
        )

    def _fault(self, trial: Trial, expected: _Ending) -> Script[str | None]:
        run = yield from trial.play()
        for (run_id, step_id), firings in trial.firings().items():
            keys = {staged.key if staged.idempotent else n for n, (staged, _) in enumerate(firings)}
            if len(keys) > 1:
                name = trial.store.state(run_id).steps[step_id].name
                return f"The effect {name} fired {len(firings)} times."
        if unfinished := _unfinished(run):
            return unfinished
        if fault := (yield from self._replayed(trial, run, self._subject.new_deps())):
            return f"{fault}\n{_USE_A_STEP}"
        ending = self._ending(trial, run)
        if ending.observed != expected.observed:
            return (
                f"observe gives {ending.observed!r:.1000}\nbut without a crash, "
                f"{expected.observed!r:.1000}\nA step that changes the world needs effect=True, "
                "and one that is idempotent must use current().idempotency_key."
            )
        return self._other_result(ending, expected)

    def _other_result(self, ending: _Ending, expected: _Ending) -> str | None:
        now, before = ending.run.state.ended, expected.run.state.ended
        if now and before and now.result == before.result:
            return None
        changed = [
            step
            for id, step in ending.leaves.items()
            if (twin := expected.leaves.get(id))
            and (step.state, step.result) != (twin.state, twin.result)
        ]
        # The replay has shown that the result follows from what these steps returned.
        if any(step.name in self._varies or step.proposed.kind == BUILTIN for step in changed):
            return None
        fault = f"Its result changed.\n{value_diff(expected.result, ending.result)}"
        if changed:
            name = changed[0].name
            fault += (
                f"\nThe step {name} had another outcome. If it changes the world, it needs "
                f"effect=True. If it is meant to vary, pass varies=[{name!r}]."
            )
        return fault


def _longer(plan: Plan, writes: int) -> list[Plan]:
    return [(*plan, (when, n)) for n in range(1, writes + 1) for when in get_args(When)]


def _unfinished(run: Run[Any]) -> str | None:
    try:
        run.result()
    except RunNotFinished as error:
        return str(error)
    return None


def _failure(run: Run[Any], trial: Trial, fault: str) -> CrashCheckFailed:
    schedule = "".join(f"\n  {crash}" for crash in trial.crashes) or " it takes no crash to show."
    return CrashCheckFailed(
        f"{run.state.name} is not safe to resume. The shortest schedule:{schedule}\n{fault}",
        trial.crashes,
    )
