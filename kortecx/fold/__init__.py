"""Pure folds: entries in, a state out. Nothing here does I/O or loads any storage.

`fold` gives the state of one run, which is all that resuming it needs. `projection` makes a fold
of the host's own, over one run or many.
"""

from kortecx.fold._fold import fold
from kortecx.fold._projection import Projection, projection
from kortecx.fold._projection import among as among
from kortecx.fold._projection import fallen as fallen
from kortecx.fold._projection import standing as standing
from kortecx.fold._state import RunState, RunStatus, StepState, StepStatus, Usage

# A name that is imported `as` itself is for kortecx's other packages, and is not public.
__all__ = [
    "Projection",
    "RunState",
    "RunStatus",
    "StepState",
    "StepStatus",
    "Usage",
    "fold",
    "projection",
]
