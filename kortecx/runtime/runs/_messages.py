"""Putting a message in a run's mailbox. It needs neither the lease nor the workflow's code."""

from typing import Any

from kortecx import facts
from kortecx.errors import Conflict, Gone, InvalidInput, NotFound, TooLarge
from kortecx.facts import check_name
from kortecx.runtime._define.workflow import Workflow
from kortecx.runtime._recorded import mailbox
from kortecx.runtime._recorded.mailbox import MESSAGES_MAX, Mailbox
from kortecx.runtime._services import StoreServices
from kortecx.runtime._write.writer import Batch
from kortecx.runtime.runs._decisions import signature
from kortecx.storage.protocols import Backend, RunRow, Unless

_RIVALS = ("message_sent", "run_ended", "erased")


def run_with_its_key(backend: Backend, pair: tuple[Workflow[..., Any] | str, str]) -> str:
    """The id of the run that has this workflow and key."""
    if len(pair) != 2:
        raise InvalidInput("Name a run by its id, or by a pair of its workflow and its key.")
    code, run_key = pair
    workflow = code.name if isinstance(code, Workflow) else check_name(code, "A workflow's name")
    row = backend.journal.key(workflow, check_name(run_key, "A run's key"))
    if row is None:
        raise NotFound(f"Workflow {workflow!s:.80} has no run with the key {run_key!r:.80}.")
    if row.pruned:
        raise Gone(f"The run of {workflow} with the key {run_key!r:.80} has been pruned.")
    return row.run_id


def send(
    services: StoreServices, run_id: str, topic: str, body: object, key: str | None, by: str | None
) -> bool:
    """False if the run has had a message with this topic and key already."""
    journal = services.backend.journal
    check_name(topic, "A topic")
    hashed_key = None
    if key is not None:
        hashed_key = facts.derive_id("message", run_id, topic, check_name(key, "A message's key"))[
            :32
        ]
    batch = Batch()
    pointer = batch.keep(body, "the message")
    while True:
        row = journal.run(str(run_id))
        if row is None:
            raise NotFound(f"The store at {services.backend.location} has no run {run_id!s:.80}.")
        held = Mailbox(journal.read(run_id=run_id, until=row.last_seq, kinds=mailbox.KINDS))
        # A sender that repeats itself after the run has ended has done nothing wrong.
        if hashed_key in held.keys:
            return False
        _require_room(row, held)
        message = facts.MessageSent(
            topic=topic, body=pointer, key=hashed_key, by=signature(by), at_ms=services.now_ms()
        )
        unless = Unless(row.last_seq, _RIVALS)
        try:
            journal.append(run_id, [message], blobs=batch.blobs, unless=unless)
        except Conflict:
            if not journal.read(run_id=run_id, since=row.last_seq, kinds=_RIVALS, limit=1):
                raise
        else:
            return True


def _require_room(row: RunRow, held: Mailbox) -> None:
    run = f"Run {row.run_id[:8]} of {row.name}"
    if row.mode != "durable":
        raise InvalidInput(f"{run} was {row.mode}, so it has no workflow to receive a message.")
    if row.erased:
        raise Gone(f"{run} has been erased, so it takes no messages.")
    if row.ended_seq is not None:
        raise Conflict(f"{run} has ended: it is {row.status}. Nothing would receive the message.")
    if len(held) >= MESSAGES_MAX:
        raise TooLarge(
            f"The mailbox of {run} is full: it holds {MESSAGES_MAX:,} messages that the run has "
            "not received."
        )
