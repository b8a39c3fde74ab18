"""What an operator does to a store."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from kortecx.errors import InvalidInput
from kortecx.views.words import plural
from kortecx_cli import options
from kortecx_cli.finding import full_id
from kortecx_cli.options import examples
from kortecx_cli.progress import Progress
from kortecx_cli.render import common
from kortecx_cli.target import Target
from kortecx_cli.terminal import StandardStream, err, hint, out, short, warn

if TYPE_CHECKING:
    from kortecx.storage.upkeep import EraseReport, PruneReport, VerifyReport

_SHOWN_MAX = 10
_HEAD = options.Pattern("head", "[0-9a-fA-F]{64}", "a head of 64 hex digits")

_safety_options = options.together(
    click.option("--dry-run", is_flag=True, help="Only say what would go."),
    click.option("-y", "--yes", is_flag=True, help="Do not ask first."),
)


def _confirm(question: str) -> None:
    err.raw(f"{question} This cannot be undone. [y/N] ".encode())
    answer = sys.stdin.buffer.readline(100)
    if not (answer and sys.stdin.isatty()):
        err.line()
    if answer.strip().lower() not in (b"y", b"yes"):
        err.line("Nothing was removed." + ("" if answer else " To go ahead unasked, add --yes."))
        raise click.exceptions.Exit(options.FAILED)


@click.command(epilog=examples("kx verify", "kx verify --instance latest"))
@options.instance_option()
@click.option(
    "--expect-head",
    type=_HEAD,
    help="The head that an earlier check printed. Only this shows a history rewritten whole.",
)
@options.with_target()
def verify(target: Target, run: str | None, expect_head: str | None) -> None:
    """Check hash chains, content and indexes.

    Exits with status 1, naming the first bad fact, if anything is damaged.
    """
    it = _verified(target, run, expect_head)
    checked = f"{plural(it.runs, 'run')}, {plural(it.facts, 'fact')}, {plural(it.values, 'value')}"
    if target.json:
        out.json(it)
    elif it.ok:
        out.line(common.mark("committed"), f" Sound: {checked}.")
        out.line(f"head {it.head}")
        if it.facts_after_head:
            warn(f"The expected head does not cover {plural(it.facts_after_head, 'later fact')}.")
        elif not expect_head:
            hint("Keep the head elsewhere, and pass it as --expect-head next time.")
    else:
        out.lines((common.mark("failed"), f" {problem.message}") for problem in it.problems)
        found = "over " * it.more_problems + plural(len(it.problems), "problem")
        out.line(f"Damaged: {found} in {checked}.")
    if not it.ok:
        raise click.exceptions.Exit(options.FAILED)


def _verified(target: Target, run: str | None, expect_head: str | None) -> VerifyReport:
    """Only a store at hand can tell how far the check has got."""
    from kortecx.operations.site import Site
    from kortecx.storage import upkeep

    store = target.store_at_hand()
    if store is None:
        return target.client().store.verify(instance_id=run, expect_head=expect_head)
    with Progress() as progress:
        return upkeep.verify(
            store.backend,
            run_id=Site(store).optional_run_id(run),
            expect_head=expect_head and expect_head.lower(),
            progress=lambda what, count: progress.show(f"Checking {what}:", count, None),
        )


@click.command(epilog=examples("kx erase --instance 3f9a", "kx erase --session user-42 --yes"))
@options.instance_option("This run, and the rest of its family.")
@click.option("--session", help="Every run of this session, with their families.")
@click.option("--labels", is_flag=True, help="Also remove the runs' session ids, keys and tags.")
@_safety_options
@options.with_target()
def erase(
    target: Target, run: str | None, session: str | None, labels: bool, dry_run: bool, yes: bool
) -> None:
    """Remove what was said in a run or session, for good.

    Arguments, results, error text and feedback comments go. The history and its chain stay.
    """
    if (run is None) == (session is None):
        raise click.UsageError("Give either --instance RUN or --session SESSION, and not both.")
    client = target.client()
    run = run and full_id(client, run)
    if not (dry_run or yes):
        plan = client.store.erase(instance_id=run, session=session, labels=labels, dry_run=True)
        _show_erasure(plan, err)
        _confirm("Erase?")
    it = client.store.erase(instance_id=run, session=session, labels=labels, dry_run=dry_run)
    if target.json:
        out.json(it)
        return
    _show_erasure(it, out)


def _show_erasure(it: EraseReport, to: StandardStream) -> None:
    runs = ", ".join(map(short, it.runs[:_SHOWN_MAX])) + ", …" * (len(it.runs) > _SHOWN_MAX)
    to.line(
        f"{'Would erase' if it.dry_run else 'Erased'} {plural(it.values_removed, 'value')} and "
        f"{plural(it.comments_removed, 'comment')} of {plural(len(it.runs), 'run')} ({runs})."
    )
    to.lines([f"  and the trace file {path}"] for path in it.traces_removed)
    if it.quoting_runs:
        turns = ", ".join(map(short, it.quoting_runs[:_SHOWN_MAX]))
        to.line(f"  and their quotes in {plural(len(it.quoting_runs), 'later turn')} ({turns})")
    to.line("These names are in the facts, and stay:")
    for heading, names in it.names_kept.items():
        more = f", and {len(names) - _SHOWN_MAX} more" if len(names) > _SHOWN_MAX else ""
        to.line(f"  {heading}: {', '.join(names[:_SHOWN_MAX])}{more}")
    if it.values_remaining:
        to.line(f"Still held elsewhere, and so kept: {plural(it.values_remaining, 'value')}.")
        for value in it.remaining[:_SHOWN_MAX]:
            holders = [*(f"run {short(r)}" for r in value.held_by), *["an upload"] * value.uploaded]
            to.line(f"  {value.content_ref[:12]}  {', '.join(holders)}")
        if it.values_remaining > _SHOWN_MAX:
            to.line(f"  and {it.values_remaining - _SHOWN_MAX:,} more")
    for warning in it.warnings:
        warn(warning)


@click.command(
    epilog=examples("kx prune --older-than 30d --dry-run", "kx prune --older-than 30d -y")
)
@click.option(
    "--older-than",
    "age_s",
    type=options.AGE,
    required=True,
    help="How long ago a run must have ended, as in 12h, 30d or 8w.",
)
@click.option("--erased", is_flag=True, help="Only runs that have been erased.")
@_safety_options
@options.with_target()
def prune(target: Target, age_s: float, erased: bool, dry_run: bool, yes: bool) -> None:
    """Remove old runs for good, and give their space back.

    A family goes only when all its runs have ended and are that old. Run keys and metric totals
    stay.
    """
    client = target.client()
    if not (dry_run or yes):
        plan = client.store.prune(age_s, erased=erased, dry_run=True)
        if plan.runs:
            err.line(_pruning_words(plan))
            _confirm("Prune?")
        else:
            dry_run = True  # what has aged since the plan was never agreed to
    it = client.store.prune(age_s, erased=erased, dry_run=dry_run)
    if target.json:
        out.json(it)
        return
    out.line(_pruning_words(it))
    if it.families_kept:
        hint(f"Families kept because one of their runs is newer or unended: {it.families_kept:,}.")
    if it.families_unread:
        hint(
            f"Families kept because a subscription has not read them: {it.families_unread:,}. "
            "`kx subscriptions list` shows how far each has got."
        )


def _pruning_words(it: PruneReport) -> str:
    if not it.runs:
        return "Nothing can be pruned." if it.families_unread else "Nothing is old enough to prune."
    freed = f", which gave back {it.bytes_returned:,} bytes" if it.bytes_returned else ""
    removed = f"{plural(it.runs, 'run')} with {plural(it.facts, 'fact')}"
    return f"{'Would prune' if it.dry_run else 'Pruned'} {removed}{freed}."


@click.command(epilog=examples("kx backup backups/monday"))
@click.argument("destination", metavar="FOLDER", type=click.Path(readable=False))
@options.with_target(gateway=False)
def backup(target: Target, destination: str) -> None:
    """Copy the store as it is at one moment, while writers go on.

    FOLDER must be new or empty. The backup is itself a store: use it with --store.
    """
    from kortecx.storage import upkeep

    if target.names_gateway:
        raise InvalidInput(
            "A backup is made where the store is, not through KX_ENDPOINT. Use --store."
        )
    it = upkeep.backup(target.open_store(create=False).backend, destination)
    if target.json:
        out.json(it)
    else:
        held = f"{plural(it.runs, 'run')}, up to seq {it.seq}"
        out.line(f"Backed up {held}, to {it.destination} ({it.size_bytes:,} bytes).")
        if it.runs_parked:
            hint(
                f"In the backup, no worker takes the {plural(it.runs_parked, 'unended run')}. "
                "After a restore, check what each has done since, then use kx runs resume "
                "or kx runs release."
            )


@click.command(epilog=examples("kx runs release --dry-run", "kx runs release"))
@click.option("--dry-run", is_flag=True, help="Only list the runs that are held.")
@options.with_target(gateway=False)
def release(target: Target, dry_run: bool) -> None:
    """Let workers take the runs held since a restore or a failover.

    Use it once you know that nothing was lost, or have dealt with the runs that lost something.
    A step that the store has forgotten executes again, even an effect.
    """
    from kortecx.storage import upkeep

    if target.names_gateway:
        raise InvalidInput(
            "Runs are released where the store is, not through KX_ENDPOINT. Use --store."
        )
    run_ids = upkeep.release(target.open_store(create=False).backend, dry_run=dry_run)
    if target.json:
        out.json({"instance_ids": run_ids, "dry_run": dry_run})
        return
    for run_id in run_ids:
        out.line(run_id)
    hint(f"{'Would release' if dry_run else 'Released'} {plural(len(run_ids), 'run')}.")


@click.command(epilog=examples("kx copy .kortecx postgresql://localhost/agents"))
@click.argument("source", type=click.Path(readable=False))
@click.argument("destination", type=click.Path(readable=False))
@options.json_option
def copy(source: str, destination: str, as_json: bool) -> None:
    """Copy a whole store, between SQLite and PostgreSQL.

    Each is a folder or a postgresql:// URL. DESTINATION must be empty, or an earlier copy: run
    the command again to finish an interrupted copy or to catch up. Paused runs stay resumable.
    """
    from kortecx.storage import upkeep
    from kortecx.store import open as open_store

    with (
        open_store(source, create=False) as ours,
        open_store(destination) as theirs,
        Progress() as progress,
    ):
        it = upkeep.copy(
            ours.backend,
            theirs.backend,
            progress=lambda at: progress.show(f"Copying: {at.phase}", at.done, at.total),
        )
    for warning in it.warnings:
        warn(warning)
    if as_json:
        out.json(it)
    else:
        out.line(
            f"Copied {plural(it.facts, 'fact')} to {it.destination}. "
            f"It verifies, and has {plural(it.runs, 'run')} up to seq {it.seq}."
        )
