"""Finding runs and reading them."""

from __future__ import annotations

import builtins
from typing import Any, Literal

from msgspec import Struct

from kortecx import views
from kortecx.facts import Committed, Erased, Reused, notes
from kortecx.operations import _rows
from kortecx.operations._briefs import briefs
from kortecx.operations._moments import unix_ms
from kortecx.operations._paging import page
from kortecx.operations._rows import RunDetail, RunList
from kortecx.operations.declaration import Mode, operation
from kortecx.operations.namespaces.execution import Execution
from kortecx.operations.namespaces.waiting import Waiting
from kortecx.operations.params import (
    PAGE_DEFAULT,
    IdPrefix,
    Limit,
    Moment,
    Name,
    RunRef,
    SearchText,
    Seq,
    Upload,
)
from kortecx.storage.protocols import RunQuery
from kortecx.storage.reading import ReadAhead
from kortecx.storage.sidecars import RunSearch, find_runs


class ImportedRun(Struct, frozen=True):
    instance_id: str
    name: str
    format: str
    created: bool
    facts_added: int


class Imported(Struct, frozen=True):
    runs: list[ImportedRun]
    warnings: list[str]


class Runs(Execution[Mode], Waiting[Mode]):
    @operation("GET", "/runs")
    def list(
        self,
        *,
        name: Name | None = None,
        status: views.DisplayStatus | None = None,
        session: Name | None = None,
        tag: Name | None = None,
        source_run: RunRef | None = None,
        parent_run: RunRef | None = None,
        contains: SearchText | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        failed_step: Name | None = None,
        reruns: bool = True,
        brief: bool = False,
        usage: bool = False,
        by_time: bool = False,
        limit: Limit = PAGE_DEFAULT,
        before_seq: Seq | None = None,
    ) -> RunList:
        """Runs, newest first. Page with the lowest `registered_seq` as `before_seq`.

        `contains` finds runs with that text in their name, arguments, answer or errors, in a step's
        arguments or result, or in an own fact. Case and spacing do not count. No sign is special.
        `name` and `failed_step` mean that very name if there is one, and else any part of a name.
        `since` and `until` bound when a run started, the first inclusive and the second not.
        Without `reruns`, re-runs are left out. `brief` adds each run's input and answer in brief.
        `usage` adds each run's tokens and cost, at the price of reading its model calls.
        `by_time` puts an imported run where it started, and not where it was stored. Page such a
        list with its last run's `registered_seq`.
        """
        site, journal = self._site, self._site.store.journal
        head = journal.head()
        query = RunQuery(
            status="running" if status in ("queued", "interrupted") else status,
            session=session,
            tag=tag,
            source_run=site.optional_run_id(source_run),
            parent_run=site.optional_run_id(parent_run),
            before_seq=before_seq,
            by_time=by_time,
        )
        search = RunSearch(
            contains=contains,
            name=name,
            failed_step=failed_step,
            since_ms=unix_ms(since),
            until_ms=unix_ms(until),
            reruns=reruns,
        )
        found = find_runs(site.store.backend, query, search, limit + 1)
        found = (row for row in found if row.name != notes.EXPERIMENT)
        rows, has_more = page((r for r in found if status in (None, _rows.status_of(r))), limit)
        in_brief = briefs(site.store.backend, rows) if brief else [None] * len(rows)
        runs = [
            _rows.summary(site, row, site.usage(row) if usage else None, its_brief)
            for row, its_brief in zip(rows, in_brief, strict=True)
        ]
        return RunList(runs, has_more, head)

    @operation("GET", "/runs/{instance_id}")
    def get(self, instance_id: RunRef) -> RunDetail:
        """One run: its arguments, where it stands, and why it failed or paused."""
        return _rows.detail(self._site, self._site.row(instance_id))

    @operation("GET", "/runs/{instance_id}/projection")
    def projection(
        self, instance_id: RunRef, *, at_seq: Seq | None = None, last: Limit | None = None
    ) -> views.Projection:
        """The step graph now, or as it stood once the fact at `at_seq` was stored.

        With `last`, only that many steps are listed: those that started most recently.
        """
        entries, live = self._site.read(instance_id)
        return views.projection(entries, at_seq=at_seq, last=last, live=live)

    @operation("GET", "/runs/{instance_id}/record")
    def record(self, instance_id: RunRef) -> views.Record:
        """The run step by step, with each attempt. `kortecx.views.render_record` prints it."""
        entries, live = self._site.read(instance_id)
        results = (e.fact.result for e in entries if isinstance(e.fact, Committed | Reused))
        load = ReadAhead(self._site.store.content, filter(None, results))
        return views.summarize_record(entries, load, live=live)

    @operation("GET", "/runs/{instance_id}/trace")
    def trace(self, instance_id: RunRef) -> views.Trace:
        """The span tree, flat and depth first, with no content."""
        entries, live = self._site.read(instance_id)
        return views.trace(entries, live=live)

    @operation("GET", "/runs/{instance_id}/trace/lines")
    def trace_lines(self, instance_id: RunRef) -> builtins.list[views.TraceLine]:
        """The lines of the run's JSON Lines trace."""
        entries, live = self._site.read(instance_id)
        return views.trace_lines(entries, self._site.store.load, live=live)

    @operation("GET", "/runs/{instance_id}/spans/{mote_id}")
    def span(
        self, instance_id: RunRef, mote_id: IdPrefix, *, at_seq: Seq | None = None
    ) -> views.SpanDetail:
        """One span, now or at `at_seq`: its input, output, tool calls and events, as previews."""
        entries, live = self._site.read(instance_id)
        step, load = mote_id.lower(), self._site.store.load
        if at_seq is None or at_seq >= entries[-1].seq:
            return views.span_detail(entries, step, load, live=live)
        # An erasure hides the content at earlier moments too.
        shown = [e for e in entries if e.seq <= at_seq or isinstance(e.fact, Erased)]
        return views.span_detail(shown, step, load)

    @operation("GET", "/runs/{instance_id}/receipt")
    def receipt(self, instance_id: RunRef) -> views.Receipt:
        """The answer with what stands behind it: sources, checks, models, cost and proposals."""
        entries, live = self._site.read(instance_id)
        return views.receipt(entries, self._site.store.load, live=live)

    @operation("GET", "/runs/{instance_id}/diff/{other_id}")
    def diff(self, instance_id: RunRef, other_id: RunRef) -> views.Diff:
        """Two runs side by side: where they part, and the difference in tokens, cost and time."""
        (a, a_live), (b, b_live) = self._site.read(instance_id), self._site.read(other_id)
        store = self._site.store
        return views.diff(
            a,
            b,
            store.load,
            live=(a_live, b_live),
            read_run=lambda run_id: store.journal.read(run_id=run_id),
        )

    @operation("GET", "/runs/{instance_id}/export")
    def export(
        self, instance_id: RunRef, *, format: Literal["kortecx", "otlp"] = "kortecx"
    ) -> bytes:
        """The run and its content as one portable file, or as an OTLP/JSON document."""
        from kortecx import formats

        write = formats.export_run if format == "kortecx" else formats.export_otlp
        return b"".join(write(self._site.store.backend, self._site.run_id(instance_id)))

    @operation("POST", "/imports", creates=True, slow=True)
    def import_file(self, data: Upload, *, name: Name = "the upload") -> Imported:
        """Store the runs in a trace file or an export. `name` is what messages call the file."""
        import io

        import msgspec

        from kortecx.formats import import_runs

        file: Any = io.BytesIO(data) if isinstance(data, bytes) else data
        store = self._site.store
        report = import_runs(store.backend, file, name=name, prices=store.pricer)
        return msgspec.convert(report, Imported, from_attributes=True)
