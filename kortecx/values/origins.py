"""Where a class was defined."""

import sys
from pathlib import PurePath

_INSTALLED = frozenset({"site-packages", "dist-packages"})


def module_name(cls: type) -> str:
    """A script goes by the name of its file, as it is `__main__` in only some processes."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    is_script = cls.__module__ in ("__main__", "__mp_main__")
    return PurePath(file).stem if is_script and file else cls.__module__


def is_of_a_library(cls: type) -> bool:
    """Whether the class is Python's or an installed package's, which no deploy edits by hand."""
    if cls.__module__.partition(".")[0] in sys.stdlib_module_names:
        return True
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return file is not None and not _INSTALLED.isdisjoint(PurePath(file).parts)
