"""`kx runs`. Listing is the most used command, so this module imports little."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, get_args

import click

from kortecx import views
from kortecx.views import words
from kortecx_cli import options
from kortecx_cli.lazy import LazyGroup
from kortecx_cli.options import examples
from kortecx_cli.render import common
from kortecx_cli.target import Target
from kortecx_cli.terminal import Cell, clip, dim, hint, out, short, status

if TYPE_CHECKING:
    from kortecx.client import RunDetail, RunSummary

_BRIEF_WIDTH = 28


@click.group(
    cls=LazyGroup,
    lazy={
        "resume": "execute:resume",
        "rerun": "execute:rerun",
        "check": "deploying:check",
        "release": "upkeep:release",
        "retry": "waiting:retry",
        "send": "waiting:send",
        "follow": "waiting:follow",
    },
    epilog=examples("kx runs list", "kx runs rerun latest --set topic=hello --wait"),
)
def runs() -> None:
    """List, follow, resume, retry, re-run and cancel runs."""


@runs.command(
    "list",
    epilog=examples(
        "kx runs list --status failed",
        "kx runs list --contains 'late delivery' --since 7d --no-reruns",
        "kx runs list --limit 20 --before-seq 1042",
    ),
)
@click.option(
    "--contains",
    metavar="TEXT",
    help="Only runs with this text in their arguments, answer, steps or errors, in any case.",
)
@click.option("--name", help="Only runs of this workflow, or else those with this in their name.")
@click.option(
    "--status",
    type=click.Choice(get_args(views.DisplayStatus)),
    metavar="STATUS",
    help=f"Only runs that are {', '.join(get_args(views.DisplayStatus)[:-1])} or cancelled.",
)
@click.option("--session", help="Only runs of this session.")
@click.option("--tag", help="Only runs with this tag.")
@click.option("--source", "source_run", type=options.RUN, help="Only re-runs of this run.")
@click.option("--parent", "parent_run", type=options.RUN, help="Only child runs of this run.")
@click.option(
    "--since",
    type=options.WHEN,
    help="Only runs started since a time, such as 2026-03-01T09:00, or an age such as 2h.",
)
@click.option("--until", type=options.WHEN, help="Only runs started before a time or an age.")
@click.option("--failed-step", metavar="STEP", help="Only runs in which this step failed.")
@click.option(
    "--reruns/--no-reruns", default=True, help="Whether re-runs are listed, as by default."
)
@click.option("--usage", is_flag=True, help="Add each run's tokens and cost.")
@options.paging
@options.with_target()
def list_(target: Target, **query: Any) -> None:
    """List runs, newest first."""
    page = target.client().runs.list(**query, brief=True)
    if target.json:
        out.json(page)
        return
    filtered = any(query[name] for name in query.keys() - {"limit", "usage", "reruns"})
    usage = (">IN", ">OUT", ">COST") if query["usage"] else ()
    common.page(
        ("RUN", "NAME", "STATUS", "STARTED", ">TOOK", ">SEQ", *usage, "INPUT", "ANSWER", ""),
        # Pages go by seq. An imported run may have started long before it was stored.
        [_row(run) for run in sorted(page.runs, key=lambda run: -run.registered_unix_ms)],
        more_before=page.runs[-1].registered_seq if page.has_more else None,
        empty="No run matches." if filtered else "No runs yet. `kx demo` records one.",
    )


def _row(run: RunSummary) -> list[Cell]:
    began, ended = run.registered_unix_ms, run.ended_unix_ms
    row: list[Cell] = [
        run.instance_id,
        clip(run.name, 40),
        status(run.status),
        words.time_words(began),
        common.took(max(ended - began, 0)) if began and ended else None,
        run.registered_seq,
    ]
    if run.usage:
        row += map(words.count_words, (run.usage.input_tokens, run.usage.output_tokens))
        row.append(words.cost_words(run.usage.cost_usd))
    remarks = [
        run.status == "interrupted" and "no end recorded",
        run.waiting_for and _wait_words(run.waiting_for, run.waiting_until_unix_ms),
        run.source_run and f"re-run of {short(run.source_run)}",
        run.parent_run and f"child of {short(run.parent_run)}",
        run.mode == "imported" and "imported",
        run.erased and "erased",
        run.session and f"session {clip(run.session, 16)}",
        *(f"#{tag}" for tag in run.tags),
    ]
    row += (clip(brief, _BRIEF_WIDTH) for brief in (run.input_brief, run.answer_brief))
    return [*row, dim(clip(", ".join(remark for remark in remarks if remark)))]


def _pause_words(run: RunDetail) -> str | None:
    pause = run.pause
    if pause is None:
        return None
    if pause.reason in ("approval", "question") and pause.approval_id is None:
        return f"a resume: {pause.step_name} has been decided"
    return clip(pause.detail or pause.reason, 400)


def _wait_words(kind: str, until_ms: int | None, subject: str | None = None) -> str:
    until = f"until {words.time_words(until_ms)}" if until_ms else None
    return " ".join(filter(None, (kind.replace("_", " "), subject, until)))


@runs.command(epilog=examples("kx runs show latest"))
@options.names_run
@options.with_target()
def show(target: Target, run: str) -> None:
    """Show a run's arguments and where it stands."""
    it = target.client().runs.get(run)
    if target.json:
        out.json(it)
        return
    common.run_heading(it.name, it.instance_id, it.status, words.plural(it.step_count, "step"))
    limits = {
        "tokens": it.limits.tokens,
        "USD": it.limits.cost_usd,
        "kickbacks": it.limits.kickbacks,
    }
    out.fields(
        [
            ("started", words.time_words(it.registered_unix_ms)),
            ("ended", it.ended_unix_ms and words.time_words(it.ended_unix_ms)),
            ("seqs", f"{it.registered_seq} to {it.last_seq}"),
            ("key", it.key),
            ("session", it.session),
            ("tags", ", ".join(it.tags) or None),
            ("app", it.app),
            ("limits", ", ".join(f"{n} {of}" for of, n in limits.items() if n is not None) or None),
            ("re-run of", it.source_run),
            ("child of", it.parent_run),
            ("paused for", _pause_words(it)),
            *(("waits for", _wait_words(w.kind, w.until_unix_ms, w.subject)) for w in it.waits),
            (
                "error",
                clip(f"{it.error.error_type}: {it.error.message}", 400) if it.error else None,
            ),
            ("result", it.result_ref),
            ("digest", it.digest),
            ("chain head", it.head),
        ]
    )
    if it.args or it.erased:
        common.heading("Arguments")
        out.text("[erased]" if it.erased else views.outline(it.args), "  ")


@runs.command(epilog=examples("kx runs cancel 3f9a"))
@options.names_run
@options.with_target()
def cancel(target: Target, run: str) -> None:
    """End a run for good.

    One that is executing stops at its next step.
    """
    outcome = target.client().runs.cancel(run)
    if target.json:
        out.json(outcome)
        return
    common.run_heading(outcome.name, outcome.instance_id, outcome.status)
    if outcome.status == "running":
        hint("It has been asked to stop, and will at its next step.")
