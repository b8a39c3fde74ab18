"""The code that a store has been given. Nothing stored ever adds to it."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import threading
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from kortecx.errors import InvalidInput, KortecxError, NotFound, WorkflowError
from kortecx.facts import clean_name, label_of
from kortecx.fold import Projection
from kortecx.runtime._define.namesakes import module_of
from kortecx.runtime._define.workflow import Workflow
from kortecx.runtime._write.failures import describe
from kortecx.runtime._write.redaction import secrets_in_reach_of

Code: TypeAlias = "Workflow[..., Any] | Projection[Any] | ModuleType | str | os.PathLike[str]"


class DepsUnavailable(WorkflowError):
    """The app's `deps()` raised. That is no fault of the run, which can go on once it works."""


class App:
    def __init__(self, code: Code | Iterable[Code] | None, deps: Any) -> None:
        single = isinstance(code, str) or not isinstance(code, Iterable)
        self._unloaded: list[Any] = [] if code is None else [code] if single else list(code)  # type: ignore[arg-type]
        self._deps = deps
        self._workflows: dict[str, Workflow[Any, Any]] = {}
        self._projections: dict[str, Projection[Any]] = {}
        self._homes: dict[str, ModuleType] = {}
        self._declared: set[str] = set()
        """The names of the workflows that the store was opened with."""
        self._on_several_instances: set[str] = set()
        self._lock = threading.RLock()

    @property
    def workflows(self) -> dict[str, Workflow[Any, Any]]:
        self.load()
        return self._workflows

    @property
    def projections(self) -> dict[str, Projection[Any]]:
        self.load()
        return self._projections

    def load(self) -> None:
        """Import what has not been imported yet, which also declares its facts."""
        with self._lock:
            while self._unloaded:
                for flow in self._workflows_in(self._unloaded[0]):
                    self._declare(flow)
                del self._unloaded[0]

    def _add_projection(self, projection: Projection[Any]) -> None:
        if self._projections.setdefault(projection.name, projection) is not projection:
            raise InvalidInput(
                f"The app has two projections named {projection.name}. Give one a name= of its own."
            )

    def _declare(self, flow: Workflow[Any, Any]) -> None:
        """A run is recorded under its workflow's name alone, so that name must say which it is."""
        known = self._workflows.get(flow.name)
        if known and not _is_same(known, flow):
            raise _two_of_one_name(known, flow)
        self._declared.add(flow.name)
        self._workflows = self._workflows | {flow.name: flow}

    def _workflows_in(self, code: Any) -> list[Workflow[Any, Any]]:
        if isinstance(code, str | os.PathLike):
            code = import_code(os.fspath(code))
        if isinstance(code, ModuleType):
            found = [value for value in vars(code).values() if isinstance(value, Workflow)]
            projections = [value for value in vars(code).values() if isinstance(value, Projection)]
            for projection in projections:
                self._add_projection(projection)
            if not (found or projections or any(map(_is_fact_class, vars(code).values()))):
                raise InvalidInput(
                    f"{_whereabouts(code)} has no workflows. Decorate one with @kortecx.workflow."
                )
            self._homes |= dict.fromkeys([flow.name for flow in found], code)
        elif isinstance(code, Workflow):
            found = [code]
        elif isinstance(code, Projection):
            self._add_projection(code)
            found = []
        else:
            raise InvalidInput(
                f"{code!r:.80} is not a workflow or a module. Decorate it with @kortecx.workflow."
            )
        return found

    def use(self, workflow: Workflow[Any, Any] | str) -> Workflow[Any, Any]:
        """The workflow of that name; or this one, which is then known by its name."""
        if isinstance(workflow, str):
            return self.find(workflow)
        if not isinstance(workflow, Workflow) or self.workflows.get(workflow.name) is not workflow:
            with self._lock:
                for flow in self._workflows_in(workflow):
                    self._redefine(flow)
        return workflow

    def _redefine(self, flow: Workflow[Any, Any]) -> None:
        """A module may define a workflow again, as a notebook does. Another module may not."""
        name = flow.name
        known = self._workflows.get(name)
        on_another_instance = known is not None and not _on_same_instance(known, flow)
        if known and module_of(known.fn) != module_of(flow.fn):
            raise _two_of_one_name(known, flow)
        if known and on_another_instance and name in self._declared:
            raise _two_of_one_name(known, flow)
        if on_another_instance or name in self._on_several_instances:
            # Each caller brings its own instance, but a name can no longer stand for one.
            self._on_several_instances.add(name)
            self._workflows = {key: each for key, each in self._workflows.items() if key != name}
        else:
            self._workflows = self._workflows | {name: flow}

    def find(self, name: str, recorded_app: str | None = None) -> Workflow[Any, Any]:
        if found := self.workflows.get(name):
            return found
        if name in self._on_several_instances:
            raise InvalidInput(
                f"{name} has been run on several instances, which are never stored, so its name "
                "does not say which is meant. Carry a run on with store.run(instance.method, "
                "key=...), or give kortecx.open(app=...) the one instance that all runs use."
            )
        if recorded_app:
            remedy = f"It was run from {recorded_app}, so pass --app {recorded_app}"
        else:
            known = f"The workflows are {', '.join(sorted(self.workflows))}. " * bool(
                self.workflows
            )
            remedy = f"{known}Name the file or module that has it with --app"
        raise NotFound(
            f"There is no code for the workflow {name!r:.80}. {remedy} "
            "(from Python, kortecx.open(app=...))."
        )

    def home_of(self, workflow: Workflow[Any, Any]) -> str | None:
        """What to pass as `--app` to get this workflow."""
        module = self._homes.get(workflow.name) or sys.modules.get(workflow.__module__)
        return clean_name(_whereabouts(module)) if module else None

    def scorers(self) -> dict[str, Any]:
        """What the modules of its workflows declare as `scorers`, by name."""
        self.load()
        declared = (getattr(module, "scorers", None) for module in self._homes.values())
        dicts = [scorers for scorers in declared if isinstance(scorers, dict)]
        return {name: scorer for scorers in dicts for name, scorer in scorers.items()}

    def deps_for(self, workflow: Workflow[Any, Any]) -> Any:
        factory = self._deps
        if factory is None and (module := self._homes.get(workflow.name)):
            factory = getattr(module, "deps", None)
        try:
            return factory() if callable(factory) else factory
        except Exception as error:
            secrets = secrets_in_reach_of(error)
            type_name, message = describe(error, secrets)
            raise DepsUnavailable(
                f"The deps of {workflow.name} could not be made: {type_name}: {message}"
            ) from secrets.printable(error)


def _on_same_instance(one: Workflow[Any, Any], other: Workflow[Any, Any]) -> bool:
    return one._instance is other._instance or (one._instance == other._instance) is True


def _is_same(one: Workflow[Any, Any], other: Workflow[Any, Any]) -> bool:
    """A script that is also imported by its name has each of its workflows twice."""
    made_by_a_factory = "<" in one.__qualname__
    same_place = one._child._definition.mark == other._child._definition.mark
    return (one.fn == other.fn if made_by_a_factory else same_place) and _on_same_instance(
        one, other
    )


def _two_of_one_name(one: Workflow[Any, Any], other: Workflow[Any, Any]) -> InvalidInput:
    homes = " and ".join(dict.fromkeys(module_of(flow.fn) for flow in (one, other)))
    remedy = "Give one a name of its own, with @kortecx.workflow(name=...)."
    if not _on_same_instance(one, other):
        remedy = "A resume could not know which instance to use, so use the same one throughout."
    return InvalidInput(f"Two workflows are named {one.name} (in {homes}). {remedy}")


def _is_fact_class(thing: object) -> bool:
    try:
        return isinstance(thing, type) and bool(label_of(thing))
    except InvalidInput:
        return False


def _whereabouts(module: ModuleType) -> str:
    file: str | None = getattr(module, "__file__", None)
    if not file or (module.__package__ and module.__name__ != "__main__"):
        return module.__name__
    return file.removeprefix(os.getcwd() + os.sep)


def import_code(name: str) -> ModuleType:
    """The module of that name, or the one in that file."""
    is_file = name.endswith(".py") or os.sep in name
    if is_file and not os.path.isfile(name):
        raise NotFound(f"There is no app file {name}.")
    try:
        if is_file:
            return _import_file(Path(name).resolve())
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        return importlib.import_module(name)
    except KortecxError:
        raise
    except (Exception, SystemExit) as error:
        frames = [
            f for f in traceback.extract_tb(error.__traceback__) if "importlib" not in f.filename
        ]
        inside = frames[-1].filename != __file__ and not isinstance(error, SyntaxError)
        where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if inside else ""
        raise InvalidInput(
            f"The app {name} could not be imported: {type(error).__name__}: {error}{where}"
        ) from error


def _import_file(path: Path) -> ModuleType:
    """As `python FILE` would find its neighbours, but under its own name."""
    name = path.stem
    while name in sys.modules or name in sys.stdlib_module_names:
        if getattr(sys.modules.get(name), "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise InvalidInput(f"The app {path} is not a .py file.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
