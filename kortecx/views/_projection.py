"""The graph of one run, now or at an earlier moment."""

from collections.abc import Iterable
from itertools import islice
from typing import Literal

from msgspec import Struct

from kortecx.facts import Encoding, Entry, KickedBack, NdClass, Proposed, RunMode, RunPaused
from kortecx.fold import StepState, fold
from kortecx.views._history import History
from kortecx.views._rounds import Return, Rounds
from kortecx.views._status import DisplayState, DisplayStatus, run_status, step_state


class Edge(Struct, frozen=True, gc=False):
    """A link to a step that this one depends on, for its data or only for its order."""

    parent_id: str
    edge_kind: Literal["data", "control"]


class Mote(Struct, frozen=True):
    """A step."""

    mote_id: str
    name: str
    state: DisplayState
    nd_class: NdClass
    kind: str
    agent: str | None
    inside: str | None
    """The step that called this one."""
    parents: list[Edge]
    attempt: int
    input_ref: str | None
    result_ref: str | None
    result_encoding: Encoding | None
    proposed_seq: int
    committed_seq: int | None
    started_unix_ms: int | None
    ended_unix_ms: int | None
    reused_from: str | None
    why: str | None
    """In a re-run, why the step executed."""
    error_type: str | None
    edited: bool = False
    """It did not execute: a fork was given its result."""


class Projection(Struct, frozen=True):
    """A run's steps and the edges between them, as they stood at `current_seq`."""

    instance_id: str
    name: str
    status: DisplayStatus
    mode: RunMode | None
    current_seq: int
    digest: str
    result_ref: str | None
    pause_reason: str | None
    source_run: str | None
    started_unix_ms: int | None
    ended_unix_ms: int | None
    erased: bool
    unknown_kinds: list[str]
    mote_count: int
    """Every step at that moment, also those that `last` left out."""
    motes: list[Mote]
    """In the order they first started."""
    kickbacks: list[Return]
    """Those that join the steps in `motes`, oldest first."""


def projection(
    entries: Iterable[Entry],
    *,
    at_seq: int | None = None,
    live: bool | None = None,
    last: int | None = None,
) -> Projection:
    """The run's graph, folded up to and including `at_seq`. `last` keeps only the newest steps."""
    entries = list(entries)
    state = fold(entries, at_seq=at_seq)
    if entries and state.seq < entries[-1].seq:
        live = None  # whoever owns the run today says nothing about an earlier moment
    status, start, end = run_status(state, live), state.registered, state.ended
    left_out = 0 if last is None else max(len(state.steps) - last, 0)
    shown = list(islice(state.steps.values(), left_out, None))
    return Projection(
        instance_id=entries[0].run_id if entries else "",
        name=state.name,
        status=status,
        mode=start.mode if start else None,
        current_seq=state.seq,
        digest=state.digest,
        result_ref=end.result.ref if end and end.result else None,
        pause_reason=state.paused.reason if state.paused else None,
        source_run=start.source_run if start else None,
        started_unix_ms=(start.at_ms or None) if start else None,
        ended_unix_ms=(end.at_ms or None) if end else None,
        erased=state.erased,
        unknown_kinds=list(state.unknown_kinds),
        mote_count=len(state.steps),
        motes=[_mote(step, status, state.paused) for step in shown],
        kickbacks=_kickbacks(entries, state.seq, {step.id for step in shown}),
    )


def _kickbacks(entries: list[Entry], at_seq: int, shown: set[str]) -> list[Return]:
    if not any(isinstance(entry.fact, KickedBack) for entry in entries):
        return []  # Most runs have none, and are spared a second pass.
    history = History(entry for entry in entries if entry.seq <= at_seq)
    returns = Rounds(history.entries, history.attempts).returns
    return [each for each in returns if each.sender_id in shown or each.redone_id in shown]


def _mote(step: StepState, run: DisplayStatus, pause: RunPaused | None) -> Mote:
    start = step.proposed
    return Mote(
        mote_id=start.step,
        name=start.name,
        state=step_state(step, run, pause),
        nd_class=start.nd_class,
        kind=start.kind,
        agent=start.agent,
        inside=start.parent,
        parents=_edges(start),
        attempt=start.attempt,
        input_ref=start.input.ref if start.input else None,
        result_ref=step.result_ref,
        result_encoding=step.result.encoding if step.result else None,
        proposed_seq=step.proposed_seq,
        committed_seq=step.committed_seq,
        started_unix_ms=start.at_ms or None,
        ended_unix_ms=step.ended_ms or None,
        reused_from=step.reused_from,
        edited=step.edit is not None,
        why=start.why,
        error_type=step.failure.error_type if step.failure else None,
    )


def _edges(start: Proposed) -> list[Edge]:
    edges = [Edge(used, "data") for used in start.uses]
    if start.after and start.after not in start.uses:
        edges.append(Edge(start.after, "control"))
    return edges
