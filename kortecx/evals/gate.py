"""Running a suite, and comparing its scores with the baseline."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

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


class CaseResult(Struct, frozen=True):
    name: str
    scores: dict[str, int]
    remarks: list[str]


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
    cases: list[CaseResult]


def run_suite(
    suite: str | os.PathLike[str] | None = None,
    *,
    app: Code | Iterable[Code] | None = None,
    tolerance: int = 0,
) -> Report:
    """Score the workflows of `app` on the cases in the folder `suite`, or the built-in ones.

    A metric may fall `tolerance` per-mille below the baseline. Nothing is written.
    """
    if type(tolerance) is not int or not 0 <= tolerance <= 1000:
        raise InvalidInput(f"tolerance is a whole number from 0 to 1000, not {tolerance!r:.40}.")
    folder = BUILTIN_SUITE if suite is None else Path(suite)
    baseline = read_baseline(folder)
    return judge(folder, *measure(folder, app), baseline, tolerance)


def measure(folder: Path, app: Code | Iterable[Code] | None) -> tuple[str, list[CaseResult]]:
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
        results.append(_result(name, case, seen))
    return digest.hexdigest(), results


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
    if case.python not in (None, PYTHON):
        remarks.append(f"Recorded under Python {case.python}: changes to served steps go unseen.")
    if seen.has_old_fingerprints:
        remarks.append(
            "Recorded by an earlier release: changes to served steps go unseen until the case is "
            "recorded again."
        )
    return CaseResult(name, scores, remarks)


def means(cases: list[CaseResult]) -> dict[str, int]:
    scored = {m: [case.scores[m] for case in cases if m in case.scores] for m in _metrics.METRICS}
    return {metric: sum(found) // len(found) for metric, found in scored.items() if found}


def judge(
    folder: Path, digest: str, cases: list[CaseResult], baseline: Baseline | None, tolerance: int
) -> Report:
    current, matches = means(cases), baseline is not None and baseline.suite_digest == digest
    was = baseline.gates if baseline and matches else {}
    if matches and (unguarded := current.keys() - was.keys()):
        raise InvalidInput(
            f"The baseline of {folder} has no score for {min(unguarded)}. "
            "Capture it again with `kx eval run --update-baseline`."
        )
    regressions = [
        Regression(metric, current.get(metric, 0), floor)
        for metric, floor in was.items()
        if current.get(metric, 0) < floor - tolerance
    ]
    return Report(
        suite="built-in" if folder == BUILTIN_SUITE else str(folder),
        suite_digest=digest,
        ok=matches and not regressions,
        baseline="matches" if matches else "other_corpus" if baseline else "missing",
        tolerance=tolerance,
        gates=[Gate(metric, score, was.get(metric)) for metric, score in current.items()],
        regressions=regressions,
        cases=cases,
    )
