"""When a run can go on. This is the only statement of that rule.

Whatever a run waits for, it ends its pass with one `RunPaused`, which says what would end any of
its waits: a time, a message on some topic, or the end of a child. A person's decision always
would. The index of every built-in store keeps a `Readiness` for each run, and workers claim by it.
"""

from collections.abc import Iterable
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from kortecx import facts
from kortecx.facts import Entry, Fact, derive_id

R = TypeVar("R", bound="Readiness")

ANY_ARRIVAL = "*"
"""Stands in `RunPaused.awaits` for more marks than one fact should hold."""
UNDER_WAY = ("child", "throttle")
"""The reasons for a pause in which the run's work goes on elsewhere, or is about to."""

READINESS_FACTS = frozenset(
    {
        facts.RunRegistered,
        facts.RunResumed,
        facts.RunRetried,
        facts.RunPaused,
        facts.RunEnded,
        facts.CancelRequested,
        facts.ApprovalDecided,
        facts.EffectSettled,
        facts.MessageSent,
        facts.ChildSpawned,
        facts.ChildEnded,
        facts.EndAnnounced,
        facts.Erased,
        facts.Unknown,
    }
)
"""No other fact changes a `Readiness`."""


class Readiness(Struct):
    """The little of a run's facts that decides when it can go on. Flags are 0 or 1, as in SQL."""

    status: str = "running"
    barred: int = 0
    """No worker may take it: it has no workflow, needs connections, or cannot be read whole."""
    answered: int = 0
    """Since it last started, something has happened that it may have been waiting for."""
    due_ms: int | None = None
    """When it is to start, or when the first of its waits runs out."""
    awaited: str = ""
    """The marks of the topics and children that it is paused for, with spaces between."""
    arrivals: int = 0
    """How many messages and ends of children it has been sent."""
    under_way: int = 0
    """It is paused for a reason in `UNDER_WAY`."""
    has_parent: int = 0
    has_children: int = 0
    unannounced: int = 0
    """It has ended, and its parent has yet to be told, or its children to be cancelled."""


def goes_on_at_ms(run: Readiness) -> int | None:
    """From when a worker may take the run: 0 for at once, None for not until it has a new fact."""
    if run.barred:
        return None
    if run.status not in ("running", "paused"):
        return 0 if run.unannounced else None
    if run.answered:
        return 0
    return run.due_ms if run.status == "paused" else run.due_ms or 0


def readiness(entries: Iterable[Entry]) -> Readiness:
    """The readiness of the run that has these entries."""
    run = Readiness()
    for entry in entries:
        if type(entry.fact) in READINESS_FACTS:
            run = readiness_after(run, entry.fact)
    return run


def arrival_mark(fact: facts.MessageSent | facts.ChildEnded) -> str:
    """What `RunPaused.awaits` has, if the run is waiting for this."""
    if isinstance(fact, facts.MessageSent):
        return wait_mark("message", fact.topic)
    return wait_mark("child", fact.child)


def wait_mark(kind: facts.WaitKind, subject: str) -> str:
    """Short for a topic or a child. If two share one, a run is only woken for nothing."""
    return derive_id(kind, subject)[:8]


def readiness_after(run: R, fact: Fact) -> R:
    """`run` with one more fact."""
    match fact:
        case facts.RunRegistered():
            return replace(
                run,
                barred=int(fact.mode != "durable" or fact.needs_connections),
                due_ms=fact.start_ms,
                has_parent=int(fact.mode == "durable" and fact.parent_run is not None),
            )
        case facts.RunResumed() | facts.RunRetried():
            return replace(_not_waiting(run), status="running", answered=0, unannounced=0)
        case facts.RunPaused():
            return _paused(run, fact)
        case facts.RunEnded():
            owes_news = run.has_parent or (run.has_children and fact.status == "cancelled")
            return replace(_not_waiting(run), status=fact.status, unannounced=int(owes_news))
        case facts.EndAnnounced():
            return replace(run, unannounced=0)
        case facts.CancelRequested() | facts.ApprovalDecided() | facts.EffectSettled():
            return replace(run, answered=1)
        case facts.MessageSent() | facts.ChildEnded():
            is_awaited = run.awaited == ANY_ARRIVAL or arrival_mark(fact) in run.awaited.split()
            return replace(run, arrivals=run.arrivals + 1, answered=run.answered or int(is_awaited))
        case facts.ChildSpawned():
            return replace(run, has_children=1)
        case facts.Erased() | facts.Unknown():
            return replace(run, barred=1)
    return run


def _paused(run: R, pause: facts.RunPaused) -> R:
    # What arrived between the owner's last look and its pause may be just what it waits for.
    missed_one = bool(pause.awaits) and run.arrivals > pause.arrivals_seen
    return replace(
        run,
        status="paused",
        answered=run.answered or int(missed_one),
        due_ms=pause.wake_ms,
        awaited=" ".join(pause.awaits),
        under_way=int(pause.reason in UNDER_WAY),
    )


def _not_waiting(run: R) -> R:
    return replace(run, due_ms=None, awaited="", under_way=0)
