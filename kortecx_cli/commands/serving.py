"""Commands that go on until they are stopped."""

from __future__ import annotations

import functools
import signal
import threading
from typing import TYPE_CHECKING, Any

import click

from kortecx.client.locating import DEFAULT_PORT
from kortecx.errors import InvalidInput, KortecxError
from kortecx_cli import options
from kortecx_cli.options import examples
from kortecx_cli.target import Target
from kortecx_cli.terminal import bold, clip, err, hint, out

if TYPE_CHECKING:
    from kortecx.store import Store

_FILE = click.Path(dir_okay=False, readable=False)


def _deployed(store: Store) -> str:
    """Imports the code, so that a mistake in it shows now and not at the first run."""
    return clip(", ".join(sorted(store.workflows)), 400)


@click.command(
    epilog=examples(
        "kx serve --dev-allow-local",
        "kx serve --dev-allow-local --app shop.py --metrics-listen 127.0.0.1:9090",
        "kx serve --listen 0.0.0.0:50151 --token-file tokens.txt --tls-cert gateway.pem",
    )
)
@click.option(
    "--dev-allow-local", is_flag=True, help="Trust this machine, and listen on loopback only."
)
@click.option(
    "--token-file",
    type=_FILE,
    help="Tokens, one a line: PARTY:SECRET, or PARTY:SECRET:read-only.",
)
@click.option(
    "--token",
    "token_lines",
    multiple=True,
    metavar="PARTY:SECRET",
    help="One such token. Other users of this machine can see it in the list of processes.",
)
@click.option(
    "--listen",
    default=f"127.0.0.1:{DEFAULT_PORT}",
    metavar="HOST:PORT",
    help=f"Default: 127.0.0.1:{DEFAULT_PORT}. Port 0 takes a free one.",
)
@click.option(
    "--metrics-listen",
    metavar="HOST:PORT",
    help="Serve Prometheus /metrics here. It asks for no token.",
)
@click.option(
    "--allow-origin",
    "allow_origins",
    multiple=True,
    metavar="ORIGIN",
    help="Let pages from this origin call the gateway.",
)
@click.option("--tls-cert", type=_FILE, help="Serve HTTPS with this PEM certificate.")
@click.option("--tls-key", type=_FILE, help="Its key, if that is in a file of its own.")
@click.option(
    "--concurrency",
    type=options.Count(0, 1024),
    default=4,
    help="Queued runs to work on at once. Default: 4. With 0, they are left to workers.",
)
@options.with_target(code=True, traces=True, gateway=False)
def serve(
    target: Target, token_file: str | None, token_lines: tuple[str, ...], **settings: Any
) -> None:
    """Start the gateway: the HTTP API, the console and a worker.

    It needs an access mode: --dev-allow-local, or tokens.
    """
    import kortecx_server

    try:
        tokens = [*map(kortecx_server.Token.parse, token_lines)]
    except InvalidInput as error:
        raise click.UsageError(str(error)) from None
    tokens += kortecx_server.read_tokens(token_file) if token_file else []
    if not (tokens or settings["dev_allow_local"]):
        raise click.UsageError(
            "The gateway needs an access mode: --dev-allow-local to trust this machine, "
            "or a --token-file with at least one token."
        )

    @functools.cache
    def deploy() -> Store:
        try:
            store = target.open_with_code(target.code(), create=True)
            _deployed(store)
        except InvalidInput as error:  # bad code is a failure, where a bad option is usage
            raise KortecxError(str(error)) from error
        return store

    def ready(url: str) -> None:
        store = deploy()
        if target.json:
            out.json({"url": url, "location": store.location})
            return
        out.line("Serving at ", bold(url))
        access = ["this machine"] * settings["dev_allow_local"] + ["tokens"] * bool(tokens)
        metrics = settings["metrics_listen"]
        err.fields(
            [
                ("store", store.location),
                ("workflows", _deployed(store)),
                ("access", " and ".join(access)),
                ("metrics", metrics and f"http://{metrics}/metrics"),
            ],
            "  ",
        )
        hint("The console is at that address. Ctrl-C stops the gateway.")

    try:
        kortecx_server.serve(deploy, tokens=tokens, on_ready=ready, **settings)
    except InvalidInput as error:
        raise click.UsageError(str(error)) from None


@click.command(epilog=examples("kx worker --app shop.py", "kx worker --until-idle"))
@click.option(
    "--concurrency", type=options.Count(1, 1024), default=4, help="Runs at once. Default: 4."
)
@click.option(
    "--max-crashes",
    type=options.Count(1),
    default=5,
    help="Dead-letter a run that has killed this many workers in a row. Default: 5.",
)
@click.option(
    "--drain",
    "drain_s",
    type=options.TIMEOUT,
    default="30s",
    help="When stopped, how long to wait for the runs in hand. Default: 30s.",
)
@click.option("--until-idle", is_flag=True, help="Exit once there is nothing left to do.")
@options.with_target(code=True, traces=True, gateway=False)
def worker(target: Target, drain_s: float, until_idle: bool, **settings: Any) -> None:
    """Execute queued, interrupted and approved runs.

    Ctrl-C or SIGTERM lets executing steps commit, and leaves their runs to the next worker.
    With --json it prints a line for each fact that it stores.
    """
    from kortecx_cli.render.live import RunsPrinter

    store = target.open_with_code(target.code(), create=True)
    hint(f"Working on {_deployed(store)} in {store.location}.")
    working = store.worker(**settings, listener=RunsPrinter(store, as_json=target.json))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if until_idle:
            working.run_until_idle()
        else:
            working.start()
            threading.Event().wait()
    except KeyboardInterrupt:
        hint("Stopping: executing steps may finish first.")
    working.stop(timeout_s=drain_s)
