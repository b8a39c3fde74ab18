"""What happens to a call. It is a pure function of the call and of what is recorded."""

from typing import TypeAlias

from msgspec import Struct

from kortecx.fold import StepState
from kortecx.runtime._recorded.call_key import CallKey
from kortecx.runtime._recorded.record import has_failed
from kortecx.runtime._recorded.source import Offer, SourceRun


class Serve(Struct, frozen=True):
    """Hand back the outcome that this run recorded."""

    step: StepState


class Reuse(Struct, frozen=True):
    """Take the result from the source run, and record that."""

    twin: StepState
    sibling: SourceRun | None = None
    """The run that has the twin, if that is not the source."""


class Propose(Struct, frozen=True):
    """Record the effect without firing it."""

    why: str | None = None


class Wait(Struct, frozen=True):
    """The effect may have fired. Only a person can say whether it did."""

    is_marked: bool
    """The record says so already. Otherwise the process died while the effect was firing."""


class Execute(Struct, frozen=True):
    """Run the step's code, once it has any permission that it needs."""

    why: str | None = None
    """In a re-run, why it is not reused."""
    staged_key: str | None = None
    """It is an idempotent effect that fires again, under this key."""
    stale: str | None = None
    """Why a person must be asked again."""


Decision: TypeAlias = Serve | Reuse | Propose | Wait | Execute


def decide(
    call: CallKey,
    recorded: StepState | None,
    source: Offer | None,
    *,
    failure_stands: bool = True,
    stale: str | None = None,
) -> Decision:
    """`recorded` is the call's step in this run, and `source` what a re-run's source has for it.

    A failure does not stand if a parent is being retried for it. `stale` says why the step's
    request to a person no longer covers it.
    """
    why = None
    if recorded is not None:
        if stale:
            return Execute(recorded.proposed.why, stale=stale)
        if recorded.state == "committed":
            return Serve(recorded)
        if has_failed(recorded) and failure_stands:
            return Serve(recorded)
        if recorded.state == "in_doubt":
            return Wait(is_marked=True)
        why = recorded.proposed.why
        if recorded.staged is not None:
            if recorded.staged.idempotent and call.idempotent:
                return Execute(why, staged_key=recorded.staged.key)
            return Wait(is_marked=False)
    elif source is not None:
        why = source.objection or _why_not_inherited(call, source.twin)
        if source.twin and why is None:
            return Reuse(source.twin, source.sibling)
    return Propose(why) if call.proposes else Execute(why)


def rests_on_an_answer(step: StepState) -> bool:
    """A person was asked about the step, and nothing but their word has come of it so far."""
    if step.request is None or step.staged is not None:
        return False
    was_rejected = step.decision is not None and not step.decision.approved
    return step.request.question or was_rejected or step.state == "waiting"


def _why_not_inherited(call: CallKey, twin: StepState | None) -> str | None:
    if twin is None or twin.state != "committed":
        return "it did not commit before"
    if twin.request and call.nd_class != "effect":
        return "a person's decision is never inherited"
    return None
