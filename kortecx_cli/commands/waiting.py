"""`kx runs send`, `retry` and `follow`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from kortecx.errors import Conflict, Gone, InvalidInput
from kortecx.views import words
from kortecx_cli import options, watching
from kortecx_cli.options import examples
from kortecx_cli.render import common
from kortecx_cli.render.events import event_line
from kortecx_cli.target import Target
from kortecx_cli.terminal import dim, hint, out, short

if TYPE_CHECKING:
    from kortecx.client import Delta, KxClient, Outcome, RunSummary


@click.command(
    epilog=examples(
        """kx runs send 3f9a paid '{"amount": 10}' --key evt_1042""",
        "kx runs send order-7 paid --workflow checkout",
    )
)
@click.argument("run")
@click.argument("topic")
@click.argument("body", required=False)
@click.option("--workflow", metavar="NAME", help="RUN is the key of a run of this workflow.")
@click.option("--key", help="Messages with the same topic and key are delivered once.")
@options.with_target()
def send(
    target: Target, run: str, topic: str, body: str | None, workflow: str | None, key: str | None
) -> None:
    """Put a message in a run's mailbox.

    BODY is JSON, or else text. The message stays until the run receives it.
    """
    runs = target.client().runs
    value = None if body is None else options.json_or_text(body)
    if workflow is None:
        sent = runs.send(run, topic, value, key=key)
    else:
        sent = runs.send_to(workflow, run, topic, value, key=key)
    if target.json:
        out.json(sent)
    elif sent.duplicate:
        out.line(f"Run {short(sent.instance_id)} has had this message already.")
    else:
        out.line(f"Sent to run {short(sent.instance_id)} on {sent.topic}.")


@click.command(epilog=examples("kx runs retry 3f9a", "kx runs retry --status failed --since 1h"))
@click.argument("run", type=options.RUN, required=False)
@click.option("--status", type=click.Choice(["failed"]), help="Retry every run that failed.")
@click.option("--since", type=options.WHEN, help="Only those that failed since a time or an age.")
@click.option("--name", help="Only those of this workflow.")
@click.option(
    "--wait/--no-wait",
    default=None,
    help="Execute here, or queue for a worker. By default one run executes and many are queued.",
)
@options.with_target(code=True, traces=True)
def retry(
    target: Target,
    run: str | None,
    status: str | None,
    since: Any,
    name: str | None,
    wait: bool | None,
) -> None:
    """Let failed runs go on, each under the same id, key and session.

    What a run committed is served, and the steps whose failure ended it are tried again.
    """
    if (run is None) == (status is None) or (run and (since is not None or name)):
        raise click.UsageError("Give a run, or else --status failed with any filters.")
    executes = run is not None if wait is None else wait
    client = target.client_with_code() if executes else target.client()
    if run is None:
        _retry_many(target, client, list(_failed(client, since, name))[::-1], wait=executes)
    elif executes:
        ended = watching.watch(target, client, lambda tell: client.runs.retry(run, on_event=tell))
        watching.finish(target, client, ended)
    else:
        watching.queued(target, client, client.runs.retry(run, wait=False))


def _failed(client: KxClient, since: Any, name: str | None) -> Iterator[RunSummary]:
    """Newest first. An outage also fails runs that began days ago, so `since` bounds their end."""
    from kortecx.operations.params import since_unix_ms

    since_ms = since_unix_ms(since)
    before_seq = None
    while True:
        page = client.runs.list(status="failed", name=name, limit=1000, before_seq=before_seq)
        for run in page.runs:
            is_retryable = run.mode == "durable" and not run.erased and name in (None, run.name)
            if is_retryable and (run.ended_unix_ms or 0) >= since_ms:
                yield run
        if not page.has_more:
            return
        before_seq = page.runs[-1].registered_seq


def _retry_many(target: Target, client: KxClient, runs: list[RunSummary], *, wait: bool) -> None:
    outcomes: list[Outcome] = []
    refused = False
    for run in runs:
        try:
            outcomes.append(client.runs.retry(run.instance_id, wait=wait))
        except Conflict:
            continue  # Its parent, or somebody else, has retried it meanwhile.
        except (InvalidInput, Gone) as refusal:
            hint(str(refusal))
            refused = True
            continue
        if not target.json:
            common.run_heading(run.name, run.instance_id, outcomes[-1].status)
    if target.json:
        out.json({"runs": outcomes})
    elif not runs:
        hint("No failed run matches.")
    elif outcomes and not wait and not client.remote:
        queued = words.plural(len(outcomes), "queued run")
        common.suggest([(target.command("worker", code=True), f"execute the {queued}")])
    if refused or any(outcome.status == "failed" for outcome in outcomes):
        raise click.exceptions.Exit(options.FAILED)


@click.command(epilog=examples("kx runs follow latest"))
@options.names_run
@click.option("--since", metavar="CURSOR", help="Go on after this cursor, as --json prints it.")
@options.with_target()
def follow(target: Target, run: str, since: str | None) -> None:
    """Print a run's events and streamed text, as they come.

    It stops when the run ends, or waits for a person or for more than a minute.
    """
    client = target.client()
    printer = _Lines()
    while True:
        page = client.runs.follow(run, since=since)
        for item in page.items:
            if target.json:
                out.json(item)
            elif item.delta:
                printer.add(item.delta)
            elif item.event:
                printer.finish()
                out.line(*event_line(item.event, with_run=False))
        if page.done:
            printer.finish()
            return
        run = page.instance_id
        since = page.cursor


class _Lines:
    """Prints streamed text a line at a time, apart for each step and kind."""

    def __init__(self) -> None:
        self._unfinished: dict[tuple[str | None, str], str] = {}

    def add(self, delta: Delta) -> None:
        key = (delta.mote_id, delta.kind)
        before = self._unfinished.get(key, "") if delta.offset else ""
        *lines, self._unfinished[key] = (before + delta.text).split("\n")
        for line in lines:
            self._print(delta.kind, line)

    def finish(self) -> None:
        for (_, kind), line in self._unfinished.items():
            if line:
                self._print(kind, line)
        self._unfinished.clear()

    def _print(self, kind: str, line: str) -> None:
        out.line("        ", dim(line) if kind == "narration" else line)
