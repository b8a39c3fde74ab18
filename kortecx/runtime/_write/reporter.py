"""What can be said about a run or a step, the same from a host's loop and from a workflow."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal

from msgspec.structs import replace

from kortecx import facts
from kortecx.errors import InvalidInput
from kortecx.facts import clean_name, notes
from kortecx.runtime._drive.script import Blocking
from kortecx.runtime._write.prices import Pricer
from kortecx.runtime._write.writer import Batch, Delta, RunWriter, now_ms


def name_or_none(text: str | None) -> str | None:
    return None if text is None else clean_name(str(text))


def _given(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


class Reporter(ABC):
    """None of these methods blocks an event loop: there, the fact is queued and stored in order."""

    step_id: str | None
    """The step that is spoken of, or None for the run itself."""
    _writer: RunWriter
    _pricer: Pricer | None
    _clock: float

    @abstractmethod
    def _store(self, fact: facts.Remark, batch: Batch) -> None: ...

    def _say(self, make: Callable[[Batch], facts.Remark]) -> None:
        fact = replace(make(batch := Batch()), at_ms=now_ms())
        facts.encode(fact)  # refused here, the fault reaches the caller and not a shared append
        self._store(fact, batch)

    def _own_step(self, step_id: str | None, what: str) -> str:
        if (step_id := step_id or self.step_id) is None:
            raise InvalidInput(f"{what} belongs to a step. Record it inside one, or pass step_id.")
        return step_id

    async def flush(self) -> None:
        """In async code, wait until what was said so far would survive a crash."""
        await Blocking(self._writer.drain).arun()

    def usage(
        self,
        *,
        model: str | None = None,
        provider: str | None = None,
        role: str | None = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cached_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        cost_usd: float | None = None,
        wall_ms: int | None = None,
        key: str | None = None,
    ) -> None:
        """Report one model call. Leave out what is not known.

        `input_tokens` counts all input, cached or not. `wall_ms` defaults to the time since the
        step began or last reported. A later report with the same `key` replaces this one.
        """
        began, self._clock = self._clock, time.monotonic()

        def make(_: Batch) -> facts.ModelUsed:
            call = facts.ModelUsed(
                self.step_id,
                name_or_none(model),
                name_or_none(provider),
                name_or_none(role),
                input_tokens,
                output_tokens,
                cached_tokens,
                cache_write_tokens,
                cost_usd,
                round((self._clock - began) * 1000 if wall_ms is None else wall_ms),
                key,
            )
            if cost_usd is None and self._pricer:
                return replace(call, cost_usd=self._pricer(call))
            return call

        self._say(make)

    def tool(
        self,
        name: str,
        *,
        target: str | None = None,
        wall_ms: int | None = None,
        failed: bool = False,
    ) -> None:
        """Report a tool call that is not a step of its own, and what it touched."""
        self._say(
            lambda batch: facts.ToolUsed(
                self.step_id, clean_name(name), batch.keep(target, "target"), wall_ms, failed
            )
        )

    def note(self, kind: str, value: object = None, *, step_id: str | None = None) -> None:
        """Keep anything else, under a kind of your own."""
        self._note_about(step_id or self.step_id, kind, value)

    def _note_about(self, step_id: str | None, kind: str, value: object) -> None:
        what = f"the {kind} note"
        self._say(lambda batch: facts.Noted(clean_name(kind), step_id, batch.keep(value, what)))

    def verdict(self, verdict: str, *, ok: bool | None = None, detail: object = None) -> None:
        """A decision or the result of a check. It shows in the trace and the receipt."""
        self.note(notes.VERDICT, _given(verdict=verdict, ok=ok, detail=detail))

    def trace(
        self,
        action: str | None = None,
        *,
        summary: str | None = None,
        sql_hash: str | None = None,
        rows_returned: int | None = None,
        detail: object = None,
    ) -> None:
        """Fill in the step's line in the trace."""
        self.note(
            notes.TRACE,
            _given(
                action=action,
                summary=summary,
                sql_hash=sql_hash,
                rows_returned=rows_returned,
                detail=detail,
            ),
        )

    def sources(self, sources: Iterable[Mapping[str, object]]) -> None:
        """What the answer rests on: each has a `title`, and perhaps a `quote` and a `url`."""
        self.note(notes.SOURCES, [dict(source) for source in sources])

    def guardrail(
        self, rule: str, *, blocked: bool, direction: str | None = None, reason: str | None = None
    ) -> None:
        self.note(
            notes.GUARDRAIL, _given(rule=rule, blocked=blocked, direction=direction, reason=reason)
        )

    def turn(
        self,
        turn: int,
        branch: facts.Branch,
        *,
        chain: str = "",
        tools: Sequence[str] = (),
        max_turns: int | None = None,
        max_tool_calls: int | None = None,
        step_id: str | None = None,
    ) -> None:
        """Where a think-act-observe turn stands. `chain` is any text that tells loops apart."""
        self._say(
            lambda _: facts.TurnTaken(
                self._own_step(step_id, "A turn"),
                facts.derive_id("chain", chain),
                turn,
                branch,
                tuple(map(clean_name, tools)),
                max_turns,
                max_tool_calls,
            )
        )

    def reranked(
        self,
        outcome: facts.RerankOutcome,
        candidate_count: int,
        *,
        model: str | None = None,
        permutation: Sequence[int] = (),
        step_id: str | None = None,
    ) -> None:
        """Where a re-rank stands, and the order that was applied."""
        self._say(
            lambda _: facts.Reranked(
                self._own_step(step_id, "A re-rank"),
                outcome,
                candidate_count,
                name_or_none(model),
                tuple(permutation),
            )
        )

    def propose_write(
        self,
        operation: str,
        arguments: object = None,
        *,
        kind: str = "effect",
        target: str | None = None,
        via: str | None = None,
    ) -> None:
        """A write that was not made, and is left to whoever reads the run."""
        self._say(
            lambda batch: facts.WriteProposed(
                self.step_id,
                clean_name(operation),
                batch.keep(arguments, "arguments"),
                clean_name(kind),
                name_or_none(target),
                name_or_none(via),
            )
        )

    def _kickback(
        self, to: str, reason: str, sender: str, count: int, limit: int | None, accepted: bool
    ) -> None:
        self._say(
            lambda batch: facts.KickedBack(
                clean_name(sender),
                clean_name(to),
                batch.keep(reason, "reason"),
                count,
                limit,
                accepted,
                self.step_id,
            )
        )

    def emit(self, delta: str, *, kind: Literal["token", "narration"] = "token") -> None:
        """Stream a piece of the answer, or of the reasoning, to listeners. It is not stored."""
        self._writer.tell(Delta(self.step_id, kind, delta))
