"""What the commands that execute a run share: watching it, and reporting where it ended up."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click

from kortecx.client import KxClient
from kortecx.errors import NEEDS_A_RESULT, InvalidInput
from kortecx_cli.files import check_writable, write_file
from kortecx_cli.options import FAILED, PAUSED
from kortecx_cli.render import common, receipt
from kortecx_cli.render.live import StepPrinter, counts_words
from kortecx_cli.target import Target
from kortecx_cli.terminal import dim, err, hint, out, short

if TYPE_CHECKING:
    from kortecx.client import Listener, Outcome

_EXIT_STATUS = {"finished": 0, "failed": FAILED, "cancelled": FAILED}


def with_query(
    client: KxClient, name: str, query: str | None, values: dict[str, Any]
) -> dict[str, Any]:
    """`values`, with `query` as the workflow's first argument."""
    flows = client.workflows.list().workflows if query is not None else []
    flow = next((flow for flow in flows if flow.name == name), None)
    if flow is None:  # running it gives the error that lists the workflows
        return values
    if not flow.parameters:
        raise InvalidInput(f"{name} takes no arguments, so it cannot be given {query!r:.80}.")
    if (first := flow.parameters[0].name) in values:
        raise click.UsageError(f"`{first}` is given twice: on its own, and with --set.")
    return {first: query, **values}


def watch(
    target: Target,
    client: KxClient,
    execute: Callable[[Listener | None], Outcome],
    out_path: str | None = None,
) -> Outcome:
    """Print each step as it settles and then the receipt, or only the outcome as JSON."""
    if out_path:
        check_writable(out_path)
    steps = StepPrinter(lambda ref, run: client.content.get(ref, instance_id=run))
    try:
        outcome = execute(None if target.json else steps)
    except (KeyboardInterrupt, SystemExit):
        if steps.run_id:
            err.line()
            _left_running(target, client, steps.run_id)
        raise
    if target.json:
        out.json(outcome)
    else:
        if steps.printed:
            if outcome.reused:
                out.line(dim(counts_words(outcome.executed, outcome.reused)))
            out.line()
        receipt.receipt(client.runs.receipt(outcome.instance_id))
    if out_path:
        _save(client, outcome, out_path)
    return outcome


def finish(target: Target, client: KxClient, outcome: Outcome) -> None:
    """Say what can be done about a run that did not finish, and exit with its status."""
    if not target.json:
        if outcome.status in ("paused", "failed"):
            common.suggest(_next_commands(target, outcome))
        elif outcome.status == "queued":
            hint("It waits for its time to start, or for an earlier turn of its session.")
        elif outcome.status not in _EXIT_STATUS:
            hint("Timed out waiting.")
            _left_running(target, client, outcome.instance_id)
    raise click.exceptions.Exit(_EXIT_STATUS.get(outcome.status, PAUSED))


def queued(target: Target, client: KxClient, outcome: Outcome) -> None:
    """Report a run that was left to a worker."""
    if target.json:
        out.json(outcome)
        return
    common.run_heading(outcome.name, outcome.instance_id, outcome.status)
    run = short(outcome.instance_id)
    if client.remote or outcome.status != "queued":
        common.suggest([(target.command(f"receipt {run}"), "its answer, or where it has got to")])
    else:
        common.suggest(
            [
                (target.command("worker", code=True), "execute every queued run"),
                (target.command(f"runs resume {run}", code=True), "or only this one"),
            ]
        )


def _next_commands(target: Target, run: Outcome) -> Iterator[tuple[str, str]]:
    """For a run that is paused or has failed."""
    name, pause = short(run.instance_id), run.pause
    if pause is None:
        if run.error and (step := run.error.mote_id):
            yield target.command(f"trace {name} --step {short(step)}"), "see what went wrong"
        yield target.command(f"runs retry {name}", code=True), "go on from the failure"
        yield target.command(f"runs rerun {name} --wait", code=True), "try again after a fix"
        return
    resume = f"runs resume {name}"
    if pause.approval_id:
        approval, answer = short(pause.approval_id), " --answer TEXT" * (pause.reason == "question")
        yield target.command(f"approvals list --run {name}"), "see exactly what is asked"
        yield target.command(f"approvals approve {approval}{answer}"), "or reject"
    elif pause.reason == "in_doubt" and needs_result(pause.detail):
        settle = f"effects settle {name} --happened --result VALUE"
        yield target.command(settle, code=True), "give its result"
    elif pause.reason == "in_doubt":
        yield target.command(f"effects list --run {name}"), "see the effect"
        yield target.command(f"effects settle {name} --happened"), "or --fire-again"
    elif pause.reason in ("timer", "message", "child", "throttle"):
        if pause.reason == "message":
            yield target.command(f"runs send {name} TOPIC BODY"), "send what it waits for"
        yield target.command("worker", code=True), "carries on when the wait is over"
        return
    elif pause.reason == "limit":
        yield (
            target.command(f"{resume} --max-tokens N", code=True),
            "or --max-cost, --max-kickbacks",
        )
        return
    yield target.command(resume, code=True), "then carry on"


def needs_result(said: str | None) -> bool:
    """Whether a pause or an effect's error says that it happened, so it must not fire again."""
    return NEEDS_A_RESULT in (said or "")


def _left_running(target: Target, client: KxClient, run_id: str) -> None:
    if client.remote:
        hint(f"The run goes on in the gateway: {target.command(f'receipt {short(run_id)}')}")
    else:
        resume = target.command(f"runs resume {short(run_id)}", code=True)
        hint(f"The run is kept where it stopped. To carry on: {resume}")


def _save(client: KxClient, outcome: Outcome, path: str) -> None:
    if outcome.status != "finished":
        hint(f"{path} was not written: the run is {outcome.status}, and has no result.")
        return
    ref = outcome.result_ref
    data = client.content.get(ref, instance_id=outcome.instance_id) if ref else b"null"
    hint(f"Wrote {write_file(path, [data]):,} bytes to {path}.")
