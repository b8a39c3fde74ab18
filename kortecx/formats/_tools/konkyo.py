"""Konkyo traces: one line for each step, written when the step ends.

kortecx's own trace files have the same shape. They also name their run and end with its status,
and a step that failed in them need not have ended it.
"""

import re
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
_OWN_RUN_ID = re.compile("[0-9a-f]{32}")
_OWN_UNENDED_ACTIONS = ("running", "waiting", "no_end_recorded")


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
        self._is_own = False
        self._name: str | None = None

    def registered(self) -> facts.RunRegistered:
        args = None if self._question is None else {"question": self._question}
        return facts.RunRegistered(
            name=self._name or ("trace" if self._is_own else "konkyo"),
            args=self._context.value(args),
            mode="imported",
            origin="kortecx-trace" if self._is_own else "konkyo",
            origin_id=self._origin_id,
            at_ms=self._started_ms,
        )

    def read(self, record: Fields) -> tuple[list[Fact], Noted]:
        name, action = record.name("step") or "step", record.name("action") or ""
        step = derive_id("konkyo", self._run_id, name, self._seen[name])
        self._seen[name] += 1
        end_ms, latency_ms = record.time_ms("ts") or 0, record.duration_ms("latencyMs")
        start_ms = max(end_ms - (latency_ms or 0), 0)
        if self._origin_id is None:
            self._origin_id = record.name("runId")
            self._started_ms = start_ms
            # Release 0.1 wrote no name. Konkyo's own ids have dashes.
            self._is_own = "runName" in record.data or bool(
                _OWN_RUN_ID.fullmatch(self._origin_id or "")
            )
        self._started_ms = min(self._started_ms, start_ms) if self._is_own else self._started_ms
        self._name = self._name or record.name("runName")
        if ended := self._own_run_ending(record, end_ms):
            return [ended], self._context.note(notes.RAW, None, record.data, end_ms)
        raw = self._context.note(notes.RAW, step, record.data, end_ms)
        detail = record.get("detail")
        details = detail if isinstance(detail, dict) else {}
        self._question = self._question or details.get("standalone")

        used = list(_usage(record, step, action, latency_ms, end_ms))
        kind = "tool" if action in _TOOL_ACTIONS else "model" if used else "step"
        agent = record.name("agent")
        begun = facts.Proposed(
            step=step,
            name=name,
            kind=kind,
            agent=agent,
            after=self._previous,
            # With no latency, nobody knows when it began.
            at_ms=0 if latency_ms is None else start_ms,
        )
        self._previous = step
        ending = self._own_ending if self._is_own else self._ending
        return [
            begun,
            *used,
            *self._notes(record, step, action, end_ms),
            *ending(begun, action, detail, details, end_ms),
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

    def _own_run_ending(self, record: Fields, at_ms: int) -> facts.RunEnded | None:
        status = record.get("runStatus")
        if status not in ("finished", "failed", "cancelled"):
            return None
        detail = record.child("detail")
        return facts.RunEnded(
            status=status,
            reason_class="exception" if status == "failed" else None,
            error_type=detail.name("errorType"),
            error=self._context.value(as_text(detail.get("message")) or None),
            at_ms=at_ms,
        )

    def _own_ending(
        self, begun: facts.Proposed, action: str, detail: Any, details: dict[str, Any], at_ms: int
    ) -> Iterator[Fact]:
        value = self._context.value
        if action in ("failed", "in_doubt"):
            yield facts.Failed(
                step=begun.step,
                error_type=as_name(details.get("errorType")) or "Error",
                error=value(as_text(details.get("message"))),
                at_ms=at_ms,
            )
        elif action == "skipped":
            yield facts.Skipped(step=begun.step, at_ms=at_ms)
        elif action not in _OWN_UNENDED_ACTIONS:
            yield facts.Committed(step=begun.step, result=value(detail), at_ms=at_ms)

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
