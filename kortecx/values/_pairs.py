"""Walks plain data and the value that `convert` made of it, side by side."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from kortecx.values._classes import Model, Record, shape_of
from kortecx.values._form import place


class Pair(NamedTuple):
    """A pydantic model, and the fields that it was validated from."""

    fields: dict[str, Any]
    model: Any
    shape: Model
    path: str


def models_in(plain: Any, value: Any, path: str = "") -> Iterator[Pair]:
    """Inner models come first. A part to which a validator gave another form is passed over."""
    if plain is value or not isinstance(plain, dict | list | tuple):
        return
    kind: type = type(value)
    shape = shape_of(kind)
    if isinstance(shape, Record) and isinstance(plain, dict):
        for name in shape.fields:
            if name in plain:
                yield from models_in(plain[name], getattr(value, name, None), path + place(name))
        if isinstance(shape, Model) and not value.__pydantic_root_model__:
            yield Pair(plain, value, shape, path)
    elif isinstance(plain, dict):
        if isinstance(value, dict) and len(plain) == len(value):
            for (key, ours), theirs in zip(plain.items(), value.values(), strict=True):
                yield from models_in(ours, theirs, path + place(key))
    elif isinstance(value, list | tuple) and len(plain) == len(value):
        for index, (ours, theirs) in enumerate(zip(plain, value, strict=True)):
            yield from models_in(ours, theirs, path + place(index))
