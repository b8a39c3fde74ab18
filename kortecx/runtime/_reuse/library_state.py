"""What a library keeps in its own modules, where no path from the project's code leads.

`set_llm_cache(...)`, `Settings.llm = ...` and `mock.patch(...)` decide what later calls do,
wherever the program says them: in another module, in the workflow, or in an earlier step. So what
the `library_places` hold when a step is called counts.
"""

import functools
import logging
import os
import sys
from collections.abc import Mapping
from operator import is_
from types import BuiltinFunctionType, FunctionType
from typing import Any

from kortecx.runtime._reuse import libraries, mentions, native, origins
from kortecx.runtime._reuse.bytecode import scan
from kortecx.runtime._reuse.library_calls import Holder, function_in
from kortecx.runtime._reuse.library_places import (
    INSIDES,
    Place,
    Places,
    Verdict,
    is_planted,
    places_of,
)
from kortecx.runtime._reuse.mentions import Loaded, Project
from kortecx.runtime._reuse.objects import contents_of, dict_of, join, scalar
from kortecx.runtime._reuse.observer import unwrapped
from kortecx.runtime._reuse.parts import Parts

SETUP_OF = "the setup of "
"""With a module's name, the label of the settings that it has by convention."""
SETTING = "the setting "
PATCH = "the patch "
"""These two labels go on with a name, " of " and a module."""
COMMAND_LINE = "the command line"
LOG_LEVELS = "the log levels"

_ARGUMENT_PARSERS = frozenset(("parse_args", "parse_known_args", "parse_intermixed_args"))
_LEVEL_READERS = frozenset(("isEnabledFor", "getEffectiveLevel"))


def add_library_state(parts: Parts) -> None:
    """Add to a finished walk the state of the libraries that it has met, and finish it again."""
    searched = {"builtins", "kortecx"}
    # A setting or a patch may hold an object of one more library.
    while not parts.reach.unseen and not searched.issuperset(parts.packages):
        parts.soon(_add_packages, parts, searched)
        parts.finish()
    if not _ARGUMENT_PARSERS.isdisjoint(parts.reach.names):
        parts.add(COMMAND_LINE, scalar(parts.snapshot.measure(_command_line)))
    if not _LEVEL_READERS.isdisjoint(parts.reach.names):
        parts.add(LOG_LEVELS, scalar(parts.snapshot.measure(_log_levels)))


def module_in(label: str) -> str | None:
    """The module that must be loaded for a part of this name to be found, if any."""
    return label.rpartition(" of ")[2] if label.startswith((SETUP_OF, SETTING, PATCH)) else None


def add_setting(parts: Parts, label: str) -> None:
    """Add the setting that an earlier walk gave this label, whether or not the project names it."""
    path, _, module = label.removeprefix(SETTING).rpartition(" of ")
    class_name, _, name = path.rpartition(".")
    members = dict_of(sys.modules.get(module))
    if class_name:
        members = getattr(members.get(class_name), "__dict__", {})
    parts.add(label, _hash_place(parts, (Holder(module, class_name, members), name)))


def _add_packages(parts: Parts, searched: set[str]) -> None:
    parts.label = "a library"
    parts.snapshot.sizes([sys.modules])  # The step may load more of a library.
    now = mentions.loaded_now(parts.homes)
    met = parts.packages | native.libraries_behind(parts.installed, now)
    for package in sorted(met - searched):
        _add_settings(parts, package, now)
    searched |= met
    # Any library may call Python's own, and an installed one may call any other.
    extendable: list[Mapping[str, Any]] = []
    for package in sorted(now.project.names.keys() | met):
        is_in_reach = parts.installed or package in sys.stdlib_module_names
        is_library = (
            package not in now.project.packages and package not in libraries.PATCHED_IN_VAIN
        )
        if is_in_reach and is_library and (key := f"{PATCH}{package}") not in searched:
            searched.add(key)
            places = places_of(package, now)
            extendable += places.extendable
            _add_patches(parts, package, places, now.project, is_met=package in met)
    parts.snapshot.sizes(extendable)


def _add_settings(parts: Parts, package: str, now: Loaded) -> None:
    places = places_of(package, now)
    parts.is_of_this_call = False
    for module, found in places.conventional.items():
        parts.label = SETUP_OF + module
        variables = scalar([os.environ.get(name) for name in places.variables[module]])
        parts.add(parts.label, join(variables, *(_hash_place(parts, place) for place in found)))
    for place in places.named:
        parts.label = _label(SETTING, place)
        parts.add(parts.label, _hash_place(parts, place))


def _hash_place(parts: Parts, place: Place) -> bytes:
    holder, name = place
    held = parts.snapshot.get(holder.members, name)
    if name == libraries.LANGCHAIN_CONFIG:
        held = parts.snapshot.measure(libraries.configurable_of, held)
    return join(scalar(name), parts.member(name, held))


def _add_patches(
    parts: Parts, package: str, places: Places, project: Project, *, is_met: bool
) -> None:
    """Code that is as the library wrote it is only watched, and adds no part."""
    held = parts.snapshot.look_at_all(places.lookups)
    verdict = places.verdicts.get(is_met)
    if not (verdict and verdict.project is project and all(map(is_, held, verdict.held))):
        verdict = places.verdicts[is_met] = _judge(package, places, held, project, is_met=is_met)
    for nth in verdict.planted:
        parts.add_whole(_label(PATCH, places.patchable[nth]), unwrapped(held[nth]))
    for nth in verdict.from_elsewhere:
        # A wrapper passes for what it wraps, so what it was given counts too.
        patch = unwrapped(held[nth])
        cells = getattr(function_in(patch), "__closure__", None) or ()
        parts.add_whole(_label(PATCH, places.patchable[nth]), (patch, *map(contents_of, cells)))
    for place in places.altered:
        holder, name = place
        function = function_in(parts.snapshot.get(holder.members, name))
        code, *defaults = (parts.snapshot.look(getattr, function, each) for each in INSIDES)
        parts.add_whole(_label(PATCH, place), (scan(code).digest, *defaults))


def _judge(
    package: str, places: Places, held: list[object], project: Project, *, is_met: bool
) -> Verdict:
    names = project.names.get(package, set()) if is_met else set()
    assigned = names & project.all.assigned
    verdict = Verdict(project, held, [], [])
    for nth, (holder, name) in enumerate(places.patchable):
        member = unwrapped(held[nth])
        if is_planted(member, project):
            verdict.planted.append(nth)
        elif (
            name in assigned
            and (holder.name in names or name in project.all.assigned_anywhere)
            and _is_from_elsewhere(member, name, package)
        ):
            verdict.from_elsewhere.append(nth)
    return verdict


def _is_from_elsewhere(member: Any, name: str, package: str) -> bool:
    """Whether a library's code stands under a name that it was not written for."""
    code = function_in(member)
    if type(code) is functools.partial or type(member) is functools.partialmethod:
        return True
    if type(code) is FunctionType:
        home = origins.package_of(mentions.home_of(code))
        return home not in ("kortecx", "contextlib") and (home != package or code.__name__ != name)
    return issubclass(type(code), type | BuiltinFunctionType) and code.__name__ != name


def _label(kind: str, place: Place) -> str:
    holder, name = place
    return f"{kind}{holder.name + '.' if holder.is_class else ''}{name} of {holder.module}"


def _command_line() -> list[str]:
    return [str(argument) for argument in sys.argv[1:]]


def _log_levels() -> list[tuple[str, int]]:
    manager = logging.root.manager
    loggers = [each for each in list(manager.loggerDict.values()) if type(each) is logging.Logger]
    levels = [(each.name, each.level) for each in (logging.root, *loggers) if each.level]
    return [("disabled", manager.disable), *sorted(levels)]
