"""What an operator does to a store: verify, erase, prune, back up, copy and release."""

from kortecx.storage.upkeep._backup import backup
from kortecx.storage.upkeep._copy import copy
from kortecx.storage.upkeep._erase import erase
from kortecx.storage.upkeep._prune import prune
from kortecx.storage.upkeep._release import release
from kortecx.storage.upkeep._reports import (
    BackupReport,
    CopyProgress,
    CopyReport,
    EraseReport,
    Problem,
    PruneReport,
    Remaining,
    VerifyReport,
)
from kortecx.storage.upkeep._verify import verify

__all__ = [
    "BackupReport",
    "CopyProgress",
    "CopyReport",
    "EraseReport",
    "Problem",
    "PruneReport",
    "Remaining",
    "VerifyReport",
    "backup",
    "copy",
    "erase",
    "prune",
    "release",
    "verify",
]
