"""What a function's bytecode reads from outside itself, and what it changes there."""

import dis
import functools
from collections.abc import Iterator
from types import CodeType
from typing import Any, Literal, NamedTuple

_MUTATORS = {
    *("add", "append", "appendleft", "extend", "extendleft", "insert", "setdefault", "update"),
    *("clear", "discard", "pop", "popitem", "popleft", "remove", "subtract"),
    *("move_to_end", "reverse", "rotate", "sort"),
}
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__", "__attrs_post_init__", "model_post_init")


class Read(NamedTuple):
    """A name that is loaded, with the attributes and constant keys that are then taken from it."""

    scope: Literal["global", "cell", "local"]
    name: str
    path: tuple[tuple[Literal["attribute", "key"], Any], ...]
    mutated: bool
    """The expression that starts here changes a container."""


class Scan(NamedTuple):
    body: bytes
    """All that decides the code's behaviour. Lines, files and the names of locals are left out."""
    reads: tuple[Read, ...]
    names: frozenset[str]
    rebound: frozenset[str]
    """The globals, captured variables and attributes that it assigns to."""
    imports: tuple[tuple[str, int, tuple[str, ...]], ...]


def scan(code: CodeType) -> Scan:
    # Code objects with equal bytecode and constants of different types can compare equal.
    return _scan(code, id(code))


@functools.lru_cache(4096)
def _scan(code: CodeType, _: int) -> Scan:
    listing = [
        op
        for op in dis.get_instructions(code)
        if op.opname not in ("EXTENDED_ARG", "NOP", "PUSH_NULL")
    ]
    inner = [scan(const) for const in code.co_consts if isinstance(const, CodeType)]
    stores = ("STORE_GLOBAL", "STORE_DEREF") + ("STORE_ATTR",) * (code.co_name not in _CONSTRUCTORS)
    rebound = {
        op.argval
        for op in listing
        if op.opname in stores and (op.opname != "STORE_DEREF" or op.argval in code.co_freevars)
    }
    imports = [
        (op.argval, listing[at - 2].argval, listing[at - 1].argval or ())
        for at, op in enumerate(listing)
        if op.opname == "IMPORT_NAME"
    ]
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    shape = (code.co_code, code.co_exceptiontable, code.co_names, parameters)
    return Scan(
        repr((shape, [_constant(const) for const in code.co_consts])).encode(),
        (*_reads(listing), *(read for part in inner for read in part.reads)),
        frozenset(code.co_names).union(*(part.names for part in inner)),
        frozenset(rebound).union(*(part.rebound for part in inner)),
        (*imports, *(found for part in inner for found in part.imports)),
    )


def _constant(const: object) -> object:
    if isinstance(const, CodeType):
        return scan(const).body
    if isinstance(const, frozenset):  # Its order depends on the hash seed.
        return sorted(map(repr, const))
    return hex(const) if type(const) is int else repr(const)


def _reads(listing: list[dis.Instruction]) -> Iterator[Read]:
    # `seen[key] = 1` and `seen[key].append(1)` both begin where the name `seen` does.
    mutations = {
        _start(op)
        for op in listing
        if op.opname in ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE")
        or (op.opname in _ATTRIBUTE_LOADS and op.argval in _MUTATORS)
    } - {None}
    for at, op in enumerate(listing):
        scope: Literal["global", "cell", "local"]
        if op.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            scope = "global"
        elif op.opname in ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"):
            scope = "cell"
        elif "LOAD_FAST" in op.opname:
            scope = "local"
        else:
            continue
        yield Read(scope, str(op.argval), tuple(_path(listing, at + 1)), _start(op) in mutations)


def _path(listing: list[dis.Instruction], at: int) -> Iterator[tuple[Any, Any]]:
    while at + 1 < len(listing) and not (op := listing[at]).is_jump_target:
        if op.opname in _ATTRIBUTE_LOADS and op.argval not in _MUTATORS:
            yield "attribute", op.argval
            at += 1
        elif op.opname == "LOAD_CONST" and listing[at + 1].opname == "BINARY_SUBSCR":
            yield "key", op.argval
            at += 2
        else:
            return


def _start(op: dis.Instruction) -> tuple[int | None, int] | None:
    where = op.positions
    return (where.lineno, where.col_offset) if where and where.col_offset is not None else None
