"""A recording: a run's facts as indented JSON, with whatever differs from run to run left out.

Values stand in place of their hashes and steps go by name, so a file can be read and edited.
"""

import io
import itertools
from collections import Counter
from pathlib import Path
from typing import Any, get_args

import msgspec

from kortecx import facts, values
from kortecx.errors import InvalidInput, KortecxError
from kortecx.facts import Blob, Pointer, Proposed
from kortecx.formats import import_runs
from kortecx.runtime.extending import new_run_id
from kortecx.storage.protocols import Backend

_MARK, _VERSION = "kortecx_recording", 1
_LINES = {values.RESERVED_KEY: "lines"}

_POINTERS = {
    kind: [name for name, hint in cls.__annotations__.items() if Pointer in get_args(hint)]
    for cls in get_args(facts.Fact)
    if (kind := cls.__struct_config__.tag)
}
_STEPS = ("step", "parent", "chain")
_UNSTEADY = ("at_ms", "wall_ms", "app", "fingerprint", "uses", "after", "occurrence")
_OF_IGNORED_OBJECTS = ("subject", "calling_code")
_OF_THE_ORDER = ("before", "is_early")
_RACES = (facts.TimerFired, facts.Overtaken, facts.Served, facts.CancelReceived, facts.Abandoned)
_FOR_RERUNS = ("depends", "saved")
_PROCESS_KINDS = ("run_paused", "run_resumed", "run_interrupted")
# These come from the run's random id. A replay needs them to be there, and never reads them.
_BLANKED = {
    "effect_staged": "key",
    "approval_requested": "approval_id",
    "approval_decided": "approval_id",
}


def versions(backend: Backend, run_id: str) -> list[bytes]:
    """The ways to write a run down. The first that replays is the one to keep.

    Sorted by step, it has the same bytes whatever its timing. But that loses the order of its
    outcomes, which the code may have gone by.
    """
    record = [entry.fact for entry in backend.journal.read(run_id=run_id)]
    exact = _dumps(backend, record, keeps_order=True)
    if any(isinstance(fact, _RACES) for fact in record):
        return [exact]
    return list(dict.fromkeys([_dumps(backend, record, keeps_order=False), exact]))


def _dumps(backend: Backend, record: list[facts.Fact], *, keeps_order: bool) -> bytes:
    starts = {fact.step: fact for fact in record if isinstance(fact, Proposed)}
    labels, named = {}, Counter[str]()
    for start in starts.values():
        named[start.name] += 1
        labels[start.step] = f"{start.name}#{named[start.name]}"
    written, seen = [], set()
    left_out = [*_UNSTEADY, *_OF_IGNORED_OBJECTS, *_FOR_RERUNS]
    if not keeps_order:
        left_out += _OF_THE_ORDER
    for fact in record if keeps_order else _by_branch(record, starts):
        kind, fields = facts.kind_of(fact), msgspec.to_builtins(fact)
        for name in (*left_out, _BLANKED.get(kind)):
            fields.pop(name, None)
        fields |= {name: labels[fields[name]] for name in _STEPS if fields.get(name) in labels}
        for name in _POINTERS[kind]:
            if name in fields and (pointer := getattr(fact, name)):
                fields[name] = _inline(backend.content.get(pointer.ref), pointer)
        if isinstance(fact, Proposed):
            del fields["name"]
            if fact.step in seen or fact.call == facts.call_id(fact.name, fact.input):
                del fields["call"]  # Only a call inside a scope cannot be worked out again.
            if fact.step in seen:
                fields.pop("input", None)
            elif repeat := _repeat(fact):
                fields["repeat"] = repeat
            seen.add(fact.step)
        if kind not in _PROCESS_KINDS:
            written.append(fields)
    return msgspec.json.format(msgspec.json.encode({_MARK: _VERSION, "facts": written})) + b"\n"


def _repeat(start: Proposed) -> int:
    """Its number among identical calls. Concurrent ones need not start in that order."""
    ids = (facts.step_id(start.call or "", start.parent, n) for n in itertools.count())
    return next(n for n, step in enumerate(ids) if step == start.step)


def _by_branch(record: list[facts.Fact], starts: dict[str, Proposed]) -> list[facts.Fact]:
    """Each top-level step's facts together, however concurrent ones happened to interleave.

    Nothing moves past a failure: what a failure cut short depends on what came before it.
    """
    groups: dict[object, list[facts.Fact]] = {}
    failures = 0
    for index, fact in enumerate(record):
        top = getattr(fact, "step", None)
        while top in starts and starts[top].parent:
            top = starts[top].parent
        alone = top is None or isinstance(fact, facts.RunFact | facts.Failed)
        groups.setdefault(index if alone else (top, failures), []).append(fact)
        failures += isinstance(fact, facts.Failed)
    return [fact for group in groups.values() for fact in group]


def _inline(data: bytes, pointer: Pointer) -> Any:
    if pointer.encoding == "json":
        return _split(msgspec.json.decode(data))
    return _split(values.to_json(values.decode(data, pointer.encoding)))


def _split(form: Any) -> Any:
    """Text of several lines as a list of them, so that a diff shows the one that changed."""
    if isinstance(form, str) and "\n" in form:
        return _LINES | {"v": form.split("\n")}
    if isinstance(form, dict):
        return {key: _split(item) for key, item in form.items()}
    return list(map(_split, form)) if isinstance(form, list) else form


def _joined(form: Any) -> Any:
    if isinstance(form, dict):
        if _LINES.items() <= form.items():
            return "\n".join(form["v"])
        return {key: _joined(item) for key, item in form.items()}
    return list(map(_joined, form)) if isinstance(form, list) else form


def _blob(written: Any) -> Blob:
    form = _joined(written)
    if isinstance(value := values.from_json(form), bytes) or isinstance(form, str):
        return values.encode(value)
    return facts.blob(msgspec.json.encode(form), "json")


class _File(msgspec.Struct):
    version: int = msgspec.field(name=_MARK)
    facts: list[dict[str, Any]]


def load(backend: Backend, data: bytes, path: Path) -> str:
    """Put a recording, or the one run of a `kx export` file, into a store. Returns its id."""
    if _MARK.encode() not in data[:200]:
        runs = import_runs(backend, io.BytesIO(data), name=str(path)).runs
        if len(runs) != 1:
            raise InvalidInput(f"{path} holds {len(runs)} runs. Export one run to a file.")
        return runs[0].instance_id
    reader, where = _Reader(), ""
    try:
        file = msgspec.json.decode(data.decode("utf-8-sig"), type=_File)
        if file.version != _VERSION:
            raise ValueError(f"its format is {file.version}, and this release reads {_VERSION}")
        for number, fields in enumerate(file.facts, 1):
            where = f" at fact {number}"
            reader.read(fields)
        where = ""
        backend.journal.create(run_id := new_run_id(), reader.facts, blobs=reader.blobs)
    except (KortecxError, msgspec.MsgspecError, ValueError, TypeError, LookupError) as error:
        cause = f"{error} is unknown or missing" if isinstance(error, KeyError) else error
        raise InvalidInput(
            f"The recording {path} cannot be read{where}: {str(cause).rstrip('.'):.200}. "
            "Mend it, or record it again with --kx-record."
        ) from None
    except RecursionError:
        raise InvalidInput(f"The recording {path} is nested too deeply to be read.") from None
    return run_id


class _Reader:
    def __init__(self) -> None:
        self.facts: list[facts.Fact] = []
        self.blobs: list[Blob] = []
        self._starts: dict[str, dict[str, Any]] = {}

    def read(self, fields: dict[str, Any]) -> None:
        kind = fields["type"]
        for name in _POINTERS[kind]:
            if fields.get(name) is not None:
                self.blobs.append(blob := _blob(fields[name]))
                fields[name] = blob.pointer
        if kind == "proposed":
            self._identify(fields)
        else:
            known = [name for name in _STEPS if fields.get(name) in self._starts]
            fields |= {name: self._starts[fields[name]]["step"] for name in known}
            if fields.get("step") and "step" not in known:
                raise ValueError(f"no step {fields['step']} has been proposed")
        if kind in _BLANKED:
            fields[_BLANKED[kind]] = facts.derive_id(kind, fields["step"])[:32]
        self.facts.append(facts.decode(msgspec.json.encode(fields)))

    def _identify(self, fields: dict[str, Any]) -> None:
        if (label := fields["step"]) not in self._starts:
            name, given = str(label).rpartition("#")[0], fields.get("input")
            parent = fields.get("parent") and self._starts[fields["parent"]]["step"]
            call = fields.get("call") or facts.call_id(name, given)
            step = facts.step_id(call, parent, fields.get("repeat", 0))
            self._starts[label] = {
                "step": step,
                "name": name,
                "input": given,
                "parent": parent,
                "call": call,
            }
        fields |= self._starts[label]
