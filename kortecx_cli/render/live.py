"""Steps, printed as they settle."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import attrs
import msgspec

from kortecx import facts, values, views
from kortecx.client import Delta, Event
from kortecx.errors import KortecxError
from kortecx.facts import notes
from kortecx.views import words
from kortecx_cli.render import common
from kortecx_cli.terminal import Ink, Part, bold, clip, dim, out, short, status

if TYPE_CHECKING:
    from kortecx.store import Store

_DEPTH_SHOWN_MAX = 10
_SAID_IN = {notes.TRACE: "summary", notes.VERDICT: "verdict"}


@attrs.define
class _Step:
    name: str
    depth: int = 0
    started_ms: int | None = None
    why: str | None = None
    builtin: bool = False
    has_children: bool = False
    said: dict[str, str] = attrs.Factory(dict)
    """By the kind of note."""


class StepPrinter:
    """A listener for one run. `read(ref, run_id)` gives the bytes that a fact points to."""

    def __init__(self, read: Callable[[str, str], bytes], lead: tuple[Part, ...] = ()) -> None:
        self._read = read
        self._lead = lead
        self._open: dict[str | None, _Step] = {}
        self.run_id: str | None = None
        self.printed = False

    def __call__(self, item: Event | Delta) -> None:
        self.run_id = self.run_id or item.instance_id
        if isinstance(item, Delta):
            if item.kind == "narration":
                self._print(self._open.get(item.mote_id), " ", dim(clip(item.text, 200)))
            return
        step = self._open.get(item.mote_id) or _Step(item.name or "step")
        match item.kind:
            case "proposed":
                self._started(step.name, item)
            case "noted" if item.data["kind"] in (notes.TRACE, notes.VERDICT):
                note, field = self._value(item, "ref"), _SAID_IN[item.data["kind"]]
                if isinstance(note, dict) and isinstance(note.get(field), str):
                    step.said[field] = note[field]
            case "committed" | "reused" | "failed" | "skipped":
                self._open.pop(item.mote_id, None)
                if not step.builtin:
                    self._settled(step, item)
            case "kicked_back":
                self._kickback(item)
            case "approval_requested":
                wanted = "an answer" if item.data["question"] else "approval"
                self._print(step, common.mark("waiting"), f"{step.name} · waits for {wanted}")
            case "write_proposed":
                operation = item.data["operation"]
                self._print(step, Ink("→", "yellow"), f"{operation} · proposed, not executed")

    def _started(self, name: str, event: Event) -> None:
        step = _Step(
            name, 0, event.at_unix_ms, event.data.get("why"), event.data["kind"] == "builtin"
        )
        if parent := self._open.get(event.data.get("parent")):
            step.depth = parent.depth + 1
            if not (parent.has_children or step.builtin):
                parent.has_children = True
                self._print(parent, dim("▸"), parent.name)
        self._open[event.mote_id] = step

    def _settled(self, step: _Step, event: Event) -> None:
        state, said = event.kind, step.said.get("summary") or step.said.get("verdict")
        remarks = []
        if state == "failed" and event.data["reason_class"] == "cancelled":
            state, said = "in_doubt" if event.data["in_doubt"] else "interrupted", "stopped"
        elif state == "failed":
            said = ": ".join(filter(None, (event.data["error_type"], self._text(event, "error"))))
            state = "in_doubt" if event.data["in_doubt"] else state
            remarks += ["will retry"] * event.data["will_retry"]
            remarks += ["in doubt"] * event.data["in_doubt"]
        elif state == "skipped":
            said = self._text(event, "reason")
        elif event.data.get("edit"):
            state = "edited"
        if state in ("reused", "edited", "skipped"):
            remarks.append(state)
        elif step.started_ms and event.at_unix_ms:
            remarks.append(common.took(max(event.at_unix_ms - step.started_ms, 0)))
        if step.why and state != "reused" and not step.has_children:
            remarks.append(f"ran because {step.why}")
        text = f"{step.name} · {clip(said, 120)}" if said else step.name
        self._print(step, common.mark(state), text, dim(f"  {', '.join(remarks)}"))

    def _kickback(self, event: Event) -> None:
        data, reason = event.data, clip(self._text(event, "reason"), 120)
        round_ = f"round {data['count']}" + (f" of {data['limit']}" if "limit" in data else "")
        self._print(
            self._open.get(event.mote_id),
            status("paused", "↺"),
            f"{data['sender']} sent work back to {data['to']}" + (f" · {reason}" if reason else ""),
            dim(f"  {round_ if data['accepted'] else 'not accepted'}"),
        )

    def _print(self, step: _Step | None, sign: Part, *parts: Part) -> None:
        self.printed = True
        indent = "  " * min(step.depth if step else 0, _DEPTH_SHOWN_MAX)
        out.line(*self._lead, indent, sign, " ", *parts)

    def _text(self, event: Event, field: str) -> str | None:
        value = self._value(event, field)
        return None if value is None else str(value)

    def _value(self, event: Event, field: str) -> Any:
        # A line without its remark is better than a run that stops for the sake of its display.
        with contextlib.suppress(KortecxError):
            if ref := event.data.get(f"{field}_ref"):
                data = self._read(ref, event.instance_id)
                return values.decode(data, event.data[f"{field}_encoding"])
        return None


def counts_words(executed: int, reused: int) -> str:
    return f"{words.plural(executed, 'step')} executed, {reused:,} reused"


class RunsPrinter:
    """A worker's listener: the steps of many runs, each line led by its run."""

    def __init__(self, store: Store, *, as_json: bool) -> None:
        self._store = store
        self._as_json = as_json
        self._runs: dict[str, StepPrinter] = {}

    def __call__(self, run_id: str, item: object) -> None:
        if not isinstance(item, facts.Fact):
            return
        event = views.event(facts.Entry(0, run_id, item))
        if self._as_json:
            out.json({k: v for k, v in msgspec.structs.asdict(event).items() if k != "seq"})
            return
        lead = dim(f"{short(run_id)}  ")
        if run_id not in self._runs:
            self._runs[run_id] = StepPrinter(lambda ref, _: self._store.content.get(ref), (lead,))
            row = self._store.journal.run(run_id)
            out.line(lead, bold(row.name if row else ""), " ", status("running"))
        self._runs[run_id](event)
        if isinstance(item, facts.RunEnded | facts.RunPaused | facts.RunInterrupted):
            del self._runs[run_id]
            word = event.data.get("status") or event.kind.removeprefix("run_")
            cause = event.data.get("reason") or event.data.get("error_type")
            out.line(lead, status(word), f": {cause}" if cause else "")
