"""What can be said about a run or a step, the same from a host's loop and from a workflow."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, TypeAlias

from msgspec.structs import replace

from kortecx import facts
from kortecx.errors import InvalidInput
from kortecx.facts import clean_name, notes
from kortecx.runtime._drive.script import Blocking
from kortecx.runtime._write.counted import CountedCall, claim
from kortecx.runtime._write.kickbacks import Kickbacks
from kortecx.runtime._write.prices import Pricer
from kortecx.runtime._write.writer import Batch, Delta, RunWriter

MakeRemark: TypeAlias = Callable[[Batch], facts.Remark]
"""Builds a fact, and keeps the values that it points to in the batch."""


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
    _began_s: float = 0.0
    """When the step began, by `time.monotonic`."""
    _reported_s: float = 0.0
    """When it began or last reported usage."""
    _reported_tool: bool = False
    attempt: int = 1
    """Counts from 1."""
    _streamed: dict[tuple[int, str], int] | None = None
    """How many characters each attempt has streamed of each kind."""
    _reported_usage: bool = False
    _counted_calls: list[CountedCall] | None = None
    """Requests that this code made and an integration counted. The code may report them too."""
    _unreported_keys: list[str] | None = None
    """The calls of unknown size that stand for model steps which this code called."""

    @abstractmethod
    def _store(self, fact: facts.Remark, batch: Batch) -> None: ...

    def _start_timing(self) -> None:
        """An attempt at the step begins now."""
        self._began_s = self._reported_s = time.monotonic()
        self._reported_tool = False
        self._reported_usage = False

    def _own_tool_use(self, name: str, *, failed: bool) -> list[facts.ToolUsed]:
        """A step of the kind `tool` is a tool call, unless it has reported that itself."""
        if self._reported_tool:
            return []
        used = facts.ToolUsed(
            step=self.step_id,
            tool=name,
            wall_ms=round((time.monotonic() - self._began_s) * 1000),
            failed=failed,
            at_ms=self._writer.clock.now_ms(),
        )
        return [used]

    def _own_model_use(self, *callers: "Reporter") -> list[facts.ModelUsed]:
        """A leaf step of the kind `model` that reported no usage is a call of unknown size.

        That is withdrawn if one of `callers` goes on to report usage, as it may do for the step.
        """
        if self._reported_usage:
            return []
        key = f"unreported {self.step_id}"
        for caller in callers:
            caller._unreported_keys = caller._unreported_keys or []
            caller._unreported_keys.append(key)
        used = facts.ModelUsed(
            step=self.step_id,
            wall_ms=round((time.monotonic() - self._began_s) * 1000),
            key=key,
            at_ms=self._writer.clock.now_ms(),
        )
        return [used]

    def _say(self, make: MakeRemark) -> None:
        batch = Batch()
        fact = replace(make(batch), at_ms=self._writer.clock.now_ms())
        facts.encode(fact)  # refused here, the fault reaches the caller and not a shared append
        self._reported_tool |= isinstance(fact, facts.ToolUsed)
        self._reported_usage |= isinstance(fact, facts.ModelUsed)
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
        since_s = self._reported_s
        self._reported_s = time.monotonic()

        def make(_: Batch) -> facts.ModelUsed:
            return facts.ModelUsed(
                step=self.step_id,
                model=name_or_none(model),
                provider=name_or_none(provider),
                role=name_or_none(role),
                input_tokens=input_tokens,
                output_tokens=output_tokens,
                cached_tokens=cached_tokens,
                cache_write_tokens=cache_write_tokens,
                cost_usd=cost_usd,
                wall_ms=round((self._reported_s - since_s) * 1000 if wall_ms is None else wall_ms),
                key=key,
            )

        if self._unreported_keys:
            self._record_call(facts.ModelUsed(key=self._unreported_keys.pop(), withdrawn=True))
        if not self._counted_calls:
            self._say(lambda batch: self._priced(make(batch)))
            return
        for call in claim(self._counted_calls, make(Batch())):
            self._record_call(call)

    def _record_call(self, call: facts.ModelUsed) -> None:
        self._say(lambda _: self._priced(call))

    def _priced(self, call: facts.ModelUsed) -> facts.ModelUsed:
        if call.cost_usd is None and self._pricer and not call.withdrawn:
            return replace(call, cost_usd=self._pricer(call))
        return call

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
                step=self.step_id,
                tool=clean_name(name),
                target=batch.keep(target, "target"),
                wall_ms=wall_ms,
                failed=failed,
            )
        )

    def note(self, kind: str, value: object = None, *, step_id: str | None = None) -> None:
        """Keep anything else, under a kind of your own."""
        self._note_about(step_id or self.step_id, kind, value)

    def _note_about(self, step_id: str | None, kind: str, value: object) -> None:
        what = f"the {kind} note"
        self._say(
            lambda batch: facts.Noted(
                kind=clean_name(kind), step=step_id, ref=batch.keep(value, what)
            )
        )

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
        """A check on what goes in or comes out, and whether it blocked that."""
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
        # A call that was not fired may bear any name that the model made up, so it is content.
        names = [clean_name(tool) for tool in tools]
        self._say(
            lambda batch: facts.TurnTaken(
                step=self._own_step(step_id, "A turn"),
                chain=facts.derive_id("chain", chain),
                turn=turn,
                branch=branch,
                tools=tuple(names) if branch == "tool" else (),
                max_turns=max_turns,
                max_tool_calls=max_tool_calls,
                asked=batch.keep(names) if names and branch != "tool" else None,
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
                step=self._own_step(step_id, "A re-rank"),
                outcome=outcome,
                candidate_count=candidate_count,
                model=name_or_none(model),
                permutation=tuple(permutation),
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
                step=self.step_id,
                operation=clean_name(operation),
                arguments=batch.keep(arguments, "arguments"),
                kind=clean_name(kind),
                via=name_or_none(via),
                addressed_to=batch.keep(name_or_none(target)),
            )
        )

    def _send_back(
        self, tally: Kickbacks, to: str, reason: str, sender: str, limit: int | None
    ) -> tuple[int, bool]:
        """Count and record a kickback. Returns its number, and whether `limit` allows it."""
        to = clean_name(to)
        count, accepted = tally.send(self.step_id, to, limit)
        self._say(
            lambda batch: facts.KickedBack(
                sender=clean_name(sender),
                to=to,
                reason=batch.keep(reason, "reason"),
                count=count,
                limit=limit,
                accepted=accepted,
                step=self.step_id,
            )
        )
        return count, accepted

    def emit(self, delta: str, *, kind: Literal["token", "narration"] = "token") -> None:
        """Stream a piece of the answer, or of the reasoning, to listeners and followers."""
        if not isinstance(delta, str) or kind not in ("token", "narration"):
            raise InvalidInput(
                f"emit takes text, of the kind token or narration; not {type(delta).__name__} "
                f"of the kind {kind!r:.40}."
            )
        if not delta:
            return
        streamed = self._streamed = self._streamed or {}
        offset = streamed.get((self.attempt, kind), 0)
        streamed[self.attempt, kind] = offset + len(delta)
        self._writer.stream(Delta(self.step_id, kind, delta, self.attempt, offset))
