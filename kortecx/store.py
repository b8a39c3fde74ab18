"""`kortecx.open`, and the store that it returns. Reading a store imports none of the runtime."""

from __future__ import annotations

import os
import threading
from collections.abc import Coroutine, Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack, overload

from kortecx.errors import InvalidInput
from kortecx.facts import EffectsPolicy, Limits, Pointer
from kortecx.fold import RunState, fold
from kortecx.storage import open_backend
from kortecx.storage._reading import load, read_run
from kortecx.storage.protocols import Backend, Durability

if TYPE_CHECKING:
    from kortecx.runtime import Run, RunRecorder, Worker, Workflow
    from kortecx.runtime._define.app import Code
    from kortecx.runtime._services import StoreServices
    from kortecx.runtime._write.prices import Prices
    from kortecx.runtime._write.writer import Listener

__all__ = ["Store", "open"]

R = TypeVar("R")
Args = Mapping[str, Any] | None


class _Labels(TypedDict, total=False):
    key: str | None
    session: str | None
    tags: Iterable[str]
    limits: Limits | None


class _Given(TypedDict, total=False):
    deps: Any
    connections: Mapping[str, Any] | None
    listener: Listener | None


class _RunOptions(_Labels, _Given, total=False):
    pass


class _ResumeOptions(_Given, total=False):
    limits: Limits | None


class _RerunOptions(_Given, total=False):
    redo: Iterable[str]
    effects: EffectsPolicy
    wait: bool


def open(
    location: str | os.PathLike[str] | Backend | None = None,
    *,
    app: Code | Iterable[Code] | None = None,
    deps: Any = None,
    create: bool = True,
    durability: Durability = "full",
    lease_s: float = 30,
    prices: Prices | None = None,
    trace_dir: str | os.PathLike[str] | None = None,
    trace_prefix: str = "",
) -> Store:
    """Open a store.

    location: a folder, ":memory:", a postgresql:// URL or a backend. By default `$KX_STORE`, or
        else ./.kortecx.
    app: workflows, or modules or files that hold them. This is how resumes and workers find code.
    deps: a function that makes `current().deps` for each run.
    durability: "full" survives a power cut, and "process" only a crash.
    lease_s: how long a frozen process keeps its runs.
    prices: dollars per million tokens by model, or a function that prices one call.
    trace_dir, trace_prefix: write each run's trace to `trace_dir/<prefix-><run id>.jsonl`.
    """
    if not lease_s > 0:
        raise InvalidInput(f"lease_s must be above 0, not {lease_s!r}.")
    if location is None:
        location = os.environ.get("KX_STORE") or ".kortecx"
    backend: Backend
    if hasattr(location, "journal"):
        backend = location  # type: ignore[assignment]
    else:
        backend = open_backend(location, create=create, durability=durability)
    settings = {
        "code": app,
        "deps": deps,
        "lease_s": lease_s,
        "prices": prices,
        "trace_dir": trace_dir,
        "trace_prefix": trace_prefix,
    }
    return Store(backend, settings)


class Store:
    """Runs, and everything that is done with them. Threads may share one."""

    def __init__(self, backend: Backend, settings: dict[str, Any]) -> None:
        self.backend = backend
        self.journal = backend.journal
        self.content = backend.content
        self.location = backend.location
        self._settings = settings
        self._made: StoreServices | None = None
        self._making = threading.Lock()
        self._workers: list[Worker] = []

    @property
    def _services(self) -> StoreServices:
        from kortecx.runtime._services import StoreServices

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

    def get(self, run_id: str) -> Run[Any]:
        """A run as it stands. Nothing executes."""
        from kortecx.runtime.runs import _start as _runner

        return _runner.as_it_stands(self._services, self.state(run_id))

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
        from kortecx.runtime import RunRecorder
        from kortecx.runtime._services import loose_registration, registration

        label = loose_registration if best_effort else registration
        registered = label(name, key=key, session=session, tags=tags, origin=origin)
        return RunRecorder(self._services, registered, args, best_effort)

    @overload
    def run(
        self,
        workflow: Workflow[..., Coroutine[Any, Any, R]],
        args: Args = None,
        **options: Unpack[_RunOptions],
    ) -> Run[R]: ...
    @overload
    def run(
        self, workflow: Workflow[..., R], args: Args = None, **options: Unpack[_RunOptions]
    ) -> Run[R]: ...
    @overload
    def run(self, workflow: str, args: Args = None, **options: Unpack[_RunOptions]) -> Run[Any]: ...
    def run(self, workflow: Any, args: Args = None, **options: Unpack[_RunOptions]) -> Run[Any]:
        """Execute a workflow until it ends or pauses. A run that fails is returned, not raised.

        key: the same key resumes, waits for or returns the same run.
        session, tags: labels to find the run by.
        limits: the tokens, cost and kickbacks at which it pauses.
        deps, connections: reach the run's code through `current()`, and are never stored.
        listener: is called with the run's id and each fact or `Delta`.
        """
        from kortecx.runtime._drive import script as _script
        from kortecx.runtime.runs import _start as _runner

        return _script.drive(_runner.run(self._services, workflow, args, **options))

    @overload
    async def arun(
        self,
        workflow: Workflow[..., Coroutine[Any, Any, R]],
        args: Args = None,
        **options: Unpack[_RunOptions],
    ) -> Run[R]: ...
    @overload
    async def arun(
        self, workflow: Workflow[..., R], args: Args = None, **options: Unpack[_RunOptions]
    ) -> Run[R]: ...
    @overload
    async def arun(
        self, workflow: str, args: Args = None, **options: Unpack[_RunOptions]
    ) -> Run[Any]: ...
    async def arun(
        self, workflow: Any, args: Args = None, **options: Unpack[_RunOptions]
    ) -> Run[Any]:
        """`run`, for async code. Cancelling it interrupts the run, which can be resumed."""
        from kortecx.runtime._drive import script as _script
        from kortecx.runtime.runs import _start as _runner

        return await _script.adrive(_runner.run(self._services, workflow, args, **options))

    def start(
        self, workflow: Workflow[..., Any] | str, args: Args = None, **options: Unpack[_Labels]
    ) -> Run[Any]:
        """Queue a run for a worker, and return at once."""
        from kortecx.runtime._drive import script as _script
        from kortecx.runtime.runs import _start as _runner

        return _script.drive(_runner.start(self._services, workflow, args, **options))

    async def astart(
        self, workflow: Workflow[..., Any] | str, args: Args = None, **options: Unpack[_Labels]
    ) -> Run[Any]:
        from kortecx.runtime._drive import script as _script
        from kortecx.runtime.runs import _start as _runner

        return await _script.adrive(_runner.start(self._services, workflow, args, **options))

    def resume(self, run_id: str, **options: Unpack[_ResumeOptions]) -> Run[Any]:
        """Carry on with a run, serving what it committed. Each of `limits` replaces the run's own.

        Raises `RunHeld` while another process has it. A run that has ended comes back as it is.
        """
        from kortecx.runtime._drive import script as _script
        from kortecx.runtime.runs import _start as _runner

        return _script.drive(_runner.resume(self._services, run_id, **options))

    async def aresume(self, run_id: str, **options: Unpack[_ResumeOptions]) -> Run[Any]:
        from kortecx.runtime._drive import script as _script
        from kortecx.runtime.runs import _start as _runner

        return await _script.adrive(_runner.resume(self._services, run_id, **options))

    def rerun(
        self, run_id: str, changes: Args = None, **options: Unpack[_RerunOptions]
    ) -> Run[Any]:
        """Run again with `changes` to the arguments, executing only the steps that differ.

        redo: names of steps to execute even so.
        effects: an effect that the source did not commit will "ask" (the default), "propose" or
            "fire".
        wait: False queues the new run for a worker.
        If nothing differs, the source run itself is returned.
        """
        from kortecx.runtime._drive import script as _script
        from kortecx.runtime.runs import _start as _runner

        return _script.drive(_runner.rerun(self._services, run_id, changes, **options))

    async def arerun(
        self, run_id: str, changes: Args = None, **options: Unpack[_RerunOptions]
    ) -> Run[Any]:
        from kortecx.runtime._drive import script as _script
        from kortecx.runtime.runs import _start as _runner

        return await _script.adrive(_runner.rerun(self._services, run_id, changes, **options))

    def replay(self, run_id: str, *, live: Iterable[str] = (), deps: Any = None) -> Run[Any]:
        """Run today's code against the record, writing nothing. Raises `ReplayDiverged`.

        The steps named in `live` really execute.
        """
        from kortecx.runtime._drive import script as _script
        from kortecx.runtime.runs import _replay as _replay

        return _script.drive(_replay.replay(self._services, run_id, live, deps))

    async def areplay(self, run_id: str, *, live: Iterable[str] = (), deps: Any = None) -> Run[Any]:
        from kortecx.runtime._drive import script as _script
        from kortecx.runtime.runs import _replay as _replay

        return await _script.adrive(_replay.replay(self._services, run_id, live, deps))

    def worker(
        self, *, concurrency: int = 4, max_crashes: int = 5, listener: Listener | None = None
    ) -> Worker:
        """A worker for this store's workflows. It starts with `with`, or with `start()`.

        A run that loses its process `max_crashes` times in a row is failed, and so raises an alert.
        """
        from kortecx.runtime import Worker

        self._workers.append(worker := Worker(self._services, concurrency, max_crashes, listener))
        return worker

    def approve(
        self, approval_id: str, *, by: str | None = None, comment: str = "", answer: object = None
    ) -> str:
        """Let a waiting step go ahead, or answer its question. Returns the id of its run."""
        from kortecx.runtime.runs import _decisions as _decisions

        return _decisions.decide(self.backend, approval_id, True, by, comment, answer)

    def reject(self, approval_id: str, *, by: str | None = None, comment: str = "") -> str:
        """Refuse a waiting step, whose caller gets `Rejected`. Returns the id of its run."""
        from kortecx.runtime.runs import _decisions as _decisions

        return _decisions.decide(self.backend, approval_id, False, by, comment, None)

    def settle(
        self,
        run_id: str,
        step_id: str,
        *,
        happened: bool,
        result: object = None,
        by: str | None = None,
    ) -> None:
        """An effect in doubt happened, with this result; or it did not, and may fire again."""
        from kortecx.runtime.runs import _decisions as _decisions

        _decisions.settle(self.backend, run_id, step_id, happened, result, by)

    def cancel(self, run_id: str, *, by: str | None = None) -> Run[Any]:
        """End a run. One that is executing stops at its next step or `await`."""
        from kortecx.runtime.runs import _decisions as _decisions
        from kortecx.runtime.runs._run import run_of

        _decisions.cancel(self._services, run_id, by)
        return run_of(self.content, self.state(run_id))
