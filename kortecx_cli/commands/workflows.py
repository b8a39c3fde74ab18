"""`kx workflows`: what can be run, beside the commands that run and approve it."""

import click
import msgspec

from kortecx.client import KxClient
from kortecx_cli import options
from kortecx_cli.lazy import LazyGroup
from kortecx_cli.options import examples
from kortecx_cli.target import Target
from kortecx_cli.terminal import Part, bold, clip, dim, err, out


@click.group(
    cls=LazyGroup,
    lazy={
        "run": "execute:run",
        "approvals": "decisions:list_approvals",
        "approve": "decisions:approve",
        "reject": "decisions:reject",
    },
    epilog=examples(
        "kx workflows list --app shop.py", 'kx workflows run demo-research "event loop"'
    ),
)
def workflows() -> None:
    """See what can be run, run it, and approve its steps."""


@workflows.command("list", epilog=examples("kx workflows list --app shop.py"))
@options.with_target(code=True)
def list_(target: Target) -> None:
    """List the workflows and agents, with their parameters."""
    # The same code as `kx run` would find, but code can be listed without a store.
    if target.runs_on_gateway(target.code(), create=True):
        listed = target.client().workflows.list()
    else:
        with KxClient(":memory:", app=target.code()) as client:
            listed = client.workflows.list()
    if target.json:
        out.json(listed)
        return
    for flow in listed.workflows:
        parameters = [
            f"{p.name}: {p.type}"
            + ("" if p.required else f" = {clip(msgspec.json.encode(p.default).decode(), 40)}")
            for p in flow.parameters
        ]
        agent: list[Part] = [dim("  agent")] * flow.is_agent
        out.line(bold(flow.name), f"({', '.join(parameters)})", *agent)
        if flow.doc:
            out.line("  ", dim(clip(flow.doc.split("\n\n")[0], 200)))
    if not listed.workflows:
        err.line("There are no workflows. Name your code with --app.")
