"""What a library keeps in its own modules, where no path from the project's code leads.

`set_llm_cache(...)`, `dspy.configure(lm=...)` and `Settings.llm = ...` decide what later calls do,
wherever the program says them: in another module, in the workflow, or in an earlier step. So each
loaded module of a library that a step reaches is searched for the places that keep such settings,
and what they hold when the step is called counts.
"""

import inspect
import logging
import re
import sys
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from types import FunctionType, ModuleType
from typing import Any

from kortecx.runtime._reuse import libraries, origins
from kortecx.runtime._reuse.bytecode import scan
from kortecx.runtime._reuse.objects import dict_of, join, scalar
from kortecx.runtime._reuse.parts import Parts

SETUP_OF = "the setup of "
"""With a module's name, the label of its settings."""
COMMAND_LINE = "the command line"
LOG_LEVELS = "the log levels"

_SETTER = re.compile(
    r"(set|configure|context|register|add|use|enable|disable|init|setup|override)(_|$)|__setattr__"
)
_SETTINGS_OBJECT = re.compile(r"(settings|config|configuration|options|defaults|params)$", re.I)
_OF_THIS_PROCESS = re.compile(r"(^|_)(pid|thread_id|owner)(_|$)", re.I)
_REPORTING_MODULE = re.compile(r"[._](tracing|tracers?|telemetry|logging|logger|log|debug)\b")
_ENVIRONMENT = frozenset(("os", "environ", "getenv"))
_PLAIN = (str, int, float, bool, type(None))

_ARGUMENT_PARSERS = frozenset(("parse_args", "parse_known_args", "parse_intermixed_args"))
_LEVEL_READERS = frozenset(("isEnabledFor", "getEffectiveLevel"))

_places: dict[str, tuple[int, list[str]]] = {}
"""By module: how many globals it had when it was searched, and those that keep settings."""


def add_library_state(parts: Parts) -> None:
    """Add to a finished walk the settings of the libraries that it has met, and finish it again."""
    searched: set[str] = set()
    # A setting may hold an object of one more library.
    while not parts.reach.unseen and (packages := sorted(parts.installed.keys() - searched)):
        searched.update(packages)
        for package in packages:
            if package not in libraries.KEEP_NO_SETTINGS:
                parts.soon(_add_package, parts, package)
        parts.finish()
    if not _ARGUMENT_PARSERS.isdisjoint(parts.reach.names):
        parts.add(COMMAND_LINE, scalar(parts.snapshot.measure(_command_line)))
    if not _LEVEL_READERS.isdisjoint(parts.reach.names):
        parts.add(LOG_LEVELS, scalar(parts.snapshot.measure(_log_levels)))


def _add_package(parts: Parts, package: str) -> None:
    parts.label = SETUP_OF + package
    parts.snapshot.measure(len, sys.modules)  # The step may load more of the library.
    for module in sorted(name for name in list(sys.modules) if origins.package_of(name) == package):
        if _REPORTING_MODULE.search(module):
            continue
        namespace = dict_of(sys.modules.get(module))
        if _places.get(module, (None,))[0] != len(namespace):
            _places[module] = (len(namespace), sorted(set(_places_in(dict(namespace)))))
        if names := _places[module][1]:
            parts.label = SETUP_OF + module
            parts.is_of_this_call = False
            digests = [_hash_place(parts, namespace, name) for name in names]
            parts.add(SETUP_OF + module, join(*digests))


def _hash_place(parts: Parts, namespace: Mapping[str, Any], name: str) -> bytes:
    held = parts.snapshot.get(namespace, name)
    if name == libraries.LANGCHAIN_CONFIG:
        held = parts.snapshot.measure(libraries.configurable_of, held)
    return join(scalar(name), parts.member(name, held))


def _places_in(namespace: Mapping[str, Any]) -> Iterator[str]:
    """The globals of a library's module that a program can set, or that the environment has."""
    reads_environment = not _ENVIRONMENT.isdisjoint(namespace)
    for name, held in namespace.items():
        if name.startswith("__") or _OF_THIS_PROCESS.search(name):
            continue
        if type(held) in _PLAIN:
            if reads_environment and name.isupper():
                yield name
        elif not _is_code(held):
            if type(held) is ContextVar or _SETTINGS_OBJECT.search(name):
                yield name
        else:
            for setter in _setters(name, held, namespace["__name__"]):
                yield from _globals_set_by(setter, namespace)


def _setters(name: str, code: Any, module: str) -> Iterator[FunctionType]:
    """The function if its name says that it sets something, or such methods of the class."""
    members = vars(code) if issubclass(type(code), type) else {name: code}
    for member_name, member in list(members.items()):
        if not _SETTER.match(member_name):
            continue
        is_bound_later = type(member) in (staticmethod, classmethod)
        function = member.__func__ if is_bound_later else member
        if type(function) is FunctionType:
            function = inspect.unwrap(function)
        if type(function) is FunctionType and function.__globals__.get("__name__") == module:
            yield function


def _globals_set_by(setter: FunctionType, namespace: Mapping[str, Any]) -> Iterator[str]:
    for use in scan(setter.__code__).uses:
        if use.scope != "global" or _OF_THIS_PROCESS.search(use.name):
            continue
        is_assigned = use.action == "assign" and not use.path
        # Whatever data it touches, it may change.
        if is_assigned or (use.name in namespace and not _is_code(namespace[use.name])):
            yield use.name


def _is_code(value: object) -> bool:
    cls = type(value)
    is_annotation = cls.__module__ in ("typing", "typing_extensions", "types")
    return is_annotation or issubclass(cls, type | ModuleType | FunctionType)


def _command_line() -> list[str]:
    return [str(argument) for argument in sys.argv[1:]]


def _log_levels() -> list[tuple[str, int]]:
    manager = logging.root.manager
    loggers = [each for each in list(manager.loggerDict.values()) if type(each) is logging.Logger]
    levels = [(each.name, each.level) for each in (logging.root, *loggers) if each.level]
    return [("disabled", manager.disable), *sorted(levels)]
