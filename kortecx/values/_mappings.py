"""`OrderedDict`, `Counter` and `defaultdict`, and what can be kept of a defaultdict's factory.

Code is never stored. A factory is kept by name if it is one of `FACTORIES`, and as the value that
it gives if that value cannot change from one call to the next.
"""

import builtins
import collections
import copy
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable
from decimal import Decimal
from functools import partial
from types import CodeType, FunctionType
from typing import Any

MAPPINGS: dict[str, type] = {
    "dict": dict,
    "ordereddict": OrderedDict,
    "counter": Counter,
    "defaultdict": defaultdict,
}
"""By tag."""

_SCALARS = (bool, int, float, str, bytes, Decimal)
_CONTAINERS = (list, tuple, set, frozenset, *MAPPINGS.values())
FACTORIES: dict[str, type] = {cls.__name__: cls for cls in (*_SCALARS, *_CONTAINERS)}


class Constant:
    """The factory that a stored defaultdict comes back with: it gives a new copy of one value."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __call__(self) -> Any:
        return copy.deepcopy(self.value)

    def __repr__(self) -> str:
        """Without an address, which would differ between processes."""
        return f"lambda: {self.value!r}"


def build_mapping(kind: type, pairs: Iterable[tuple[Any, Any]], factory: Any = None) -> Any:
    """A mapping of one of the `MAPPINGS`. Only a defaultdict uses `factory`."""
    entries = dict(pairs)  # Given pairs, a Counter would count them.
    if kind is dict:
        return entries
    return defaultdict(factory, entries) if kind is defaultdict else kind(entries)


def is_named(factory: object) -> bool:
    return any(factory is known for known in FACTORIES.values())


def is_constant(factory: object) -> bool:
    """Whether calling `factory` changes nothing and always gives an equal value.

    `lambda: 0` and `lambda: defaultdict(list)` are. A function that reads a variable is not.
    """
    if type(factory) is partial:
        return not factory.keywords and all(map(is_named, (factory.func, *factory.args)))
    if type(factory) is not FunctionType:
        return type(factory) is Constant
    code = factory.__code__
    has_state = code.co_argcount or code.co_kwonlyargcount or code.co_freevars
    return not has_state and _names_only_factories(code, factory.__globals__)


def _names_only_factories(code: CodeType, scope: dict[str, Any]) -> bool:
    for name in code.co_names:
        # The last is for an attribute, as in `collections.Counter`.
        found = scope.get(name, getattr(builtins, name, FACTORIES.get(name)))
        if found is not collections and not is_named(found):
            return False
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return all(_names_only_factories(function, scope) for function in inner)
