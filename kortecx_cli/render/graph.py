"""A run's steps as a tree: its graph, its spans, and one span in full."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from kortecx import views
from kortecx.views import words
from kortecx_cli.render import common
from kortecx_cli.terminal import Cell, Ink, clip, dim, out, short, status

REF_DIGITS = 12
_EDGES_SHOWN_MAX = 4


def projection(graph: views.Projection) -> None:
    if not graph.current_seq:
        out.line(f"Run {graph.instance_id} had not started yet. `kx runs show` gives its seqs.")
        return
    common.run_heading(
        graph.name, graph.instance_id, graph.status, f"as of seq {graph.current_seq}"
    )
    out.fields(
        [
            ("digest", graph.digest),
            ("result", graph.result_ref),
            ("paused for", graph.pause_reason),
            ("re-run of", graph.source_run),
            ("content", "erased" if graph.erased else None),
            ("unknown facts", ", ".join(graph.unknown_kinds) or None),
        ]
    )
    out.line()
    if not graph.motes:
        out.line(dim("No steps."))
        return
    motes, labels = {m.mote_id: m for m in graph.motes}, step_labels(graph.motes)
    places = list(views.walk_tree({m.mote_id: m.inside for m in graph.motes}))
    prefixes = common.tree_prefixes([depth for _, _, depth in places])
    out.table(
        ("STEP", "STATE", "CLASS", ">SEQ", "ID", "FROM", "RESULT"),
        [
            _mote_row(motes[step], prefix + labels[step], labels)
            for (step, _, _), prefix in zip(places, prefixes, strict=True)
        ],
    )


def step_labels(motes: Sequence[views.Mote]) -> dict[str, str]:
    """By id, names as the trees show them, which is also how `--step` takes them."""
    names = {mote.mote_id: mote.name for mote in motes}
    places = views.walk_tree({mote.mote_id: mote.inside for mote in motes})
    return _numbered({step: names[step] for step, _, _ in places})


def _numbered(names: dict[str, str]) -> dict[str, str]:
    total, seen, labels = Counter(names.values()), Counter[str](), {}
    for step, name in names.items():
        seen[name] += 1
        labels[step] = _fitted(name) + (f"#{seen[name]}" if total[name] > 1 else "")
    return labels


def _fitted(name: str) -> str:
    """Long names tend to be dotted paths, which differ at the end."""
    return name if len(name) <= 48 else f"{name[:15]}…{name[-32:]}"


def _mote_row(mote: views.Mote, label: str, labels: dict[str, str]) -> Sequence[Cell]:
    edges = [
        ("after " if edge.edge_kind == "control" else "")
        + labels.get(edge.parent_id, short(edge.parent_id))
        for edge in mote.parents
    ]
    if len(edges) > _EDGES_SHOWN_MAX:
        edges[_EDGES_SHOWN_MAX - 1 :] = [f"{len(edges) - _EDGES_SHOWN_MAX + 1} more"]
    return (
        label,
        common.state_words(
            "edited" if mote.edited else "reused" if mote.reused_from else mote.state
        ),
        mote.nd_class,
        mote.committed_seq,
        dim(short(mote.mote_id)),
        ", ".join(edges) or None,
        dim(mote.result_ref[:REF_DIGITS]) if mote.result_ref else mote.error_type,
    )


def trace(tree: views.Trace) -> None:
    common.run_heading(tree.name, tree.instance_id, tree.status, common.took(tree.duration_ms))
    out.line(words.usage_words(tree.usage))
    out.line()
    if not tree.spans:
        out.line(dim("No steps."))
        return
    labels = _numbered({span.mote_id: span.name for span in tree.spans})
    prefixes = common.tree_prefixes([span.depth for span in tree.spans])
    out.table(
        ("SPAN", "STATUS", ">TIME", ">IN", ">OUT", "ID", ""),
        [
            (
                prefix + labels[span.mote_id],
                _span_status(span),
                common.took(span.duration_ms) or None,
                words.count_words(span.usage.input_tokens) if span.usage else "",
                words.count_words(span.usage.output_tokens) if span.usage else "",
                dim(short(span.mote_id)),
                _chips(span),
            )
            for span, prefix in zip(tree.spans, prefixes, strict=True)
        ],
    )


def _span_status(span: views.Span) -> Ink:
    if span.edited:
        return status("edited")
    if span.reused:
        return status("reused")
    word = {"committed": "OK", "failed": "ERR"}.get(span.state)
    return status(span.state, word) if word else common.state_words(span.state)


def _chips(span: views.Span) -> str:
    counts = {
        "attempt": span.attempts if span.attempts > 1 else 0,
        "tool call": span.tool_calls,
        "event": span.events,
        "error": span.errors,
        "guardrail": span.guardrails,
    }
    chips = [span.agent, span.model, *(words.plural(n, noun) for noun, n in counts.items() if n)]
    return " · ".join(filter(None, chips))


def span(detail: views.SpanDetail) -> None:
    it, run_id = detail.span, detail.instance_id
    out.fields(
        [
            ("step", it.name),
            ("id", it.mote_id),
            ("status", _span_status(it)),
            ("kind", f"{it.kind}, {detail.nd_class}"),
            ("agent", it.agent),
            ("started", words.time_words(it.started_unix_ms)),
            ("took", words.duration_words(it.duration_ms)),
            ("reused from", detail.reused_from),
            ("ran because", detail.why),
            ("summary", clip(detail.summary, 300) or None),
            ("thought", clip(detail.thought, 300) or None),
            ("action", clip(detail.action, 300) or None),
            ("observation", clip(detail.observation, 300) or None),
        ]
    )
    if detail.models:
        common.heading("Models")
        common.models(detail.models)
    for title, preview in (("Input", detail.input), ("Output", detail.output)):
        common.heading(title)
        common.value(preview, run_id)
    if detail.errors:
        common.heading("Errors")
    for error in detail.errors:
        out.text(f"Attempt {error.attempt}: {error.error_type}: {error.message or ''}", "  ")
    if detail.tool_calls:
        common.heading("Tool calls")
    for call in detail.tool_calls:
        given = call.target or (_compact(call.arguments.value) if call.arguments else "")
        state = "failed" if call.failed else "committed"
        out.line("  ", common.mark(state), f" {call.tool} ", dim(clip(given, 200)))
    common.checks(detail.checks, detail.guardrails)
    if detail.events:
        common.heading("Events")
    for event in detail.events:
        out.line(f"  {event.name} ", dim(clip(_compact(event.attributes), 200)))
    if detail.truncated:
        out.line(dim("[long lists are cut short; kx events has every fact]"))


def _compact(value: object) -> str:
    return "" if value is None else msgspec.json.encode(value).decode()
