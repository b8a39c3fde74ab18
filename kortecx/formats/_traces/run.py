"""What some spans add to the run of their trace."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from msgspec.structs import replace

from kortecx import facts, values
from kortecx.facts import Fact, notes
from kortecx.formats._planning.plan import Context, Format, Item, Plan, entries_of, plan_of
from kortecx.formats._planning.spans import SpanRun
from kortecx.formats._reading.fields import as_name
from kortecx.formats._traces import dialogue
from kortecx.formats._traces.conventions import RUN_ID, RUN_STATUS, SESSION, TAGS
from kortecx.formats._traces.record import SpanRecord
from kortecx.formats._traces.steps import INHERITED, TraceSpan, step_from
from kortecx.storage.protocols import RunRow

_OWN_EXPORT = "kortecx-otlp"
_TAGS_MAX = 20
_REPEATED_BYTES_MAX = 2048


class SpanFormat(Format):
    """A format whose `split` gives one share for each span."""

    origin: ClassVar[str] = "otlp"
    """Formats with the same origin spell the same spans, and so may add to each other's runs."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._stored_once: dict[str, facts.Pointer] = {}

    @abstractmethod
    def record(self, share: dict[str, Any]) -> SpanRecord:
        """The span in a share."""

    def span(self, share: dict[str, Any]) -> TraceSpan:
        raw = self.context.value(share)  # first, as it refuses what is nested too deeply to walk
        return step_from(self.context, self.record(share), raw)

    def plan(self, run_id: str, items: Iterable[Item]) -> Plan:
        spans = []
        shared = []
        for item in items:
            with self.context.source.at(item.line):
                spans.append(self.span(item.data))
                shared += self.shared_by(item.data)
        row = self.context.journal.run(run_id)
        return self.plan_spans(run_id, row, SpanRun(), spans, shared)

    def beside_each(
        self, parts: dict[str, Any], attributes: dict[str, Any] | None = None
    ) -> dict[str, Any]:
        """Parts of a file that many spans have in common, as each span's share carries them.

        A large part is stored once, or its size would be paid again for every span. What stands
        in its place points to it, and has the few of its `attributes` that spans inherit.
        """
        beside = {}
        for name, part in parts.items():
            if not part:
                continue
            beside[name] = part
            blob = values.encode(part, what="record")
            if len(blob.data) > _REPEATED_BYTES_MAX:
                self.context.blobs.keep(blob)
                self._stored_once[blob.pointer.ref] = blob.pointer
                found = self.context.fields(attributes or {})
                inherited = {key: found.name(key) for key in found.pick(*INHERITED)}
                beside[name] = {"storedOnce": blob.pointer.ref, "attributes": inherited}
        return beside

    def shared_by(self, share: dict[str, Any]) -> list[facts.Pointer]:
        """The large parts that a share points to. Its run keeps each in a note of its own."""
        refs = (part.get("storedOnce") for part in share.values() if isinstance(part, dict))
        known = self._stored_once
        return [known[ref] for ref in refs if isinstance(ref, str) and ref in known]

    def plan_spans(
        self,
        run_id: str,
        row: RunRow | None,
        run: SpanRun,
        spans: Sequence[TraceSpan],
        shared: Iterable[facts.Pointer],
    ) -> Plan:
        """Brings `run` up to date with the journal, and then with the plan."""
        context = self.context
        run.catch_up(entries_of(context.journal, row, run.seq) if row else ())
        new: list[Fact] = []
        if run.registered is None:
            run.registered = self._registered(run_id, spans)
            new.append(run.registered)
        if not self.belongs(run, spans):
            context.source.warn(
                f"run {run_id} is here already from another source; nothing is added."
            )
            return plan_of(context, self.name, run_id, row, [])
        # Our own export says all that is known, so nothing about it is worked out.
        is_foreign = run.registered.origin != _OWN_EXPORT and not (row and row.erased)
        before = run.ended
        if is_foreign and before and before.result == dialogue.answer(context, run):
            run.ended = replace(before, result=None)  # A late span may have a later answer.
        # Of two roots that ended together, the one that stands for the run has its answer.
        roots = sorted((one for one in spans if one.is_root), key=lambda one: not one.is_run)
        endings = [_run_ending(one) for one in roots if run.is_news(one.span)]
        new += run.add([one.span for one in spans if not one.is_run], context.source)
        about_run = [one.span.remarks[-1] for one in spans if one.is_run]
        about_run += (facts.Noted(kind=notes.RAW, ref=ref) for ref in dict.fromkeys(shared))
        for raw in about_run:
            if isinstance(raw, facts.Noted) and raw.ref not in run.raw_refs:
                run.raw_refs.add(raw.ref)
                new.append(replace(raw, step=None))
        run.end(endings)
        stated = next((end.result for end in endings if end and end.result), None)
        if run.ended and run.ended.status == "finished" and not run.ended.result:
            run.ended = replace(run.ended, result=stated)
        if is_foreign and run.ended and run.ended.status == "finished" and not run.ended.result:
            run.ended = replace(run.ended, result=dialogue.answer(context, run))
        if run.ended and run.ended != before:
            new.append(run.ended)
        return plan_of(context, self.name, run_id, row, new, priced=is_foreign)

    def belongs(self, run: SpanRun, spans: Sequence[TraceSpan]) -> bool:
        """Spans never add to a run that was made another way, such as the one they came from."""
        first = run.registered
        return first is not None and (first.mode, first.origin) == ("imported", self._origin(spans))

    def _origin(self, spans: Sequence[TraceSpan]) -> str:
        return _OWN_EXPORT if RUN_ID in spans[0].given.data else self.origin

    def _registered(self, run_id: str, spans: Sequence[TraceSpan]) -> facts.RunRegistered:
        steps = {one.span.begun.step for one in spans}

        def depth(one: TraceSpan) -> tuple[bool, bool, bool, int]:
            is_inside = one.span.begun.parent in steps
            return not one.is_run, not one.is_root, is_inside, one.span.start_ns

        top = min(spans, key=depth)
        begun = top.span.begun
        service = top.given.name("service.name") or ""
        if top.is_root or service.startswith("unknown_service"):
            service = ""
        origin = self._origin(spans)
        is_own = origin == _OWN_EXPORT and top.is_root
        sessions = (one.given.name(*SESSION) for one in (top, *spans))
        tags = dict.fromkeys(filter(None, map(as_name, top.given.items(TAGS))))
        return facts.RunRegistered(
            name=begun.name if top.is_run else begun.agent or service or begun.name,
            args=begun.input if is_own else dialogue.question(self.context, top, spans),
            mode="imported",
            session=next(filter(None, sessions), None),
            tags=tuple(tags)[:_TAGS_MAX],
            origin=origin,
            origin_id=run_id,
            at_ms=min((one.span.begun.at_ms for one in spans if one.span.start_ns), default=0),
        )


def _run_ending(root: TraceSpan) -> facts.RunEnded | None:
    ending = root.span.run_ending()
    if ending is None or not root.is_run:
        return ending
    status = root.given.get(RUN_STATUS)
    if status not in ("finished", "failed", "cancelled"):
        return None
    return replace(ending, status=status, step=None)
