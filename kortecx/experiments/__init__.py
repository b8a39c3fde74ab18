"""Trying one change on many recorded runs, and scoring each before and after.

`Store.experiment` is the way in. For each source run, a row:

1. finds or makes the re-run that shows what the change does (`runtime.runs.Variations`). Effects
   are proposed and never fired, and steps are taken from the source and from its other re-runs;
2. scores the source and the re-run (`scoring`), and compares their answers and costs (`_compare`);
3. is noted in the experiment's record (`records`), from which every report is built (`_report`).

The record is a run of its own that no list of runs shows. So it is copied, exported and pruned as
any run is, and its lease says whether the experiment is under way. It holds ids, numbers and the
changed arguments, and no text of the runs, so erasing a run leaves nothing of it there.

An experiment is carried on in passes. Each pass goes over every row again, and keeps one only if
today's code would give the same, so a report never mixes two versions of the code.

Reading reports imports none of the runtime.
"""

from kortecx.experiments._progress import ExperimentProgress
from kortecx.experiments._report import ExperimentReport, ExperimentRow, ExperimentStatus
from kortecx.experiments._sources import Sources
from kortecx.experiments._statistics import ScoreSummary
from kortecx.experiments.scoring import Scorer, Scorers

__all__ = [
    "ExperimentProgress",
    "ExperimentReport",
    "ExperimentRow",
    "ExperimentStatus",
    "ScoreSummary",
    "Scorer",
    "Scorers",
    "Sources",
]
