"""Konkyo traces: one line for each step, written when the step ends."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from kortecx import facts
from kortecx.errors import InvalidInput
from kortecx.facts import Fact, Noted, derive_id, notes
from kortecx.formats._planning.logs import plan_log
from kortecx.formats._planning.plan import Context, Format, Item, Plan, Shares
from kortecx.formats._reading.fields import Fields, as_name, as_text, shown

_REQUIRED = ("runId", "agent", "step", "action")
_TOOL_ACTIONS = ("hybrid_search", "queried_zetaris")
_FINAL_ACTIONS = ("answered", "not_in_library")
_VERDICTS_OK = {"approved": True, "rejected": False, "not_found": False}
_REVISING_STEP = "revise"


class Konkyo(Format):
    name = "konkyo"

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        return all(key in record for key in _REQUIRED)

    def split(self, record: dict[str, Any], text: str) -> Shares:
        for key in _REQUIRED:
            if as_name(record[key]) is None:
                raise InvalidInput(f"`{key}` must be text, not {shown(record[key])}.")
        yield derive_id("konkyo", record["runId"])[:32], record

    def plan(self, run_id: str, items: Iterable[Item]) -> Plan:
        return plan_log(self.context, self.name, run_id, items, _Reader(self.context, run_id))


class _Reader:
    def __init__(self, context: Context, run_id: str) -> None:
        self._context = context
        self._run_id = run_id
        self._origin_id: str | None = None
        self._started_ms = 0
        self._question: object = None
        self._previous: str | None = None
        self._seen: Counter[str] = Counter()
        self._kickbacks = 0

    def registered(self) -> facts.RunRegistered:
        args = None if self._question is None else {"question": self._question}
        return facts.RunRegistered(
            "konkyo",
            self._context.value(args),
            "imported",
            origin="konkyo",
            origin_id=self._origin_id,
            at_ms=self._started_ms,
        )

    def read(self, record: Fields) -> tuple[list[Fact], Noted]:
        name, action = record.name("step") or "step", record.name("action") or ""
        step = derive_id("konkyo", self._run_id, name, self._seen[name])
        self._seen[name] += 1
        end_ms, latency_ms = record.time_ms("ts") or 0, record.duration_ms("latencyMs")
        start_ms = max(end_ms - (latency_ms or 0), 0)
        raw = self._context.note(notes.RAW, step, record.data, end_ms)
        if self._previous is None:
            self._origin_id, self._started_ms = record.name("runId"), start_ms
        detail = record.get("detail")
        details = detail if isinstance(detail, dict) else {}
        self._question = self._question or details.get("standalone")

        used = list(_usage(record, step, action, latency_ms, end_ms))
        kind = "tool" if action in _TOOL_ACTIONS else "model" if used else "step"
        agent = record.name("agent")
        begun = facts.Proposed(
            step, name, kind=kind, agent=agent, after=self._previous, at_ms=start_ms
        )
        self._previous = step
        return [
            begun,
            *used,
            *self._notes(record, step, action, end_ms),
            *self._ending(begun, action, detail, details, end_ms),
        ], raw

    def _notes(self, record: Fields, step: str, action: str, at_ms: int) -> Iterator[Fact]:
        line = {
            "action": action,
            "sql_hash": record.name("sqlHash"),
            "rows_returned": record.count("rowsReturned"),
            "detail": record.get("detail"),
            "model": record.name("model") if record.get("tokens") is None else None,
        }
        yield self._context.note(notes.TRACE, step, Fields(line, record.warn).pick(*line), at_ms)
        if verdict := as_text(record.get("verdict")):
            ok = {"ok": _VERDICTS_OK[verdict]} if verdict in _VERDICTS_OK else {}
            yield self._context.note(notes.VERDICT, step, {"verdict": verdict, **ok}, at_ms)
        if tools := record.items("toolCalls"):
            event = {"name": "toolCalls", "attributes": {"tools": tools}}
            yield self._context.note(notes.EVENT, step, event, at_ms)

    def _ending(
        self, begun: facts.Proposed, action: str, detail: Any, details: dict[str, Any], at_ms: int
    ) -> Iterator[Fact]:
        value = self._context.value
        if action == "failed":
            error = value(as_text(details.get("message")))
            yield facts.Failed(begun.step, error=error, at_ms=at_ms)
            yield facts.RunEnded(
                "failed", None, "exception", "Error", error, begun.step, at_ms=at_ms
            )
            return
        yield facts.Committed(begun.step, value(detail), at_ms=at_ms)
        if action == "rejected_to_writer":
            self._kickbacks += 1
            reasons = details.get("reasons")
            reason = "\n".join(map(as_text, reasons)) if isinstance(reasons, list) else reasons
            yield facts.KickedBack(
                begun.name,
                _REVISING_STEP,
                value(as_text(reason) or None),
                self._kickbacks,
                at_ms=at_ms,
            )
        if action in _FINAL_ACTIONS or (begun.agent, begun.name) == ("system", "done"):
            yield facts.RunEnded("finished", value({"outcome": action, **details}), at_ms=at_ms)


def _usage(
    record: Fields, step: str, action: str, wall_ms: int | None, at_ms: int
) -> Iterator[Fact]:
    if record.get("tokens") is not None:
        tokens = record.child("tokens")
        yield facts.ModelUsed(
            step,
            record.name("model"),
            role=record.name("agent"),
            input_tokens=tokens.count("input"),
            output_tokens=tokens.count("output"),
            wall_ms=wall_ms,
            at_ms=at_ms,
        )
    if action in _TOOL_ACTIONS:
        yield facts.ToolUsed(step, action, wall_ms=wall_ms, at_ms=at_ms)
