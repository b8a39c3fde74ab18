"""Telemetry, alerts and feedback."""

from typing import Any, Literal

import click

from kortecx.views import words
from kortecx_cli import options
from kortecx_cli.finding import find_step
from kortecx_cli.options import examples
from kortecx_cli.render import common
from kortecx_cli.render.graph import step_labels
from kortecx_cli.target import Target
from kortecx_cli.terminal import clip, dim, out, short, status, warn


@click.group(epilog=examples("kx telemetry summary", "kx telemetry list --instance latest"))
def telemetry() -> None:
    """See the time, tokens and cost of model and tool calls."""


@telemetry.command(
    "list",
    epilog=examples(
        "kx telemetry list --instance latest", "kx telemetry list --limit 200 --before-seq 4096"
    ),
)
@options.instance_option()
@options.step_option("Only this step: its id or, with --instance, its name or the start of its id.")
@options.paging
@options.with_target()
def list_calls(target: Target, run: str | None, step: str | None, **paging: Any) -> None:
    """List model and tool calls, newest first."""
    client = target.client()
    if step is not None and not (len(step) == 64 and options.HEX.matches(step)):
        if run is None:
            raise click.UsageError("Give all 64 digits of the step's id, or --instance as well.")
        run, mote = find_step(client, run, step)
        step = mote.mote_id
    page = client.telemetry.list(instance_id=run, mote_id=step, **paging)
    if target.json:
        out.json(page)
        return
    names = step_labels(client.runs.projection(run).motes) if run and page.rows else {}
    common.page(
        (">SEQ", "RUN", "STEP", "MODEL", "TOOL", ">TIME", ">IN", ">OUT", ">COST"),
        [
            (
                row.seq,
                dim(short(row.instance_id)),
                names.get(row.mote_id or "") or dim(short(row.mote_id)),
                row.model_id,
                status("failed", f"{row.tool_id} (failed)") if row.failed else row.tool_id,
                words.duration_words(row.wall_clock_ms),
                None if row.tool_id else words.count_words(row.input_tokens),
                None if row.tool_id else words.count_words(row.output_tokens),
                None if row.tool_id else words.cost_words(row.cost_usd),
            )
            for row in page.rows
        ],
        more_before=page.rows[-1].seq if page.has_more else None,
        empty="No model or tool calls.",
    )
    _if_incomplete(target, page.complete)


@telemetry.command(
    epilog=examples("kx telemetry summary", "kx telemetry summary --instance latest")
)
@options.instance_option()
@options.with_target()
def summary(target: Target, run: str | None) -> None:
    """Add up every call, by model."""
    it = target.client().telemetry.summary(instance_id=run)
    if target.json:
        out.json(it)
        return
    common.page(
        ("MODEL", "PROVIDER", "ROLE", ">CALLS", ">IN", ">CACHED", ">OUT", ">WALL MS", ">COST"),
        [
            (
                row.model_id or "unknown",
                clip(", ".join(row.providers), 30) or None,
                clip(", ".join(row.roles), 40) or None,
                f"{row.count:,}",
                common.at_least(row.total_input_tokens, row.unknown_usage_count),
                words.count_words(row.total_cached_tokens),
                common.at_least(row.total_output_tokens, row.unknown_usage_count),
                words.count_words(row.total_wall_clock_ms),
                common.cost(row.total_cost_usd, row.unknown_cost_count),
            )
            for row in it.rows
        ],
        more_before=None,
        empty="No model calls.",
    )
    _if_incomplete(target, it.complete)


def _if_incomplete(target: Target, complete: bool) -> None:
    if not complete:
        warn(
            f"Earlier calls are missing. To bring them back: {target.command('telemetry rebuild')}"
        )


@telemetry.command(epilog=examples("kx telemetry rebuild"))
@options.with_target()
def rebuild(target: Target) -> None:
    """Fill telemetry again from the journal."""
    it = target.client().telemetry.rebuild()
    if target.json:
        out.json(it)
    else:
        out.line(f"Telemetry has {words.plural(it.row_count, 'call')}, up to seq {it.seq}.")


@click.group(epilog=examples("kx alerts list"))
def alerts() -> None:
    """See the runs that ended badly."""


@alerts.command("list", epilog=examples("kx alerts list", "kx alerts list --instance 3f9a --json"))
@options.instance_option()
@options.paging
@options.with_target()
def list_alerts(target: Target, run: str | None, **paging: Any) -> None:
    """List terminal failures, newest first.

    A step that is being retried, or whose failure the workflow caught, is not here.
    """
    page = target.client().alerts.list(instance_id=run, **paging)
    if target.json:
        out.json(page)
        return
    common.page(
        (">SEQ", "WHEN", "RUN", "NAME", "STEP", "REASON", "ERROR"),
        [
            (
                alert.seq,
                words.time_words(alert.at_unix_ms),
                short(alert.instance_id),
                clip(alert.name, 40),
                clip(alert.step_name, 40) or None,
                status("failed", alert.reason_class),
                clip(": ".join(filter(None, (alert.error_type, alert.error))), 120) or None,
            )
            for alert in page.alerts
        ],
        more_before=page.alerts[-1].seq if page.has_more else None,
        empty="No alerts.",
    )
    if page.alerts:
        newest = page.alerts[0]
        travel = f"projection {short(newest.instance_id)} --at-seq {newest.seq}"
        common.suggest([(target.command(travel), "the run at the moment it broke")])


@click.group(epilog=examples("kx feedback submit --rating up --message-id m1", "kx feedback list"))
def feedback() -> None:
    """Rate answers, and read the ratings."""


@feedback.command(
    epilog=examples(
        "kx feedback submit --rating up --message-id m1",
        'kx feedback submit --rating down --message-id m1 --instance latest --comment "too long"',
    )
)
@click.option("--rating", type=click.Choice(["up", "down"]), required=True, help="Good or bad.")
@click.option("--message-id", required=True, metavar="ID", help="The answer's, from its receipt.")
@options.instance_option("The run that gave the answer.")
@click.option("--comment", default="", help="What was good or bad.")
@options.with_target()
def submit(
    target: Target, rating: Literal["up", "down"], message_id: str, run: str | None, comment: str
) -> None:
    """Rate an answer, replacing its earlier rating.

    The submitter is the token's party, or the local user.
    """
    row = target.client().feedback.submit(message_id, rating, instance_id=run, comment=comment)
    if target.json:
        out.json(row)
    else:
        out.line(f"{row.submitted_by} rated {row.message_id} ", status(row.rating), ".")


@feedback.command("list", epilog=examples("kx feedback list --instance latest"))
@options.instance_option()
@options.paging
@options.with_target()
def list_feedback(target: Target, run: str | None, **paging: Any) -> None:
    """List ratings, newest first."""
    page = target.client().feedback.list(instance_id=run, **paging)
    if target.json:
        out.json(page)
        return
    common.page(
        ("RATING", "MESSAGE", "RUN", "BY", "WHEN", "COMMENT"),
        [
            (
                status(row.rating),
                clip(row.message_id, 64),
                short(row.instance_id),
                row.submitted_by,
                words.time_words(row.submitted_unix_ms),
                clip(row.comment, 200) or None,
            )
            for row in page.rows
        ],
        more_before=page.rows[-1].seq if page.has_more else None,
        empty="No ratings.",
    )
