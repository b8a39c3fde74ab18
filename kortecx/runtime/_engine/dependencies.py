"""Where the engine meets `_reuse`: what a call depends on, and whether that has changed."""

import contextlib

from kortecx import facts
from kortecx.fold import StepState
from kortecx.runtime._drive.script import Blocking, Script
from kortecx.runtime._engine.call import Call, Frame
from kortecx.runtime._recorded.call_key import BUILTIN, WORKFLOW_KINDS
from kortecx.runtime._recorded.record import RunRecord
from kortecx.runtime._recorded.source import Offer, SourceRun, is_settled_effect
from kortecx.runtime._reuse.check import Checker, is_current
from kortecx.runtime._reuse.fingerprint import Fingerprint, Subject
from kortecx.runtime._reuse.manifest import BARE, Manifest
from kortecx.runtime._reuse.recorded import Recorded
from kortecx.runtime._write.writer import Batch

_NOTHING = contextlib.nullcontext()


def fingerprint_of(call: Call) -> str | None:
    """What the call depends on, as far as that is known before it executes."""
    return _take(call).digest if _has_dependencies(call) else None


def _has_dependencies(call: Call) -> bool:
    return call.step.kind != BUILTIN and call.step.kind not in WORKFLOW_KINDS


def _take(call: Call) -> Fingerprint:
    call.fingerprint = call.execution.fingerprinter.take(_subject(call))
    return call.fingerprint


def _subject(call: Call) -> Subject:
    step = call.step
    return Subject(
        name=step.name,
        function=step.fn,
        ignored=call.ignored,
        arguments=call.arguments.values(),
        returns=step._returns,
        version=step.version,
        depends=step.depends,
        vouched=step.vouched,
    )


def observing(frame: Frame) -> contextlib.AbstractContextManager[None]:
    """Is entered around an attempt's body, in the thread or task that runs it."""
    call = frame.caller
    # An effect that committed is served whatever has changed, so what it reads is of no use.
    if call is None or call.fingerprint is None or call.step.is_effect or call.step.vouched:
        return _NOTHING
    frame.observation = call.fingerprint.observation()
    return frame.observation


def observed(call: Call, frame: Frame | None, batch: Batch) -> facts.Pointer | None:
    """Add what an attempt that has ended depended on to `batch`, and point to it."""
    if call.fingerprint is None or frame is None or frame.is_parent:
        return None
    manifest = call.execution.fingerprinter.manifest(call.fingerprint, frame.observation)
    return _kept(call, call.fingerprint, manifest, batch)


def inherited(call: Call, twin: StepState, record: RunRecord, batch: Batch) -> facts.Pointer | None:
    """The same for a step that is reused, so that the re-run can be re-run in its turn."""
    checker = call.execution.checkers.get(record)
    if call.fingerprint is None:
        return None
    manifest = checker.recorded.manifest_of(twin.id) if checker else BARE
    return _kept(call, call.fingerprint, manifest.without_parts(), batch)


def _kept(
    call: Call, fingerprint: Fingerprint, manifest: Manifest, batch: Batch
) -> facts.Pointer | None:
    blob = call.execution.fingerprinter.stored(fingerprint, manifest)
    if blob is None:
        return None
    batch.blobs.append(blob)
    return blob.pointer


def offer(
    call: Call, source: SourceRun, twin: StepState | None, *, counts_writes: bool = True
) -> Script[Offer]:
    """Whether `call` can take what `twin` left. `counts_writes` is as for `Checker.objection`."""
    objection = source.objection(call.key, twin)
    # Such are a validation's defaults. The code that made them may have been edited.
    if twin and call.step.kind == BUILTIN and twin.proposed.input != call.pointer:
        objection = objection or "its input changed"
    if twin and objection is None and _has_dependencies(call) and not is_settled_effect(twin):
        checker = yield from _checker(call, source.record)
        objection = checker.objection(lambda: _take(call), twin, counts_writes=counts_writes)
    return Offer(twin, objection and facts.clean_name(objection))


def best_offer(call: Call, source: SourceRun) -> Script[Offer]:
    """The source's offer, or where that is of no use, one that a sibling makes."""
    own = yield from offer(call, source, source.match(call.key))
    is_of_use = own.twin and own.twin.state == "committed" and own.objection is None
    if is_of_use or not source.may_ask_siblings(call.key):
        return own
    siblings: list[SourceRun] = yield Blocking(lambda: source.siblings)
    for sibling in siblings:
        twin = sibling.match(call.key) if sibling.shares(call.key) else None
        if twin and twin.state == "committed" and not (twin.request or twin.wait):
            theirs = yield from offer(call, sibling, twin)
            if theirs.objection is None:
                return Offer(twin, None, sibling)
    return own


def is_edited(call: Call, recorded: StepState, record: RunRecord) -> Script[bool | None]:
    """Whether the code or data of a recorded step has changed. None if that cannot be told."""
    if not is_current(recorded.proposed.fingerprint):
        return None
    checker = yield from _checker(call, record)
    return checker.is_edited(lambda: _take(call), recorded)


def _checker(call: Call, record: RunRecord) -> Script[Checker]:
    execution = call.execution
    if record not in execution.checkers:
        content = execution.services.backend.content
        recorded: Recorded = yield Blocking(lambda: Recorded(content, record.entries))
        execution.checkers[record] = Checker(execution.fingerprinter, recorded)
    return execution.checkers[record]


def may_use_deps(call: Call) -> bool:
    """Whether the step's code can reach `current().deps`."""
    return call.execution.fingerprinter.uses_deps(_subject(call))
