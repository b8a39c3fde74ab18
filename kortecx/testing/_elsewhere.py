"""Replaying a run in other processes, each with another hash seed.

Python orders a set of strings anew in every process, so workflow code that loops over one goes
another way on a resume. No crash that is simulated in this process can show that.

The workflow is often defined inside a test, so it is sent by value, with cloudpickle. Those bytes
go straight to a child of this process, and are never stored.
"""

import contextlib
import copyreg
import io
import os
import pickle
import subprocess
import sys
from collections.abc import Collection, Iterator
from typing import Any

import cloudpickle

from kortecx.errors import ReplayDiverged
from kortecx.formats import export_run, import_runs
from kortecx.runtime import Run, Step, Workflow
from kortecx.runtime.extending import RunRecord
from kortecx.store import Store, open

_TIMEOUT_S = 300
_VERDICT = "\0verdict\0"
_OF_THE_FUNCTION = ("__wrapped__", "__globals__", "__code__", "__defaults__", "__kwdefaults__")


class NotPortable(Exception):
    """The workflow does not work in another process at all, so nothing can be learnt there."""


def divergence_elsewhere(
    store: Store, workflow: Workflow[..., Any], run: Run[Any], deps: Any, seeds: int
) -> str | None:
    """How the run goes another way under some hash seed, or None if it never does."""
    record = RunRecord(store.content, store.journal.read(run_id=run.id))
    parents = {step.name for step in record.state.steps.values() if not record.is_leaf(step)}
    export = b"".join(export_run(store.backend, run.id))
    job = pickle.dumps((_packed(workflow, deps, parents), export, run.id))
    verdicts = _verdicts(job, range(1, seeds + 1))
    if all(verdicts) and len(set(verdicts)) == 1:
        # Either each of those seeds gave the one other order, or no other process would do.
        verdicts += _verdicts(job, range(seeds + 1, seeds + 6))
        if len(set(verdicts)) == 1:
            raise NotPortable(verdicts[0])
    return next(filter(None, verdicts), None)


def _verdicts(job: bytes, seeds: range) -> list[str]:
    """For each seed, how the replay diverged, or nothing."""
    verdicts = []
    for seed in seeds:
        settings = {"PYTHONHASHSEED": str(seed), "PYTHONPATH": os.pathsep.join(sys.path)}
        done = subprocess.run(
            [sys.executable, "-m", __name__],
            input=job,
            env=os.environ | settings,
            capture_output=True,
            timeout=_TIMEOUT_S,
        )
        _, found, verdict = done.stdout.decode(errors="replace").rpartition(_VERDICT)
        if not found:
            raise NotPortable(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
        verdicts.append(verdict)
    return verdicts


def _packed(workflow: Workflow[..., Any], deps: Any, parents: Collection[str]) -> bytes:
    """As much as will go: deps are needed only by workflow code that uses them itself."""
    problem = None
    for its_deps in (deps, None):
        try:
            with _by_value(workflow.fn.__module__):
                _Pickler(buffer := io.BytesIO(), parents).dump((workflow, its_deps))
        except Exception as error:  # Any object at all can be in reach, and fail in any way.
            problem = error
        else:
            return buffer.getvalue()
    if workflow.__module__ != "__main__":  # A script would run again if it were imported.
        with contextlib.suppress(pickle.PicklingError, AttributeError):
            return pickle.dumps((workflow, None))
    raise NotPortable(str(problem))


@contextlib.contextmanager
def _by_value(name: str) -> Iterator[None]:
    """A test's module may have a name that no other process can import."""
    module = sys.modules[name]
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out the code of leaf steps, which a replay never runs and which holds the clients."""

    def __init__(self, file: io.BytesIO, parents: Collection[str]) -> None:
        super().__init__(file)
        self._parents = parents

    def reducer_override(self, thing: Any) -> Any:
        if not isinstance(thing, Step | Workflow) or thing.__module__.startswith("kortecx."):
            return super().reducer_override(thing)
        state = {name: value for name, value in vars(thing).items() if name not in _OF_THE_FUNCTION}
        state |= {"_returns": thing._returns, "_hints": thing._hints}
        if isinstance(thing, Step) and thing.name not in self._parents:
            state["fn"] = None
        return copyreg.__newobj__, (type(thing),), state  # type: ignore[attr-defined]


def _replay_here() -> str:
    packed, export, run_id = pickle.load(sys.stdin.buffer)
    workflow, deps = pickle.loads(packed)
    with open(":memory:", app=[workflow]) as store:
        import_runs(store.backend, io.BytesIO(export))
        try:
            store.replay(run_id, deps=deps)
        except ReplayDiverged as error:
            return str(error)
    return ""


if __name__ == "__main__":
    sys.stdout.buffer.write(f"{_VERDICT}{_replay_here()}".encode(errors="replace"))
