"""Options and arguments that several commands share."""

import functools
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import click
import msgspec

from kortecx.errors import KortecxError
from kortecx_cli import terminal
from kortecx_cli.target import Target

FAILED, USAGE, PAUSED, INTERRUPTED = 1, 2, 3, 130

Callback: TypeAlias = Callable[..., Any]
Decorator: TypeAlias = Callable[[Callback], Callback]


class Pattern(click.ParamType):  # type: ignore[type-arg]
    """Text of one form. `wanted` completes the sentence "... is not"."""

    def __init__(self, name: str, pattern: str, wanted: str) -> None:
        self.name, self._pattern, self._wanted = name, pattern, wanted

    def matches(self, text: str) -> bool:
        return re.fullmatch(self._pattern, text) is not None

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not self.matches(value):
            self.fail(f"{value[:80]!r} is not {self._wanted}.", param, ctx)
        return value


class _Run(Pattern):
    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> Any:
        from click.shell_completion import CompletionItem

        given = ctx.params
        target = Target(given.get("endpoint"), given.get("store"), given.get("token"))
        try:
            with ctx:
                recent = [(run.instance_id, run.name) for run in target.client().runs.list().runs]
        except KortecxError:
            recent = []
        return [
            CompletionItem(word, help=terminal.printable(name))
            for word, name in [("latest", "the newest run"), *recent]
            if word.startswith(incomplete)
        ]


class _Duration(Pattern):
    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx).rstrip("smhdw")
        return float(number) * {"m": 60, "h": 3_600, "d": 86_400, "w": 604_800}.get(value[-1], 1)


class _When(click.ParamType):  # type: ignore[type-arg]
    """An age or a time. The operation checks a time, and reads one with no zone as local."""

    name = "when"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from datetime import timedelta

        return timedelta(seconds=AGE.convert(value, param, ctx)) if AGE.matches(value) else value


class _Later(click.ParamType):  # type: ignore[type-arg]
    """A time with its zone, or how long from now."""

    name = "when"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from datetime import UTC, datetime, timedelta

        try:
            if AGE.matches(value):
                return datetime.now(UTC) + timedelta(seconds=AGE.convert(value, param, ctx))
            moment = datetime.fromisoformat(value)
        except (ValueError, OverflowError):
            self.fail(f"{value!r:.80} is not a time such as 2030-03-01T09:00Z or 3d.", param, ctx)
        if moment.utcoffset() is None:
            self.fail(
                f"{value!r} has no zone. End it in Z, or in an offset such as +01:00.", param, ctx
            )
        return moment


class Count(click.ParamType):  # type: ignore[type-arg]
    """Unlike `click.IntRange`, it keeps its bounds out of the help."""

    name = "n"

    def __init__(self, lowest: int, highest: int = 2**53) -> None:
        self.min, self.max = lowest, highest

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not re.fullmatch("[0-9]{1,16}", str(value)) or not self.min <= int(value) <= self.max:
            upper = f" to {self.max:,}" if self.max < 2**53 else ""
            self.fail(f"{value!r:.80} is not a whole number from {self.min}{upper}.", param, ctx)
        return int(value)


RUN = _Run("run", "[0-9a-fA-F]{1,32}|latest", "a run's id, the start of one, or `latest`")
HEX = Pattern("id", "[0-9a-fA-F]{1,64}", "an id of 64 hex digits, or the start of one")
SEQ = Count(0)
TIMEOUT = _Duration("time", r"[0-9]{1,6}(\.[0-9]+)?[smh]?", "a time such as 30, 90s or 5m")
AGE = _Duration("age", r"0|[0-9]{1,6}(\.[0-9]+)?[smhdw]", "an age such as 90m, 12h or 30d")
WHEN = _When()
DOLLARS = Pattern("usd", r"[0-9]{1,9}(\.[0-9]+)?", "an amount of dollars such as 0.50")
LATER = _Later()


def examples(*lines: str) -> str:
    """A help page's epilog."""
    return "\n".join(["\b", "Examples:" if lines[1:] else "Example:", *(f"  {x}" for x in lines)])


def together(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda c, d: d(c), reversed(decorators), command)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
app_option = click.option(
    "--app",
    "apps",
    multiple=True,
    metavar="FILE_OR_MODULE",
    help="Your workflows' code. Default: $KX_APP, then [tool.kortecx] in pyproject.toml.",
)
_trace_options = together(
    click.option(
        "--trace-dir",
        type=click.Path(file_okay=False),
        metavar="DIR",
        help="Write each run's trace to DIR/<id>.jsonl as it goes.",
    ),
    click.option(
        "--trace-prefix",
        type=Pattern("text", r"[^/\\]*", "the start of a file's name"),
        default="",
        help="Name those files TEXT-<id>.jsonl.",
    ),
)
_store_option = click.option(
    "--store",
    metavar="LOCATION",
    help="A store's folder, a postgresql:// URL, or FILE.py:NAME for a log of your own. "
    "Default: $KX_STORE, then ./.kortecx.",
)
_gateway_options = together(
    click.option("--endpoint", metavar="URL", help="A gateway. Default: $KX_ENDPOINT."),
    click.option("--token", metavar="TOKEN", help="The gateway's token. Default: $KX_TOKEN."),
)


def with_target(
    *, code: bool = False, traces: bool = False, gateway: bool = True, json: bool = True
) -> Decorator:
    """Adds the shared options, and hands them to the command as `target`."""

    def decorate(command: Callback) -> Callback:
        @functools.wraps(command)
        def gathered(**given: Any) -> Any:
            shared = {name: given.pop(name) for name in Target._fields if name in given}
            target = Target(**shared, json=given.pop("as_json", False))
            if target.endpoint and target.store:
                raise click.UsageError("Give --endpoint or --store, not both.")
            if "" in (target.endpoint, target.store):  # an unset shell variable, as a rule
                raise click.UsageError("--endpoint and --store cannot be empty.")
            if target.trace_prefix and not target.trace_dir:
                raise click.UsageError("--trace-prefix goes with --trace-dir.")
            if not target.json:
                return command(target=target, **given)
            with terminal.out.reserved():  # what a workflow prints must not spoil the JSON
                return command(target=target, **given)

        wanted = [
            (app_option, code),
            (_trace_options, traces),
            (_store_option, True),
            (_gateway_options, gateway),
            (json_option, json),
        ]
        return together(*(option for option, want in wanted if want))(gathered)

    return decorate


def instance_option(help: str = "Only this run.", **settings: Any) -> Decorator:
    return click.option("--instance", "--run", "run", type=RUN, help=help, **settings)


def step_option(help: str) -> Decorator:
    return click.option("--mote", "--step", "step", metavar="STEP", help=help)


def _names_one(argument: Decorator) -> Decorator:
    def decorate(command: Callback) -> Callback:
        @functools.wraps(command)
        def gathered(*, run: str | None, named: str | None, **given: Any) -> Any:
            if (run is None) == (named is None):
                raise click.UsageError("Name one run: its id, the start of its id, or `latest`.")
            return command(run=named if run is None else run, **given)

        return together(argument, instance_option("The run, in place of the argument."))(gathered)

    return decorate


def _complete_run_or_file(ctx: click.Context, param: click.Parameter, typed: str) -> Any:
    return RUN.shell_complete(ctx, param, typed) or click.Path().shell_complete(ctx, param, typed)


names_run = _names_one(click.argument("named", metavar="RUN", type=RUN, required=False))
"""The command needs one run, named by an argument or by `--instance`. It gets `run`."""
names_run_or_file = _names_one(
    click.argument(
        "named", metavar="RUN_OR_FILE", required=False, shell_complete=_complete_run_or_file
    )
)

paging = together(
    click.option(
        "--limit",
        type=Count(1, 1000),
        default=50,
        metavar="N",
        help="At most this many rows: 50 by default, and up to 1,000.",
    ),
    click.option(
        "--before-seq", type=SEQ, metavar="SEQ", help="Older rows: the lowest seq that you have."
    ),
)
out_option = click.option(
    "--out",
    "out_path",
    type=click.Path(dir_okay=False, readable=False),
    help="Write it to this file, which is replaced whole or not at all.",
)


def json_or_text(text: str) -> Any:
    """A value that parses as JSON keeps its type; anything else is a string."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError):
        return text
    except RecursionError:
        raise click.BadParameter("This JSON is nested too deeply.") from None


def assignments(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs = [assignment.partition("=") for assignment in given]
    if not all(name and equals for name, equals, _ in pairs):
        raise click.BadParameter("Write each one as NAME=VALUE.")  # not quoted: it may be a secret
    return {name: text for name, _, text in pairs}


def typed_assignments(
    ctx: click.Context, param: click.Parameter, given: tuple[str, ...]
) -> dict[str, Any]:
    return {name: json_or_text(text) for name, text in assignments(ctx, param, given).items()}


set_option = click.option(
    "--set",
    "values",
    multiple=True,
    metavar="NAME=VALUE",
    callback=typed_assignments,
    help="An argument. A value that parses as JSON keeps its type; any other is text.",
)


def comma_separated(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str]:
    return [word for each in given for word in map(str.strip, each.split(",")) if word]


scorer_option = click.option(
    "--scorer",
    "scorers",
    multiple=True,
    metavar="NAME,...",
    callback=comma_separated,
    help="Score each run with these functions, from the dict `scorers` in the app's module.",
)
