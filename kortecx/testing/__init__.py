"""Help for testing workflows. Beside it are `strategies` for folds and `contract` for backends.

Each name is imported on first use, because pytest loads this package for its plugin.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kortecx.testing._crashes import (
        CrashCheckFailed,
        CrashReport,
        acheck_crashes,
        check_crashes,
    )
    from kortecx.testing._replayer import Replayer

__all__ = ["CrashCheckFailed", "CrashReport", "Replayer", "acheck_crashes", "check_crashes"]

if not TYPE_CHECKING:

    def __getattr__(name):
        from importlib import import_module

        if name not in __all__:
            raise AttributeError(f"module 'kortecx.testing' has no attribute {name!r}")
        home = "_replayer" if name == "Replayer" else "_crashes"
        return getattr(import_module(f"kortecx.testing.{home}"), name)

    def __dir__():
        return __all__
