"""An execution that writes nothing, and gets by without the run's deps where it can."""

from collections.abc import Mapping
from typing import Any, NoReturn

from kortecx.errors import WorkflowError
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._recorded.record import RunRecord
from kortecx.runtime._services import StoreServices
from kortecx.runtime._write.writer import Batch, RunWriter
from kortecx.runtime.runs._arguments import fitting


class _Unwritten(RunWriter):
    def add(self, batch: Batch, *, flush: bool = False) -> None:
        pass


class _NoDeps:
    """Stands in for deps that are not to be had: they can be handed on, but not used."""

    def __init__(self, why: str = "") -> None:
        self.__why = why

    def __getattr__(self, name: str) -> "_NoDeps":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __getitem__(self, key: object) -> "_NoDeps":
        return self

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise WorkflowError(f"This replay uses the run's deps, so pass deps=. {self.__why}".strip())

    __iter__ = __str__ = __call__


class OfflineExecution(Execution):
    """A pass whose facts are not stored."""

    is_replay = True
    """No step executes in it, so nothing at all may reach the outside world."""


def offline(
    services: StoreServices,
    record: RunRecord,
    args: Mapping[str, Any],
    deps: Any,
    *,
    name: str | None = None,
    connections: Mapping[str, Any] | None = None,
    is_replay: bool = True,
) -> Execution:
    """A pass over `record` with the app's workflow of that name, by default the recorded one."""
    registered = record.state.registered
    assert registered is not None
    workflow = services.app.find(name or registered.name, registered.app)
    try:
        deps = services.app.deps_for(workflow) if deps is None else deps
    except WorkflowError as error:
        deps = _NoDeps(str(error))
    execution = OfflineExecution(
        services,
        workflow,
        _Unwritten(services.backend, record.state.run_id or "", 0, services.clock),
        record,
        arguments=fitting(args, workflow._typed(args)),
        deps=_NoDeps() if deps is None and registered.had_deps else deps,
        connections=connections,
        is_live=False,
    )
    execution.is_replay = is_replay
    return execution
