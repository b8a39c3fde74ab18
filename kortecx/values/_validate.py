"""A pydantic model from plain data, by the model's own validation."""

import sys
from typing import Any

import msgspec

from kortecx.errors import InvalidInput
from kortecx.values._classes import Model, shape_of
from kortecx.values._form import RESERVED_KEY, UnsetName
from kortecx.values._pairs import models_in
from kortecx.values._sets import stable
from kortecx.values._write import FormBuilder, dump


def validated(cls: Any, plain: Any) -> Any:
    """Raises `ValueError`. A field that was stored as unset comes back unset, with its value."""
    try:
        value = _from_json(cls, plain)
    except ValueError:
        # pydantic does not validate a default, so one that it would refuse is made anew.
        without_unset = _without_unset(plain)
        if without_unset == plain:
            raise
        value = _from_json(cls, without_unset)
        if not _restore_unset(plain, value):
            raise
    else:
        _restore_unset(plain, value)
    return _with_stable_sets(value)


def _from_json(cls: Any, plain: Any) -> Any:
    """pydantic's strict mode takes ISO dates and nested dicts only when it reads JSON."""
    to_jsonable = sys.modules["pydantic_core"].to_jsonable_python
    return cls.model_validate_json(msgspec.json.encode(plain, enc_hook=to_jsonable), strict=True)


def _without_unset(plain: Any) -> Any:
    if type(plain) is dict:
        return {k: _without_unset(v) for k, v in plain.items() if type(k) is not UnsetName}
    return type(plain)(map(_without_unset, plain)) if type(plain) in (list, tuple) else plain


def _restore_unset(plain: Any, value: Any) -> bool:
    """Returns whether each such field has the value that was stored.

    The data may come from outside, so a field gets only its default or what passed validation.
    """
    is_whole = True
    for fields, model, shape, _ in models_in(plain, value):
        for name, stored in fields.items():
            if type(name) is not UnsetName:
                continue
            model.model_fields_set.discard(name)
            if name in shape.fields and not _has_form(vars(model).get(name), stored):
                default = shape.new_default(name, vars(model))
                if _has_form(default, stored):
                    vars(model)[name] = default
                else:
                    is_whole = False
    return is_whole


def _has_form(value: Any, stored: Any) -> bool:
    try:
        forms = [FormBuilder("value", marks=False).build(each) for each in (value, stored)]
    except InvalidInput:
        return False
    return dump(_untagged(forms[0])) == dump(forms[1])


def _untagged(form: Any) -> Any:
    """`form` without its `unset` tags, which plain data does not write."""
    if type(form) is not dict:
        return list(map(_untagged, form)) if type(form) is list else form
    if form.get(RESERVED_KEY) == "unset":
        return _untagged(form["v"])
    return {key: _untagged(part) for key, part in form.items()}


def _with_stable_sets(value: Any) -> Any:
    """pydantic builds a model's sets itself, so they are given their order afterwards."""
    kind: type = type(value)
    if kind is set or kind is frozenset:
        return stable(kind, value)
    if kind is list or kind is tuple:
        return kind(map(_with_stable_sets, value))
    if kind is dict:
        return {key: _with_stable_sets(item) for key, item in value.items()}
    if isinstance(shape := shape_of(kind), Model):
        for name, item in vars(value).items():
            # A copy of the class's own default would be stored, and so give another identity.
            if not shape.is_left_out(value, name):
                vars(value)[name] = _with_stable_sets(item)
    return value
