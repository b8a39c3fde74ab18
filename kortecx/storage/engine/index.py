"""How facts change the run index and the pending index.

These are the only rules of their kind: appends on every database follow them, and verifying
follows them again to check what is stored.
"""

from collections.abc import Sequence

import msgspec
from msgspec.structs import astuple, replace

from kortecx import facts
from kortecx.errors import Conflict, InvalidInput
from kortecx.facts import Fact, derive_id
from kortecx.fold import READINESS_FACTS, Readiness, goes_on_at_ms, readiness_after
from kortecx.storage.engine.database import Changes, Transaction, escape, marks

_STATE_CHANGES = READINESS_FACTS | {
    facts.RunInterrupted,
    facts.EffectStaged,
    facts.ApprovalRequested,
    facts.QuotesErased,
    facts.Skipped,
    facts.Abandoned,
}


class State(Readiness):
    """The columns of `runs` that later facts change.

    Each must follow from the run's own facts alone. A writer that finds the run's chain as it
    left it takes these to be unchanged too, and does not read them again.
    """

    queued: int = 0
    erased: int = 0
    ended_seq: int | None = None
    ended_ms: int | None = None
    staged_effects: int = 0

    def row(self) -> tuple[object, ...]:
        """The values of `STATE_COLUMNS`, and then of `claimable` and `wake_ms`.

        Each of those two has an index of its own, so runs that sleep cost a worker nothing.
        """
        from_ms = goes_on_at_ms(self)
        return (*astuple(self), int(from_ms == 0), from_ms or None)


STATE_COLUMNS = State.__struct_fields__
_CHANGING = (*STATE_COLUMNS, "claimable", "wake_ms")
_FIXED = (
    *("run", "run_id", "name", "mode", "registered_ms"),
    *("family", "source_run", "parent_run", "session", "tags"),
)
_UPDATE = f"UPDATE runs SET ({', '.join(_CHANGING)}) = ({marks(_CHANGING)}) WHERE run = ?"
_INSERT = f"""INSERT INTO runs ({", ".join(_FIXED + _CHANGING)})
    VALUES ({marks(_FIXED + _CHANGING)})"""


def key_id(name: str, key: str) -> str:
    """What `run_keys` holds for a workflow's key."""
    return derive_id("key", name, key)


def is_plain(batch: Sequence[Fact]) -> bool:
    """Whether these facts leave the indexes alone, in a run that has staged no effect."""
    return _STATE_CHANGES.isdisjoint(map(type, batch))


def resolved_step(fact: Fact) -> str | None:
    """The step whose outcome this plain fact puts beyond doubt."""
    if isinstance(fact, facts.Committed | facts.Reused):
        return fact.step
    return fact.step if isinstance(fact, facts.Failed) and not fact.in_doubt else None


def register(tx: Changes, run: int, run_id: str, fact: facts.RunRegistered) -> State:
    """Apply a run's first fact. Raises `Conflict` if its key is taken."""
    if fact.key is not None:
        key = key_id(fact.name, fact.key)
        if tx.query("SELECT 1 FROM run_keys WHERE key_id = ?", (key,)):
            raise Conflict(f"Workflow {fact.name!r} already has a run with the key {fact.key!r}.")
        args_ref = fact.args and fact.args.ref
        tx.execute("INSERT INTO run_keys VALUES (?, ?, ?)", (key, run_id, args_ref))
    state = readiness_after(State(queued=int(fact.queued)), fact)
    links = (fact.family or run_id, fact.source_run, fact.parent_run, fact.session)
    tx.execute(
        _INSERT,
        (
            *(run, run_id, escape(fact.name), fact.mode, fact.at_ms),
            *(link and escape(link) for link in links),
            msgspec.json.encode(fact.tags).decode(),
            *state.row(),
        ),
    )
    if fact.tags:
        tx.many("INSERT INTO run_tags VALUES (?, ?)", [(escape(t), run) for t in set(fact.tags)])
    return state


def apply(
    tx: Changes, run: int, before: State, seqs: Sequence[int], batch: Sequence[Fact]
) -> State:
    """Apply facts that come after the run's first, and return the state that they lead to."""
    state = before
    for seq, fact in zip(seqs, batch, strict=True):
        if type(fact) in _STATE_CHANGES:
            state = _state_after(state, seq, fact)
            _change_pending(tx, run, seq, fact, state)
        elif state.staged_effects:
            _close_effect(tx, run, fact)
    if state != before:
        tx.execute(_UPDATE, (*state.row(), run))
    return state


def update(
    tx: Transaction, run: int, seqs: Sequence[int], batch: Sequence[Fact], has_effects: bool
) -> None:
    """Like `apply`, for a caller that knows of the run's state only whether it `has_effects`."""
    if has_effects or not is_plain(batch):
        [row] = tx.query(f"SELECT {', '.join(STATE_COLUMNS)} FROM runs WHERE run = ?", (run,))
        apply(tx, run, State(*row), seqs, batch)


def _state_after(before: State, seq: int, fact: Fact) -> State:
    state = readiness_after(before, fact)
    match fact:
        case facts.RunRegistered():
            raise InvalidInput("A run is registered once, by the batch that creates it.")
        case facts.RunResumed():
            return replace(state, queued=0, ended_seq=None, ended_ms=None)
        case facts.RunRetried():
            return replace(state, queued=1, ended_seq=None, ended_ms=None)
        case facts.RunEnded():
            return replace(state, queued=0, ended_seq=seq, ended_ms=fact.at_ms)
        case facts.Erased():
            return replace(state, erased=1)
        case facts.EffectStaged():
            return replace(state, staged_effects=1)
    return state


def _change_pending(tx: Changes, run: int, seq: int, fact: Fact, state: State) -> None:
    close_approvals = "UPDATE pending SET waiting = 0 WHERE run = ? AND approval_id IS NOT NULL"
    match fact:
        case facts.EffectStaged():
            _drop_effect(tx, run, fact.step)
            tx.execute(
                "INSERT INTO pending VALUES (?, ?, 'effect', ?, NULL, 1)",
                (seq, run, escape(fact.step)),
            )
        case facts.EffectSettled():
            _drop_effect(tx, run, fact.step)
        case facts.ApprovalRequested():
            step, approval_id = escape(fact.step), escape(fact.approval_id)
            tx.execute(
                "DELETE FROM pending WHERE run = ? AND step = ? AND approval_id = ?",
                (run, step, approval_id),
            )
            tx.execute(f"{close_approvals} AND step = ?", (run, step))
            tx.execute(
                "INSERT INTO pending VALUES (?, ?, 'approval', ?, ?, ?)",
                (seq, run, step, approval_id, int(state.ended_seq is None)),
            )
        case facts.ApprovalDecided() | facts.Skipped(withdraws=True) | facts.Abandoned():
            tx.execute(f"{close_approvals} AND step = ?", (run, escape(fact.step)))
        case facts.RunEnded():
            tx.execute(close_approvals, (run,))
        case facts.Erased() | facts.QuotesErased():
            tx.execute("DELETE FROM streams WHERE run = ?", (run,))


def _close_effect(tx: Changes, run: int, fact: Fact) -> None:
    if step := resolved_step(fact):
        _drop_effect(tx, run, step)


def _drop_effect(tx: Changes, run: int, step: str) -> None:
    tx.execute(
        "DELETE FROM pending WHERE run = ? AND step = ? AND approval_id IS NULL",
        (run, escape(step)),
    )
