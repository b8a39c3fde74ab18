"""Reading records for the sake of executing: a run's own, its source's, and its family's.

`RunRecord` indexes the facts that a run had when this process took it. `SourceRun` finds the twin
of a call in the run that is being re-run. `family` says what relatives have done to the world,
and `spent` what a run and its children have used of a limit.

Nothing here writes, and nothing here sees a live call: a call arrives as a frozen `CallKey`.
"""
