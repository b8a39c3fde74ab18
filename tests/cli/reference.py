"""Writes the command reference in docs/cli.md: `python -m tests.cli.reference`."""

import inspect
from pathlib import Path

import click

from kortecx_cli.root import kx

PAGE = Path(__file__).parents[2] / "docs" / "cli.md"
MARKER = "<!-- Generated from the commands by `python -m tests.cli.reference`. -->\n"
SHARED = ("--store", "--endpoint", "--token", "--json", "--app", "--trace-dir", "--trace-prefix")


def every_command(command=kx, name="kx", parent=None):
    """The context of each command and group, depth first."""
    ctx = click.Context(command, parent, name)
    yield ctx
    if isinstance(command, click.Group):
        for child in command.list_commands(ctx):
            yield from every_command(command.get_command(ctx, child), child, ctx)


def examples_of(command):
    return [line.strip() for line in (command.epilog or "").splitlines()[2:]]


def _section(ctx):
    command = ctx.command
    arguments = [piece for piece in command.collect_usage_pieces(ctx) if piece != "[OPTIONS]"]
    yield f"### `{' '.join([ctx.command_path, *arguments])}`"
    yield inspect.cleandoc(command.help)
    options = [param for param in command.params if isinstance(param, click.Option)]
    shared = [o for o in options if o.opts[0] in SHARED and o.name != "token_lines"]
    rows = [option.get_help_record(ctx) for option in options if option not in shared]
    if rows:
        cells = [[f"`{flags}`", " ".join(text.split())] for flags, text in rows]
        lines = [
            " | ".join(c.replace("|", r"\|").replace("<", r"\<") for c in row) for row in cells
        ]
        yield "\n".join(["| Option | |", "|---|---|", *(f"| {line} |" for line in lines)])
    if shared:
        yield "Shared options: " + ", ".join(f"`{option.opts[0]}`" for option in shared) + "."
    yield "\n".join(["```sh", *examples_of(command), "```"])


def current_page():
    blocks, first_path = [], {}
    for ctx in every_command():
        if isinstance(ctx.command, click.Group):
            continue
        if (first := first_path.setdefault(ctx.command, ctx.command_path)) != ctx.command_path:
            blocks += [f"### `{ctx.command_path}`", f"The same as `{first}`."]
        else:
            blocks += _section(ctx)
    by_hand = PAGE.read_text().partition(MARKER)[0]
    return f"{by_hand}{MARKER}\n" + "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_page())
