"""Running the workflow's own code, from the top to wherever it stops."""

from typing import Any, TypeVar

from attrs import define

from kortecx import facts
from kortecx.errors import InvalidInput
from kortecx.runtime._define.joining import watch_threads
from kortecx.runtime._drive.script import Play, Script
from kortecx.runtime._drive.stop import Stop, Unwind
from kortecx.runtime._engine import claims
from kortecx.runtime._engine.body import RootBody
from kortecx.runtime._engine.call import Frame, Performer
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._engine.turns import in_order
from kortecx.runtime._write import results

T = TypeVar("T")


@define
class Ending:
    """How a pass came to its end."""

    stop: Stop
    result: facts.Blob | None = None
    error: Exception | None = None
    """What the workflow raised."""
    reason_class: str | None = None
    had_branches: bool = False
    escaping: BaseException | None = None
    """Ctrl-C, an exit or the caller's cancellation: it is raised again once the run is let go."""


def on_its_driver(execution: Execution, script: Script[T]) -> Script[T]:
    """Play `script` on an event loop if the workflow is async, and otherwise in a thread."""
    try:
        result: T = yield Play(script, execution.workflow.is_async, execution.registered.on_trio)
    except BaseException:
        # The workflow may be in another thread, and no longer has anyone waiting for it.
        execution.latch.close(Stop("interrupt"))
        raise
    return result


def play(
    execution: Execution,
    performer: Performer,
    *,
    checks_claims: bool = False,
    frames: type[Frame] = Frame,
) -> Script[Ending]:
    """Run the workflow, with `performer` taking each of its step calls.

    A live run must claim its record before it ends. With `checks_claims`, so must this one.
    `frames` is the class of the workflow's frame and of all inside it.
    """
    workflow = execution.workflow
    latch = execution.latch
    # A retried run tries its failed steps again, just as a retried parent does.
    failed_seq = execution.record.state.failed_seq if execution.is_live else 0
    frame = frames(execution, in_order(performer), continuing=True, failed_seq=failed_seq)
    ending = Ending(Stop("end"))
    watch_threads()
    try:
        value = yield RootBody(frame, lambda: workflow.body(**execution.arguments))
    except Exception as error:
        ending.error = error
    except GeneratorExit:
        raise
    except BaseException as error:
        ending.stop = Stop("interrupt")
        ending.escaping = None if _is_unwinding(error) else error
    else:
        _keep_result(execution, ending, value)
    if not workflow.is_async:
        latch.leave_all_of_this_thread()
    if interruption := execution.stopping.interrupted_by:
        ending = Ending(Stop("interrupt"), escaping=ending.escaping or interruption)
    try:
        may_end = ending.stop.kind == "end" and not latch.will_stop
        if may_end and (execution.resumed or not execution.is_live):
            yield from claims.let_branches_catch_up(frame)
        may_end = may_end and not latch.will_stop
        must_claim = execution.is_live or checks_claims
        if may_end and must_claim and (diverged := (yield from claims.before_run_ends(frame))):
            latch.expect(diverged)
        yield from latch.end(ending.stop)
    except GeneratorExit:
        raise
    except BaseException as error:
        ending.escaping = error
    # An interruption that came too late to stop any step call has stopped nothing.
    if latch.stop and (latch.stop.kind != "interrupt" or frame.status.unwound):
        ending.stop = latch.stop
    ending.had_branches = frame.branches.has_forked
    return ending


def _is_unwinding(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(Unwind) is not None
    return isinstance(error, Unwind)


def _keep_result(execution: Execution, ending: Ending, value: Any) -> None:
    workflow = execution.workflow
    try:
        ending.result, _ = results.keep(
            value, workflow._returns, workflow.name, proposals=bool(execution.effects.proposed)
        )
    except InvalidInput as error:
        ending.error = error
        ending.reason_class = "unencodable"
