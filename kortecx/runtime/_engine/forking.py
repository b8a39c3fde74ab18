"""Committing a step of a fork with the result that a person gave for it."""

from typing import Any

from msgspec.structs import replace

from kortecx import facts
from kortecx.facts import notes
from kortecx.runtime._drive.script import Script
from kortecx.runtime._engine import attempts, carrying
from kortecx.runtime._engine.call import Call
from kortecx.runtime._recorded.given import GivenResult
from kortecx.runtime._write import results
from kortecx.runtime._write.writer import Batch


def given_for(call: Call) -> GivenResult | None:
    """The edit that stands for a call which is not in the record yet."""
    execution = call.execution
    given = execution.record.given
    if not given.has_any_for(call.key.name):
        return None
    return given.for_call(call.key, execution.log.state(), is_in_order=not call.frame.is_concurrent)


def commit(call: Call, given: GivenResult) -> Script[Any]:
    """The step's code does not execute, so an effect does not fire and nobody is asked."""
    step = call.step
    source = call.execution.source
    typed = results.as_annotated(given.value, step._returns, f"the result given for {given.label}")
    blob, result = results.keep(typed, step._returns, step.name, proposals=False)
    start = attempts.start_of(call, None)
    batch = Batch(start, blobs=[*call.blobs, blob] if blob else call.blobs)
    twin = source.match(call.key) if source else None
    if source and twin:
        # Only the result is edited. What a tool did to its framework's context is done again.
        yield from carrying.load(call, twin, source.record)
        for said in source.record.said_by(twin):
            if isinstance(said, facts.Noted) and said.kind == notes.CONTEXT:
                batch.add(replace(said, step=call.id, at_ms=start.at_ms))
    committed = facts.Committed(
        step=call.id,
        result=blob.pointer if blob else None,
        edit=given.label,
        saved=source.saved_within(twin) if source and twin else None,
        at_ms=start.at_ms,
    )
    call.result = blob
    yield from attempts.store(call, batch.add(committed), flush=False)
    return result
