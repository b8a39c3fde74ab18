"""Where code comes from: the project, whose code is walked, or a library, which has a version."""

import functools
import importlib.util
import os
import re
import sys
import sysconfig
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from blake3 import blake3

if TYPE_CHECKING:
    from importlib.metadata import Distribution

PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"

_STANDARD_FOLDER = sysconfig.get_path("stdlib") + os.sep
_INSTALLED = re.compile(r"(.*[/\\](?:site|dist)-packages)[/\\]([^/\\.]+)")
_COMPILED = re.compile(r"[^,]*\.(so|pyd|dylib|dll)[.\d]*,")
_REQUIRED_NAME = re.compile(r"[\w.-]+")


def package_of(module_name: object) -> str:
    """The top-level package in a dotted name."""
    return module_name.partition(".")[0] if isinstance(module_name, str) else ""


def namespace_of(cls: type) -> Mapping[str, Any]:
    """The globals of the module that defines a class."""
    name = cls.__module__
    module = sys.modules.get(name) if isinstance(name, str) else None
    return getattr(module, "__dict__", None) or {"__name__": name}


def is_standard(package: str, file: str | None) -> bool:
    """Whether a module is part of Python. A project's own `code.py` or `types.py` is not."""
    if file is None:
        return package in sys.stdlib_module_names
    return file.startswith(_STANDARD_FOLDER) and not is_installed(file)


def is_installed(file: str) -> bool:
    """Whether a file lies where packages are installed."""
    return _INSTALLED.match(file) is not None


def is_of_the_project(package: str, file: str | None, home: str) -> bool:
    """Whether the user wrote a module. `home` is a package that is theirs even if installed."""
    if package == "kortecx" or is_standard(package, file):
        return False
    return package == home or file is None or not is_installed(file)


def file_of(namespace: Mapping[str, Any]) -> str | None:
    """The file of the module with these globals, or the folder of a package that has none."""
    file = namespace.get("__file__") or next(iter(namespace.get("__path__") or ()), None)
    return file if isinstance(file, str) else None


def can_be_found(module: str) -> bool:
    """Whether a module that is not loaded may exist. Nothing is imported to find out."""
    while "." in module and module.rpartition(".")[0] not in sys.modules:
        module = module.rpartition(".")[0]
    try:
        return importlib.util.find_spec(module) is not None
    except (ImportError, ValueError):
        return False


def library_version(package: str, file: str | None, homes: frozenset[str]) -> str | None:
    """What stands for a library's code: empty for Python and kortecx, and None for the project.

    homes: the packages that define the step and its workflow. They are the project even if they
        are installed, as they are in a container image.
    """
    if package == "kortecx" or is_standard(package, file):
        return ""
    if file is None or package in homes:
        return None
    return _version_of_file(file)


@functools.lru_cache(8192)
def _version_of_file(file: str) -> str | None:
    place = _INSTALLED.match(file)
    return _installed_version(*place.groups()) if place else None


@functools.cache
def _installed_version(folder: str, package: str) -> str | None:
    """A hash of the package's files, and of the versions of all that it requires."""
    owners = _owners(folder, package)
    # What was copied there, or installed from a folder, is somebody's own code.
    if not owners or any(map(_is_from_source, owners)):
        return None
    # One version of a private package is often built twice. Its list of files has their hashes.
    records = [line for owner in owners for line in _record(owner) if ",sha256=" in line]
    files = sorted(line for line in records if line.startswith(package) and ".pyc," not in line)
    versions: dict[str, str] = {}
    waiting = [owner.metadata["Name"] or package for owner in owners]
    while waiting:
        name = waiting.pop().lower().replace("_", "-")
        if name not in versions:
            versions[name], required = _version_and_requirements(name)
            waiting += required
    return blake3(repr((files, sorted(versions.items()))).encode()).hexdigest(8)


@functools.lru_cache(1024)
def has_compiled_code(file: str) -> bool:
    """Whether the installed package that this file is part of came with a compiled module."""
    place = _INSTALLED.match(file)
    owners = _owners(*place.groups()) if place else []
    return any(_COMPILED.match(line) for owner in owners for line in _record(owner))


def _owners(folder: str, package: str) -> list["Distribution"]:
    from importlib import metadata  # slow to import, and most steps reach no library

    if named := list(metadata.distributions(name=package, path=[folder])):
        return named
    return [owner for owner, provided in _provided(folder) if package in provided]


@functools.cache
def _provided(folder: str) -> list[tuple["Distribution", set[str]]]:
    from importlib import metadata

    return [
        (owner, _top_level(owner))
        for owner in sorted(metadata.distributions(path=[folder]), key=_record)
    ]


def _top_level(owner: "Distribution") -> set[str]:
    declared = (owner.read_text("top_level.txt") or "").split()
    return {*declared, *(line.partition("/")[0].partition(".")[0] for line in _record(owner))}


def _record(owner: "Distribution") -> list[str]:
    return (owner.read_text("RECORD") or "").splitlines()


def _is_from_source(owner: "Distribution") -> bool:
    # conda builds every package from a folder, and leaves that folder's address in it.
    is_conda = "conda" in (owner.read_text("INSTALLER") or "")
    return '"dir_info"' in (owner.read_text("direct_url.json") or "") and not is_conda


@functools.cache
def _version_and_requirements(name: str) -> tuple[str, list[str]]:
    from importlib import metadata

    try:
        about = metadata.metadata(name)
    except metadata.PackageNotFoundError:
        return "", []
    lines = [line for line in about.get_all("Requires-Dist") or () if "extra ==" not in line]
    return about["Version"], [found[0] for line in lines if (found := _REQUIRED_NAME.match(line))]


@functools.cache
def installed_versions() -> str:
    """A hash of the name and version of every installed package."""
    names: set[str] = set()
    for folder in sys.path:
        if is_installed(os.path.join(folder, "any")) and os.path.isdir(folder):
            names.update(name for name in os.listdir(folder) if name.endswith("-info"))
    return blake3(ascii(sorted(names)).encode()).hexdigest(8)
