"""Finding a loop's committed turns after an edit of its instructions.

A turn's identity is its whole input, so a re-run or a replay sees any edit. Only a resume looks
further: a turn that is not in the record takes the identity of the recorded one that differs from
it in nothing but instructions. It notes that, so that a replay of the run can do the same.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from kortecx import facts, values
from kortecx.agents._messages import REFUSED, Message
from kortecx.errors import InvalidInput, WorkflowError
from kortecx.facts.notes import TURN_KEPT
from kortecx.fold import StepState
from kortecx.runtime import Step, current
from kortecx.runtime.extending import (
    ReplayFrame,
    RunRecord,
    Script,
    active_execution,
    has_outcome,
    place,
)

_INSTRUCTING = ("system", "developer")

IsRefusal: TypeAlias = Callable[[Message], bool]

_taken: WeakKeyDictionary[RunRecord, set[str | None]] = WeakKeyDictionary()
"""In each pass, the identities of the turns that were served for another input."""


def recorded_input(
    think: Step[Any, Any], messages: list[Message], is_refusal: IsRefusal
) -> Script[Any]:
    """The input under which this turn was recorded, if that is not its own. Otherwise None.

    is_refusal: whether the loop wrote a message itself. Such a one describes today's tools.
    """
    execution = active_execution()
    here = place.get()
    if execution is None or here is None or not execution.record.children:
        return None
    record = execution.record
    if not (any(_unasked_turns(think)) or record in _taken):
        return None
    try:
        own = values.encode({"messages": messages}, identity=True)
    except InvalidInput:
        return None  # The call says so, and names the argument.
    mark = values.encode(own.pointer.ref).pointer
    # Not in the probe before a re-run, which must find that such a turn is to execute.
    follows_notes = execution.resumed or isinstance(here.frame, ReplayFrame)
    for turn in _unasked_turns(think):
        if turn.proposed.input == own.pointer:
            return None
        if follows_notes and (turn.id, mark) in record.notes_of(TURN_KEPT):
            return (yield from record.load(turn.proposed.input))
    if not execution.resumed:
        return None
    if facts.call_id(think.name, own.pointer, here.scope) in _taken.get(record, ()):
        execution.latch.fail(
            WorkflowError(
                f"Two loops named {think.name} differ only in their instructions, and the first "
                "has been served the turns of the second. Give the new one a name= of its own."
            )
        )
    said = values.decode(own.data, own.pointer.encoding)["messages"]
    refusals = [is_refusal(message) for message in messages]
    for turn in filter(_stands, _unasked_turns(think)):
        recorded = yield from record.load(turn.proposed.input)
        is_plain = values.encode(recorded).pointer == turn.proposed.input
        if is_plain and _is_same_conversation(recorded, said, refusals):
            _taken.setdefault(record, set()).add(turn.proposed.call)
            current().note(TURN_KEPT, own.pointer.ref, step_id=turn.id)
            return recorded
    return None


def _unasked_turns(think: Step[Any, Any]) -> Iterator[StepState]:
    """Only those of this branch and scope: another loop may be on its way to its own."""
    here: Any = place.get()
    frame = here.frame
    execution = frame.execution
    path = frame.branches.current().path
    if path and execution.registered.rules < 2:
        return  # Release 0.1 did not record which branch made a call.
    yield from (
        step
        for step in execution.record.calls_of(frame.context.step_id)
        if step.id not in execution.cursor.asked
        and step.name == think.name
        and step.proposed.kind == "model"
        and execution.record.is_of_branch(step, path)
        and step.proposed.call == facts.call_id(step.name, step.proposed.input, here.scope)
    )


def _stands(turn: StepState) -> bool:
    """It will be served. One that executes must be recorded under the input that it is given."""
    here: Any = place.get()
    frame = here.frame
    if not has_outcome(turn) or frame.execution.record.is_stale(turn):
        return False
    return turn.state == "committed" or bool(frame.cursor.stands(turn, turn.failed_seq))


def _is_same_conversation(recorded: Any, said: list[Message], refusals: list[bool]) -> bool:
    was = recorded.get("messages") if isinstance(recorded, dict) else None
    if not isinstance(was, list) or not all(isinstance(message, dict) for message in was):
        return False
    theirs = [message for message in was if message.get("role") not in _INSTRUCTING]
    ours = [
        pair for pair in zip(said, refusals, strict=True) if pair[0].get("role") not in _INSTRUCTING
    ]
    # A prompt that has nothing but instructions has its task in them.
    if len(ours) != len(theirs) or not ours or ours[0][0].get("role") == "assistant":
        return False
    for (message, is_refusal), other in zip(ours, theirs, strict=True):
        if is_refusal and str(other.get("content")).startswith(REFUSED):
            message = message | {"content": other["content"]}
        if values.encode(message).pointer != values.encode(other).pointer:
            return False
    return True
