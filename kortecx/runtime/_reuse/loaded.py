"""The project's modules as this process loaded them, which may not be what is on disk now."""

import contextlib
import os
import re
import secrets
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from blake3 import blake3

from kortecx.runtime._reuse import origins
from kortecx.runtime._reuse.libraries import PROVIDER_KEYS
from kortecx.runtime._reuse.objects import dict_of

_STARTED_NS = time.time_ns()
_THIS_PROCESS = secrets.token_hex(8)
_QUOTED_VARIABLE = re.compile(rb"""["']([A-Z][A-Z0-9_]*)["']""")

_as_loaded: dict[str, tuple[int, bytes]] = {}
"""By file: the id of the module's spec, which a reload replaces, and a hash of its text."""


def project_modules(homes: frozenset[str]) -> Iterator[tuple[str, ModuleType]]:
    """Each loaded module of the project that has a file, with that file."""
    for name, module in list(sys.modules.items()):
        file = dict_of(module).get("__file__")
        if not isinstance(file, str):
            continue
        package = origins.package_of(name)
        if package == "kortecx" or package.startswith("kortecx_"):
            continue
        if package in homes or not (origins.is_installed(file) or origins.is_standard("", file)):
            yield file, module


def import_path(file: str, module: ModuleType) -> str:
    """A module's file from the folder on `sys.path`, which is the same wherever it is deployed."""
    depth = str(dict_of(module).get("__name__")).count(".") + 1 + file.endswith("__init__.py")
    return "/".join(Path(file).parts[-depth:])


def code_states(homes: frozenset[str]) -> dict[str, str]:
    """A hash of each of the project's loaded modules, by its import path."""
    return {
        import_path(file, module): _state(file, module) for file, module in project_modules(homes)
    }


def state_on_disk(path: str) -> str | None:
    """What `code_states` would say of a module that has not been imported yet."""
    files = (os.path.join(folder, path) for folder in sys.path)
    file = next(filter(os.path.isfile, files), None)
    return None if file is None else _state(file, None)


def _state(file: str, module: ModuleType | None) -> str:
    try:
        text = Path(file).read_bytes()
        changed_ns = os.stat(file).st_ctime_ns
    except OSError:
        return _THIS_PROCESS
    # What a module took from the environment as it was imported is part of its loaded code.
    names = {name.decode() for name in _QUOTED_VARIABLE.findall(text)} - PROVIDER_KEYS
    facts: list[object] = [(name, os.environ.get(name)) for name in sorted(names)]
    if module is not None and changed_ns > _STARTED_NS:  # It may have been loaded before or after.
        facts += [_THIS_PROCESS, id(dict_of(module).get("__spec__"))]
    return blake3(text + ascii(facts).encode()).hexdigest(8)


def seeds_randomness(namespace: Mapping[str, Any]) -> bool:
    """Whether a module makes `random` repeatable. Else chance is part of the outside world."""
    try:
        return b"seed(" in Path(namespace["__file__"]).read_bytes()
    except (KeyError, TypeError, OSError):
        return False


def note_loaded() -> None:
    """Remember the text of the project's modules, just after they have been imported."""
    for file, module in project_modules(frozenset()):
        spec = id(dict_of(module).get("__spec__"))
        if _as_loaded.get(file, (None,))[0] != spec:
            with contextlib.suppress(OSError):
                _as_loaded[file] = (spec, blake3(Path(file).read_bytes()).digest())


def outdated_files() -> list[str]:
    """The project's files that have been edited since `note_loaded` saw them."""
    outdated = []
    for file, module in project_modules(frozenset()):
        spec, digest = _as_loaded.get(file, (None, b""))
        with contextlib.suppress(OSError):
            is_same_load = spec == id(dict_of(module).get("__spec__"))
            if is_same_load and digest != blake3(Path(file).read_bytes()).digest():
                outdated.append(import_path(file, module))
    return outdated
