"""numpy's arrays and scalars, stored as a dtype, a shape and a flat list of plain items.

numpy is looked up among the loaded modules and never imported, so stored bytes cannot bring it in.
A process that has not loaded it, such as `kx` or a gateway, gets a `StoredArray` in their place.
"""

import math
import re
import sys
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

# Byte order, kind, width and a unit of time. Long doubles differ between machines and are left out.
_DTYPE = re.compile(r"[<>|](b1|[iu][1248]|f[248]|c8|c16|[US]\d{1,9}|[Mm]8(\[\w{1,12}\])?|O)")
_DIMENSIONS_MAX = 64  # numpy's own limit.

ITEM_BYTES = 8
"""What an item that is not text counts for against the limit on a value's size."""


class StoredArray(Struct, frozen=True):
    """An array or a scalar without numpy. It is stored as the same bytes as the real one."""

    dtype: str
    shape: tuple[int, ...] | None
    """None for a scalar."""
    items: tuple[Any, ...]
    """In row order. A complex number is its two parts, and a time is its count of units."""

    def __repr__(self) -> str:
        if self.shape is None and len(self.items) == 1:
            return repr(self.items[0])
        return f"array({list(self.items)}, dtype={self.dtype!r}, shape={self.shape})"

    # With these three, code that shows a value can walk it as it would the real one.

    @property
    def ndim(self) -> int:
        return len(self.shape or ())

    def item(self) -> Any:
        return complex(*self.items) if self.dtype[1] == "c" else self.items[0]

    def __iter__(self) -> Iterator["StoredArray"]:
        rows, *row_shape = self.shape or (0,)
        for row in range(rows):
            length = len(self.items) // rows
            items = self.items[row * length : (row + 1) * length]
            yield StoredArray(dtype=self.dtype, shape=tuple(row_shape), items=items)

    @property
    def size_bytes(self) -> int:
        """What it counts for in memory. numpy pads text, so a few short items can take a lot."""
        kind = self.dtype[1]
        width = int(self.dtype[2:]) if kind in "US" else ITEM_BYTES
        return len(self.items) * width * (4 if kind == "U" else 1)


def loaded_numpy() -> Any:
    return sys.modules.get("numpy")


def is_array(value: object) -> bool:
    """A subclass, such as a masked array, has more to it than its items and does not count."""
    if type(value) is StoredArray:
        return True
    numpy = loaded_numpy()
    if numpy is None:
        return False
    is_scalar = isinstance(value, numpy.generic) and type(value) is value.dtype.type
    return is_scalar or type(value) is numpy.ndarray


def take_apart(value: Any) -> StoredArray:
    """Raises `ValueError` for a dtype that cannot be stored."""
    if type(value) is StoredArray:
        return value
    dtype = value.dtype
    if not _DTYPE.fullmatch(dtype.str):
        raise ValueError(
            f"has the dtype {dtype!s:.60}, which cannot be stored. Convert it with .tolist()"
        )
    numpy = loaded_numpy()
    flat = (
        numpy.ravel(value).view(_items_dtype(dtype.str)) if dtype.kind in "cMm" else value.ravel()
    )
    shape = value.shape if type(value) is numpy.ndarray else None
    return StoredArray(dtype=dtype.str, shape=shape, items=tuple(flat.tolist()))


def checked(dtype: Any, shape: Any, items: list[Any]) -> StoredArray:
    """What was read from stored bytes. Raises `ValueError` unless the three parts agree."""
    if type(dtype) is not str or not _DTYPE.fullmatch(dtype):
        raise ValueError(f"{dtype!r:.40} is not a dtype that can be stored")
    if shape is not None:
        shape = tuple(shape)
        if len(shape) > _DIMENSIONS_MAX or any(type(n) is not int or n < 0 for n in shape):
            raise ValueError("the shape of an array is a list of lengths")
    if len(items) != math.prod(shape or ()) * (2 if dtype[1] == "c" else 1):
        raise ValueError("an array has more or fewer items than its shape says")
    # numpy would make whatever it is given fit: a list becomes one more dimension, say.
    item_type = {"b": bool, "f": float, "c": float, "U": str, "S": bytes}.get(dtype[1], int)
    allowed = {float, int} if item_type is float else {item_type}  # JavaScript writes 1.0 as 1.
    if dtype[1] != "O" and not set(map(type, items)) <= allowed:
        raise ValueError(f"an array of {dtype} holds only {item_type.__name__} items")
    return StoredArray(dtype=dtype, shape=shape, items=tuple(items))


def build(stored: StoredArray) -> Any:
    """The real array or scalar. numpy must be loaded."""
    numpy = loaded_numpy()
    if stored.dtype[1] == "O":
        flat = numpy.fromiter(stored.items, object, len(stored.items))
    elif stored.dtype[1] in "cMm":
        flat = numpy.array(stored.items, _items_dtype(stored.dtype)).view(stored.dtype)
    else:
        flat = numpy.array(stored.items, stored.dtype)
    return flat[0] if stored.shape is None else flat.reshape(stored.shape)


def _items_dtype(dtype: str) -> str:
    """The plain numbers that complex numbers and times are made of, in the same byte order."""
    return dtype[0] + {"c8": "f4", "c16": "f8"}.get(dtype[1:], "i8")
