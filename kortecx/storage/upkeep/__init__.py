"""What an operator does to a store: verify, erase, prune, back up and copy."""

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

__all__ = [
    "BackupReport",
    "CopyProgress",
    "CopyReport",
    "EraseReport",
    "Problem",
    "PruneReport",
    "Remaining",
    "VerifyReport",
]
