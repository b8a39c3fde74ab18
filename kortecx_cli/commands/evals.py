"""`kx eval run` and `kx eval add`."""

from __future__ import annotations

import contextlib
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kortecx.errors import Conflict, InvalidInput
from kortecx.views.words import plural
from kortecx_cli import options
from kortecx_cli.files import write_file
from kortecx_cli.render import common
from kortecx_cli.target import Target, project_settings
from kortecx_cli.terminal import bold, dim, error, out, short, status, warn

if TYPE_CHECKING:
    from kortecx.evals import Report
    from kortecx.evals.suites import Baseline

_NEW_SUITE = "evals"
_FALLS_NAMED_MAX = 10
_NAME = options.Pattern(
    "name",
    r"(?!(?i:baseline)\Z)\w[\w.-]{0,99}",
    "a name of letters, digits, dots and dashes, other than `baseline`",
)


def _suite_option(default: str) -> options.Decorator:
    help = f"The suite's folder. Default: `suite` under [tool.kortecx], then {default}."
    return click.option("--suite", metavar="DIR", help=help)


def _named_suite(given: str | None) -> Path | None:
    if given == "":  # an unset shell variable, which must not pass as the built-in suite
        raise click.UsageError("--suite cannot be empty.")
    named = given or project_settings().get("suite")
    if named is not None and not (isinstance(named, str) and named):
        raise InvalidInput("In pyproject.toml, `suite` under [tool.kortecx] must name a folder.")
    return Path(named) if named else None


@click.command(
    epilog=options.examples(
        "kx eval run --tolerance 20", "kx eval run --suite evals --app agent.py --update-baseline"
    )
)
@_suite_option("the built-in suite")
@click.option(
    "--tolerance",
    type=options.Count(0, 1000),
    default=0,
    metavar="N",
    help="How many per-mille a case's score may fall below its baseline. Default: 0.",
)
@options.scorer_option
@click.option("--update-baseline", is_flag=True, help="Make these scores the baseline.")
@options.app_option
@options.json_option
def run(
    suite: str | None,
    tolerance: int,
    scorers: list[str],
    update_baseline: bool,
    apps: tuple[str, ...],
    as_json: bool,
) -> None:
    """Score today's code on a suite, and exit 1 if any case regresses.

    It needs no store, gateway or model. It also fails if the cases have changed since the
    baseline was captured. The baseline remembers its scorers, so --scorer is needed only to
    choose others.
    """
    from kortecx.evals import gate, suites

    folder = _named_suite(suite) or suites.BUILTIN_SUITE
    if folder == suites.BUILTIN_SUITE and (apps or any(Path(_NEW_SUITE).glob("*.run.jsonl"))):
        warn("This is the built-in suite, which runs none of your code. Name yours with --suite.")
    with out.reserved() if as_json else contextlib.nullcontext():
        baseline = _baseline(folder, update_baseline=update_baseline, keeps_scorers=not scorers)
        code = Target(apps=apps).code()
        own = gate.scorers_for(code, scorers, baseline)
        digest, cases = gate.measure(folder, code, own)
        if update_baseline:
            if failed := next((case for case in cases if case.failed_scorers), None):
                raise InvalidInput(
                    f"No baseline was written. In {failed.name}: {failed.remarks[-1]}"
                )
            baseline = gate.baseline_of(digest, cases, own)
            write_file(str(folder / suites.BASELINE), [suites.file_bytes(baseline)])
        report = gate.judge(folder, digest, cases, baseline, tolerance)
        out.json(report) if as_json else _show(report, update_baseline)
    if report.ok and baseline and baseline.cases is None and min(baseline.gates.values()) < 1000:
        warn("This baseline has no scores for single cases. Capture them with --update-baseline.")
    if not report.ok:
        error(_why_not(report))
        raise click.exceptions.Exit(options.FAILED)


def _baseline(folder: Path, *, update_baseline: bool, keeps_scorers: bool) -> Baseline | None:
    """One that is being replaced lends only its scorers, and may be damaged."""
    from kortecx.evals.suites import read_baseline

    if not update_baseline:
        return read_baseline(folder)
    with contextlib.suppress(InvalidInput):
        return read_baseline(folder) if keeps_scorers else None
    return None


def _show(report: Report, updated: bool) -> None:
    fallen = {regression.metric_id for regression in report.regressions}
    fallen |= {regression.metric_id for regression in report.case_regressions}
    cases = plural(len(report.cases), "case")
    out.line(bold(report.suite), f" · {cases} · corpus {short(report.suite_digest)}")
    out.line()
    out.table(
        ("GATE", ">PER MILLE", ">BASELINE", ""),
        [
            (
                gate.id,
                gate.per_mille,
                gate.baseline_per_mille,
                status("failed", "regressed") if gate.id in fallen else "",
            )
            for gate in report.gates
        ],
    )
    for case in report.cases:
        below = [f"{metric} {score}" for metric, score in case.scores.items() if score < 1000]
        if case.remarks or (below and not report.ok):
            out.line()
            out.line(bold(case.name), dim(f"  {', '.join(below)}"))
            out.text("\n".join(case.remarks), "  ")
    if report.ok:
        out.line()
        out.line(status("finished", "Baseline written." if updated else "No regressions."))


def _why_not(report: Report) -> str:
    if report.baseline == "missing":
        return "The suite has no baseline. Capture one with --update-baseline, and commit it."
    if report.baseline == "other_corpus":
        return (
            "The corpus has changed since its baseline was captured, so the scores cannot be "
            "compared. If the change is meant, run again with --update-baseline."
        )
    if failed := next((case for case in report.cases if case.failed_scorers), None):
        return f"The scorer {failed.failed_scorers[0]} raised in the case {failed.name}."
    falls = [
        f"{it.metric_id} fell from {it.baseline_per_mille} to "
        f"{'no score' if it.current_per_mille is None else it.current_per_mille} in {it.case}"
        for it in report.case_regressions
    ] or [
        f"{it.metric_id} fell from {it.baseline_per_mille} to {it.current_per_mille}"
        for it in report.regressions
    ]
    if len(falls) > _FALLS_NAMED_MAX:
        falls[_FALLS_NAMED_MAX:] = [f"and {len(falls) - _FALLS_NAMED_MAX:,} more"]
    return f"{', '.join(falls)}. Mend the code, or accept this with --update-baseline."


@click.command(
    epilog=options.examples("kx eval add latest", "kx eval add 3f9a --name refund --live search")
)
@options.names_run
@_suite_option(f"./{_NEW_SUITE}")
@click.option("--name", type=_NAME, help="The case's name. Default: the workflow and the run's id.")
@click.option(
    "--live",
    multiple=True,
    metavar="STEP",
    callback=options.comma_separated,
    help="A step to execute for real each time, as pure steps are.",
)
@options.with_target(code=True)
def add(target: Target, run: str, suite: str | None, name: str | None, live: list[str]) -> None:
    """Make a recorded run a case, which expects the same answer and tool calls.

    The run's whole content is copied into the suite.
    """
    from msgspec.structs import replace

    from kortecx.evals.recorded_cases import case_of
    from kortecx.evals.suites import file_bytes

    folder, client = _named_suite(suite) or Path(_NEW_SUITE), target.client()
    run_id = client.runs.get(run).instance_id
    export = client.runs.export(run_id)
    case = case_of(export, live)
    name = name or re.sub(r"\W+", "-", f"{case.workflow[:40]}-{short(run_id)}").lstrip("-")
    path, recording = folder / f"{name}.json", f"{name}.run.jsonl"
    try:
        if path.exists():
            raise Conflict(f"The case {path} exists. Delete it, or choose another --name.")
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as problem:
        raise InvalidInput(f"{folder} cannot hold a suite: {problem.strerror}.") from problem
    # In this order, a crash between the two leaves only a file that no case names.
    write_file(str(folder / recording), [export])
    write_file(str(path), [file_bytes(replace(case, recording=recording))])
    if target.json:
        out.json({"instance_id": run_id, "case": name, "path": str(path)})
        return
    out.line(f"Added run {short(run_id)} as {path}.")
    flags = ["--suite", str(folder), *(word for app in target.apps for word in ("--app", app))]
    gate = f"kx eval run {shlex.join(flags)}"
    common.suggest([(f"{gate} --update-baseline", "capture the scores"), (gate, "the gate")])
