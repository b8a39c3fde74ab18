"""A projection's state as bytes. It is stored as a step's result is, so reading it runs no code."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable
from typing import Any, Union, get_type_hints

from msgspec import Struct

from kortecx import values
from kortecx.errors import Corrupt, Unencodable
from kortecx.facts import Pointer, blob, declaration
from kortecx.fold import Projection
from kortecx.storage.projecting import _objects

_DICT_KINDS = (Counter, OrderedDict, defaultdict)
_CONTAINERS_DEEP = 3


class Form(Struct, frozen=True):
    """How a state's bytes are to be read."""

    pointer: Pointer
    has_instances: bool
    is_dict_kind: bool
    """Like the first state it was a Counter, defaultdict or OrderedDict, stored as a dict."""
    repeats: _objects.Repeats


class StateCodec:
    """Stores the states of one projection."""

    def __init__(self, projection: Projection[Any]) -> None:
        self._first_state = projection.initial()
        self._annotation = _return_annotation(projection)

    def encode(self, state: Any, own_kinds: Iterable[str]) -> tuple[Form, bytes]:
        """Raises `InvalidInput` for a state that would come back changed, or is too large."""
        is_dict_kind = self._is_like_first_state(state)
        plain = dict(state) if is_dict_kind else state
        try:
            stored, _ = values.encode_result(plain, what="state")
            has_instances = False
        except Unencodable:
            stored, read_back = values.encode_result(plain, self._hint(own_kinds), what="state")
            _objects.check_nothing_is_lost(plain, read_back)
            has_instances = True
        form = Form(
            pointer=stored.pointer,
            has_instances=has_instances,
            is_dict_kind=is_dict_kind,
            repeats=_objects.repeats_in(plain),
        )
        return form, stored.data

    def decode(self, form: Form, data: bytes, own_kinds: Iterable[str]) -> Any:
        """Raises `Corrupt` unless this gives just the state that was stored."""
        encoding = form.pointer.encoding
        if blob(data, encoding).pointer != form.pointer:
            raise Corrupt("A checkpoint does not match its hash.")
        if form.has_instances:
            hint = self._hint(own_kinds)
            plain = values.decode(data, encoding, hint)
        else:
            plain = values.decode(data, encoding)
        plain = _objects.with_repeats(plain, form.repeats)
        if not form.is_dict_kind:
            return plain
        state = self._first_state.copy()
        state.clear()
        for key, value in plain.items():
            state[key] = value
        return state

    def _is_like_first_state(self, state: Any) -> bool:
        first = self._first_state
        return (
            type(state) in _DICT_KINDS
            and type(state) is type(first)
            and getattr(state, "default_factory", None) is getattr(first, "default_factory", None)
        )

    def _hint(self, own_kinds: Iterable[str]) -> Any:
        """What the reducer says that it returns, or else own facts inside plain containers."""
        declared = filter(None, map(declaration, sorted(own_kinds)))
        inside: Any = Union[(object, *(each.cls for each in declared))]
        for _ in range(_CONTAINERS_DEEP):
            inside = inside | list[inside] | tuple[inside, ...] | dict[object, inside]
        return Union[self._annotation, type(self._first_state), inside]  # noqa: UP007


def as_from_a_checkpoint(projection: Projection[Any], state: Any, own_kinds: set[str]) -> Any:
    """What another process would go on from. Raises `InvalidInput` if there would be nothing."""
    codec = StateCodec(projection)
    return codec.decode(*codec.encode(state, own_kinds), own_kinds)


def _return_annotation(projection: Projection[Any]) -> Any:
    try:
        return get_type_hints(projection.reducer).get("return", Any)
    except (NameError, AttributeError, TypeError, SyntaxError):
        return Any  # It names something that only a type checker imports.
