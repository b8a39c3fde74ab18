"""`kortecx.open`, and the store that it returns. Reading a store imports none of the runtime."""

from __future__ import annotations

import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Mapping
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from kortecx.errors import InvalidInput
from kortecx.facts import EffectsPolicy, Entry, Limits, ModelUsed, Pointer
from kortecx.fold import Projection, RunState, fold
from kortecx.storage import backend_of, named_in_app, open_backend
from kortecx.storage.engine import SqlBackend
from kortecx.storage.protocols import Backend, Durability, Log
from kortecx.storage.reading import load, read_run

if TYPE_CHECKING:
    from datetime import datetime, timedelta

    from kortecx.experiments import ExperimentProgress, ExperimentReport, Scorers, Sources
    from kortecx.runtime import Clock, Run, RunCheck, RunRecorder, Worker, Workflow
    from kortecx.runtime.runs import Code, Listener, Prices, StoreServices
    from kortecx.storage.following import Followed
    from kortecx.storage.subscriptions import Subscription

__all__ = ["Store", "open"]

R = TypeVar("R")
Args = Mapping[str, Any] | None
Connections = Mapping[str, Any] | None


def open(
    location: str | os.PathLike[str] | Log | Backend | None = None,
    *,
    app: Code | Iterable[Code] | None = None,
    deps: Any = None,
    create: bool = True,
    durability: Durability = "full",
    lease_s: float = 30,
    hold_s: float = 10,
    prices: Prices | None = None,
    trace_dir: str | os.PathLike[str] | None = None,
    trace_prefix: str = "",
    clock: Clock | None = None,
) -> Store:
    """Open a store.

    location: a folder, ":memory:", a postgresql:// URL, or a `Log` or `Backend` of your own. By
        default `$KX_STORE`, or else ./.kortecx. "FILE.py:NAME" and "python:MODULE:NAME" stand
        for a log or backend in that code, or for a function there that returns one.
    app: workflows and projections, or modules or files that hold them. This is how resumes,
        workers and `kx` find code.
    deps: a function that makes `current().deps` for each run.
    create: False refuses a store that does not exist yet.
    durability: "full" survives a power cut, and "process" only a crash.
    lease_s: how long a frozen process keeps its runs.
    hold_s: the longest wait that a run sits out in its process. For a longer one it pauses.
    prices: dollars per million tokens by model, or a function that prices one call.
    trace_dir, trace_prefix: write each run's trace to `trace_dir/<prefix-><run id>.jsonl`.
    clock: the time for runs, timers and leases, such as a `kortecx.testing.ManualClock`. By
        default deadlines and leases go by the database's clock.
    """
    if not lease_s > 0:
        raise InvalidInput(f"lease_s must be above 0, not {lease_s!r}.")
    if not isinstance(hold_s, int | float) or not hold_s >= 0:
        raise InvalidInput(f"hold_s is a number of seconds, 0 or more, not {hold_s!r:.40}.")
    if location is None:
        location = os.environ.get("KX_STORE") or ".kortecx"
    backend: Backend
    if in_app := named_in_app(location):
        from kortecx.runtime.in_app import store_in_app

        found = store_in_app(*in_app)
        backend = found.backend if isinstance(found, Store) else backend_of(found)
    elif isinstance(location, str | os.PathLike):
        backend = open_backend(location, create=create, durability=durability)
    else:
        backend = backend_of(location)
    if clock is not None and isinstance(backend, SqlBackend):
        backend.use_clock(clock.now_ms)
    settings = {
        "code": app,
        "deps": deps,
        "lease_s": lease_s,
        "hold_s": hold_s,
        "prices": prices,
        "trace_dir": trace_dir,
        "trace_prefix": trace_prefix,
        "clock": clock,
    }
    return Store(backend, settings)


class Store:
    """Runs, and everything that is done with them. Threads may share one."""

    def __init__(self, backend: Backend, settings: dict[str, Any]) -> None:
        self.backend = backend
        self.journal = backend.journal
        """The log of all runs' facts."""
        self.content = backend.content
        """The values that facts point to."""
        self.location = backend.location
        """Where the store is, with no password."""
        self._settings = settings
        self._made: StoreServices | None = None
        self._making = threading.Lock()
        self._workers: list[Worker] = []

    @property
    def _services(self) -> StoreServices:
        from kortecx.runtime.runs import StoreServices

        with self._making:
            self._made = self._made or StoreServices(self.backend, **self._settings)
        return self._made

    def close(self) -> None:
        """Stop its workers, interrupt its runs, then let go of its files or connections."""
        while self._workers:
            self._workers.pop().stop()
        if self._made:
            self._made.wind_down()
        self.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Store {self.location}>"

    def load(self, pointer: Pointer | None, as_type: Any = Any) -> Any:
        """The value that a fact points to. Raises `Gone` once it has been erased."""
        return load(self.content, pointer, as_type)

    def state(self, run_id: str, at_seq: int | None = None) -> RunState:
        """The fold of a run, now or as it stood at `at_seq`."""
        return fold(read_run(self.backend, run_id), at_seq=at_seq)

    def entries(self, run_id: str) -> list[Entry]:
        """A run's entries, oldest first. Facts of your own arrive as instances of their classes."""
        from kortecx.storage.own import OwnReader

        self._declare_facts()
        return list(OwnReader(self.backend).read(read_run(self.backend, run_id)))

    def append(self, run_id: str, fact: object, *more: object, after_seq: int | None = None) -> int:
        """Add facts of your own to any run, all or none. Returns the `seq` of the last.

        after_seq: raise `Conflict`, and add nothing, if the run has a fact after this one.
        """
        from kortecx.storage.own import append_own

        return append_own(self.backend, run_id, (fact, *more), after_seq)

    def project(
        self, projection: Projection[R], run_id: str | None = None, at_seq: int | None = None
    ) -> R:
        """A projection's state over one run, or with none the whole store, now or at `at_seq`.

        It goes on from a stored checkpoint, so it costs what has been added since the last call.
        Raises `ProjectionFailed` if the reducer raises, and then stores nothing.
        """
        from kortecx.runtime.extending import Watch, code_parts
        from kortecx.storage.projecting import project

        self._declare_facts()
        return project(
            self.backend,
            projection,
            run_id=run_id,
            at_seq=at_seq,
            code_parts=partial(code_parts, with_library_state=True),
            new_watch=Watch,
        )

    @property
    def projections(self) -> Mapping[str, Projection[Any]]:
        """The app's projections and the built-in ones, by name."""
        from kortecx.fold.built_in import BUILT_IN

        return MappingProxyType(BUILT_IN | self._services.app.projections)

    def subscribe(
        self, name: str, *, kinds: Iterable[type | str] | None = None, since: int = 0
    ) -> Subscription:
        """Read the whole journal from where this name left off. Each entry comes at least once.

        kinds: the fact classes or kinds to read. By default, every entry.
        since: where a new subscription starts. `store.journal.head()` leaves out the past.
        """
        from kortecx.storage.subscriptions import Subscription

        self._declare_facts()
        return Subscription(self.backend, name, kinds, since)

    def unsubscribe(self, name: str) -> None:
        """Forget a subscription's place, so that it no longer keeps runs from being pruned."""
        from kortecx.storage.subscriptions import unsubscribe

        unsubscribe(self.backend, name)

    def _declare_facts(self) -> None:
        """An app that was given as a file or a module's name may not have been imported yet."""
        if self._settings["code"] is not None:
            self._services.app.load()

    def get(self, run_id: str) -> Run[Any]:
        """A run as it stands. Nothing executes."""
        from kortecx.runtime import runs

        return runs.as_it_stands(self._services, self.state(run_id))

    @property
    def pricer(self) -> Callable[[ModelUsed], float | None] | None:
        """What gives a model call its cost, if the store was opened with `prices`."""
        return self._services.pricer

    @property
    def workflows(self) -> Mapping[str, Workflow[..., Any]]:
        """The code that this store knows, by name."""
        return MappingProxyType(self._services.app.workflows)

    def record(
        self,
        name: str,
        *,
        args: object = None,
        key: str | None = None,
        session: str | None = None,
        tags: Iterable[str] = (),
        origin: str | None = None,
        best_effort: bool = False,
    ) -> RunRecorder:
        """Record a run from your own loop, in a `with` or `async with` block.

        With `best_effort`, no fault in storing reaches your code: it leaves a gap in the record.
        """
        from kortecx.runtime import RunRecorder, runs

        register = runs.loose_registration if best_effort else runs.registration
        labels = runs.Labels(key=key, session=session, tags=tags, origin=origin)
        registered = register(name, labels, self._services.clock.now_ms())
        return RunRecorder(self._services, registered, args, best_effort)

    @overload
    def run(
        self,
        workflow: Workflow[..., Coroutine[Any, Any, R]],
        args: Args = None,
        *,
        key: str | None = None,
        session: str | None = None,
        tags: Iterable[str] = (),
        limits: Limits | None = None,
        deps: Any = None,
        connections: Connections = None,
        listener: Listener | None = None,
    ) -> Run[R]: ...
    @overload
    def run(
        self,
        workflow: Workflow[..., R],
        args: Args = None,
        *,
        key: str | None = None,
        session: str | None = None,
        tags: Iterable[str] = (),
        limits: Limits | None = None,
        deps: Any = None,
        connections: Connections = None,
        listener: Listener | None = None,
    ) -> Run[R]: ...
    @overload
    def run(
        self,
        workflow: str,
        args: Args = None,
        *,
        key: str | None = None,
        session: str | None = None,
        tags: Iterable[str] = (),
        limits: Limits | None = None,
        deps: Any = None,
        connections: Connections = None,
        listener: Listener | None = None,
    ) -> Run[Any]: ...
    def run(
        self,
        workflow: Any,
        args: Args = None,
        *,
        key: str | None = None,
        session: str | None = None,
        tags: Iterable[str] = (),
        limits: Limits | None = None,
        deps: Any = None,
        connections: Connections = None,
        listener: Listener | None = None,
    ) -> Run[Any]:
        """Execute a workflow until it ends or pauses. A run that fails is returned, not raised.

        key: the same key resumes, waits for or returns the same run.
        session, tags: labels to find the run by.
        limits: the tokens, cost and kickbacks at which it pauses.
        deps, connections: reach the run's code through `current()`, and are never stored.
        listener: is called with the run's id and each fact or `Delta`.
        """
        from kortecx.runtime import runs

        labels = runs.Labels(key=key, session=session, tags=tags, limits=limits)
        supplies = runs.Supplies(deps=deps, connections=connections, listener=listener)
        return runs.drive(runs.run(self._services, workflow, args, labels, supplies))

    @overload
    async def arun(
        self,
        workflow: Workflow[..., Coroutine[Any, Any, R]],
        args: Args = None,
        *,
        key: str | None = None,
        session: str | None = None,
        tags: Iterable[str] = (),
        limits: Limits | None = None,
        deps: Any = None,
        connections: Connections = None,
        listener: Listener | None = None,
    ) -> Run[R]: ...
    @overload
    async def arun(
        self,
        workflow: Workflow[..., R],
        args: Args = None,
        *,
        key: str | None = None,
        session: str | None = None,
        tags: Iterable[str] = (),
        limits: Limits | None = None,
        deps: Any = None,
        connections: Connections = None,
        listener: Listener | None = None,
    ) -> Run[R]: ...
    @overload
    async def arun(
        self,
        workflow: str,
        args: Args = None,
        *,
        key: str | None = None,
        session: str | None = None,
        tags: Iterable[str] = (),
        limits: Limits | None = None,
        deps: Any = None,
        connections: Connections = None,
        listener: Listener | None = None,
    ) -> Run[Any]: ...
    async def arun(
        self,
        workflow: Any,
        args: Args = None,
        *,
        key: str | None = None,
        session: str | None = None,
        tags: Iterable[str] = (),
        limits: Limits | None = None,
        deps: Any = None,
        connections: Connections = None,
        listener: Listener | None = None,
    ) -> Run[Any]:
        """`run`, for async code. Cancelling it interrupts the run, which can be resumed."""
        from kortecx.runtime import runs

        labels = runs.Labels(key=key, session=session, tags=tags, limits=limits)
        supplies = runs.Supplies(deps=deps, connections=connections, listener=listener)
        return await runs.adrive(runs.run(self._services, workflow, args, labels, supplies))

    def start(
        self,
        workflow: Workflow[..., Any] | str,
        args: Args = None,
        *,
        key: str | None = None,
        session: str | None = None,
        tags: Iterable[str] = (),
        limits: Limits | None = None,
        at: datetime | timedelta | None = None,
    ) -> Run[Any]:
        """Queue a run for a worker, and return at once. The other options are those of `run`.

        at: it does not start before this aware datetime, or before this much time has passed.
        """
        from kortecx.runtime import runs

        labels = runs.Labels(key=key, session=session, tags=tags, limits=limits)
        return runs.drive(runs.start(self._services, workflow, args, labels, at))

    async def astart(
        self,
        workflow: Workflow[..., Any] | str,
        args: Args = None,
        *,
        key: str | None = None,
        session: str | None = None,
        tags: Iterable[str] = (),
        limits: Limits | None = None,
        at: datetime | timedelta | None = None,
    ) -> Run[Any]:
        """`start`, for async code."""
        from kortecx.runtime import runs

        labels = runs.Labels(key=key, session=session, tags=tags, limits=limits)
        return await runs.adrive(runs.start(self._services, workflow, args, labels, at))

    def resume(
        self,
        run_id: str,
        *,
        limits: Limits | None = None,
        deps: Any = None,
        connections: Connections = None,
        listener: Listener | None = None,
    ) -> Run[Any]:
        """Carry on with a run, serving what it committed. Each of `limits` replaces the run's own.

        Raises `RunHeld` while another process has it. A run that has ended comes back as it is.
        """
        from kortecx.runtime import runs

        supplies = runs.Supplies(deps=deps, connections=connections, listener=listener)
        return runs.drive(runs.resume(self._services, run_id, limits, supplies))

    async def aresume(
        self,
        run_id: str,
        *,
        limits: Limits | None = None,
        deps: Any = None,
        connections: Connections = None,
        listener: Listener | None = None,
    ) -> Run[Any]:
        """`resume`, for async code."""
        from kortecx.runtime import runs

        supplies = runs.Supplies(deps=deps, connections=connections, listener=listener)
        return await runs.adrive(runs.resume(self._services, run_id, limits, supplies))

    def retry(
        self,
        run_id: str,
        *,
        wait: bool = True,
        by: str | None = None,
        deps: Any = None,
        connections: Connections = None,
        listener: Listener | None = None,
    ) -> Run[Any]:
        """Let a failed run go on, under the same id, key and session.

        What it committed is served, and the steps whose failure ended it are tried again.
        wait: False queues it for a worker.
        """
        from kortecx.runtime import runs

        supplies = runs.Supplies(deps=deps, connections=connections, listener=listener)
        return runs.drive(runs.retry(self._services, run_id, supplies, wait=wait, by=by))

    async def aretry(
        self,
        run_id: str,
        *,
        wait: bool = True,
        by: str | None = None,
        deps: Any = None,
        connections: Connections = None,
        listener: Listener | None = None,
    ) -> Run[Any]:
        """`retry`, for async code."""
        from kortecx.runtime import runs

        supplies = runs.Supplies(deps=deps, connections=connections, listener=listener)
        return await runs.adrive(runs.retry(self._services, run_id, supplies, wait=wait, by=by))

    def rerun(
        self,
        run_id: str,
        changes: Args = None,
        *,
        results: Mapping[str, Any] | None = None,
        redo: Iterable[str] = (),
        effects: EffectsPolicy = "ask",
        key: str | None = None,
        tags: Iterable[str] = (),
        wait: bool = True,
        deps: Any = None,
        connections: Connections = None,
        listener: Listener | None = None,
    ) -> Run[Any]:
        """Run again with `changes` to the arguments, executing only the steps that differ.

        results: go on as if these steps had returned these values. A step is given by its name,
            as "lookup#2" for the second of that name, or by its id.
        redo: names of steps to execute even so.
        effects: an effect that the source did not commit will "ask" (the default), "propose" or
            "fire".
        key: the same key resumes or returns the same re-run, and starts no second one.
        tags: labels for the new run, besides those of its source.
        wait: False queues the new run for a worker.
        If nothing differs, the source run itself is returned.
        """
        from kortecx.runtime import runs

        supplies = runs.Supplies(deps=deps, connections=connections, listener=listener)
        return runs.drive(
            runs.rerun(
                self._services,
                run_id,
                changes,
                supplies,
                results=results,
                redo=redo,
                effects=effects,
                wait=wait,
                labels=runs.Labels(key=key, tags=tags),
            )
        )

    async def arerun(
        self,
        run_id: str,
        changes: Args = None,
        *,
        results: Mapping[str, Any] | None = None,
        redo: Iterable[str] = (),
        effects: EffectsPolicy = "ask",
        key: str | None = None,
        tags: Iterable[str] = (),
        wait: bool = True,
        deps: Any = None,
        connections: Connections = None,
        listener: Listener | None = None,
    ) -> Run[Any]:
        """`rerun`, for async code."""
        from kortecx.runtime import runs

        supplies = runs.Supplies(deps=deps, connections=connections, listener=listener)
        return await runs.adrive(
            runs.rerun(
                self._services,
                run_id,
                changes,
                supplies,
                results=results,
                redo=redo,
                effects=effects,
                wait=wait,
                labels=runs.Labels(key=key, tags=tags),
            )
        )

    def experiment(
        self,
        run_ids: Sources,
        changes: Args = None,
        *,
        scorers: Scorers | None = None,
        redo: Iterable[str] = (),
        name: str | None = None,
        key: str | None = None,
        concurrency: int = 4,
        max_cost_usd: float | None = None,
        progress: Callable[[ExperimentProgress], object] | bool = True,
        deps: Any = None,
        connections: Connections = None,
    ) -> ExperimentReport:
        """Re-run these runs with `changes` and today's code, firing no effect, and compare each.

        If it stops early, the same call carries on, and pays for no step twice.

        scorers: functions of a `Run` that give a number or a bool, by name. Higher is better.
        redo: names of steps to execute even if nothing about them changed.
        name: what lists call it. By default, the names of the changed arguments.
        key: the same key is the same experiment. Its finished rows stand even if the code changes.
        concurrency: how many runs execute at once.
        max_cost_usd: no further step starts once the experiment has spent this much in all.
        progress: a function to call after each row. True draws a bar in a terminal or notebook.
        deps, connections: as for `run`. All of its re-runs share them.
        """
        from kortecx.experiments.running import Experiment

        experiment = Experiment(
            self._services,
            run_ids,
            changes,
            scorers=scorers,
            redo=redo,
            name=name,
            key=key,
            concurrency=concurrency,
            max_cost_usd=max_cost_usd,
            progress=progress,
            deps=deps,
            connections=connections,
        )
        return experiment.carry_out()

    async def aexperiment(
        self,
        run_ids: Sources,
        changes: Args = None,
        *,
        scorers: Scorers | None = None,
        redo: Iterable[str] = (),
        name: str | None = None,
        key: str | None = None,
        concurrency: int = 4,
        max_cost_usd: float | None = None,
        progress: Callable[[ExperimentProgress], object] | bool = True,
        deps: Any = None,
        connections: Connections = None,
    ) -> ExperimentReport:
        """`experiment`, for async code. Cancelling it waits for the steps that are under way."""
        from kortecx.experiments.running import Experiment

        experiment = Experiment(
            self._services,
            run_ids,
            changes,
            scorers=scorers,
            redo=redo,
            name=name,
            key=key,
            concurrency=concurrency,
            max_cost_usd=max_cost_usd,
            progress=progress,
            deps=deps,
            connections=connections,
        )
        return await experiment.acarry_out()

    def replay(self, run_id: str, *, live: Iterable[str] = (), deps: Any = None) -> Run[Any]:
        """Run today's code against the record, writing nothing. Raises `ReplayDiverged`.

        The steps named in `live` really execute.
        """
        from kortecx.runtime import runs

        return runs.drive(runs.replay(self._services, run_id, live, deps))

    async def areplay(self, run_id: str, *, live: Iterable[str] = (), deps: Any = None) -> Run[Any]:
        """`replay`, for async code."""
        from kortecx.runtime import runs

        return await runs.adrive(runs.replay(self._services, run_id, live, deps))

    def check(self, run_id: str | None = None, *, deps: Any = None) -> list[RunCheck]:
        """Before a deploy: what each unended run, or this one, would do under today's code.

        No step executes and nothing is written.
        """
        from kortecx.runtime import runs

        return runs.drive(runs.check(self._services, run_id, deps))

    def worker(
        self, *, concurrency: int = 4, max_crashes: int = 5, listener: Listener | None = None
    ) -> Worker:
        """A worker for this store's workflows. It starts with `with`, or with `start()`.

        A run that loses its process `max_crashes` times in a row is failed, and so raises an alert.
        """
        from kortecx.runtime import Worker

        worker = Worker(self._services, concurrency, max_crashes, listener)
        self._workers.append(worker)
        return worker

    def send(
        self,
        run: str | tuple[Workflow[..., Any] | str, str],
        topic: str,
        body: object = None,
        *,
        key: str | None = None,
        by: str | None = None,
    ) -> bool:
        """Put a message in a run's mailbox, where it stays until `kortecx.receive(topic)` takes it.

        run: the run's id, or its workflow and key as a pair.
        key: messages with the same topic and key are delivered once. A repeat returns False.
        Raises `Conflict` if the run has ended, and `TooLarge` if 1,000 messages wait in it.
        """
        from kortecx.runtime import runs

        run_id = runs.run_with_its_key(self.backend, run) if isinstance(run, tuple) else run
        return runs.send(self._services, run_id, topic, body, key, by)

    async def asend(
        self,
        run: str | tuple[Workflow[..., Any] | str, str],
        topic: str,
        body: object = None,
        *,
        key: str | None = None,
        by: str | None = None,
    ) -> bool:
        """`send`, for async code."""
        return await _off_loop(lambda: self.send(run, topic, body, key=key, by=by))

    def follow(self, run_id: str, since: str | None = None) -> Iterator[Followed]:
        """A run's facts and streamed text so far, and then the rest as it comes, from any process.

        since: the `cursor` of the last item that was seen.
        It ends when the run does, or comes to wait for a person or for more than a minute.
        """
        from kortecx.storage.following import Follower

        return iter(Follower(self.backend, run_id, since))

    async def afollow(self, run_id: str, since: str | None = None) -> AsyncIterator[Followed]:
        """`follow`, for async code."""
        import anyio

        from kortecx.storage.following import POLL_S, Follower

        follower = await _off_loop(lambda: Follower(self.backend, run_id, since))
        while not follower.is_done:
            page = await _off_loop(follower.poll)
            for item in page:
                yield item
            if not page and not follower.is_done:
                await anyio.sleep(POLL_S)

    def approve(
        self,
        approval_id: str,
        *,
        by: str | None = None,
        comment: str = "",
        answer: object = None,
        arguments: Args = None,
    ) -> str:
        """Let a waiting step go ahead, or answer its question. Returns the id of its run.

        arguments: values, by name, that the step gets in place of those that it was called with.
        """
        from kortecx.runtime import runs

        return runs.decide_approval(
            self._services,
            approval_id,
            approved=True,
            by=by,
            comment=comment,
            answer=answer,
            arguments=arguments,
        )

    async def aapprove(
        self,
        approval_id: str,
        *,
        by: str | None = None,
        comment: str = "",
        answer: object = None,
        arguments: Args = None,
    ) -> str:
        """`approve`, for async code."""
        return await _off_loop(
            lambda: self.approve(
                approval_id, by=by, comment=comment, answer=answer, arguments=arguments
            )
        )

    def reject(self, approval_id: str, *, by: str | None = None, comment: str = "") -> str:
        """Refuse a waiting step, whose caller gets `Rejected`. Returns the id of its run."""
        from kortecx.runtime import runs

        return runs.decide_approval(
            self._services, approval_id, approved=False, by=by, comment=comment
        )

    def settle(
        self,
        run_id: str,
        step_id: str,
        *,
        happened: bool,
        result: object = None,
        by: str | None = None,
        staged_seq: int | None = None,
    ) -> None:
        """An effect in doubt happened, with this result; or it did not, and may fire again.

        staged_seq: the `seq` that the list of effects gave. If the effect has fired again since,
            that is another doubt, and this raises `Conflict`.
        """
        from kortecx.runtime import runs

        runs.settle(
            self._services,
            run_id,
            step_id,
            happened=happened,
            result=result,
            by=by,
            staged_seq=staged_seq,
        )

    def cancel(self, run_id: str, *, by: str | None = None) -> Run[Any]:
        """End a run. One that is executing stops at its next step or `await`."""
        from kortecx.runtime import runs

        return runs.cancel(self._services, run_id, by)


async def _off_loop(work: Callable[[], R]) -> R:
    from kortecx.runtime import runs

    result: R = await runs.Blocking(work).arun()
    return result
