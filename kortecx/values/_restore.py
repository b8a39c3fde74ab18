"""Plain data to the classes that an annotation names.

Only the annotation supplies classes. A stored label can at most pick among those. Most values are
stored without labels, and then the data itself shows which class it was. A value for which that
would be unsafe is stored as `Exact`, where every instance has a label and nothing is inferred.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from kortecx.values._classes import Model, Shape
from kortecx.values._form import Exact, Fit, Marked, Unset, place
from kortecx.values._hints import Candidate, Expected, expected
from kortecx.values._mappings import MAPPINGS, build_mapping
from kortecx.values._renames import after_aliases, migrated, possible_rename, under_new_names
from kortecx.values._sets import plain_type, stable

_ANYTHING = expected(Any)
_NO_FIT: Any = object()
_MAPPING_TYPES = frozenset(MAPPINGS.values())


class Misfit(Exception):
    """Collects its path on the way out, so that a walk that succeeds builds none."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.path = ""


class _Rank(NamedTuple):
    """How well stored fields suit a class. More is better, and earlier parts count for more."""

    likeness: int
    """How much of the stored label is the class's."""
    literals_matched: int
    scalars_suited: int
    """Minus the number of scalars that their field's annotation does not allow."""
    names_known: int
    """Minus the number of stored fields that the class lacks."""
    fields_filled: int
    """Minus the number of the class's fields that are not stored."""


def restore(value: Any, want: Expected, fit: Fit, former: Mapping[str, list[str]]) -> Any:
    """`former` has, by class, the fields that it had when `value` was stored. It may lack any."""
    if type(value) is Exact:
        return _Restorer(fit, former, infers=False).part(value.value, want)
    return _Restorer(fit, former, infers=fit is not Fit.LABELLED).part(value, want)


class _Restorer:
    """Walks one value. Unless it `infers`, only what is marked was an instance."""

    def __init__(self, fit: Fit, former: Mapping[str, list[str]], *, infers: bool) -> None:
        self._fit = fit
        self._former = former
        self._is_strict = fit.is_strict
        self._refuses_doubt = fit is Fit.UNAMBIGUOUS and infers
        self._infers = infers

    def part(self, value: Any, want: Expected, key: Any = _NO_FIT) -> Any:
        """`key` is the place of `value` in what holds it, for the error."""
        mark = None
        while type(value) in (Marked, Unset):
            if type(value) is Marked:
                mark = mark or value
            value = value.value
        try:
            built = self._instance(value, want, mark)
            if built is not _NO_FIT:
                return built
            if self._is_strict and want.has_classes:
                self._require_plain(value, want, mark)
            return self._container(value, want)
        except Misfit as misfit:
            if key is not _NO_FIT:
                misfit.path = place(key) + misfit.path
            raise

    def _require_plain(self, value: Any, want: Expected, mark: Marked | None) -> None:
        """No class took `value`. Raise unless it was plain data when it was stored."""
        # None says nothing about a class, and annotations often leave it out.
        is_plain = not self._infers or value is None or want.admits(value)
        if mark is not None or not is_plain:
            names = " or ".join(want.class_names) or "its annotation"
            raise Misfit(f"no longer fits {names}: it was stored as {_described(value, mark)}")

    def _container(self, value: Any, want: Expected) -> Any:
        kind = plain_type(value)
        if kind in _MAPPING_TYPES:
            pairs = [
                (self.part(k, want.key), self.part(v, want.by_name.get(k, want.value), k))
                for k, v in value.items()
            ]
            return build_mapping(kind, pairs, getattr(value, "default_factory", None))
        if kind is tuple:
            return tuple(
                [self.part(v, want.item_at(i, len(value)), i) for i, v in enumerate(value)]
            )
        if kind is list:
            return [self.part(item, want.item, i) for i, item in enumerate(value)]
        if kind is set or kind is frozenset:
            return stable(kind, [self.part(member, want.item) for member in value])
        return value

    def _instance(self, value: Any, want: Expected, mark: Marked | None) -> Any:
        """`value` as one of the classes that may stand here, or `_NO_FIT`."""
        if not (want.records or want.leaves) or not (mark or self._infers):
            return _NO_FIT
        may_be_plain = mark is None and want.allows_plain(value)
        beside_dict = may_be_plain and type(value) is dict and bool(want.records)
        if may_be_plain and not beside_dict and not want.is_literal(value):
            return _NO_FIT

        leaves = sorted(want.leaves, key=lambda shape: -_likeness(shape, mark))
        fields = _as_fields(value)
        if fields is not None and not (leaves and _likeness(leaves[0], mark)):
            candidate = self._choose(fields, want, mark, beside_dict)
            if candidate is not None:
                return self._record(fields, candidate, mark)
        if self._refuses_doubt and len(leaves) > 1 and not want.literals and value is not None:
            raise Misfit("can be read in two ways")
        if self._is_strict and leaves and _likeness(leaves[0], mark):
            leaves = leaves[
                :1
            ]  # Another enum may have the same value, and it means something else.
        for shape in leaves:
            try:
                return shape.build(self.part(value, _ANYTHING))
            except RecursionError:
                raise
            except Exception:  # A user's class may refuse in any way that it likes.
                continue
        return _NO_FIT

    def _choose(
        self, fields: dict[str, Any], want: Expected, mark: Marked | None, beside_dict: bool
    ) -> Candidate | None:
        """The class that the fields suit best, judged one level deep."""
        ranked = []
        for candidate in want.records:
            rank = _rank(fields, candidate, mark, beside_dict)
            if rank is None:
                continue
            # A strict reading keeps a class that lacks a field, so as to say which one it lacks.
            is_complete = candidate.shape.required <= fields.keys()
            if is_complete or rank.likeness or (self._is_strict and not beside_dict):
                ranked.append((rank, candidate))
        if not ranked:
            return None if beside_dict else self._wholly_renamed(fields, want)
        best, chosen = max(ranked, key=lambda pair: pair[0])
        if self._refuses_doubt:
            rivals = [rank for rank, _ in ranked if rank[:-1] == best[:-1]]
            if beside_dict or len(rivals) > 1:
                raise Misfit("can be read in two ways")
        return chosen

    def _wholly_renamed(self, fields: dict[str, Any], want: Expected) -> Candidate | None:
        """A class that has none of the stored fields, and yet says where each of them goes."""
        if self._fit is not Fit.STRICT:
            return None
        for candidate in want.records:
            shape = candidate.shape
            if rename := possible_rename(fields, shape):
                is_aliased = under_new_names(fields, shape, rename).keys() <= shape.fields.keys()
                if is_aliased or migrated(self.part(fields, _ANYTHING), shape, rename):
                    return candidate
        return None

    def _record(self, fields: dict[str, Any], candidate: Candidate, mark: Marked | None) -> Any:
        shape = candidate.shape
        name = shape.cls.__qualname__
        fields, rename = after_aliases(fields, shape, self._former.get(name))
        restored = {}
        for field, item in fields.items():
            value = self.part(item, candidate.fields.get(field, _ANYTHING), field)
            stays_unset = isinstance(shape, Model) and type(item) is Unset
            restored[field] = Unset(value) if stays_unset else value
        if rename and (new := migrated(restored, shape, rename)) is not None:
            restored = {k: v for k, v in restored.items() if k not in rename.lost} | new
            rename = None
        missing = shape.required.difference(restored, mark.absent if mark else ())
        if self._is_strict and missing:
            raise Misfit(f"no longer fits {name}: it was stored without the field `{min(missing)}`")
        if rename and not missing and self._fit is not Fit.LENIENT:
            raise Misfit(rename.reason(shape))
        try:
            if not rename:
                return shape.build(restored)
        except RecursionError:
            raise
        except Exception as error:  # A user's constructor may refuse in any way that it likes.
            if self._is_strict:
                raise Misfit(
                    f"no longer fits {name}: given the stored {_listed(fields)}, its constructor "
                    f"raised {type(error).__name__}: {error!s:.200}"
                ) from error
        # Walking the fields a second time would double the work at each level.
        return {field: v.value if type(v) is Unset else v for field, v in restored.items()}


def _as_fields(value: Any) -> dict[str, Any] | None:
    """Inside a key or a set, an instance's fields are stored as a tuple of pairs."""
    if type(value) is tuple and all(type(p) is tuple and len(p) == 2 for p in value):
        return dict(value) if all(type(name) is str for name, _ in value) else None
    return value if type(value) is dict and all(type(name) is str for name in value) else None


def _likeness(shape: Shape, mark: Marked | None) -> int:
    if mark is None:
        return 0
    return (shape.label == mark.label) + (shape.cls.__qualname__ == mark.label.partition(":")[2])


def _rank(
    fields: dict[str, Any], candidate: Candidate, mark: Marked | None, beside_dict: bool
) -> _Rank | None:
    """None when the fields cannot be this class's."""
    shape = candidate.shape
    likeness = _likeness(shape, mark)
    shared = fields.keys() & shape.fields.keys()
    strangers = len(fields) - len(shared)
    literals = 0
    misfits = 0
    for name in shared:
        want = candidate.fields.get(name, _ANYTHING)
        item = fields[name]
        if want.is_literal(item.value if type(item) is Marked else item):
            literals += 1
        elif type(item) in (str, int, float, bool) and not want.allows_plain(item):
            misfits += bool(want.literals or not want.leaves)
    if not likeness:
        if strangers and not shared and not shape.takes_extras:
            return None
        # Beside a plain dict in a union, a class is chosen only when the keys are just its own.
        if beside_dict and (strangers or misfits or not shared):
            return None
    return _Rank(
        likeness=likeness,
        literals_matched=literals,
        scalars_suited=-misfits,
        names_known=-strangers,
        fields_filled=len(shared) - len(shape.fields),
    )


def _listed(fields: dict[str, Any]) -> str:
    return f"fields {', '.join(fields):.200}" if fields else "lack of fields"


def _described(value: Any, mark: Marked | None) -> str:
    """What was stored, for a message."""
    name = mark.label.partition(":")[2] if mark else plain_type(value).__name__
    if fields := _as_fields(value):
        return f"a {name:.60} with the {_listed(fields)}"
    is_short = type(value) is str or (type(value) is int and value.bit_length() < 64)
    return f"the {name:.60} {value!r:.60}" if is_short else f"a {name:.60}"
