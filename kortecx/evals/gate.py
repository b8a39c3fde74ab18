"""Running a suite, and comparing its scores with the baseline."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from blake3 import blake3
from msgspec import Struct

from kortecx.errors import InvalidInput
from kortecx.evals import _metrics
from kortecx.evals._trial import Trajectory, attempt
from kortecx.evals.recorded_cases import load_recording
from kortecx.evals.suites import (
    BUILTIN_SUITE,
    PYTHON,
    Baseline,
    Case,
    canonical,
    read_baseline,
    read_cases,
)
from kortecx.experiments import Scorer, Scorers, scoring
from kortecx.store import open as open_store

if TYPE_CHECKING:
    from kortecx.runtime.extending import Code


class Gate(Struct, frozen=True):
    id: str
    per_mille: int
    baseline_per_mille: int | None


class Regression(Struct, frozen=True):
    metric_id: str
    current_per_mille: int
    baseline_per_mille: int


class CaseRegression(Struct, frozen=True):
    """One case that scores below its own baseline. None means that it has no score any more."""

    case: str
    metric_id: str
    current_per_mille: int | None
    baseline_per_mille: int


class CaseResult(Struct, frozen=True):
    name: str
    scores: dict[str, int]
    remarks: list[str]
    failed_scorers: list[str] = []
    """Those that raised. Any one fails the gate."""


class Report(Struct, frozen=True):
    """How a suite scored against its baseline. `ok` is what decides a build."""

    suite: str
    suite_digest: str
    ok: bool
    baseline: Literal["matches", "missing", "other_corpus"]
    """Scores are compared only with a baseline of the same corpus. Any other fails the gate."""
    tolerance: int
    gates: list[Gate]
    regressions: list[Regression]
    """Of the means."""
    cases: list[CaseResult]
    case_regressions: list[CaseRegression] = []


def run_suite(
    suite: str | os.PathLike[str] | None = None,
    *,
    app: Code | Iterable[Code] | None = None,
    tolerance: int = 0,
    scorers: Scorers | None = None,
) -> Report:
    """Score the workflows of `app` on the cases in the folder `suite`, or the built-in ones.

    A metric may fall `tolerance` per-mille below the baseline, in each case. Nothing is written.

    scorers: as for `Store.experiment`. Others that the baseline names are taken from the app.
    """
    if type(tolerance) is not int or not 0 <= tolerance <= 1000:
        raise InvalidInput(f"tolerance is a whole number from 0 to 1000, not {tolerance!r:.40}.")
    folder = BUILTIN_SUITE if suite is None else Path(suite)
    baseline = read_baseline(folder)
    own = scorers_for(app, scorers, baseline)
    return judge(folder, *measure(folder, app, own), baseline, tolerance)


def scorers_for(
    app: Code | Iterable[Code] | None, asked: Scorers | None, baseline: Baseline | None
) -> dict[str, Scorer]:
    """Those asked for, and the baseline's: forgetting to ask must not switch a check off."""
    with open_store(":memory:", app=app) as store:
        of_the_app = store._services.app.scorers
        found = scoring.by_name(asked, of_the_app)
        unasked = [name for name in baseline.scorers if name not in found] if baseline else []
        found |= scoring.by_name(unasked, of_the_app)
    if taken := found.keys() & _metrics.METRICS:
        raise InvalidInput(f"{min(taken)} is a built-in metric. Give the scorer another name.")
    return found


def measure(
    folder: Path, app: Code | Iterable[Code] | None, scorers: Mapping[str, Scorer]
) -> tuple[str, list[CaseResult]]:
    """The corpus digest covers what the files mean, so line endings and layout are no change."""
    cases, digest, results = read_cases(folder), blake3(), []
    code = "kortecx.evals._scripted" if folder == BUILTIN_SUITE else app
    for name, case in cases.items():
        with open_store(":memory:", app=code) as store:
            recording = load_recording(store, folder / case.recording) if case.recording else None
            row = recording and store.journal.run(recording.state.run_id or "")
            digest.update(canonical([name, case, row.head.hex() if row else None]).encode())
            _ = store.workflows  # An app that cannot be imported is not this case's fault.
            try:
                seen = attempt(store, case, recording)
            except InvalidInput as error:  # The workflow no longer takes these arguments.
                seen = Trajectory(trouble=str(error))
            results.append(_with_own_scores(_result(name, case, seen), seen, scorers))
    return digest.hexdigest(), results


def _with_own_scores(
    result: CaseResult, seen: Trajectory, scorers: Mapping[str, Scorer]
) -> CaseResult:
    """A score counts in thousandths, as the built-in ones do, so True is 1000."""
    if seen.run is None:
        return result
    scores, failures = scoring.score_all(scorers, seen.run, _awaited)
    own = {name: round(1000 * score) for name, score in scores.items() if score is not None}
    remarks = [f"The scorer {it.scorer} raised {it.error_type}: {it.message}" for it in failures]
    return CaseResult(
        name=result.name,
        scores=result.scores | own,
        remarks=result.remarks + remarks,
        failed_scorers=[failure.scorer for failure in failures],
    )


def _awaited(awaitable: Awaitable[Any]) -> Any:
    """On a loop in another thread, since a notebook's own thread has one running."""
    from anyio.from_thread import start_blocking_portal

    with start_blocking_portal() as portal:
        return portal.call(lambda: awaitable)


def _result(name: str, case: Case, seen: Trajectory) -> CaseResult:
    scores = _metrics.scores(case.expect, seen)
    remarks = list(filter(None, [_metrics.failure(case.expect, seen)]))
    if case.recording:
        scores["fresh_recordings"] = _metrics.freshness(seen)
    if seen.stale:
        remarks.append(
            f"The code of {', '.join(sorted(seen.stale))} has changed, so its recorded result no "
            "longer tests it. Record the case again, or list the step under `live` or `trusted`."
        )
    if seen.edited:
        remarks.append(f"The recording is of a fork: {', '.join(sorted(seen.edited))} was edited.")
    if case.python not in (None, PYTHON):
        remarks.append(f"Recorded under Python {case.python}: changes to served steps go unseen.")
    if seen.has_old_fingerprints:
        remarks.append(
            "Recorded by an earlier release: changes to served steps go unseen until the case is "
            "recorded again."
        )
    return CaseResult(name, scores, remarks)


def means(cases: list[CaseResult]) -> dict[str, int]:
    scored: dict[str, list[int]] = {metric: [] for metric in _metrics.METRICS}
    for case in cases:
        for metric, score in case.scores.items():
            scored.setdefault(metric, []).append(score)
    return {metric: sum(found) // len(found) for metric, found in scored.items() if found}


def baseline_of(digest: str, cases: list[CaseResult], scorers: Iterable[str]) -> Baseline:
    """These scores as the ones to hold."""
    by_case = {case.name: case.scores for case in cases}
    return Baseline(suite_digest=digest, gates=means(cases), scorers=tuple(scorers), cases=by_case)


def judge(
    folder: Path, digest: str, cases: list[CaseResult], baseline: Baseline | None, tolerance: int
) -> Report:
    current = means(cases)
    held = baseline if baseline and baseline.suite_digest == digest else None
    was = held.gates if held else {}
    if held and (unguarded := current.keys() - was.keys()):
        raise InvalidInput(
            f"The baseline of {folder} has no score for {min(unguarded)}. "
            "Capture it again with `kx eval run --update-baseline`."
        )
    regressions = [
        Regression(metric, current.get(metric, 0), floor)
        for metric, floor in was.items()
        if current.get(metric, 0) < floor - tolerance
    ]
    of_cases = [found for case in cases for found in _fallen(case, held, tolerance)]
    has_failed_scorers = any(case.failed_scorers for case in cases)
    return Report(
        suite="built-in" if folder == BUILTIN_SUITE else str(folder),
        suite_digest=digest,
        ok=held is not None and not (regressions or of_cases or has_failed_scorers),
        baseline="matches" if held else "other_corpus" if baseline else "missing",
        tolerance=tolerance,
        gates=[Gate(metric, score, was.get(metric)) for metric, score in current.items()],
        regressions=regressions,
        cases=cases,
        case_regressions=of_cases,
    )


def _fallen(case: CaseResult, baseline: Baseline | None, tolerance: int) -> list[CaseRegression]:
    """A mean would let one case's gain hide another's loss, so each is held to its own scores."""
    if baseline is None:
        return []
    if baseline.cases is None:  # Only a perfect mean says what each case scored.
        floors = {metric: 1000 for metric in case.scores if baseline.gates[metric] == 1000}
    else:
        floors = baseline.cases.get(case.name, {})
    return [
        CaseRegression(case.name, metric, case.scores.get(metric), floor)
        for metric, floor in floors.items()
        if metric not in case.scores or case.scores[metric] < floor - tolerance
    ]
