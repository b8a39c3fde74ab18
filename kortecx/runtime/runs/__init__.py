"""What a `Store` does with runs: start, resume, re-run and replay them, work on them, decide.

Each module takes a run up to the point where the engine's pass begins, and from the point where it
ends. Those that wait are scripts, which the store plays with `drive` or `adrive`. This package is
the store's way into the runtime, and no part of the public API.

- Only the holder of a run's lease executes it, and every path that takes a lease lets go of it.
- If a run cannot be started or resumed, its record is left as it was.
- A person's decision needs neither the lease nor the workflow's code.
"""

from kortecx.runtime._define.app import Code
from kortecx.runtime._drive.script import Blocking, adrive
from kortecx.runtime._drive.threads import in_thread, on_trio, result_of
from kortecx.runtime._services import StoreServices
from kortecx.runtime._write.prices import Prices
from kortecx.runtime._write.registration import Labels, loose_registration, registration
from kortecx.runtime._write.writer import Batch, Listener, RunWriter
from kortecx.runtime.runs._check import check
from kortecx.runtime.runs._decisions import cancel, decide_approval, settle
from kortecx.runtime.runs._execute import Supplies
from kortecx.runtime.runs._interrupts import drive
from kortecx.runtime.runs._messages import run_with_its_key, send
from kortecx.runtime.runs._offline import OfflineExecution, offline
from kortecx.runtime.runs._replay import replay
from kortecx.runtime.runs._rerun import rerun
from kortecx.runtime.runs._resume import resume
from kortecx.runtime.runs._retry import retry
from kortecx.runtime.runs._run import Run, as_it_stands
from kortecx.runtime.runs._start import run, start
from kortecx.runtime.runs._variations import Variations
from kortecx.runtime.runs._worker import Worker

__all__ = [
    "Batch",
    "Blocking",
    "Code",
    "Labels",
    "Listener",
    "OfflineExecution",
    "Prices",
    "Run",
    "RunWriter",
    "StoreServices",
    "Supplies",
    "Variations",
    "Worker",
    "adrive",
    "as_it_stands",
    "cancel",
    "check",
    "decide_approval",
    "drive",
    "in_thread",
    "loose_registration",
    "offline",
    "on_trio",
    "registration",
    "replay",
    "rerun",
    "result_of",
    "resume",
    "retry",
    "run",
    "run_with_its_key",
    "send",
    "settle",
    "start",
]
