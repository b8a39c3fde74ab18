"""Telemetry and feedback: kept beside the journal, and never part of a run's truth."""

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

__all__ = [
    "FeedbackPage",
    "FeedbackRow",
    "ModelTotals",
    "Rating",
    "Rebuilt",
    "TelemetryPage",
    "TelemetryRow",
    "TelemetrySummary",
    "Window",
]
