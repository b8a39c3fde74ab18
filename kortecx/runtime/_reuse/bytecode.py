"""What a function's bytecode reads from outside itself, and what it changes there."""

import dis
import functools
from collections.abc import Iterator
from types import CodeType
from typing import Any, Literal, NamedTuple

MUTATORS = {
    *("add", "append", "appendleft", "extend", "extendleft", "insert", "setdefault", "update"),
    *("clear", "discard", "pop", "popitem", "popleft", "remove", "subtract"),
    *("move_to_end", "reverse", "rotate", "sort"),
}
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_SELVES = ("self", "cls")
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__", "__attrs_post_init__", "model_post_init")


class Read(NamedTuple):
    """A name that is loaded, with the attributes and constant keys that are then taken from it."""

    scope: Literal["global", "cell", "local"]
    name: str
    path: tuple[tuple[Literal["attribute", "key"], Any], ...]
    change: Literal["assigned", "mutated"] | None
    """The last member of the path is assigned to, or what the path leads to is changed in place."""


class Scan(NamedTuple):
    body: bytes
    """All that decides the code's behaviour. Lines, files and the names of locals are left out."""
    reads: tuple[Read, ...]
    names: frozenset[str]
    rebound: frozenset[str]
    """The globals and captured variables that it assigns to."""
    own_state: frozenset[str]
    """The attributes of `self` that it changes, unless it is a constructor."""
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
    rebound = {
        op.argval
        for op in listing
        if op.opname == "STORE_GLOBAL"
        or (op.opname == "STORE_DEREF" and op.argval in code.co_freevars)
    }
    reads = (*_reads(listing), *(read for part in inner for read in part.reads))
    own_state = [
        read.path[0][1] for read in reads if read.change and read.path and read.name in _SELVES
    ]
    named = [op.argval for op in listing if op.opcode in dis.hasname and op.opname != "STORE_ATTR"]
    imports = [
        (op.argval, listing[at - 2].argval, listing[at - 1].argval or ())
        for at, op in enumerate(listing)
        if op.opname == "IMPORT_NAME"
    ]
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    shape = (code.co_code, code.co_exceptiontable, code.co_names, parameters)
    return Scan(
        repr((shape, [_constant(const) for const in code.co_consts])).encode(),
        reads,
        frozenset(named).union(*(part.names for part in inner)),
        frozenset(rebound).union(*(part.rebound for part in inner)),
        frozenset(() if code.co_name in _CONSTRUCTORS else own_state),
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
        or (op.opname in _ATTRIBUTE_LOADS and op.argval in MUTATORS)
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
        path, assigned = _path(listing, at + 1)
        name = op.argval[-1] if isinstance(op.argval, tuple) else op.argval  # two loads in one
        mutated: Literal["mutated"] | None = "mutated" if _start(op) in mutations else None
        yield Read(scope, name, path, "assigned" if assigned else mutated)


def _path(listing: list[dis.Instruction], at: int) -> tuple[tuple[Any, ...], bool]:
    """The members that are taken from here on, and whether the last is assigned to."""
    path: list[tuple[str, Any]] = []
    while at + 1 < len(listing) and not listing[at].is_jump_target:
        op, then = listing[at], listing[at + 1]
        if op.opname == "STORE_ATTR":
            return (*path, ("attribute", op.argval)), True
        if op.opname == "COPY" and then.opname in _ATTRIBUTE_LOADS:  # x.n += 1
            return (*path, ("attribute", then.argval)), True
        if op.opname in _CONSTANTS and (
            then.opname == "STORE_SUBSCR" or (then.opname, then.arg) == ("COPY", 2)
        ):
            return (*path, ("key", op.argval)), True
        if op.opname in _CONSTANTS and (then.opname == "BINARY_SUBSCR" or then.argrepr == "[]"):
            path.append(("key", op.argval))
            at += 2
        elif op.opname not in _ATTRIBUTE_LOADS or op.argval in MUTATORS:
            break
        elif op.argval == "get" and then.opname in _CONSTANTS and _ends_argument(listing[at + 2]):
            return (*path, ("key", then.argval)), False
        else:
            path.append(("attribute", op.argval))
            at += 1
    return tuple(path), False


def _ends_argument(op: dis.Instruction) -> bool:
    return op.opname in (*_CONSTANTS, "PRECALL", "CALL")


def _start(op: dis.Instruction) -> tuple[int | None, int] | None:
    where = op.positions
    return (where.lineno, where.col_offset) if where and where.col_offset is not None else None
