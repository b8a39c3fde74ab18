"""Runs in and out: other tools' trace files, OpenTelemetry, and the portable export."""

from kortecx.formats._import import import_folder as import_folder
from kortecx.formats._import import import_runs
from kortecx.formats._import import require_records as require_records
from kortecx.formats._otlp.export import export_otlp
from kortecx.formats._otlp.receiver import OtlpReceiver, Received
from kortecx.formats._otlp.send import send_otlp
from kortecx.formats._portable import export_run
from kortecx.formats._reports import ImportedRun, ImportReport, Progress

__all__ = [
    "ImportReport",
    "ImportedRun",
    "OtlpReceiver",
    "Progress",
    "Received",
    "export_otlp",
    "export_run",
    "import_runs",
    "send_otlp",
]
