"""What is kept beside the journal, and is never part of a run's truth.

Telemetry, the search index and the index of failed steps are projections whose states are tables
(`_derived`), and a host's projections keep checkpoints. All of those are caches: no append writes
to them, each reader brings them up to date, and each can be made again from the journal. Feedback
alone is written by people.

Upkeep tells them all at once what it has done, through `after_erase`, `after_prune` and
`after_copy`. A new one needs only a place in `_caches`.
"""

from kortecx.storage.protocols import Backend
from kortecx.storage.sidecars._checkpoints import Checkpoint, Checkpoints, note_removal
from kortecx.storage.sidecars._derived import Derived
from kortecx.storage.sidecars._failures import Failures
from kortecx.storage.sidecars._feedback import MIGRATIONS as FEEDBACK_MIGRATIONS
from kortecx.storage.sidecars._feedback import Feedback
from kortecx.storage.sidecars._finding import RunSearch, find_runs
from kortecx.storage.sidecars._rows import (
    FeedbackPage,
    FeedbackRow,
    ModelTotals,
    Rating,
    Rebuilt,
    TelemetryPage,
    TelemetryRow,
    TelemetrySummary,
    Window,
)
from kortecx.storage.sidecars._search import TextIndex
from kortecx.storage.sidecars._telemetry import Telemetry

__all__ = [
    "FEEDBACK_MIGRATIONS",
    "Checkpoint",
    "Checkpoints",
    "Feedback",
    "FeedbackPage",
    "FeedbackRow",
    "ModelTotals",
    "Rating",
    "Rebuilt",
    "RunSearch",
    "Telemetry",
    "TelemetryPage",
    "TelemetryRow",
    "TelemetrySummary",
    "Window",
    "after_copy",
    "after_erase",
    "after_prune",
    "feedback",
    "find_runs",
    "note_removal",
    "telemetry",
]


def telemetry(backend: Backend) -> Telemetry:
    return Telemetry(backend)


def feedback(backend: Backend) -> Feedback:
    return Feedback(backend)


def after_erase(backend: Backend, *, rewrite: bool) -> None:
    """Leave nothing that has been erased in any cache. It is safe to repeat.

    Without `rewrite` the rows go, and pieces of them may stay in a large cache's free pages.
    """
    for cache in _caches(backend):
        cache.after_erase(rewrite=rewrite)


def after_prune(backend: Backend) -> None:
    """Leave nothing of the runs that the journal no longer has. It is safe to repeat."""
    for cache in _caches(backend):
        cache.after_prune()
    Feedback(backend).forget_pruned()


def after_copy(backend: Backend) -> None:
    """Make the caches of a store fit its journal, which has been filled from another's."""
    for cache in _caches(backend):
        cache.after_copy()


def _caches(backend: Backend) -> list[Derived | Checkpoints]:
    return [Checkpoints(backend), TextIndex(backend), Failures(backend), Telemetry(backend)]
