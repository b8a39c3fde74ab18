"""Runs in and out: other tools' trace files, OpenTelemetry, and the portable export.

Each part uses only those below it:

- `_importing` reads a file to its end, plans every run in it, and only then writes.
- `_tools` and `_portable` have a `Format` for each kind of file.
- `_otlp` reads, receives, writes and sends OpenTelemetry's spans.
- `_traces` turns spans, whichever tool wrote them, into a run.
- `_planning` works out which facts a run's records add to what is stored.
- `_reading` turns bytes into records, and knows the line that a message is about.

A refused file adds nothing, and what the store already has is never added again.
"""

from kortecx.formats._importing.files import import_folder as import_folder
from kortecx.formats._importing.files import import_runs
from kortecx.formats._importing.files import require_records as require_records
from kortecx.formats._otlp.export import export_otlp
from kortecx.formats._otlp.receiver import OtlpReceiver, Received
from kortecx.formats._otlp.send import send_otlp
from kortecx.formats._planning.prices import table_price as table_price
from kortecx.formats._planning.reports import ImportedRun, ImportReport, Progress
from kortecx.formats._portable import export_run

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
