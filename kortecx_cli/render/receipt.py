"""A run's receipt."""

from kortecx import views
from kortecx.views import words
from kortecx_cli.render import common
from kortecx_cli.terminal import Ink, clip, dim, out, status

_NOT_FIRED = {"max_depth": "maximum depth", "cut_before": "the chain was cut before it"}


def receipt(it: views.Receipt) -> None:
    steps, took = words.plural(it.step_count, "step"), common.took(it.duration_ms)
    common.run_heading(it.name, it.instance_id, it.status, steps, took)
    _ending(it)
    _edits(it)
    if it.sources:
        common.heading("Sources")
    for number, source in enumerate(it.sources, 1):
        out.line(f"  [{number}] {clip(source.title, 200)} ", dim(source.url or ""))
        if source.quote:
            out.line("      ", dim(f"“{clip(source.quote, 400)}”"))
    if it.sent_back:
        common.heading("Sent back")
    for kickback in it.sent_back:
        of = "" if kickback.limit is None else f" of {kickback.limit}"
        fate = f"{kickback.count}{of}" if kickback.accepted else "not accepted"
        reason = f": {clip(kickback.reason, 400)}" if kickback.reason else ""
        out.line("  ", Ink("↺", "yellow"), f" {kickback.sender} to {kickback.to} ({fate}){reason}")
    common.checks(it.checks, it.guardrails)
    _proposed_writes(it)
    _chain(it.chain_links)
    if it.models:
        common.heading("Models")
        common.models(it.models)
    out.line()
    out.fields(
        [
            ("usage", words.usage_words(it.usage)),
            ("message id", it.message_id if it.answer else None),
            ("trace", it.trace_path),
        ]
    )


def _ending(it: views.Receipt) -> None:
    if it.answer:
        common.heading("Answer")
        common.value(it.answer, it.instance_id)
    if it.error_type or it.error:
        common.heading("Error")
        out.text(": ".join(filter(None, (it.error_type, it.error))), "  ")
    if it.pause_reason:
        common.heading(f"Paused: {it.pause_reason.replace('_', ' ')}")
        out.text(it.pause_detail or "", "  ")


def _edits(it: views.Receipt) -> None:
    if it.edited or it.edits_unreached:
        common.heading("Edited results (not the code's own)")
    for label in it.edited:
        out.line("  ", common.mark("edited"), f" {label}")
    for label in it.edits_unreached:
        out.line("  ", common.mark("skipped"), f" {label}: never came to it, so it had no effect")


def _proposed_writes(it: views.Receipt) -> None:
    if it.proposed_writes:
        common.heading("Proposed writes (not executed)")
    for write in it.proposed_writes:
        where = f" on {write.target}" if write.target else ""
        via = f", via {write.via}" if write.via else ""
        out.line(f"  {write.operation}{where} ", dim(f"({write.kind}{via})"))
        if write.arguments:
            common.value(write.arguments, it.instance_id, "    ")


def _chain(links: list[views.ChainLink]) -> None:
    if links:
        common.heading("Chain")
    for link in links:
        indent = "  " * min(link.depth, 20)
        if link.status == "skipped":
            reason = _NOT_FIRED.get(link.reason or "", link.reason or "no reason given")
            out.line(indent, dim(f"{link.agent} did not run: {reason.replace('_', ' ')}"))
            continue
        rest = filter(None, (common.took(link.duration_ms), clip(link.error or link.answer, 200)))
        out.line(indent, f"{link.agent} ", status(link.status), *(f" · {part}" for part in rest))
