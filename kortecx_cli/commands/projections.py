"""`kx projection` and `kx subscriptions`."""

import click

from kortecx.views import words
from kortecx.views.content import outline
from kortecx_cli import options
from kortecx_cli.options import examples
from kortecx_cli.render import graph
from kortecx_cli.target import Target
from kortecx_cli.terminal import bold, clip, dim, err, out, short


@click.command(
    epilog=examples(
        "kx projection latest",
        "kx projection --instance 3f9a --at-seq 3",
        "kx projection --name memory --app agent.py",
    )
)
@click.argument("named", metavar="[RUN]", type=options.RUN, required=False)
@options.instance_option("The run, in place of the argument.")
@click.option("--name", help="Show this projection of your app's, or telemetry, and not the steps.")
@click.option(
    "--at-seq", type=options.SEQ, metavar="SEQ", help="Fold only up to and including this seq."
)
@options.with_target(code=True)
def projection(
    target: Target, named: str | None, run: str | None, name: str | None, at_seq: int | None
) -> None:
    """Show the graph of steps, now or at an earlier moment.

    With --name, show a projection of your own: of one run or, with none named, of the whole store.
    """
    if named and run:
        raise click.UsageError("Name one run: its id, the start of its id, or `latest`.")
    run = named or run
    if name is not None:
        _show_state(target, name, run, at_seq)
    elif run is None:
        raise click.UsageError(
            "Name one run: its id, the start of its id, or `latest`. Or give --name."
        )
    else:
        steps = target.client().runs.projection(run, at_seq=at_seq)
        (out.json if target.json else graph.projection)(steps)


def _show_state(target: Target, name: str, run: str | None, at_seq: int | None) -> None:
    it = target.client_with_code().projections.get(name, instance_id=run, at_seq=at_seq)
    if target.json:
        out.json(it)
        return
    scope = f"run {short(it.instance_id)}" if it.instance_id else "the whole store"
    out.line(bold(it.name), dim(f"  {scope}, at seq {it.seq}"))
    out.lines([line] for line in outline(it.state).splitlines())


@click.group(epilog=examples("kx subscriptions list", "kx subscriptions remove mailer"))
def subscriptions() -> None:
    """See how far each named reader of the journal has got."""


@subscriptions.command("list", epilog=examples("kx subscriptions list"))
@options.with_target()
def list_subscriptions(target: Target) -> None:
    """List subscriptions. A prune keeps every run that one has yet to read."""
    page = target.client().subscriptions.list()
    if target.json:
        out.json(page)
    elif not page.subscriptions:
        err.line("No subscriptions. `store.subscribe(name)` makes one.")
    else:
        out.table(
            ("NAME", ">SEQ", ">BEHIND", "KINDS"),
            [
                (
                    clip(each.name, 40),
                    each.seq,
                    words.count_words(each.behind),
                    clip(", ".join(each.kinds or ["all"])),
                )
                for each in page.subscriptions
            ],
        )


@subscriptions.command(epilog=examples("kx subscriptions remove mailer"))
@click.argument("name")
@options.with_target()
def remove(target: Target, name: str) -> None:
    """Forget a subscription's place.

    It then no longer keeps runs from being pruned. If it is opened again, it starts afresh.
    """
    remaining = target.client().subscriptions.remove(name)
    if target.json:
        out.json(remaining)
    else:
        out.line(f"Removed the subscription {name}.")
