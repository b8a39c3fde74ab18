"""`spawn`: a run of its own.

Spawning is an idempotent effect, because the child may change the world. So a crash creates no
second child, and a re-run takes the source's child or asks a person before it creates another.
"""

from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import Any, Generic, TypeVar, overload

from msgspec.structs import replace

from kortecx import facts
from kortecx.errors import Conflict, KortecxError, WorkflowError
from kortecx.runtime._define.current import current
from kortecx.runtime._define.step import Step
from kortecx.runtime._define.workflow import Workflow
from kortecx.runtime._drive.script import Blocking
from kortecx.runtime._engine.call import active_execution
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._waiting.child_results import result_step
from kortecx.runtime._write.registration import Labels, registration
from kortecx.runtime._write.results import Proposal
from kortecx.runtime._write.writer import Batch

R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
Args = Mapping[str, Any] | None


class Child(Generic[R_co]):
    """A run that `kortecx.spawn` has started."""

    def __init__(self, spawned: str | Proposal, workflow: Workflow[Any, Any]) -> None:
        self._spawned = spawned
        self._workflow = workflow

    @property
    def id(self) -> str:
        """The run's id. It is empty in a re-run that only proposes its effects."""
        return "" if isinstance(self._spawned, Proposal) else self._spawned

    def result(self) -> R_co:
        """Wait for what its workflow returns. Raises `StepFailed` if it fails or is cancelled."""
        result: Any = self._spawned
        if self.id:
            result = result_step(self._workflow, is_async=False)(self.id)
        return result  # type: ignore[no-any-return]

    async def aresult(self) -> R_co:
        """`result`, for async code."""
        result: Any = self._spawned
        if self.id:
            result = await result_step(self._workflow, is_async=True)(self.id)
        return result  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"<Child {self.id[:8]} of {self._workflow.name}>"


@overload
def spawn(
    workflow: Workflow[..., Coroutine[Any, Any, R]],
    args: Args = None,
    *,
    tags: Iterable[str] = (),
    limits: facts.Limits | None = None,
) -> Child[R]: ...
@overload
def spawn(
    workflow: Workflow[..., R] | str,
    args: Args = None,
    *,
    tags: Iterable[str] = (),
    limits: facts.Limits | None = None,
) -> Child[R]: ...
def spawn(
    workflow: Any,
    args: Args = None,
    *,
    tags: Iterable[str] = (),
    limits: facts.Limits | None = None,
) -> Child[Any]:
    """Queue a run for any worker that has its code. Cancelling this run cancels that one too.

    tags: labels to find it by. It also has this run as its `parent_run`, and this run's session.
    limits: its own. What it spends also counts towards this run's.
    """
    code, given, labels = _checked(workflow, args, tags, limits)
    return Child(_SPAWN(code.name, given, labels), code)


@overload
async def aspawn(
    workflow: Workflow[..., Coroutine[Any, Any, R]],
    args: Args = None,
    *,
    tags: Iterable[str] = (),
    limits: facts.Limits | None = None,
) -> Child[R]: ...
@overload
async def aspawn(
    workflow: Workflow[..., R] | str,
    args: Args = None,
    *,
    tags: Iterable[str] = (),
    limits: facts.Limits | None = None,
) -> Child[R]: ...
async def aspawn(
    workflow: Any,
    args: Args = None,
    *,
    tags: Iterable[str] = (),
    limits: facts.Limits | None = None,
) -> Child[Any]:
    """`spawn`, for async code."""
    code, given, labels = _checked(workflow, args, tags, limits)
    return Child(await _ASPAWN(code.name, given, labels), code)


def _this_run() -> Execution:
    execution = active_execution()
    if execution is None:
        raise WorkflowError("spawn was called outside a run. There, use store.start.")
    return execution


def _checked(
    workflow: Workflow[..., Any] | str, args: Args, tags: Iterable[str], limits: facts.Limits | None
) -> tuple[Workflow[Any, Any], dict[str, Any], facts.RunRegistered]:
    """Mistakes are raised here, so that they are never taken for a failure of the effect."""
    execution = _this_run()
    code = execution.services.app.use(workflow)
    _, arguments = code._stored({} if args is None else args)
    if limits is None and execution.limits.kickbacks is not None:
        limits = facts.Limits(kickbacks=execution.limits.kickbacks)
    labels = Labels(session=execution.registered.session, tags=tags, limits=limits)
    return code, arguments, registration(code.name, labels, at_ms=0)


def _creation(name: str, args: dict[str, Any], labels: facts.RunRegistered) -> Callable[[], str]:
    """Is called in the step's own context. What it returns blocks, and may run in any thread."""
    execution = _this_run()
    services = execution.services
    context = current()
    child_id = facts.derive_id("child", context.idempotency_key)[:32]
    code = services.app.find(name)
    blob, arguments = code._stored(args)
    opening = Batch(blobs=[blob])
    defaults = opening.keep(code._defaults_for(arguments) or None, "defaults")
    at_ms = services.clock.now_ms()
    registered = replace(
        labels,
        args=blob.pointer,
        defaults=defaults,
        mode="durable",
        queued=True,
        parent_run=execution.run_id,
        rules=facts.RULES,
        on_trio=execution.registered.on_trio,
        app=services.app.home_of(code),
        at_ms=at_ms,
    )
    spawned = facts.ChildSpawned(step=context.step_id or "", child=child_id, at_ms=at_ms)

    def create() -> str:
        journal = services.backend.journal
        batch = services.register(opening, child_id, registered)
        try:
            execution.log.queue(Batch(spawned))
            execution.log.writer.drain()
            journal.create(child_id, batch.facts, blobs=batch.blobs)
        except KortecxError as error:
            was_created_before = isinstance(error, Conflict) and journal.run(child_id) is not None
            if not was_created_before:
                execution.latch.fail(error)
        return child_id

    return create


def _spawn(workflow: str, args: dict[str, Any], labels: facts.RunRegistered) -> str:
    return _creation(workflow, args, labels)()


async def _aspawn(workflow: str, args: dict[str, Any], labels: facts.RunRegistered) -> str:
    child_id: str = await Blocking(_creation(workflow, args, labels)).arun()
    return child_id


_SPAWN = Step(_spawn, name="spawn", effect=True, idempotent=True, ignore=("labels",), vouched=True)
_ASPAWN = Step(
    _aspawn, name="spawn", effect=True, idempotent=True, ignore=("labels",), vouched=True
)
