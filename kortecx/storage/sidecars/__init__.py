"""Telemetry and feedback: kept beside the journal, and never part of a run's truth."""

from kortecx.storage.protocols import Backend
from kortecx.storage.sidecars._feedback import Feedback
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
from kortecx.storage.sidecars._telemetry import Telemetry

__all__ = [
    "Feedback",
    "FeedbackPage",
    "FeedbackRow",
    "ModelTotals",
    "Rating",
    "Rebuilt",
    "Telemetry",
    "TelemetryPage",
    "TelemetryRow",
    "TelemetrySummary",
    "Window",
    "feedback",
    "telemetry",
]


def telemetry(backend: Backend) -> Telemetry:
    return Telemetry(backend)


def feedback(backend: Backend) -> Feedback:
    return Feedback(backend)
