"""The top of the command tree, and the one place where errors become messages."""

import contextlib
from collections.abc import Iterator
from typing import Any

import click

from kortecx import __version__
from kortecx.errors import KortecxError
from kortecx_cli import terminal
from kortecx_cli.lazy import LazyGroup
from kortecx_cli.options import FAILED, INTERRUPTED, USAGE, examples

# Each command's place in the help, and the `module:attribute` under commands/ that holds it.
SECTIONS = {
    "Run": {
        "demo": "demo:demo",
        "run": "execute:run",
        "runs": "runs:runs",
        "replay": "execute:replay",
        "workflows": "workflows:workflows",
        "approvals": "decisions:approvals",
        "effects": "decisions:effects",
    },
    "Read a run": {
        "receipt": "reading:receipt",
        "record": "reading:record",
        "trace": "reading:trace",
        "projection": "projections:projection",
        "diff": "reading:diff",
        "events": "events:events",
        "content": "content:content",
        "react": "reasoning:react",
        "rerank": "reasoning:rerank",
    },
    "Watch and judge": {
        "telemetry": "monitoring:telemetry",
        "alerts": "monitoring:alerts",
        "feedback": "monitoring:feedback",
        "eval": "reasoning:evaluate",
        "experiment": "experiments:experiment",
        "experiments": "experiments:experiments",
    },
    "Operate": {
        "serve": "serving:serve",
        "worker": "serving:worker",
        "import": "transfer:import_",
        "export": "transfer:export",
        "verify": "upkeep:verify",
        "erase": "upkeep:erase",
        "prune": "upkeep:prune",
        "backup": "upkeep:backup",
        "copy": "upkeep:copy",
        "subscriptions": "projections:subscriptions",
        "completion": "completion:completion",
    },
}


class Root(LazyGroup):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            rows = [
                (name.ljust(10), command.get_short_help_str(formatter.width - 14))
                for name in names
                if (command := self.get_command(ctx, name))
            ]
            with formatter.section(title):
                formatter.write_dl(rows)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _errors_as_messages(ctx):
            try:
                return super().parse_args(ctx, args)
            except click.NoSuchOption as error:
                raise click.UsageError(
                    f"kx itself has no option {error.option_name}. Options go after the command."
                ) from None

    def invoke(self, ctx: click.Context) -> Any:
        with _errors_as_messages(ctx):
            return super().invoke(ctx)


@contextlib.contextmanager
def _errors_as_messages(ctx: click.Context) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        ctx.exit(INTERRUPTED)
    except (click.exceptions.NoArgsIsHelpError, BrokenPipeError):
        raise  # Click prints the help for one, and keeps quiet about the other
    except click.UsageError as error:
        terminal.error(error.format_message())
        terminal.hint(f"For options and examples: {(error.ctx or ctx).command_path} --help")
        ctx.exit(USAGE)
    except KortecxError as error:
        terminal.error(str(error))
        ctx.exit(FAILED)
    except OSError as error:
        subject = f"{error.filename}: " if error.filename else ""
        terminal.error(f"{subject}{error.strerror or error}.")
        ctx.exit(FAILED)


@click.group(
    cls=Root,
    lazy={name: place for section in SECTIONS.values() for name, place in section.items()},
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=examples("kx demo", "kx runs list", "kx trace latest"),
)
@click.version_option(__version__, message="kx %(version)s")
def kx() -> None:
    """Run AI agents durably, and read back what they did.

    Wherever a RUN is asked for, give its id, the start of its id, or `latest`. Options such as
    --store and --json go after the command.
    """
