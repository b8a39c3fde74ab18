"""What the `kx_replay` fixture gives a test."""

import os
from collections.abc import Coroutine, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar, overload

from kortecx import values
from kortecx.errors import InvalidInput, KortecxError, NotFound, ReplayDiverged
from kortecx.fold import RunState
from kortecx.runtime import Run, Workflow
from kortecx.runtime.extending import Script, adrive, drive, executable, value_diff
from kortecx.store import Store, open
from kortecx.testing import _recording
from kortecx.testing._driving import Approve, call, decide
from kortecx.testing._waiting import Messages, Surroundings

R = TypeVar("R")
Args = Mapping[str, Any] | None


class Replayer:
    """Replays workflows from files beside one test, recording those that are not there yet."""

    def __init__(self, folder: Path, stem: Path, *, rerecord: bool, in_ci: bool) -> None:
        self._folder, self._stem, self._rerecord, self._in_ci = folder, stem, rerecord, in_ci
        self._calls = 0
        self._unsaved: dict[Path, bytes] = {}
        self.recorded: list[Path] = []
        """The files that this test has written."""

    @overload
    def run(
        self,
        workflow: Workflow[..., Coroutine[Any, Any, R]],
        args: Args = None,
        *,
        file: str | os.PathLike[str] | None = None,
        deps: Any = None,
        live: Iterable[str] = (),
        approve: Approve | None = None,
        answers: Mapping[str, Any] | None = None,
        messages: Messages = (),
        app: Any = None,
        prices: Any = None,
    ) -> Run[R]: ...
    @overload
    def run(
        self,
        workflow: Workflow[..., R],
        args: Args = None,
        *,
        file: str | os.PathLike[str] | None = None,
        deps: Any = None,
        live: Iterable[str] = (),
        approve: Approve | None = None,
        answers: Mapping[str, Any] | None = None,
        messages: Messages = (),
        app: Any = None,
        prices: Any = None,
    ) -> Run[R]: ...
    def run(
        self,
        workflow: Any,
        args: Args = None,
        *,
        file: str | os.PathLike[str] | None = None,
        deps: Any = None,
        live: Iterable[str] = (),
        approve: Approve | None = None,
        answers: Mapping[str, Any] | None = None,
        messages: Messages = (),
        app: Any = None,
        prices: Any = None,
    ) -> Run[Any]:
        """Replay the test's recording of a workflow. Raises `ReplayDiverged`.

        file: a recording or `kx export` file, relative to the test, which is never written.
        deps, app, prices: as for `kortecx.open`.
        live: names of steps that execute even in a replay.
        approve: while recording, True, False, or a function of a step's name and arguments.
        answers: while recording, to `kortecx.ask`, by question.
        messages: while recording, pairs of a topic and a body for `kortecx.receive`.
        """
        __tracebackhide__ = True
        script = self._script(
            workflow,
            args,
            file=file,
            deps=deps,
            live=live,
            approve=approve,
            answers=answers,
            messages=messages,
            app=app,
            prices=prices,
        )
        try:
            return drive(script)
        except KortecxError as error:
            raise error.with_traceback(None) from error.__cause__

    async def arun(
        self,
        workflow: Workflow[..., Any],
        args: Args = None,
        *,
        file: str | os.PathLike[str] | None = None,
        deps: Any = None,
        live: Iterable[str] = (),
        approve: Approve | None = None,
        answers: Mapping[str, Any] | None = None,
        messages: Messages = (),
        app: Any = None,
        prices: Any = None,
    ) -> Run[Any]:
        """`run`, on the caller's event loop."""
        __tracebackhide__ = True
        script = self._script(
            workflow,
            args,
            file=file,
            deps=deps,
            live=live,
            approve=approve,
            answers=answers,
            messages=messages,
            app=app,
            prices=prices,
        )
        try:
            return await adrive(script)
        except KortecxError as error:
            raise error.with_traceback(None) from error.__cause__

    def _script(
        self,
        workflow: Workflow[..., Any],
        args: Args,
        *,
        file: str | os.PathLike[str] | None = None,
        deps: Any = None,
        live: Iterable[str] = (),
        approve: Approve | None = None,
        answers: Mapping[str, Any] | None = None,
        messages: Messages = (),
        app: Any = None,
        prices: Any = None,
    ) -> Script[Run[Any]]:
        options = {"app": app, "deps": deps, "prices": prices}
        path = self._next_path() if file is None else self._folder / file
        records = file is None and (self._rerecord or not (path.exists() or self._in_ci))
        if records:
            surroundings = Surroundings(messages)
            with open(":memory:", clock=surroundings, hold_s=0, **options) as store:
                versions = yield from _record(store, workflow, args, approve, answers, surroundings)
        else:
            versions = [_read(path, named=file is not None)]
        # A new recording is replayed too, so the test sees what it will see from now on.
        for data in versions:
            with open(":memory:", **options) as store:
                workflow = store._services.app.use(workflow)
                run_id = _recording.load(store.backend, data, path)
                _require_replayable(store.state(run_id), path)
                try:
                    _require_same_call(store, run_id, workflow, args if file else args or {})
                    run = yield from call(store, "replay", run_id, live=() if records else live)
                    break
                except ReplayDiverged as error:
                    if data is versions[-1]:
                        remedy = _remedy(path, records=records, named=file is not None)
                        raise ReplayDiverged(f"{error}\n{remedy}") from error.__cause__
        if records and run.status == "finished":
            self._save(path, data)
        elif records:
            self._unsaved[path] = data
        return run

    def _next_path(self) -> Path:
        self._calls += 1
        number = f".{self._calls}" if self._calls > 1 else ""
        return self._stem.with_name(f"{self._stem.name}{number}.json")

    def _passed(self) -> None:
        """A run that failed is kept only now: it may have failed for want of an API key."""
        for path, data in self._unsaved.items():
            self._save(path, data)

    def _save(self, path: Path, data: bytes) -> None:
        draft = path.with_suffix(f".{os.getpid()}.tmp")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(data)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
        except OSError as error:
            raise InvalidInput(f"{path} cannot be written: {error.strerror}.") from None
        self.recorded.append(path)


def _record(
    store: Store,
    workflow: Workflow[..., Any],
    args: Args,
    approve: Approve | None,
    answers: Mapping[str, Any] | None,
    surroundings: Surroundings,
) -> Script[list[bytes]]:
    run = yield from call(store, "run", workflow, args)
    run = yield from surroundings.to_its_end(
        store, run, lambda it: decide(store, it, approve, answers)
    )
    if run.status not in ("finished", "failed"):
        run.result()  # which raises, and says what the run waits for
    return _recording.versions(store.backend, run.id)


def _read(path: Path, *, named: bool) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        remedy = (
            "file= is relative to the test's folder."
            if named
            else "CI records nothing: run this test on your own machine, and commit the file."
        )
        raise NotFound(f"There is no recording {path}. {remedy}") from None
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from None


def _require_replayable(state: RunState, path: Path) -> None:
    try:
        executable(state, "replayed")
    except KortecxError as error:
        raise InvalidInput(f"{path}: {error}") from None
    if state.status not in ("finished", "failed"):
        raise InvalidInput(
            f"The run in {path} is {state.status}. A replay needs one that finished or failed."
        )


def _require_same_call(store: Store, run_id: str, workflow: Workflow[..., Any], args: Args) -> None:
    registered = store.state(run_id).registered
    assert registered is not None
    if registered.name != workflow.name:
        raise ReplayDiverged(f"The recording is of {registered.name}, not {workflow.name}.")
    if args is not None and (given := workflow._stored(args)[0]).pointer != registered.args:
        now = values.decode(given.data, given.pointer.encoding)
        change = value_diff(store.load(registered.args), now)
        raise ReplayDiverged(f"{workflow.name} was recorded with other arguments.\n{change}")


def _remedy(path: Path, *, records: bool, named: bool) -> str:
    if records:
        return (
            "The run that was just made does not replay, so it was not saved. Between steps a "
            "workflow must be deterministic."
        )
    again = "" if named else " If the change is meant, record it again with --kx-record."
    return f"The recording is {path}.{again}"
