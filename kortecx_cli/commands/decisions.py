"""What waits for a person: approvals, questions and effects in doubt."""

from __future__ import annotations

from typing import Any

import click

from kortecx import views
from kortecx.client import KxClient
from kortecx.errors import InvalidInput, NotFound
from kortecx.views import words
from kortecx_cli import options
from kortecx_cli.finding import find_step
from kortecx_cli.options import examples
from kortecx_cli.render import common
from kortecx_cli.target import Target, named_apps
from kortecx_cli.terminal import bold, dim, hint, out, short, status
from kortecx_cli.watching import needs_result

_decision_options = options.together(
    click.argument("approval_id", metavar="APPROVAL"),
    click.option("--by", "--approver", "by", metavar="NAME", help="Who decides. Default: you."),
    click.option("--comment", default="", help="Why. It is kept with the decision."),
)


@click.group(epilog=examples("kx approvals list", "kx approvals approve 7c1e --by support-lead"))
def approvals() -> None:
    """Approve or reject the steps that wait for a person."""


@approvals.command("list", epilog=examples("kx approvals list", "kx approvals list --run latest"))
@options.instance_option()
@options.paging
@options.with_target()
def list_approvals(target: Target, run: str | None, **paging: Any) -> None:
    """List the steps that wait for a person, with their exact arguments."""
    page = target.client().approvals.list(instance_id=run, **paging)
    if target.json:
        out.json(page)
        return
    for number, approval in enumerate(page.approvals):
        if number:
            out.line()
        _approval(approval)
    more_before = page.approvals[-1].seq if page.has_more else None
    common.page_end(bool(page.approvals), more_before, "Nothing is waiting for approval.")
    if page.approvals:
        first = page.approvals[0]
        approve = (
            f"approvals approve {short(first.approval_id)}" + " --answer TEXT" * first.question
        )
        common.suggest([(target.command(approve), "or reject; both take --by and --comment")])


@approvals.command(
    epilog=examples(
        'kx approvals approve 7c1e --by support-lead --comment "within policy"',
        'kx approvals approve 7c1e --answer "the blue one"',
        "kx approvals approve 7c1e --set amount=10",
    )
)
@_decision_options
@click.option("--answer", metavar="VALUE", help="For a question: JSON, or else text.")
@options.set_option
@options.with_target()
def approve(
    target: Target, approval_id: str, answer: str | None, values: dict[str, Any], **decision: Any
) -> None:
    """Let a step go ahead, or answer its question.

    APPROVAL is an id from the list, or the start of one. The first decision stands. With --set, the
    step gets that argument in place of the one that it was called with.
    """
    client = target.client()
    value = None if answer is None else _as_typed(answer)
    approval = client.approvals.approve(
        approval_id, answer=value, arguments=values or None, **decision
    )
    _decided(target, client, approval)


def _as_typed(answer: str) -> Any:
    """JSON keeps its type, but 3.10 is a version as often as a number, and must not become 3.1."""
    value = options.json_or_text(answer)
    return answer if isinstance(value, float) and repr(value) != answer.strip() else value


@approvals.command(epilog=examples('kx approvals reject 7c1e --comment "over the limit"'))
@_decision_options
@options.with_target()
def reject(target: Target, approval_id: str, **decision: Any) -> None:
    """Refuse a step. Its workflow gets `Rejected`."""
    client = target.client()
    _decided(target, client, client.approvals.reject(approval_id, **decision))


def _decided(target: Target, client: KxClient, approval: views.Approval) -> None:
    if target.json:
        out.json(approval)
    else:
        _approval(approval)
        if approval.divergence and approval.status == "rejected":
            hint("The run is cancelled.")
        else:
            _goes_on(target, client, approval.instance_id)


def _approval(it: views.Approval) -> None:
    waits = "waits for an answer" if it.question else "waits for approval"
    if it.divergence:
        waits = "waits: approve to accept the difference, or reject to cancel the run"
    state = status("waiting", waits) if it.status == "pending" else status(it.status)
    out.line(bold(it.step_name), " ", state, f" by {it.by}" if it.by else "")
    out.fields(
        [
            ("approval", it.approval_id),
            ("run", f"{it.run_name} {it.instance_id}"),
            ("asked", words.time_words(it.requested_unix_ms)),
            ("expires", it.expires_unix_ms and words.time_words(it.expires_unix_ms)),
            ("comment", it.comment or None),
        ],
        "  ",
    )
    if it.prompt:
        out.line("  ", dim("question" if it.question else "why"))
        out.text(it.prompt, "    ")
    if it.arguments and not it.question:
        out.line("  ", dim("arguments"))
        common.value(it.arguments, it.instance_id, "    ")
    _edits(it)


def _edits(it: views.Approval | views.Effect) -> None:
    if it.edits:
        out.line("  ", dim("edited to"))
        common.value(it.edits, it.instance_id, "    ")


def _goes_on(target: Target, client: KxClient, run_id: str) -> None:
    resume = target.command(f"runs resume {short(run_id)}")
    if client.remote:
        hint(f"The gateway carries on with the run if it has the code. To watch: {resume}")
    else:
        hint(f"The run goes on under a worker, or with: {resume}")


@click.group(epilog=examples("kx effects list", "kx effects settle 3f9a --happened"))
def effects() -> None:
    """Settle the effects that a crash left in doubt."""


@effects.command("list", epilog=examples("kx effects list"))
@options.instance_option()
@options.paging
@options.with_target()
def list_effects(target: Target, run: str | None, **paging: Any) -> None:
    """List the effects that may or may not have happened."""
    page = target.client().effects.list(instance_id=run, **paging)
    if target.json:
        out.json(page)
        return
    for number, effect in enumerate(page.effects):
        if number:
            out.line()
        _effect(effect)
    more_before = page.effects[-1].seq if page.has_more else None
    common.page_end(bool(page.effects), more_before, "No effect is in doubt.")
    if page.effects:
        first = page.effects[0]
        settle = f"effects settle {short(first.instance_id)} {short(first.mote_id)}"
        ways = [
            (target.command(f"{settle} --happened"), "if it did; --result gives its result"),
            (target.command(f"{settle} --fire-again"), "if it did not"),
        ]
        if needs_result(first.error):
            ways = [(target.command(f"{settle} --happened --result VALUE"), "give its result")]
        common.suggest(ways)


@effects.command(
    epilog=examples(
        "kx effects settle 3f9a --happened --result re_1042",
        "kx effects settle 3f9a refund --fire-again",
    )
)
@click.argument("run", type=options.RUN)
@click.argument("step", required=False)
@click.option("--happened", is_flag=True, help="It happened. The run goes on with --result.")
@click.option("--result", metavar="VALUE", help="What it returned: JSON, or else text.")
@click.option("--fire-again", is_flag=True, help="It did not happen, so the run may fire it.")
@options.with_target(code=True)
def settle(
    target: Target, run: str, step: str | None, happened: bool, result: str | None, fire_again: bool
) -> None:
    """Say whether an effect in doubt happened.

    Look in the system that it acts on first. STEP, a name or the start of an id, is needed only
    when the run has more than one effect in doubt. The result is checked against the step's
    annotation: at once if the code is at hand, and otherwise when the run goes on.
    """
    if happened == fire_again:
        raise click.UsageError("Give one of --happened and --fire-again.")
    if fire_again and result is not None:
        raise click.UsageError("--result goes with --happened.")
    value = None if result is None else options.json_or_text(result)
    client = target.client() if value is None else target.client_with_code()
    if step is None:
        run_id, step_id = _only_doubt(client, run)
    else:
        run_id, mote = find_step(client, run, step)
        step_id = mote.mote_id
    effect = client.effects.settle(run_id, step_id, happened=happened, result=value)
    if target.json:
        out.json(effect)
        return
    out.line(
        bold(effect.step_name), " is settled: it ", "happened." if happened else "may fire again."
    )
    if value is not None and not client.remote and not named_apps(target.apps):
        hint("With no --app, the result is not checked until the run goes on.")
    _goes_on(target, client, run_id)


def _only_doubt(client: KxClient, run: str) -> tuple[str, str]:
    doubts = client.effects.list(instance_id=run, limit=2).effects
    if not doubts:
        raise NotFound("That run has no effect in doubt.")
    if doubts[1:]:
        raise InvalidInput(
            "That run has several effects in doubt. Name one from `kx effects list`."
        )
    return doubts[0].instance_id, doubts[0].mote_id


def _effect(it: views.Effect) -> None:
    out.line(bold(it.step_name), " ", status(it.state))
    out.fields(
        [
            ("run", f"{it.run_name} {it.instance_id}"),
            ("step", short(it.mote_id)),
            ("fired", words.time_words(it.staged_unix_ms)),
            ("key", it.key),
            ("error", it.error),
        ],
        "  ",
    )
    out.line("  ", dim("arguments"))
    common.value(it.arguments, it.instance_id, "    ")
    _edits(it)
