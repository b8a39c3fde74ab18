"""What a function's bytecode takes from outside itself, and what it changes there.

The scan only ever narrows. Where it does not recognise what is done with a name, the whole of
that name's value counts as read.
"""

import functools
import inspect
import re
import sys
from collections import Counter
from collections.abc import Iterator
from types import CodeType
from typing import Any, Literal, NamedTuple, TypeAlias

from attrs import evolve, frozen
from blake3 import blake3

from kortecx.runtime._reuse import idioms
from kortecx.runtime._reuse.instructions import (
    Op,
    after_operand,
    is_augmented,
    listing,
    statement_start,
)

WRITERS = frozenset(
    {"add", "append", "appendleft", "clear", "discard", "extend", "extendleft", "insert", "update"}
)
"""Methods of Python's containers that change one and tell the caller nothing about it."""
CONTEXT = ("deps", "connections")
"""The attributes of `kortecx.current()` that bring values into a step."""

ATTACH = "ATTACH DATABASE"
"""Stands among a function's names if it has SQL by which SQLite opens one more file."""

_ATTACHES = re.compile(r"""(^|;)\s*attach\s+(database\s+)?(['"?:]|$)""", re.I)

Scope: TypeAlias = Literal["global", "variable", "import", "context"]
Action: TypeAlias = Literal["read", "call", "assign", "tally"]
"""A tally, such as `n += 1`, reads a value only to write it back."""

_SCOPES: dict[str, Scope] = {"GLOBAL": "global", "VARIABLE": "variable"}


class Member(NamedTuple):
    """`.name`, `[constant]`, `.get(constant)`, or an item under a key that is computed."""

    kind: Literal["attribute", "key", "get", "item"]
    name: Any = None


Path: TypeAlias = tuple[Member, ...]


@frozen
class Use:
    """A name, the members that are taken from it in turn, and what is done with the last."""

    scope: Scope
    name: str
    path: Path = ()
    action: Action = "read"
    cache_depth: int | None = None
    """So many members along the path is a cache that this function fills when it is empty."""
    is_keyed: bool = False
    """That cache is a table of results, and not a single one."""

    @property
    def writes(self) -> bool:
        """Whether it looks like a change that learns nothing. Only the value can confirm that."""
        last = self.path[-1] if self.path else Member("item")
        return self.action in ("assign", "tally") or (
            last.kind == "attribute" and last.name in WRITERS
        )


@frozen
class Scan:
    """One function, with the functions and comprehensions that are written inside it."""

    digest: bytes
    """Of all that decides its behaviour. Comments, lines and the file's name are left out."""
    uses: tuple[Use, ...]
    names: frozenset[str]
    """The attributes, globals, captured variables and words by which it may read anything."""
    calls_anything: bool
    changes_on_results: frozenset[str]
    """The attributes that it changes on what calls give it, as in `settings().model = name`."""


class _Found(NamedTuple):
    """A use, and the instructions that make it up."""

    use: Use
    start: int
    end: int
    """The first instruction after the path."""


def scan(code: CodeType) -> Scan:
    """What `code` uses."""
    # Code objects with equal bytecode and constants of different types can compare equal.
    return _scan(code, id(code))


def attaches_a_database(value: object) -> bool:
    """Whether this is the text of such a statement, or its beginning."""
    return type(value) is str and "attach" in value.lower() and bool(_ATTACHES.search(value))


def parameters_of(code: CodeType) -> tuple[str, ...]:
    """The names of all parameters, `*args` and `**kwargs` last."""
    starred = (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS)
    count = code.co_argcount + code.co_kwonlyargcount
    return code.co_varnames[: count + sum(bool(code.co_flags & flag) for flag in starred)]


@functools.lru_cache(8192)
def _scan(code: CodeType, _identity: int) -> Scan:
    ops = listing(code)
    found = _mark_caches(code, ops, _mark_tallies(ops, list(_find_uses(ops))))
    names = _names_read(code, ops, found)
    changes = set(_changes_on_results(code, ops, found))
    inner_uses: list[Use] = []
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            names |= scan(inner).names
            changes |= scan(inner).changes_on_results
            inner_uses += [
                use
                for use in scan(inner).uses
                if use.scope != "variable" or use.name in inner.co_freevars
            ]
    parameters = parameters_of(code)
    if names & {"locals", "vars", "eval", "exec", "_getframe", "currentframe"}:
        every_variable = [Use("variable", name) for name in (*parameters, *code.co_freevars)]
        uses = [*(each.use for each in found), *inner_uses, *every_variable]
    else:
        uses = _through_aliases(ops, found, inner_uses, {*parameters, *code.co_freevars})
    if "super" in names and parameters:  # It takes `self` without naming it.
        uses.append(Use("variable", parameters[0]))
    return Scan(
        digest=_digest(code),
        uses=tuple(dict.fromkeys(uses)),
        names=frozenset(names),
        calls_anything=any(op.name == "CALL" for op in ops),
        changes_on_results=frozenset(changes),
    )


def _changes_on_results(code: CodeType, ops: list[Op], found: list[_Found]) -> Iterator[str]:
    direct = [_follow(ops, at, "variable", "") for at, op in enumerate(ops) if op.name == "CALL"]
    for use, _, _ in (*found, *direct):
        is_local = use.scope == "variable" and use.name not in parameters_of(code)
        if is_local and use.writes and use.path and use.path[0].kind == "attribute":
            yield use.path[0].name


def _digest(code: CodeType) -> bytes:
    shape = (
        code.co_code,
        code.co_exceptiontable,
        code.co_names,
        code.co_varnames,
        code.co_freevars,
        code.co_argcount,
        code.co_kwonlyargcount,
        code.co_flags & ~inspect.CO_NESTED,
        [constant_text(constant) for constant in code.co_consts],
    )
    return blake3(ascii(shape).encode()).digest(16)


def constant_text(constant: object) -> object:
    """A constant in a form that is the same in every process."""
    if isinstance(constant, CodeType):
        return scan(constant).digest
    if isinstance(constant, frozenset):  # Its order depends on the hash seed.
        return sorted(map(repr, constant))
    return hex(constant) if type(constant) is int else repr(constant)


def _find_uses(ops: list[Op]) -> Iterator[_Found]:
    module = ""
    for at, op in enumerate(ops):
        verb, _, what = op.name.partition("_")
        if what in _SCOPES and verb == "LOAD":
            yield _follow(ops, at, _SCOPES[what], op.value)
        elif what in _SCOPES and verb == "STORE":
            yield _Found(Use(_SCOPES[what], op.value, action="assign"), at, at)
        elif op.name == "LOAD_ATTR" and op.value in CONTEXT:
            yield _follow(ops, at, "context", op.value)
        elif op.name == "LOAD_CONST" and type(op.value) is str and op.value in CONTEXT:
            yield _Found(Use("context", op.value), at, at)  # getattr(context, "deps")
        elif op.name == "IMPORT_NAME":
            level = ops[at - 2].value
            module = "." * (level if type(level) is int else 0) + op.value
            if ops[at + 1].name != "IMPORT_FROM":  # `import a.b` gives `a`
                yield _Found(Use("import", module.partition(".")[0]), at, at + 1)
            elif type(ops[at - 1].value) is not tuple:  # `import a.b.c as d`
                yield _Found(Use("import", module), at, at)
                module = ""
        elif op.name == "IMPORT_FROM" and module:
            yield _Found(Use("import", module, (Member("attribute", op.value),)), at, at + 1)


def _follow(ops: list[Op], start: int, scope: Scope, name: str) -> _Found:
    """The use that begins with the load at `start`."""
    path: list[Member] = []
    at = start + 1

    def ending(action: Action, *last: Member) -> _Found:
        return _Found(Use(scope, name, (*path, *last), action), start, at)

    while not ops[at].is_target:
        op = ops[at]
        if op.name == "STORE_ATTR":
            return ending("assign", Member("attribute", op.value))
        if op[:2] == ("COPY", 1) and ops[at + 1].name == "LOAD_ATTR":
            return ending("tally", Member("attribute", ops[at + 1].value))
        if op.name == "LOAD_ATTR":
            member, at = _attribute(ops, at)
            path.append(member)
            continue
        subscript = after_operand(ops, at)
        if subscript is None:
            break
        is_constant = subscript == at + 1 and _is_key(op)
        member = Member("key", op.value) if is_constant else Member("item")
        at = subscript
        if ops[at].name != "BINARY_SUBSCR":
            return ending("tally" if is_augmented(ops, at) else "assign", member)
        path.append(member)
        at += 1
    beside = ops[at] if sys.version_info >= (3, 13) else ops[start - 1]
    is_called = ops[at - 1].prepares_call or ops[start].prepares_call or beside.name == "PUSH_NULL"
    return ending("call" if is_called else "read")


def _attribute(ops: list[Op], at: int) -> tuple[Member, int]:
    """The member that is loaded here, and the instruction after it."""
    key, second, third = ops[at + 1 : at + 4]
    if ops[at].value == "get" and _is_key(key) and not second.is_target:
        if second[:2] == ("CALL", 1):
            return Member("get", key.value), at + 3
        if second.name == "LOAD_CONST" and third[:2] == ("CALL", 2) and not third.is_target:
            return Member("get", key.value), at + 4
    return Member("attribute", ops[at].value), at + 1


def _is_key(op: Op) -> bool:
    return op.name == "LOAD_CONST" and type(op.value) in (str, int)


def _place(use: Use) -> tuple[object, ...]:
    """Equal for uses of one place, whether through `[key]` or through `.get(key)`."""
    spelling = {Member("attribute", "get"): Member("item")}
    path = [spelling.get(member, member) for member in use.path]
    return use.scope, use.name, *(Member("key", m.name) if m.kind == "get" else m for m in path)


def _assignments(ops: list[Op], found: list[_Found]) -> Iterator[tuple[_Found, int]]:
    """Each assignment without branches, and where its statement begins."""
    for each in found:
        if each.use.action == "assign" and (start := statement_start(ops, each.end)) is not None:
            yield each, start


def _mark_tallies(ops: list[Op], found: list[_Found]) -> list[_Found]:
    """Find `n = n + 1` and `seen[key] = seen.get(key, 0) + 1`."""
    by_start = {each.start: each for each in found if each.use.action != "assign"}
    tallies = set()
    for target, start in _assignments(ops, found):
        statement = ops[start : target.end]
        calls = sum(op.name == "CALL" for op in statement)
        gets = sum(op[:2] == ("LOAD_ATTR", "get") for op in statement)
        escapes = any(op.name.startswith(("STORE_", "COPY", "YIELD")) for op in statement)
        if calls <= gets and not escapes:
            for at in range(start, target.end):
                if at in by_start and _place(by_start[at].use) == _place(target.use):
                    tallies.add(at)
    return [
        each._replace(use=evolve(each.use, action="tally")) if each.start in tallies else each
        for each in found
    ]


def _mark_caches(code: CodeType, ops: list[Op], found: list[_Found]) -> list[_Found]:
    """Find `if client is None: client = connect()` and `if key not in table: table[key] = ...`."""
    for target, start in list(_assignments(ops, found)):
        use = target.use
        if use.scope == "variable" and not use.path and use.name not in code.co_freevars:
            continue
        is_keyed = bool(use.path) and use.path[-1].kind == "item"
        place = _place(use)[:-1] if is_keyed else _place(use)
        same = [each for each in found if _place(each.use)[: len(place)] == place]
        others = [each for each in same if each is not target]
        earlier = [each for each in others if each.start < start]
        if not earlier or any(e.use.writes or start <= e.start < target.end for e in others):
            continue
        parameters = set(parameters_of(code)) - {"self", "cls"}
        value = ops[start : target.start]
        if not value:  # It is on the stack already, as in `a, table[key] = pair`.
            continue
        if is_keyed:
            key = ops[target.start + 1 : target.end]
            fits = idioms.is_memo(ops, parameters, key, value, [each.end for each in others])
        else:
            fits = idioms.is_lazy(ops, parameters, value, [each.end for each in earlier])
        if fits:
            cached = {"cache_depth": len(place) - 2, "is_keyed": is_keyed}
            found = [
                each._replace(use=evolve(each.use, **cached)) if each in same else each  # type: ignore[arg-type]
                for each in found
            ]
    return found


def _names_read(code: CodeType, ops: list[Op], found: list[_Found]) -> set[str]:
    written: set[int] = set()
    for each in found:
        if each.use.writes:
            written.update(range(each.start, each.end + 2 * (each.use.action == "tally")))
    # The key in `table[self.name] = 1` is read, although it lies inside a write.
    for each in found:
        if not each.use.writes:
            written.difference_update(range(each.start, each.end))
    cells = {*code.co_cellvars, *code.co_freevars}
    names = {"super"} if any(op.name == "LOAD_SUPER_ATTR" for op in ops) else set()
    for at, op in enumerate(ops):
        if op.name == "LOAD_ATTR" and op.value in WRITERS:
            names.add(op.value)  # It may be a method of the project's own.
        elif at in written:
            continue
        elif op.name in ("LOAD_ATTR", "LOAD_SUPER_ATTR", "LOAD_GLOBAL", "IMPORT_FROM") or (
            op.name == "LOAD_VARIABLE" and op.value in cells
        ):
            names.add(op.value)
        elif op.name == "LOAD_CONST":
            words = op.value if isinstance(op.value, tuple | frozenset) else [op.value]
            names.update(word for word in words if type(word) is str and word.isidentifier())
            names.update(ATTACH for word in words if attaches_a_database(word))
    return names


def _through_aliases(
    ops: list[Op], found: list[_Found], inner: list[Use], outer_names: set[str]
) -> list[Use]:
    """After `settings = self.settings`, a use of `settings.model` is one of `self.settings.model`.

    That holds for a variable that is assigned once, straight from a path.
    """
    uses = [*(each.use for each in found), *inner]
    variables = [use for use in uses if use.scope == "variable"]
    stores = Counter(use.name for use in variables if use.action == "assign" and not use.path)
    used = {use.name for use in variables if use.action != "assign" or use.path}
    aliases: dict[str, Use] = {}
    kept: list[Use] = []
    for each in found:
        then = ops[each.end]
        is_alias = (
            then.name == "STORE_VARIABLE"
            and not then.is_target
            and each.use.action == "read"
            and each.use.cache_depth is None
            and stores[then.value] == 1
            and then.value in used - outer_names
        )
        if is_alias:
            aliases[then.value] = each.use
        else:
            kept.append(each.use)
    return [_expanded(use, aliases) for use in (*kept, *inner)]


def _expanded(use: Use, aliases: dict[str, Use]) -> Use:
    if use.action == "assign" and not use.path:
        return use
    for _ in aliases:  # An alias may be of an alias, but no chain is longer than this.
        if use.scope != "variable" or use.name not in aliases:
            break
        root = aliases[use.name]
        depth = None if use.cache_depth is None else use.cache_depth + len(root.path)
        path = (*root.path, *use.path)
        use = evolve(use, scope=root.scope, name=root.name, path=path, cache_depth=depth)
    return use
