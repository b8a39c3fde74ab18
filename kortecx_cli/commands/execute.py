"""Commands that execute workflow code."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from kortecx.facts import EffectsPolicy, Limits
from kortecx.views import words
from kortecx_cli import options, watching
from kortecx_cli.files import check_writable
from kortecx_cli.finding import full_id
from kortecx_cli.options import examples
from kortecx_cli.render import common
from kortecx_cli.target import Target
from kortecx_cli.terminal import hint, out, short

if TYPE_CHECKING:
    from datetime import datetime

    from kortecx.client import KxClient, Outcome

_limit_options = options.together(
    click.option(
        "--max-tokens", "tokens", type=options.Count(0), help="Pause at this many tokens."
    ),
    click.option(
        "--max-cost", "cost_usd", type=options.DOLLARS, help="Pause at this cost, in dollars."
    ),
    click.option(
        "--max-kickbacks",
        "kickbacks",
        type=options.Count(0),
        help="Pause once a step has been sent back this often.",
    ),
)
_timeout_option = click.option(
    "--timeout",
    "timeout_s",
    type=options.TIMEOUT,
    help="Stop waiting after this long, as in 30s or 5m, and exit with status 3.",
)


def _limits(tokens: int | None, cost_usd: str | None, kickbacks: int | None) -> Limits | None:
    limits = Limits(tokens, None if cost_usd is None else float(cost_usd), kickbacks)
    return None if limits == Limits() else limits


@click.command(
    epilog=examples(
        'kx run demo-research "event loop" --set count=3',
        "kx run refund --set amount=10 --key ticket-7 --app shop.py",
    )
)
@click.argument("name")
@click.argument("query", required=False)
@options.set_option
@click.option("--key", help="The same key resumes or returns the same run.")
@click.option("--session", help="The conversation that the run belongs to.")
@click.option("--tag", "tags", multiple=True, help="A label to find the run by.")
@click.option("--wait/--no-wait", default=True, help="With --no-wait, queue it for a worker.")
@click.option(
    "--at",
    type=options.LATER,
    help="Queue it to start at a time with its zone, or in a while, as in 3d.",
)
@_timeout_option
@options.out_option
@_limit_options
@options.with_target(code=True, traces=True)
def run(
    target: Target,
    name: str,
    query: str | None,
    values: dict[str, Any],
    key: str | None,
    session: str | None,
    tags: tuple[str, ...],
    wait: bool,
    at: datetime | None,
    timeout_s: float | None,
    out_path: str | None,
    **limits: Any,
) -> None:
    """Run a workflow and print its receipt.

    QUERY is text for the workflow's first parameter. --out gets the result.
    """
    wait = wait and at is None
    if not wait and (out_path or timeout_s is not None):
        raise click.UsageError(
            "--out and --timeout need the run to be waited for. Drop --no-wait or --at."
        )
    if out_path:
        check_writable(out_path)
    how: dict[str, Any] = {
        "key": key,
        "session": session,
        "tags": tags,
        "limits": _limits(**limits),
    }

    def start(client: KxClient) -> Outcome:
        return client.runs.start(
            name, watching.with_query(client, name, query, values), **how, at=at
        )

    client = target.client_with_code(create=True, rehearse=start)
    if not wait:
        watching.queued(target, client, start(client))
        return
    args = watching.with_query(client, name, query, values)
    outcome = watching.watch(
        target,
        client,
        lambda listener: client.runs.run(name, args, **how, timeout_s=timeout_s, on_event=listener),
        out_path,
    )
    watching.finish(target, client, outcome)


@click.command(epilog=examples("kx runs resume latest", "kx runs resume 3f9a --max-tokens 200000"))
@options.names_run
@_timeout_option
@options.out_option
@_limit_options
@options.with_target(code=True, traces=True)
def resume(
    target: Target, run: str, timeout_s: float | None, out_path: str | None, **limits: Any
) -> None:
    """Carry on with a paused, interrupted or queued run.

    Committed steps are served from the record. A limit that is not given stays as it was.
    """
    client = target.client_with_code()
    outcome = watching.watch(
        target,
        client,
        lambda listener: client.runs.resume(
            run, limits=_limits(**limits), timeout_s=timeout_s, on_event=listener
        ),
        out_path,
    )
    watching.finish(target, client, outcome)


@click.command(
    epilog=examples(
        "kx runs rerun latest --set topic=hello --wait",
        "kx runs rerun 3f9a --set count=3 --wait --out result.txt",
        "kx runs rerun 3f9a --result 'lookup#2={\"stock\": 0}' --wait",
    )
)
@options.names_run
@options.set_option
@click.option(
    "--result",
    "results",
    multiple=True,
    metavar="STEP=VALUE",
    callback=options.typed_assignments,
    help="Go on as if this step had returned this. STEP#2 is the second step of that name.",
)
@click.option(
    "--redo",
    multiple=True,
    metavar="STEP,...",
    callback=options.comma_separated,
    help="Execute the steps of these names even if nothing about them changed.",
)
@click.option(
    "--effects",
    type=click.Choice(["ask", "propose", "fire"]),
    default="ask",
    help="What to do with an effect that the first run did not make. Default: ask.",
)
@click.option("--key", help="The same key resumes or returns the same re-run.")
@click.option("--tag", "tags", multiple=True, help="A label, besides those of the source run.")
@click.option(
    "--wait",
    is_flag=True,
    help="Execute it now and print the receipt, as --out and --timeout do. Otherwise it is queued.",
)
@_timeout_option
@options.out_option
@options.with_target(code=True, traces=True)
def rerun(
    target: Target,
    run: str,
    values: dict[str, Any],
    results: dict[str, Any],
    redo: list[str],
    effects: EffectsPolicy,
    key: str | None,
    tags: tuple[str, ...],
    wait: bool,
    timeout_s: float | None,
    out_path: str | None,
) -> None:
    """Run again with a change, reusing what it does not reach.

    The new run has the old one's arguments, with --set laid over them. Each step says that it was
    reused, or why it ran. If nothing differs, the existing result comes back.
    """
    client = target.client_with_code()
    source = full_id(client, run)
    how: dict[str, Any] = {
        "results": results or None,
        "redo": redo,
        "effects": effects,
        "key": key,
        "tags": tags,
    }
    if wait := wait or bool(out_path) or timeout_s is not None:
        outcome = watching.watch(
            target,
            client,
            lambda listener: client.runs.rerun(
                source, values, **how, timeout_s=timeout_s, on_event=listener
            ),
            out_path,
        )
    else:
        outcome = client.runs.rerun(source, values, **how, wait=False)
        watching.queued(target, client, outcome)
    if outcome.status == "finished" and not target.json:
        if outcome.instance_id == source:
            hint("Nothing differs, so this is the existing result. --redo STEP forces a step.")
        else:
            both = f"{short(source)} {short(outcome.instance_id)}"
            common.suggest([(target.command(f"diff {both}"), "see what changed")])
    if wait:
        watching.finish(target, client, outcome)


@click.command(epilog=examples("kx replay latest", "kx replay 3f9a --live draft --app agent.py"))
@options.names_run
@click.option(
    "--live",
    multiple=True,
    metavar="STEP,...",
    callback=options.comma_separated,
    help="Really execute the steps of these names.",
)
@options.with_target(code=True)
def replay(target: Target, run: str, live: list[str]) -> None:
    """Check that today's code still does what a run recorded.

    Steps are served from the record and nothing is written. Exits with status 1, naming the step,
    where the code and the record part.
    """
    outcome = target.client_with_code().runs.replay(run, live=live)
    if target.json:
        out.json(outcome)
        return
    executed = f", {outcome.executed:,} executed" if live else ""
    ending = "" if outcome.status == "finished" else f", up to where it is {outcome.status}"
    out.line(
        common.mark("committed"),
        f" {outcome.name} {short(outcome.instance_id)} replays as recorded: ",
        f"{words.plural(outcome.reused, 'step')} served{executed}{ending}.",
    )
