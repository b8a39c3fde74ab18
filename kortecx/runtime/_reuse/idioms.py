"""Telling a cache that is written by hand from other state.

A step that uses a cache gives the same result whether that is empty or full. So these must say no
wherever the entry could depend on who came first. Each is given a function's instructions, its
parameters but for `self`, and the instructions that compute the `value` which it stores.
"""

from itertools import pairwise

from kortecx.runtime._reuse.instructions import Op, statement_start


def is_lazy(ops: list[Op], parameters: set[str], value: list[Op], reads: list[int]) -> bool:
    """A slot that is tested for being empty, and filled by a call that no argument decides.

    reads: the instruction after each earlier read of the slot.
    """
    is_tested = any(
        ops[at].jumps or ops[at].name == "TO_BOOL" or ops[at + 1].name == "IS_OP" for at in reads
    )
    is_computed = any(op.name == "CALL" for op in value)
    return is_tested and is_computed and not _sources(ops, value, parameters) & parameters


def is_memo(
    ops: list[Op], parameters: set[str], key: list[Op], value: list[Op], reads: list[int]
) -> bool:
    """A table whose function returns the entry, which it computes from what is in the key.

    reads: the instruction after each read of the table.
    """
    if not _sources(ops, value, parameters) & parameters <= _sources(ops, key, set()):
        return False
    is_returned = any(ops[at].name == "RETURN_VALUE" for at in reads)
    if len(value) > 1 or value[0].name != "LOAD_VARIABLE":
        return is_returned and any(op.name == "CALL" for op in value)
    is_computed = any(op[:2] == ("STORE_VARIABLE", value[0].value) for op in ops)
    return is_computed and (
        is_returned
        or any(op[:2] == value[0][:2] and then.name == "RETURN_VALUE" for op, then in pairwise(ops))
    )


def _sources(ops: list[Op], expression: list[Op], in_doubt: set[str]) -> set[str]:
    """The variables that an expression is made from. `in_doubt` stand in where that is unclear."""
    found = _variables(expression)
    size = -1
    while size != len(found):
        size = len(found)
        for at, op in enumerate(ops):
            if op.name == "STORE_VARIABLE" and op.value in found:
                start = statement_start(ops, at)
                found |= in_doubt if start is None else _variables(ops[start:at])
    return found


def _variables(ops: list[Op]) -> set[str]:
    return {op.value for op in ops if op.name in ("LOAD_VARIABLE", "LOAD_CLOSURE")}
