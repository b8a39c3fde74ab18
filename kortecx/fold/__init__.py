"""Pure folds: entries in, a state out. Nothing here does I/O or loads any storage.

`fold` gives the state of one run, which is all that resuming it needs. `projection` makes a fold
of the host's own, over one run or many. `open_waits` says what a run waits for, and `goes_on_at_ms`
when it can go on.
"""

from kortecx.fold._fold import fold
from kortecx.fold._projection import Projection, projection
from kortecx.fold._projection import among as among
from kortecx.fold._projection import fallen as fallen
from kortecx.fold._projection import standing as standing
from kortecx.fold._readiness import ANY_ARRIVAL as ANY_ARRIVAL
from kortecx.fold._readiness import READINESS_FACTS as READINESS_FACTS
from kortecx.fold._readiness import UNDER_WAY as UNDER_WAY
from kortecx.fold._readiness import Readiness, goes_on_at_ms, readiness
from kortecx.fold._readiness import readiness_after as readiness_after
from kortecx.fold._readiness import wait_mark as wait_mark
from kortecx.fold._state import RunState, RunStatus, StepState, StepStatus, Usage
from kortecx.fold._waits import Wait, open_waits

# A name that is imported `as` itself is for kortecx's other packages, and is not public.
__all__ = [
    "Projection",
    "Readiness",
    "RunState",
    "RunStatus",
    "StepState",
    "StepStatus",
    "Usage",
    "Wait",
    "fold",
    "goes_on_at_ms",
    "open_waits",
    "projection",
    "readiness",
]
