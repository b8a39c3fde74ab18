"""Pausing a run that has used up its tokens or its money."""

from functools import partial

from kortecx.runtime._drive.script import Blocking, Script
from kortecx.runtime._drive.stop import Unwind, pause
from kortecx.runtime._engine.budgets import Budget, limits_to_keep, used_by_relatives
from kortecx.runtime._engine.call import Call, Frame
from kortecx.runtime._engine.execution import Execution
from kortecx.runtime._recorded.call_key import BUILTIN, WORKFLOW_KINDS
from kortecx.runtime._recorded.spent import Spent


def admit(call: Call, frame: Frame) -> Script[None]:
    """Returns once the attempt may start. It must then be ended in the run's `spending`."""
    execution = call.execution
    spending = execution.spending
    name = call.step.name
    # A workflow spends nothing itself. A `def` step on the event loop cannot wait for tasks.
    cannot_wait = call.step.kind in WORKFLOW_KINDS or call.blocks_loop
    with spending.line.place() as place:
        while True:
            if cannot_wait or spending.line.may_try(place):
                of_relatives = yield from _of_relatives(execution)
                with spending.lock:
                    spending.learn(execution.log.added_since(spending.seq))
                    budgets = [each.plus(spending.tally.spent) for each in of_relatives]
                    if used_up := next(filter(Budget.objection, budgets), None):
                        break
                    if cannot_wait or spending.has_room(name, budgets):
                        spending.start(frame, name, lambda: frame.is_parent)
                        return
            if execution.latch.stop or call.frame.is_over:
                raise Unwind
            yield spending.line.rest(place)
    yield from call.wait(pause("limit", None, _advice(used_up, call)))


def wait_if_shared_limit_is_reached(call: Call) -> Script[None]:
    """Is passed before a step executes. The runs of an experiment have one limit between them."""
    execution = call.execution
    if execution.shared_limit is None or call.step.kind == BUILTIN:
        return
    if detail := execution.shared_limit(execution.run_id, execution.log.state().usage):
        yield from call.wait(pause("limit", None, detail))


def _of_relatives(execution: Execution) -> Script[list[Budget]]:
    """The budgets that the run has to keep, with what other runs have used of them."""
    spending = execution.spending
    with spending.lock:
        spending.learn(execution.log.added_since(spending.seq))
    if not (spending.has_children or execution.registered.parent_run):
        return [Budget(execution.run_id, execution.limits, Spent())]
    budgets: list[Budget] = yield Blocking(partial(_look_at_relatives, execution))
    return budgets


def _look_at_relatives(execution: Execution) -> list[Budget]:
    services = execution.services
    # Read for each step, because a limit above may be raised while this run executes.
    limits = limits_to_keep(services, execution.run_id, execution.registered, execution.limits)
    return used_by_relatives(services, execution.run_id, limits)


def _advice(budget: Budget, call: Call) -> str:
    execution = call.execution
    if budget.run_id != execution.run_id:
        who = f"Run {budget.run_id[:8]}, with this and the other runs below it,"
        which = "that run or this one"
    else:
        who = "The run, with the runs below it," if execution.spending.has_children else "The run"
        which = "it"
    remedy = f"Resume {which} with a higher limit"
    if budget.lacks_a_price:
        remedy = f"Open the store with prices= and resume, or resume {which} with a token limit,"
    return f"{who} has {budget.objection()}. {remedy} to go on to {call.step.name}."
