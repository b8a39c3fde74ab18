"""Sets that iterate in one order in every process.

A built-in set iterates in the order of its members' hashes, and Python salts the hash of text anew
in each process. A workflow that loops over a stored set would then make its calls in another order
on a resume. So a stored set comes back as a subclass that keeps an order of its own: at first the
stored one, with what is added later at the end.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, Self
from uuid import UUID

from kortecx.errors import InvalidInput


def stable(kind: type, members: Collection[Any]) -> Any:
    """A set or a frozenset, as `kind` says, whose order does not depend on the process."""
    if members and all(map(_has_fixed_hash, members)):
        return kind(members)
    return StableSet(members) if kind is set else StableFrozenSet(members)


def plain_type(value: object) -> type:
    """The type of `value`, where a stable set counts as the built-in that it stands for."""
    return _STANDS_FOR.get(type(value), type(value))


def _has_fixed_hash(member: Any) -> bool:
    """Numbers hash alike everywhere, so a built-in set of them has one order already."""
    if type(member) is tuple:
        return all(map(_has_fixed_hash, member))
    is_nan = type(member) is float and member != member  # Its hash is its address.
    return type(member) in (int, bool, float, UUID) and not is_nan


def _in_order(members: Iterable[Any]) -> list[Any]:
    """A built-in set's members in the order in which they would be stored; any others as given."""
    if type(members) in (set, frozenset):
        return sorted(members, key=_stored_bytes)
    return list(members)


def _stored_bytes(member: Any) -> bytes:
    from kortecx.values._write import FormBuilder, dump  # It imports this module.

    try:
        return dump(FormBuilder("member", marks=True).build(member))
    except InvalidInput:  # A program may add what cannot be stored, and never store it.
        return ascii(member).encode()


def _keeping_order(name: str) -> Callable[..., Any]:
    """The built-in method of this name, made to return a stable set."""

    def method(self: Any, *others: Any) -> Any:
        result = getattr(plain_type(self), name)(self, *others)
        if result is NotImplemented:
            return result
        # An operator's result has the type of its left operand, which for `__ror__` is the other.
        return StableSet(result) if isinstance(result, set) else StableFrozenSet(result)

    return method


def _in_place(name: str) -> Callable[..., Any]:
    """An operator such as `|=`, which takes only sets, from the method that takes any iterable."""

    def operator(self: Any, other: Any) -> Any:
        if not isinstance(other, set | frozenset):
            return NotImplemented
        getattr(self, name)(other)
        return self

    return operator


class _Ordered:
    """What both kinds share. `_order` has the same members as the set itself, as its keys."""

    _order: dict[Any, None]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._order)

    def __repr__(self) -> str:
        """As the built-in's, because a set's text often ends up in a prompt."""
        name = plain_type(self).__name__
        if not self._order:
            return f"{name}()"
        members = "{" + ", ".join(map(repr, self)) + "}"
        return members if name == "set" else f"{name}({members})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy gets an order of its own."""
        return type(self), (list(self),)

    union = _keeping_order("union")
    intersection = _keeping_order("intersection")
    difference = _keeping_order("difference")
    symmetric_difference = _keeping_order("symmetric_difference")
    __or__ = _keeping_order("__or__")
    __and__ = _keeping_order("__and__")
    __sub__ = _keeping_order("__sub__")
    __xor__ = _keeping_order("__xor__")
    __ror__ = _keeping_order("__ror__")
    __rand__ = _keeping_order("__rand__")
    __rsub__ = _keeping_order("__rsub__")
    __rxor__ = _keeping_order("__rxor__")


class StableFrozenSet(_Ordered, frozenset[Any]):
    """A frozenset that iterates in the same order in every process."""

    def __new__(cls, members: Iterable[Any] = ()) -> Self:
        order = dict.fromkeys(_in_order(members))
        self = super().__new__(cls, order)
        self._order = order
        return self

    def copy(self) -> Self:
        return self


class StableSet(_Ordered, set[Any]):
    """A set that iterates in the same order in every process."""

    def __init__(self, members: Iterable[Any] = ()) -> None:
        self._order = dict.fromkeys(_in_order(members))
        super().__init__(self._order)

    def copy(self) -> Self:
        return type(self)(self)

    def add(self, member: Any) -> None:
        super().add(member)
        self._order[member] = None

    def discard(self, member: Any) -> None:
        super().discard(member)
        # The built-in lets a set stand for the equal frozenset here.
        self._order.pop(frozenset(member) if isinstance(member, set) else member, None)

    def remove(self, member: Any) -> None:
        super().remove(member)
        self.discard(member)

    def pop(self) -> Any:
        if not self:
            raise KeyError("pop from an empty set")
        member, _ = self._order.popitem()
        super().remove(member)
        return member

    def clear(self) -> None:
        super().clear()
        self._order.clear()

    def update(self, *others: Iterable[Any]) -> None:
        for other in others:
            for member in _in_order(other):
                self.add(member)

    def difference_update(self, *others: Iterable[Any]) -> None:
        for member in set().union(*others):
            self.discard(member)

    def intersection_update(self, *others: Iterable[Any]) -> None:
        self.difference_update(set(self) - set(self).intersection(*others))

    def symmetric_difference_update(self, other: Iterable[Any]) -> None:
        for member in StableSet(other):
            if member in self:
                self.discard(member)
            else:
                self.add(member)

    __ior__ = _in_place("update")
    __iand__ = _in_place("intersection_update")
    __isub__ = _in_place("difference_update")
    __ixor__ = _in_place("symmetric_difference_update")


_STANDS_FOR: dict[type, type] = {StableSet: set, StableFrozenSet: frozenset}
