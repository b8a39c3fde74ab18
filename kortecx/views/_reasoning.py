"""The reasoning trail: think-act-observe turns, re-ranks, and a run's score."""

from collections.abc import Iterable

from msgspec import Struct

from kortecx.facts import (
    Branch,
    Entry,
    Erased,
    KickedBack,
    Reranked,
    RerankOutcome,
    ToolUsed,
    TurnTaken,
)
from kortecx.fold import fold
from kortecx.views._status import DisplayStatus, run_status
from kortecx.views.content import Content, Load


class ReactTurn(Struct, frozen=True):
    """Where one think-act-observe turn stands."""

    instance_id: str
    turn: int
    turn_mote_id: str
    chain: str
    branch: Branch
    tool_id: str | None
    """The first tool fired, on the tool branch."""
    tools: list[str]
    """Every call fired; on the rejected branch, those refused."""
    max_turns: int | None
    max_tool_calls: int | None
    seq: int


class RerankTurn(Struct, frozen=True):
    """Where one re-rank stands, with the order that it chose."""

    instance_id: str
    rerank_mote_id: str
    model_id: str | None
    outcome: RerankOutcome
    candidate_count: int
    permutation: list[int]
    seq: int


class Score(Struct, frozen=True):
    """A run's trajectory. Budgets are summed over its reasoning chains that have one."""

    instance_id: str
    status: DisplayStatus
    terminal: bool
    reached_answer: bool
    turns_used: int
    tool_calls_used: int
    rejections: int
    """Turns whose proposal was refused."""
    kickbacks: int
    max_turns: int | None
    max_tool_calls: int | None
    turn_budget_used_per_mille: int
    tool_budget_used_per_mille: int


def tools_of(turn: TurnTaken, content: Content) -> list[str]:
    """The calls of a turn, fired or not. Erasure takes the names of those that were not."""
    asked = content.value(turn.asked)
    return [*turn.tools, *map(str, asked if isinstance(asked, list) else [])]


def react_turns(
    entries: Iterable[Entry], load: Load | None = None, *, chain: str | None = None
) -> list[ReactTurn]:
    """Where each turn stands, newest first. Only `turn_taken` and `erased` entries are read.

    They may be of any runs. Without `load`, calls that were refused are left out.
    """
    entries = list(entries)
    erased = {entry.run_id for entry in entries if isinstance(entry.fact, Erased)}
    turns = {
        (entry.run_id, fact.chain, fact.turn): ReactTurn(
            instance_id=entry.run_id,
            turn=fact.turn,
            turn_mote_id=fact.step,
            chain=fact.chain,
            branch=fact.branch,
            tool_id=fact.tools[0] if fact.tools and fact.branch == "tool" else None,
            tools=tools_of(fact, Content(load, erased=entry.run_id in erased)),
            max_turns=fact.max_turns,
            max_tool_calls=fact.max_tool_calls,
            seq=entry.seq,
        )
        for entry in entries
        if isinstance(fact := entry.fact, TurnTaken) and fact.chain.startswith(chain or "")
    }
    return sorted(turns.values(), key=lambda turn: -turn.seq)


def rerank_turns(entries: Iterable[Entry]) -> list[RerankTurn]:
    """Where each re-rank stands, newest first. Only `reranked` entries are read, of any runs."""
    turns = {
        (entry.run_id, fact.step): RerankTurn(
            instance_id=entry.run_id,
            rerank_mote_id=fact.step,
            model_id=fact.model,
            outcome=fact.outcome,
            candidate_count=fact.candidate_count,
            permutation=list(fact.permutation) if fact.outcome == "reranked" else [],
            seq=entry.seq,
        )
        for entry in entries
        if isinstance(fact := entry.fact, Reranked)
    }
    return sorted(turns.values(), key=lambda turn: -turn.seq)


def score(entries: Iterable[Entry], *, live: bool | None = None) -> Score:
    """A run with no reasoning turns is scored by its ending and its tool calls."""
    entries = list(entries)
    state, turns = fold(entries), react_turns(entries)
    turn_caps = {t.chain: t.max_turns for t in reversed(turns) if t.max_turns is not None}
    tool_caps = {t.chain: t.max_tool_calls for t in reversed(turns) if t.max_tool_calls is not None}
    fired = [turn.chain for turn in turns if turn.branch == "tool" for _ in turn.tools]
    answered = state.status == "finished"
    if turns and state.status not in ("failed", "cancelled"):
        answered = any(turn.branch == "answer" for turn in turns)
    return Score(
        instance_id=state.run_id or "",
        status=run_status(state, live),
        terminal=state.ended is not None,
        reached_answer=answered,
        turns_used=len(turns),
        tool_calls_used=len(fired) if turns else sum(isinstance(e.fact, ToolUsed) for e in entries),
        rejections=sum(turn.branch == "rejected" for turn in turns),
        kickbacks=sum(isinstance(e.fact, KickedBack) and e.fact.accepted for e in entries),
        max_turns=sum(turn_caps.values()) if turn_caps else None,
        max_tool_calls=sum(tool_caps.values()) if tool_caps else None,
        turn_budget_used_per_mille=_per_mille([turn.chain for turn in turns], turn_caps),
        tool_budget_used_per_mille=_per_mille(fired, tool_caps),
    )


def _per_mille(spent_by: list[str], caps: dict[str, int]) -> int:
    spent = sum(chain in caps for chain in spent_by)
    return min(1000 * spent // max(sum(caps.values()), 1), 1000)
