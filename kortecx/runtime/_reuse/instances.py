"""Hashing the project's classes, and the instances of any class."""

from functools import partial
from types import FunctionType

from kortecx.runtime._reuse import classes, libraries, origins
from kortecx.runtime._reuse.cached import hash_hand_written
from kortecx.runtime._reuse.objects import Hasher, dict_of, join
from kortecx.runtime._reuse.parts import Parts
from kortecx.runtime._reuse.reach import Write


def add_class(parts: Parts, cls: type, label: str) -> None:
    """Each member becomes a part. The bases, annotations and special methods make one more."""
    hints = classes.annotations_with_names(cls, origins.namespace_of(cls))
    special: list[object] = [type(cls), cls.__bases__, *hints]
    caches = classes.habits_of((cls,)).caches
    for name, member in classes.members_of(cls, parts.snapshot):
        if name.startswith("__") and name.endswith("__"):  # Python calls these unasked.
            is_method = parts.is_project_function(member)
            special += [name, parts.reference(member) if is_method else member]
        elif parts.is_step(member):
            parts.if_needed(parts.may_run_steps, parts.add_call, member.fn, {}, member.name)
        elif type(member) in (FunctionType, staticmethod, classmethod):
            is_needed = partial(parts.may_call, name)
            parts.if_needed(is_needed, parts.add_whole, f"{label}.{name}", member)
        elif name in caches and not hasattr(type(member), "__get__"):  # a singleton, say
            filler, is_keyed = caches[name]
            parts.add(f"{label}.{name}", hash_hand_written(parts, filler, member, is_keyed))
        else:
            parts.add_whole(f"{label}.{name}", member)
    parts.add_whole(label, special)
    lists_subclasses = partial(parts.reach.names.__contains__, "__subclasses__")
    parts.if_needed(lists_subclasses, parts.add_whole, label, type.__subclasses__(cls))


def hash_attributes(parts: Parts, value: object, names: list[str]) -> bytes:
    """Of an instance's attributes, but for its caches, counters and logs."""
    cls: type = type(value)
    if files := libraries.rule_for(cls).files:
        parts.reach.cached_files.append(partial(files, value))
    derived = classes.cached_properties_of(cls)
    for name in sorted(derived.intersection(names)):
        _add_patches_on(parts, parts.attribute(value, name), f"{parts.label}.{name}", {id(value)})
    names = [name for name in names if name not in derived]
    if not parts.is_project_class(cls):
        return Hasher.attributes(parts, value, names)
    own_bases = tuple(filter(parts.is_project_class, cls.__mro__[:-1]))
    habits = classes.habits_of(own_bases)
    parts.reach.has_stateful_objects |= habits.keeps_state
    names = [name for name in names if name not in habits.caches]
    # A library's base class, such as pydantic's, reads attributes without naming them.
    is_plain = own_bases == cls.__mro__[:-1]
    tallies = [name for name in names if is_plain and name in habits.tallies]
    for name in tallies:
        _add_tally(parts, value, name)
    caches = [
        hash_hand_written(parts, filler, parts.attribute(value, name), is_keyed)
        for name, (filler, is_keyed) in habits.caches.items()
    ]
    others = [name for name in names if name not in tallies]
    return join(Hasher.attributes(parts, value, others), *caches)


def _add_patches_on(parts: Parts, derived: object, label: str, seen: set[int]) -> None:
    """What a cached property made does not count, unless one of its methods has been replaced.

    That is how `client.chat.completions.create` is patched.
    """
    own = dict_of(derived)
    if id(derived) in seen or not own:
        return
    seen.add(id(derived))
    cls: type = type(derived)
    parts.snapshot.sizes([own])
    if origins.package_of(cls.__module__) == "unittest":  # A mock stands in its place.
        parts.soon(parts.add_whole, label, derived)
        return
    for name in list(own):
        if name in classes.cached_properties_of(cls):
            _add_patches_on(parts, parts.snapshot.get(own, name), f"{label}.{name}", seen)
        elif any(type(vars(base).get(name)) is FunctionType for base in cls.__mro__):
            parts.soon(parts.add_whole, f"{label}.{name}", parts.snapshot.get(own, name))


def _add_tally(parts: Parts, value: object, name: str) -> None:
    """A counter or a log counts only if some code reads it."""
    label = f"{parts.label}.{name}"
    parts.reach.writes.append(Write(label, id(value), name, name))
    parts.reach.tallies.add((id(value), name))

    def add() -> None:
        parts.reach.places_read.add((id(value), name))
        parts.add_whole(label, parts.attribute(value, name))

    parts.if_needed(partial(parts.may_read, name), add)
