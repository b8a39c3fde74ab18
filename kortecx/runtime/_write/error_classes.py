"""The class of a declared exception, into the record and back.

A stored name picks among the classes that a step declares and their loaded subclasses. Nothing is
imported. Each class from the raised one up to the declared one is recorded, so that one which is
out of the workflow's reach can be stood in for by its base.
"""

import contextlib
import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, Literal, NoReturn, TypedDict

from attrs import frozen

from kortecx.errors import Rejected, WorkflowError
from kortecx.values.origins import is_of_a_library, module_name

_UNKEPT = "__kortecx_unkept__"
"""On a stand-in class: the names that cannot be read."""


class Ancestor(TypedDict):
    """One class, as it is stored."""

    module: str
    name: str
    need: Literal["required", "if_loaded", "never"]
    """Whether the caller must get this very class. It must wherever its code could name it."""
    members: list[str]
    """What the class defines, and a stand-in for it therefore lacks."""


@frozen
class Raiser:
    """A step, as far as its exceptions go."""

    raises: Sequence[type[Exception]]
    fn: Callable[..., Any]

    @property
    def declared(self) -> tuple[type[Exception], ...]:
        return (*self.raises, Rejected)


def lineage_of(cls: type, raiser: Raiser) -> list[Ancestor]:
    """From `cls` up to the nearest declared class. Empty if there is none."""
    declared = next((base for base in cls.__mro__ if base in raiser.declared), None)
    if declared is None:
        return []
    own = [base for base in cls.__mro__ if issubclass(base, declared) and _UNKEPT not in vars(base)]
    return [
        Ancestor(
            module=module_name(base),
            name=base.__qualname__,
            need="required" if base is declared else _need(base, raiser),
            members=[] if base is declared else _members(base, declared),
        )
        for base in own
    ]


def _need(cls: type, raiser: Raiser) -> Literal["required", "if_loaded", "never"]:
    function = inspect.unwrap(raiser.fn)
    if cls.__qualname__.startswith(f"{getattr(function, '__qualname__', '')}.<locals>."):
        return "never"  # A resume does not execute the step, so the class will not exist.
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    if not is_of_a_library(cls) or cls.__module__.partition(".")[0] == package:
        return "required"
    if not _is_in_its_module(cls):
        return "never"  # The library made it while the step ran.
    # The step may have imported it. A stand-in has one base, so an `except` could miss another.
    return "if_loaded" if len(cls.__bases__) == 1 else "required"


def _members(cls: type, declared: type) -> list[str]:
    owners = (base for base in cls.__mro__ if base not in declared.__mro__)
    return sorted({name for base in owners for name in vars(base) if not name.startswith("__")})


def _is_in_its_module(cls: type) -> bool:
    found: Any = sys.modules.get(cls.__module__)
    for name in cls.__qualname__.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found is cls


def find(ancestor: Ancestor, raiser: Raiser, raised: type | None) -> type[Exception] | None:
    """The loaded class that was recorded, if just one can be.

    raised: the class of the exception itself, in the pass in which the step executed.
    """
    if ancestor["need"] == "never":
        return None
    name = ancestor["name"]

    def is_exact(cls: type) -> bool:
        return cls.__qualname__ == name and module_name(cls) == ancestor["module"]

    at_hand = (cls for cls in getattr(raised, "__mro__", ()) if _UNKEPT not in vars(cls))
    for cls in (*at_hand, *raiser.declared):
        if is_exact(cls):
            return cls
    alike = [cls for cls in _loaded(raiser.declared) if cls.__qualname__ == name]
    found = [cls for cls in alike if is_exact(cls)]
    if not found and ancestor["need"] == "required":  # It has moved to another module.
        found = [cls for cls in alike if cls in raiser.declared or not is_of_a_library(cls)]
    # A function that is called twice defines its classes twice, and a script may be loaded twice.
    in_reach = _in_reach_of(raiser.fn)
    found = [cls for cls in found if id(cls) in in_reach] or found
    found = [cls for cls in found if _is_in_its_module(cls)] or found
    return found[0] if len(found) == 1 else None


def is_loaded(ancestor: Ancestor) -> bool:
    """Whether any exception class has this name, declared or not."""
    return any(cls.__qualname__ == ancestor["name"] for cls in _loaded([Exception]))


def _loaded(bases: Iterable[type[Exception]]) -> Iterator[type[Exception]]:
    waiting = list(bases)
    seen: set[int] = set()
    for cls in waiting:
        if id(cls) not in seen and _UNKEPT not in vars(cls):
            seen.add(id(cls))
            waiting += type.__subclasses__(cls)
            yield cls


def _in_reach_of(fn: Callable[..., Any]) -> set[int]:
    function = inspect.unwrap(fn)
    found = set(map(id, list(getattr(function, "__globals__", {}).values())))
    for cell in getattr(function, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # not assigned yet
            found.add(id(cell.cell_contents))
    return found


def stand_in(
    base: type[Exception], like: Ancestor, text: str, unkept: Collection[str]
) -> type[Exception]:
    """A subclass that reads as the raised exception did, and on which `unkept` cannot be read.

    Left alone, such a name would give whatever default the class has for it.
    """
    members: dict[str, Any] = {name: _Unkept(name) for name in unkept}
    members |= {
        _UNKEPT: tuple(unkept),
        "__module__": like["module"],
        "__qualname__": like["name"],
        "__str__": lambda _: text,
    }
    if hasattr(base, "__getattr__"):  # It may hand the name on to what was not kept.
        members["__getattr__"] = object.__getattribute__
    make: Any = type(base)
    made: type[Exception] = make(like["name"].rpartition(".")[2], (base,), members)
    return made


def unkept_in(error: Exception) -> list[str]:
    """For a stand-in that is raised again by the step that got it."""
    return [name for name in getattr(type(error), _UNKEPT, ()) if name not in vars(error)]


class _Unkept:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, error: object, owner: type) -> Any:
        return self if error is None else self._refuse(owner)

    def _refuse(self, owner: type) -> NoReturn:
        # No AttributeError, for which `getattr` with a default would give another value.
        raise WorkflowError(
            f"{owner.__name__}.{self._name} was not kept when its step failed. If it is an enum or "
            "a record, annotate it in the exception's class or constructor. Otherwise catch the "
            "error in the step, and raise one of your own that holds what is needed as data."
        )
