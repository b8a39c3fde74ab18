"""Help for testing workflows. Beside it are `strategies` for folds and `contract` for backends.

Each name is imported on first use, because pytest loads this package for its plugin.
"""

from kortecx import lazy_exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kortecx.testing._clock import ManualClock
    from kortecx.testing._crashes import (
        CrashCheckFailed,
        CrashReport,
        acheck_crashes,
        check_crashes,
    )
    from kortecx.testing._laws import check_projection
    from kortecx.testing._replayer import Replayer

__all__ = [
    "CrashCheckFailed",
    "CrashReport",
    "ManualClock",
    "Replayer",
    "acheck_crashes",
    "check_crashes",
    "check_projection",
]

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_exports(
        globals(),
        {
            "kortecx.testing._clock": ["ManualClock"],
            "kortecx.testing._crashes": [
                "CrashCheckFailed",
                "CrashReport",
                "acheck_crashes",
                "check_crashes",
            ],
            "kortecx.testing._laws": ["check_projection"],
            "kortecx.testing._replayer": ["Replayer"],
        },
    )
