"""`kx demo`."""

from typing import Any

import click

from kortecx.client import KxClient
from kortecx.client.locating import DEFAULT_PORT
from kortecx.errors import Conflict
from kortecx_cli import options, watching
from kortecx_cli.options import examples
from kortecx_cli.render import common
from kortecx_cli.target import DEMO_APP, Target
from kortecx_cli.terminal import bold, err, hint, out, short

_WORKFLOW = "demo-research"


@click.command(
    epilog=examples("kx demo", 'kx demo "binary search" --set count=3', "kx demo --open")
)
@click.argument("topic", required=False)
@options.set_option
@click.option("--open", "open_console", is_flag=True, help="Then show it in the web console.")
@click.option(
    "--listen",
    metavar="HOST:PORT",
    help=f"Where --open serves the console. Default: 127.0.0.1:{DEFAULT_PORT}, or a free port.",
)
@options.with_target(traces=True)
def demo(
    target: Target,
    topic: str | None,
    values: dict[str, Any],
    open_console: bool,
    listen: str | None,
) -> None:
    """Record a run of a small research agent. Start here.

    It searches Python's own documentation for TOPIC, drafts an answer and checks its quotes. It
    works offline: a deterministic stand-in plays the model.
    """
    if open_console and not target.runs_on_gateway([DEMO_APP], create=True):
        import kortecx_server  # noqa: F401  (a missing extra is named before anything runs)

    def arguments(client: KxClient) -> dict[str, Any]:
        return watching.with_query(client, _WORKFLOW, topic, values)

    client = target.client_with_code(
        create=True, apps=[DEMO_APP], rehearse=lambda it: it.runs.start(_WORKFLOW, arguments(it))
    )
    args = arguments(client)
    outcome = watching.watch(
        target, client, lambda listener: client.runs.run(_WORKFLOW, args, on_event=listener)
    )
    if open_console:
        _open_console(target, client, outcome.instance_id, listen)
    elif outcome.status == "finished" and not target.json:
        run = short(outcome.instance_id)
        things_to_try = {
            f"trace {run}": "every step, with its time and tokens",
            f"projection {run} --at-seq {_midway(client, run)}": "the run as it stood halfway",
            f"runs rerun {run} --set count=2 --wait": "change one thing, and pay only for that",
            f"replay {run}": "check today's code against the record",
            "demo --open": "the web console",
        }
        common.suggest([(target.command(it), why) for it, why in things_to_try.items()], to=out)
    watching.finish(target, client, outcome)


def _midway(client: KxClient, run: str) -> int:
    it = client.runs.get(run)
    return (it.registered_seq + it.last_seq) // 2


def _open_console(target: Target, client: KxClient, run_id: str, listen: str | None) -> None:
    import threading
    import webbrowser

    def show(url: str) -> threading.Thread:
        page = f"{url.rstrip('/')}/#/runs/{run_id}"
        err.line()
        err.line("The console is at ", bold(page))
        # Opening may block until the browser closes, and the gateway has to answer meanwhile.
        browser = threading.Thread(target=webbrowser.open, args=(page,), daemon=True)
        browser.start()
        return browser

    if client.remote:
        show(target.where(create=True)).join()
        return
    from kortecx_server import serve

    def ready(url: str) -> None:
        show(url)
        hint("Ctrl-C stops it.")

    store = target.open_with_code([DEMO_APP], create=False)
    try:
        serve(
            store,
            listen=listen or f"127.0.0.1:{DEFAULT_PORT}",
            dev_allow_local=True,
            on_ready=ready,
        )
    except Conflict:
        if listen:
            raise
        serve(store, listen="127.0.0.1:0", dev_allow_local=True, on_ready=ready)
