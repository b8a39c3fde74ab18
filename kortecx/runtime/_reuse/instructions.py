"""Bytecode in one form for every version of Python, and how to follow a value through it."""

import dis
import sys
from types import CodeType
from typing import Any, NamedTuple

# These do nothing that matters here. What they do to the stack goes to the next instruction.
_SKIPPED = frozenset(("EXTENDED_ARG", "NOP", "NOT_TAKEN", "PRECALL", "KW_NAMES", "RESUME"))
_RENAMED = {
    "LOAD_METHOD": "LOAD_ATTR",
    "LOAD_NAME": "LOAD_GLOBAL",
    "LOAD_FROM_DICT_OR_GLOBALS": "LOAD_GLOBAL",
    "LOAD_SMALL_INT": "LOAD_CONST",
    "LOAD_FAST": "LOAD_VARIABLE",
    "LOAD_FAST_BORROW": "LOAD_VARIABLE",
    "LOAD_FAST_CHECK": "LOAD_VARIABLE",
    "LOAD_DEREF": "LOAD_VARIABLE",
    "LOAD_CLASSDEREF": "LOAD_VARIABLE",
    "LOAD_FROM_DICT_OR_DEREF": "LOAD_VARIABLE",
    "STORE_FAST": "STORE_VARIABLE",
    "STORE_DEREF": "STORE_VARIABLE",
    "DELETE_ATTR": "STORE_ATTR",
    "DELETE_SUBSCR": "STORE_SUBSCR",
    "DELETE_GLOBAL": "STORE_GLOBAL",
    "CALL_KW": "CALL",
    "CALL_FUNCTION_EX": "CALL",
}
_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))


class Op(NamedTuple):
    """One instruction."""

    name: str
    value: Any
    effect: int
    """By how much it deepens the stack, if it does not jump."""
    jumps: bool
    is_target: bool
    """Something jumps here, so what is on the stack may not come from the instruction before."""
    prepares_call: bool = False
    """What it loads is about to be called."""


END = Op("END", None, 0, jumps=True, is_target=True)


def listing(code: CodeType) -> list[Op]:
    """The instructions of `code`, followed by enough of `END` to look ahead without a check."""
    cells = {*code.co_cellvars, *code.co_freevars}
    ops: list[Op] = []
    carried = 0
    is_target = False
    for raw in dis.get_instructions(code):
        carried += dis.stack_effect(raw.opcode, raw.arg, jump=False)
        is_target |= raw.is_jump_target
        if raw.opname in _SKIPPED:
            continue
        if "_FAST" in raw.opname and isinstance(raw.argval, tuple):  # two instructions in one
            first = raw.opname.partition("_")[0] + "_FAST"
            second = "STORE_FAST" if raw.opname.endswith("STORE_FAST") else "LOAD_FAST"
            ops.append(_variable(first, raw.argval[0], cells, is_target))
            ops.append(_variable(second, raw.argval[1], cells, False))
        elif _RENAMED.get(raw.opname) == "LOAD_VARIABLE" and "_FAST" in raw.opname:
            ops.append(_variable("LOAD_FAST", raw.argval, cells, is_target))
        else:
            jumps = raw.opcode in _JUMPS
            ops.append(Op(_name(raw), raw.argval, carried, jumps, is_target, _prepares_call(raw)))
        carried = 0
        is_target = False
    return [*ops, *[END] * 4]


def _variable(opname: str, name: str, cells: set[str], is_target: bool) -> Op:
    if opname == "STORE_FAST":
        return Op("STORE_VARIABLE", name, -1, False, is_target)
    # A fast load of a cell only hands the cell to an inner function.
    return Op("LOAD_CLOSURE" if name in cells else "LOAD_VARIABLE", name, 1, False, is_target)


def _name(raw: dis.Instruction) -> str:
    if raw.opname == "BINARY_OP" and raw.argrepr == "[]":
        return "BINARY_SUBSCR"
    return _RENAMED.get(raw.opname, raw.opname)


def _prepares_call(raw: dis.Instruction) -> bool:
    flagged = ("LOAD_GLOBAL", "LOAD_ATTR") if sys.version_info >= (3, 12) else ("LOAD_GLOBAL",)
    return raw.opname == "LOAD_METHOD" or (raw.opname in flagged and bool((raw.arg or 0) & 1))


def after_operand(ops: list[Op], start: int) -> int | None:
    """Where the one value that is computed from `start` on is used as a subscript, if it is."""
    if not ops[start].name.startswith(("LOAD_", "PUSH_NULL")) or ops[start].name == "LOAD_ATTR":
        return None
    depth = 0
    for at in range(start, len(ops)):
        op = ops[at]
        if op.jumps or op.is_target:
            return None
        if depth == 1 and (op.name in ("BINARY_SUBSCR", "STORE_SUBSCR") or is_augmented(ops, at)):
            return at
        depth += op.effect
        if depth < 1:
            return None
    return None


def is_augmented(ops: list[Op], at: int) -> bool:
    """Whether this begins the `+=` of `table[key] += 1`."""
    return ops[at][:2] == ops[at + 1][:2] == ("COPY", 2)


def statement_start(ops: list[Op], store: int) -> int | None:
    """Where the assignment that ends at `store` begins. None if it has branches."""
    depth = 0
    for at in range(store, -1, -1):
        if ops[at].jumps:
            return None
        depth += ops[at].effect
        if depth >= 0:
            return at
        if ops[at].is_target:
            return None
    return None
