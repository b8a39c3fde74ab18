"""`kx experiment` runs one, and `kx experiments` reads them back."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

import click

from kortecx.errors import NotFound
from kortecx.views import words
from kortecx_cli import options
from kortecx_cli.options import examples
from kortecx_cli.progress import Progress
from kortecx_cli.render import common
from kortecx_cli.target import Target
from kortecx_cli.terminal import Cell, bold, clip, dim, err, hint, out, short, status

if TYPE_CHECKING:
    from kortecx.client import KxClient
    from kortecx.experiments import ExperimentProgress, ExperimentReport, ExperimentRow

_PAGE = 1_000
_ROWS_SHOWN_MAX = 30
_POLL_S = 0.5
_FILTERS = ("name", "status", "session", "tag", "contains", "since", "until", "failed_step")


@click.command(
    epilog=examples(
        "kx experiment --name support --since 7d --set model=small --scorer short",
        "kx experiment --contains refund --limit 200 --max-cost 5 --app agent.py",
    )
)
@click.argument("runs", metavar="[RUN]...", type=options.RUN, nargs=-1)
@click.option("--name", help="Runs of this workflow, or else those with this in their name.")
@click.option("--contains", metavar="TEXT", help="Runs with this text in them.")
@click.option("--status", type=click.Choice(["finished", "failed"]), help="Runs that ended so.")
@click.option("--session", help="Runs of this session.")
@click.option("--tag", help="Runs with this tag.")
@click.option("--since", type=options.WHEN, help="Runs started since a time, or an age such as 2h.")
@click.option("--until", type=options.WHEN, help="Runs started before a time or an age.")
@click.option("--failed-step", metavar="STEP", help="Runs in which this step failed.")
@click.option("--limit", type=options.Count(1), help="Only the newest this many of those runs.")
@options.set_option
@click.option(
    "--redo",
    multiple=True,
    metavar="STEP,...",
    callback=options.comma_separated,
    help="Execute the steps of these names even if nothing about them changed.",
)
@options.scorer_option
@click.option(
    "--concurrency",
    type=options.Count(1, 256),
    default=4,
    help="How many runs execute at once. Default: 4.",
)
@click.option("--max-cost", type=options.DOLLARS, help="Stop once this many dollars are spent.")
@click.option("--title", help="What lists call it. Default: the names of the changed arguments.")
@click.option("--key", help="The same key is the same experiment, and its finished rows stand.")
@options.with_target(code=True)
def experiment(
    target: Target,
    runs: tuple[str, ...],
    limit: int | None,
    values: dict[str, Any],
    redo: list[str],
    scorers: list[str],
    concurrency: int,
    max_cost: str | None,
    title: str | None,
    key: str | None,
    **filters: Any,
) -> None:
    """Try a change on many runs, and score each before and after.

    Name the runs, or choose them by filters. Each is re-run with --set and today's code, and only
    the steps that the change reaches execute. No effect fires. If it stops, at the cost limit or
    at Ctrl-C, the same command carries on. Exits with status 1 if a row failed, and 3 if stopped.
    """
    is_filtered = limit is not None or any(filters[name] is not None for name in _FILTERS)
    if bool(runs) == is_filtered:
        raise click.UsageError("Either name the runs, or choose them by filters such as --name.")
    how: dict[str, Any] = {
        "scorers": scorers,
        "redo": redo,
        "name": title,
        "key": key,
        "concurrency": concurrency,
        "max_cost_usd": None if max_cost is None else float(max_cost),
    }
    apps = target.code()
    if target.runs_on_gateway(apps, create=False):
        client = target.client()
        report = _on_gateway(client, _chosen(client, runs, filters, limit), values, how)
    else:
        report = _here(target, apps, runs, filters, limit, values, how)
    _print(target, report)
    if report.status != "finished":
        raise click.exceptions.Exit(options.PAUSED)
    if report.failed:
        raise click.exceptions.Exit(options.FAILED)


def _here(
    target: Target,
    apps: list[str],
    runs: tuple[str, ...],
    filters: dict[str, Any],
    limit: int | None,
    values: dict[str, Any],
    how: dict[str, Any],
) -> ExperimentReport:
    from kortecx.client import KxClient

    store = target.open_with_code(apps, create=False)
    chosen = _chosen(KxClient(store), runs, filters, limit)
    with Progress() as lines:

        def in_a_log(progress: ExperimentProgress) -> None:
            lines.show("Experiment", progress.done, progress.total)

        return store.experiment(chosen, values, **how, progress=err.is_terminal or in_a_log)


def _on_gateway(
    client: KxClient, chosen: list[str], values: dict[str, Any], how: dict[str, Any]
) -> ExperimentReport:
    report = client.experiments.run(chosen, values, **how, timeout_s=_POLL_S)
    try:
        with Progress() as progress:
            while report.status == "running":
                progress.show("Experiment", report.done, report.total)
                time.sleep(_POLL_S)
                report = client.experiments.get(report.experiment_id)
    except KeyboardInterrupt:
        hint(f"It goes on in the gateway. `kx runs cancel {report.experiment_id}` ends it.")
        raise
    return report


def _chosen(
    client: KxClient, runs: tuple[str, ...], filters: dict[str, Any], limit: int | None
) -> list[str]:
    """The named runs, or the ended runs of workflows that the filters find, re-runs aside."""
    from kortecx_cli.finding import full_id

    if runs:
        return [full_id(client, run) for run in runs]
    found: list[str] = []
    before_seq = None
    while limit is None or len(found) < limit:
        page = client.runs.list(**filters, reruns=False, limit=_PAGE, before_seq=before_seq)
        found += [
            run.instance_id
            for run in page.runs
            if run.mode == "durable" and run.status in ("finished", "failed") and not run.erased
        ]
        if not page.has_more:
            break
        before_seq = page.runs[-1].registered_seq
    if not found:
        raise NotFound(
            "No ended run of a workflow matches. `kx runs list` takes these filters too."
        )
    return found[:limit]


def _print(target: Target, report: ExperimentReport) -> None:
    if target.json:
        out.json(report)
        return
    out.line(bold(report.name), " ", dim(report.experiment_id), " ", status(report.status))
    for line in report.summary():
        out.line(line)
    notable = report.notable()
    if not notable:
        return
    names = [score.name for score in report.scores]
    out.line()
    out.table(
        ("SOURCE", "RE-RUN", "", *names, "COST", ""),
        [_row(row, names) for row in notable[:_ROWS_SHOWN_MAX]],
    )
    if len(notable) > _ROWS_SHOWN_MAX:
        hint(f"And {len(notable) - _ROWS_SHOWN_MAX:,} more. --json has every row.")
    if first := next((row for row in notable if row.changed and row.run_id), None):
        both = f"{short(first.source_id)} {short(first.run_id or '')}"
        common.suggest([(target.command(f"diff {both}"), "see what changed in a run")])


def _row(row: ExperimentRow, scorers: list[str]) -> list[Cell]:
    def figure(score: float | None) -> str:
        return "-" if score is None else f"{score:.4g}"

    costs = (row.cost_before_usd, row.cost_after_usd)
    return [
        short(row.source_id),
        row.run_id and short(row.run_id),
        status("changed" if row.status == "finished" else row.status),
        *(f"{figure(row.before.get(name))} -> {figure(row.after.get(name))}" for name in scorers),
        "" if row.changed is None else " -> ".join(map(words.cost_words, costs)),
        clip(row.error, 200),
    ]


@click.group(epilog=examples("kx experiments list", "kx experiments show latest"))
def experiments() -> None:
    """List experiments, and show their reports."""


@experiments.command("list", epilog=examples("kx experiments list --limit 10"))
@options.paging
@options.with_target()
def list_(target: Target, limit: int, before_seq: int | None) -> None:
    """List experiments, newest first."""
    page = target.client().experiments.list(limit=limit, before_seq=before_seq)
    if target.json:
        out.json(page)
        return
    rows: list[list[Cell]] = [
        [
            each.experiment_id,
            clip(each.name, 40),
            status(each.status),
            words.time_words(each.registered_unix_ms),
            f"{each.done:,} of {each.total:,}",
            each.changed,
            each.failed,
            words.cost_words(each.spent_usd),
        ]
        for each in page.experiments
    ]
    common.page(
        ("EXPERIMENT", "NAME", "STATUS", "STARTED", ">RUNS", ">CHANGED", ">FAILED", ">SPENT"),
        rows,
        more_before=page.experiments[-1].registered_seq if page.has_more else None,
        empty="No experiments yet. `kx experiment --help` says how to run one.",
    )


@experiments.command(
    epilog=examples("kx experiments show latest", "kx experiments show 3f9a --json")
)
@click.argument("experiment_id", metavar="EXPERIMENT", type=options.RUN)
@options.with_target()
def show(target: Target, experiment_id: str) -> None:
    """Show an experiment's report as it stands."""
    _print(target, target.client().experiments.get(experiment_id))
