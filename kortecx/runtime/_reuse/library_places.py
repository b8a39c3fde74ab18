"""Which of a library's globals and class attributes a program may have set or patched.

Most of what a library keeps is constants, caches and bookkeeping, too much to hash for each call
and different in every process. A place counts if a convention marks it as a setting, if the project
names it, or if a function that the project names may change it.
"""

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import partial
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from attrs import Factory, define

from kortecx.runtime._reuse import libraries, mentions
from kortecx.runtime._reuse.bytecode import scan
from kortecx.runtime._reuse.library_calls import (
    SETTER,
    Changes,
    Holder,
    caches_in,
    changes_by,
    function_in,
    is_code,
    is_fixed,
    own_function,
    with_aliases,
)
from kortecx.runtime._reuse.mentions import Loaded, Project
from kortecx.runtime._reuse.snapshot import MISSING

_SETTINGS_OBJECT = re.compile(r"(settings|config|configuration|options|defaults|params)$", re.I)
_OF_THIS_PROCESS = re.compile(r"(^|_)(pid|thread_id|owner)(_|$)|^__|(api|openai)_key$", re.I)
_REPORTING_MODULE = re.compile(r"[._](tracing|tracers?|telemetry|logging|logger|log|debug)\b")
INSIDES = ("__code__", "__defaults__", "__kwdefaults__")
"""By these a function can be patched where it stands."""
_PLAIN = (str, int, float, bool, type(None))

Place = tuple[Holder, str]


class Verdict(NamedTuple):
    """Which of the patchable places were patched. It stands while they hold the same objects."""

    project: Project
    held: list[object]
    planted: list[int]
    from_elsewhere: list[int]


@define
class Places:
    """Those of one package."""

    conventional: dict[str, list[Place]] = Factory(dict)
    """By module. These are the same whatever the project names."""
    named: list[Place] = Factory(list)
    """Data that the project may have changed."""
    patchable: list[Place] = Factory(list)
    """Code that the project may have replaced."""
    lookups: list[Callable[[], object]] = Factory(list)
    """For each of those, what it holds. A large project has tens of thousands."""
    verdicts: dict[bool, Verdict] = Factory(dict)
    """The latest for a walk that met the package, and for one that did not."""
    altered: list[Place] = Factory(list)
    """Functions whose `INSIDES` the project may have changed."""
    extendable: list[Mapping[str, Any]] = Factory(list)
    """The members of the holders to which the project may add one."""
    variables: dict[str, list[str]] = Factory(dict)
    """By module, the environment variables that it may have read as it was imported."""
    version: object = None


_by_package: dict[str, Places] = {}


def places_of(package: str, now: Loaded) -> Places:
    """A package is searched again only when it has grown, or the project names something new."""
    modules = now.packages.get(package, {})
    project = now.project

    def version(places: Places) -> object:
        sizes = list(map(len, (*modules.values(), *places.extendable)))
        return modules, sizes, project.names.get(package), project.all

    known = _by_package.get(package)
    if known is None or known.version != version(known):
        known = _by_package[package] = _search(package, modules, project)
        known.version = version(known)
    return known


def is_planted(value: object, project: Project) -> bool:
    """Whether this is the project's code, or a mock."""
    home = mentions.home_of(function_in(value))
    return home in project.modules or home == "unittest.mock"


def _search(package: str, modules: Mapping[str, Mapping[str, Any]], project: Project) -> Places:
    holders = list(_holders(modules))
    names = project.names.get(package, set())
    places = Places()
    named_holders = with_aliases(names, holders)
    _add_patchable(places, holders, named_holders, project)
    places.lookups = [partial(each.members.get, name, MISSING) for each, name in places.patchable]
    if package in (*libraries.SET_UP_IN_SIGHT, *libraries.PATCHED_IN_VAIN, "random"):
        return places
    holders = [holder for holder in holders if not _REPORTING_MODULE.search(holder.module)]
    is_known = package in libraries.KEEP_NO_SETTINGS or package in sys.stdlib_module_names
    if not is_known:
        _add_conventional(places, holders)
    changes = changes_by(names, holders, is_known=is_known)
    candidates = changes.names | changes.attributes | {name for _, name in changes.globals}
    assigned = names & project.all.assigned
    overwritten = with_aliases(project.all.overwritten, holders)
    for holder in holders:
        conventional = () if holder.is_class else places.conventional.get(holder.module, ())
        found = {
            name
            for name in holder.members.keys() & candidates
            if _is_setting(holder, name, changes, assigned, project)
        }
        if holder.name in named_holders:
            found |= _set_from_afar(holder, project, is_overwritten=holder.name in overwritten)
        found -= {name for _, name in conventional}
        places.named += [(holder, name) for name in sorted(found)]
    return places


def _set_from_afar(holder: Holder, project: Project, *, is_overwritten: bool) -> set[str]:
    """The data that may be set by code that names either the holder or the member, not both.

    That is a loop over `setattr(holder, name, value)`, or a helper that is handed the holder.
    """
    members = dict(holder.members)
    names = members.keys() if is_overwritten else members.keys() & project.all.assigned
    data = {name for name in names if _may_matter(holder, name) and _is_data(members[name])}
    return data - caches_in(holder) if data else data


def _holders(modules: Mapping[str, Mapping[str, Any]]) -> Iterator[Holder]:
    for module, namespace in modules.items():
        yield Holder(module, module.rpartition(".")[2], namespace)
        for name, held in list(namespace.items()):
            if issubclass(type(held), type) and held.__module__ == module:
                yield Holder(module, name, vars(held), is_class=True)


def _add_patchable(
    places: Places, holders: list[Holder], names: set[str], project: Project
) -> None:
    alters = not names.isdisjoint(INSIDES)
    for holder in holders:
        members = dict(holder.members)
        is_named = holder.name in names
        if is_named:
            places.extendable.append(holder.members)
        found = members.keys() & project.all.assigned
        if is_named and holder.name in project.all.handed:
            found = set(members)
        elif is_named:
            found.update(name for name, held in members.items() if is_planted(held, project))
        places.patchable += [
            (holder, name)
            for name in sorted(found)
            if callable(function_in(members[name]))
            and not libraries.decides_no_result(holder.module, name)
        ]
        if alters and is_named:
            places.altered += [
                (holder, name)
                for name in sorted(members.keys() & names)
                if type(function_in(members[name])) is FunctionType
            ]


def _is_setting(
    holder: Holder, name: str, changes: Changes, assigned: set[str], project: Project
) -> bool:
    held = holder.members.get(name)
    if not _may_matter(holder, name):
        return False
    if not holder.is_class and (holder.module, name) in changes.globals:
        return True
    if not _is_data(held):
        return False
    if name in changes.attributes or (name in assigned and name in project.all.assigned_anywhere):
        return True
    # Many a name of the project's own is also in some corner of a library.
    if holder.name not in changes.names:
        return False
    # What is only read can be changed only if it has an inside.
    has_inside = not is_fixed(held) and (type(held) is MethodType or not callable(held))
    return name in assigned or has_inside


def _may_matter(holder: Holder, name: str) -> bool:
    return not (_OF_THIS_PROCESS.search(name) or libraries.decides_no_result(holder.module, name))


def _is_data(held: object) -> bool:
    return not (is_code(held) or hasattr(type(held), "__get__"))


def _add_conventional(places: Places, holders: list[Holder]) -> None:
    found: dict[str, set[str]] = {}
    modules = {holder.module: holder for holder in holders if not holder.is_class}
    for holder in holders:
        names = found.setdefault(holder.module, set())
        namespace = modules[holder.module].members
        members = dict(holder.members)
        for name in filter(SETTER.match, members):
            if setter := own_function(members[name], holder.module):
                names.update(_globals_set_by(setter, namespace))
        if not holder.is_class:
            names.update(name for name in members if _looks_like_setting(name, members))
    for module, holder in modules.items():
        names = {name for name in found[module] if not _OF_THIS_PROCESS.search(name)}
        variables = mentions.variables_of(holder.members) - libraries.PROVIDER_KEYS
        if names or variables:
            places.conventional[module] = [(holder, name) for name in sorted(names)]
            places.variables[module] = sorted(variables)


def _looks_like_setting(name: str, namespace: Mapping[str, Any]) -> bool:
    held = namespace[name]
    if type(held) in _PLAIN:
        if name.isupper() and mentions.may_read_environment(namespace):
            return True
        return not name.startswith("_")
    return bool(type(held) is ContextVar or _SETTINGS_OBJECT.search(name)) and not is_code(held)


def _globals_set_by(setter: FunctionType, namespace: Mapping[str, Any]) -> Iterator[str]:
    for use in scan(setter.__code__).uses:
        is_assigned = use.action == "assign" and not use.path
        # Whatever data it touches, it may change.
        is_data = use.name in namespace and not is_code(namespace[use.name])
        if use.scope == "global" and (is_assigned or is_data):
            yield use.name
