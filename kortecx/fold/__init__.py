"""The pure fold: one run's entries in, its state out."""

from kortecx.fold._fold import fold
from kortecx.fold._state import RunState, RunStatus, StepState, StepStatus, Usage

__all__ = ["RunState", "RunStatus", "StepState", "StepStatus", "Usage", "fold"]
