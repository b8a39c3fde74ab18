"""The facts. A tag is stored for good: renaming a class must never change it.

Facts hold names, numbers and pointers. What a person wrote or a model said is behind a
`Pointer`, so that it can be erased while the chain stays whole.
"""

from typing import Annotated, Literal, TypeAlias, get_args

from msgspec import Meta, Struct

NAME_CHARS_MAX = 512
OWN_KIND_CHARS_MAX = 128

RULES = 2
"""The `RunRegistered.rules` of a run that this release begins."""

Name: TypeAlias = Annotated[str, Meta(max_length=NAME_CHARS_MAX)]
RunId: TypeAlias = Annotated[str, Meta(min_length=32, max_length=32)]
Hash: TypeAlias = Annotated[str, Meta(min_length=64, max_length=64)]
OwnKind: TypeAlias = Annotated[str, Meta(max_length=OWN_KIND_CHARS_MAX)]
Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**53)]
UnixMs: TypeAlias = Annotated[int, Meta(ge=0, le=253_402_300_799_999)]  # to the end of year 9999
Usd: TypeAlias = Annotated[float, Meta(ge=0, le=1e9)]

Encoding: TypeAlias = Literal["bytes", "text", "json"]
"""How a value's bytes are read: as they are, as UTF-8, or as the stored JSON form."""
NdClass: TypeAlias = Literal["pure", "nondet", "read", "effect"]
"""How a step depends on the world, which decides when its result may be reused."""
RunMode: TypeAlias = Literal["durable", "recorded", "imported"]
"""Whether a workflow executed the run, a recorder wrote it, or an import brought it in."""
EndStatus: TypeAlias = Literal["finished", "failed", "cancelled"]
"""How a run ended."""
EffectsPolicy: TypeAlias = Literal["ask", "propose", "fire"]
"""What a re-run does about an effect that it cannot reuse."""
Branch: TypeAlias = Literal["pending", "answer", "tool", "rejected", "dead_lettered"]
"""How a think-act-observe turn came out."""
RerankOutcome: TypeAlias = Literal["pending", "reranked", "failed_closed"]
"""How a re-rank came out."""
WaitKind: TypeAlias = Literal["timer", "message", "child"]
"""What a step can wait for, besides a person."""


class Pointer(Struct, frozen=True, array_like=True, gc=False):
    """Where a value is: the BLAKE3 of its bytes, and how those bytes are to be read."""

    ref: Hash
    encoding: Encoding


class Limits(Struct, frozen=True, omit_defaults=True, gc=False):
    """Reaching one of these pauses a run. `kickbacks` overrides each step's own limit."""

    tokens: Count | None = None
    cost_usd: Usd | None = None
    kickbacks: Count | None = None


class _Fact(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False, tag_field="type"):
    at_ms: UnixMs = 0
    """When it happened; 0 when nobody knows. Data, never an order."""


class RunRegistered(_Fact, frozen=True, tag="run_registered"):
    """A run's first fact."""

    name: Name
    args: Pointer | None = None
    mode: RunMode = "recorded"
    key: Name | None = None
    session: Name | None = None
    tags: tuple[Name, ...] = ()
    queued: bool = False
    """No process has started it yet."""
    parent_run: RunId | None = None
    source_run: RunId | None = None
    """The run that this one re-runs."""
    family: RunId | None = None
    """The first run of the family, when that is not this one."""
    redo: tuple[Name, ...] = ()
    effects: EffectsPolicy = "ask"
    limits: Limits | None = None
    needs_connections: bool = False
    had_deps: bool = False
    on_trio: bool = False
    """It was started under trio, so a process with no event loop gives it that one."""
    app: Name | None = None
    """The file or module that held the code. It is shown in messages and never imported."""
    origin: Name | None = None
    """The format or framework that the run came from."""
    origin_id: Name | None = None
    rules: Count = 1
    """Which rules give its steps their identities: 1 if release 0.1 began it.

    A run keeps its rules for life, so that a later release finds the steps that it recorded.
    """
    defaults: Pointer | None = None
    """The default arguments that it began with, by name. A resume uses these."""
    start_ms: UnixMs | None = None
    """No process starts it before this."""
    results: Pointer | None = None
    """For a fork, the results that steps are given."""
    edits: tuple[Name, ...] = ()
    """The labels of those steps, such as lookup#2."""
    siblings: tuple[RunId, ...] = ()
    """For an experiment's re-run, other re-runs that may have what its source does not."""


class RunResumed(_Fact, frozen=True, tag="run_resumed"):
    """A process took the run: from the queue, a pause or a dead owner."""

    limits: Limits | None = None


class RunPaused(_Fact, frozen=True, tag="run_paused"):
    """The run cannot go on for now, and its owner has let go of it."""

    reason: Name
    """The runtime writes approval, question, in_doubt, diverged, limit, deps, timer, message,
    child or throttle."""
    step: Hash | None = None
    detail: Pointer | None = None
    """A sentence for people."""
    wake_ms: UnixMs | None = None
    """When the first of its waits runs out."""
    awaits: tuple[Name, ...] = ()
    """A mark of each topic and each child that it waits for."""
    arrivals_seen: Count = 0
    """How many messages and ends of children its owner had read."""


class RunRetried(_Fact, frozen=True, tag="run_retried"):
    """A failed run is queued again. The failures that ended it no longer stand."""

    by: Name = ""


class MessageSent(_Fact, frozen=True, tag="message_sent"):
    """A message is in the run's mailbox. Its number is its place among them, from 0."""

    topic: Name
    body: Pointer | None = None
    key: Name | None = None
    """A hash of the topic and the sender's key."""
    by: Name = ""


class ChildSpawned(_Fact, frozen=True, tag="child_spawned"):
    """The run is about to create a run of its own."""

    step: Hash
    child: RunId


class ChildEnded(_Fact, frozen=True, tag="child_ended"):
    """A run that this one spawned has ended. The fields are those of its `RunEnded`."""

    child: RunId
    status: EndStatus
    result: Pointer | None = None
    error_type: Name | None = None
    error: Pointer | None = None


class EndAnnounced(_Fact, frozen=True, tag="end_announced"):
    """The ended run's parent has been told, and a cancelled run's children have been cancelled."""


class RunInterrupted(_Fact, frozen=True, tag="run_interrupted"):
    """The owner let go on purpose, as at a shutdown. A killed owner writes nothing."""


class CancelRequested(_Fact, frozen=True, tag="cancel_requested"):
    """Someone asked for the run to be cancelled. `RunEnded` says when it has been."""

    by: Name = ""


class RunEnded(_Fact, frozen=True, tag="run_ended"):
    """The run finished, failed or was cancelled."""

    status: EndStatus
    result: Pointer | None = None
    reason_class: Name | None = None
    """For a failed run: a step's reason class, or dead_letter."""
    error_type: Name | None = None
    error: Pointer | None = None
    step: Hash | None = None
    """The step whose failure ended the run."""


class Erased(_Fact, frozen=True, tag="erased"):
    """The run's content is gone. Its facts stay."""

    by: Name = ""


class QuotesErased(_Fact, frozen=True, tag="quotes_erased"):
    """These values of the run are gone, because they quoted a turn that was erased."""

    refs: tuple[Hash, ...]
    by: Name = ""


class Proposed(_Fact, frozen=True, tag="proposed"):
    """An attempt at a step began."""

    step: Hash
    name: Name
    input: Pointer | None = None
    nd_class: NdClass = "nondet"
    kind: Name = "step"
    """Open. Views know model, tool, agent, workflow and question."""
    agent: Name | None = None
    parent: Hash | None = None
    attempt: Count = 1
    uses: tuple[Hash, ...] = ()
    """Data edges: the steps whose results are in the input."""
    after: Hash | None = None
    """The control edge, where there is no data edge."""
    call: Name | None = None
    """With `occurrence`, what identifies this call across a family."""
    occurrence: Count = 0
    fingerprint: Name | None = None
    why: Name | None = None
    """In a re-run, why the step was not reused."""
    branch: Name | None = None
    """Marks of the task or thread that made the call, which tell it from identical ones."""
    defined: Name | None = None
    """A mark of where the step was defined, which tells it from others of the same name."""
    before: Hash | None = None
    """The first step whose outcome was stored by now, and had not yet reached the code."""
    is_early: bool = False
    """Concurrent code made the call before it had been given all that earlier passes recorded."""
    subject: Name | None = None
    """Marks of the data in its ignored arguments, which tell it from identical calls."""
    calling_code: Name | None = None
    """With `subject`, a mark of the files that made the call, which shows an edit of them."""


class EffectStaged(_Fact, frozen=True, tag="effect_staged"):
    """An effect is about to fire."""

    step: Hash
    key: Name
    idempotent: bool = False


class EffectSettled(_Fact, frozen=True, tag="effect_settled"):
    """A person ended the doubt. An effect that happened is committed with `result`."""

    step: Hash
    happened: bool
    result: Pointer | None = None
    by: Name = ""


class Committed(_Fact, frozen=True, tag="committed"):
    """A step ended with a result. A `result` of None stands for the value None."""

    step: Hash
    result: Pointer | None = None
    depends: Pointer | None = None
    """What the step was seen to depend on, where its fingerprint does not say all."""
    edit: Name | None = None
    """The step did not execute: a fork was given this result, under this label."""
    saved: "tuple[ModelUsed, ...] | None" = None
    """With `edit`, as in `Reused`."""


class Reused(_Fact, frozen=True, tag="reused"):
    """Committed with another run's result, without executing."""

    step: Hash
    result: Pointer | None
    from_run: RunId
    depends: Pointer | None = None
    """As in `Committed`."""
    saved: "tuple[ModelUsed, ...] | None" = None
    """The model calls that it made where it executed, which a fresh run would pay for again."""


class Failed(_Fact, frozen=True, tag="failed"):
    """An attempt failed."""

    step: Hash
    error_type: Name = "Error"
    error: Pointer | None = None
    """The message."""
    reason_class: Name = "exception"
    """exception, timeout, crash, unencodable, mutated_input, not_applied, rejected, cancelled."""
    will_retry: bool = False
    in_doubt: bool = False
    """An effect that may have happened all the same."""
    detail: Pointer | None = None
    """The state of an exception whose class the step declared.

    If strings were withheld from `error`, it is that state and the message, with gaps for them.
    """
    depends: Pointer | None = None
    """As in `Committed`."""
    cause: Hash | None = None
    """For a step that calls steps, the one inside it in which this failure began."""


class Abandoned(_Fact, frozen=True, tag="abandoned"):
    """The step's caller stopped waiting for it, as at a timeout, and never got its outcome."""

    step: Hash
    before: Hash | None = None
    """As in `Proposed`."""


class CancelReceived(_Fact, frozen=True, tag="cancel_received"):
    """The step's caller cancelled its code, which may catch that and still come to an outcome."""

    step: Hash
    nth: int = 1
    before: Hash | None = None
    """As in `Proposed`."""


class TimerFired(_Fact, frozen=True, tag="timer_fired"):
    """A sleep or timeout of concurrent workflow code passed here, or a thread of it had a turn."""

    step: Hash | None
    """The step whose code set it, or None for the workflow's."""
    timer: Name
    """A mark that the same code gives it in every process."""
    before: Hash | None = None
    """As in `Proposed`."""


class Overtaken(_Fact, frozen=True, tag="overtaken"):
    """A thread of concurrent workflow code was still at work when the next outcome was given."""

    step: Hash | None
    """The step whose code it is, or None for the workflow's."""
    work: Name
    """A mark that the same code gives that work in every process."""


class Served(_Fact, frozen=True, tag="served"):
    """Concurrent code was given this step's outcome here, and not where that was stored."""

    step: Hash
    before: Hash | None = None
    """As in `Proposed`."""


class Skipped(_Fact, frozen=True, tag="skipped"):
    """A step ended without being carried out."""

    step: Hash
    reason: Pointer | None = None
    withdraws: bool = False
    """Its request to a person no longer waits for a decision."""


class ModelUsed(_Fact, frozen=True, tag="model_used"):
    """One model call. None means unknown. `input_tokens` includes both kinds of cached token."""

    step: Hash | None = None
    model: Name | None = None
    provider: Name | None = None
    role: Name | None = None
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cached_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    cost_usd: Usd | None = None
    wall_ms: Count | None = None
    key: Name | None = None
    """A later fact of the run with the same key replaces this one."""
    withdrawn: bool = False
    """Replaces the fact with the same key by nothing: it was not a call after all."""
    cost_estimated: bool = False
    """An imported call reported no cost, and `cost_usd` comes from a table of prices."""
    response_id: Name | None = None
    """The provider's id for its reply, by which two spans of one call are matched."""
    seen_by: Name | None = None
    """The instrumentation that reported it, if it came as a span."""


class ToolUsed(_Fact, frozen=True, tag="tool_used"):
    """One tool call."""

    step: Hash | None
    tool: Name
    target: Pointer | None = None
    """The file, command or URL that it touched."""
    wall_ms: Count | None = None
    failed: bool = False
    call_id: Name | None = None
    """The provider's id for the call, by which two spans of one call are matched."""
    seen_by: Name | None = None
    """The instrumentation that reported it, if it came as a span."""


class TurnTaken(_Fact, frozen=True, tag="turn_taken"):
    """Where a think-act-observe turn stands. A later fact for the same turn replaces it."""

    step: Hash
    chain: Hash
    turn: Count
    branch: Branch
    tools: tuple[Name, ...] = ()
    """The calls fired, for the tool branch. In format 1, also those refused."""
    max_turns: Count | None = None
    max_tool_calls: Count | None = None
    asked: Pointer | None = None
    """A list of the calls that were not fired. A model may have made their names up."""


class Reranked(_Fact, frozen=True, tag="reranked"):
    """Where a re-rank stands. A later fact for the same step replaces it."""

    step: Hash
    outcome: RerankOutcome
    candidate_count: Count
    model: Name | None = None
    permutation: tuple[Count, ...] = ()


class KickedBack(_Fact, frozen=True, tag="kicked_back"):
    """The step named `sender` sent work back to the one named `to`, for the `count`th time."""

    sender: Name
    to: Name
    reason: Pointer | None = None
    count: Count = 1
    limit: Count | None = None
    accepted: bool = True
    step: Hash | None = None
    """The step that was running when it was sent, if any."""


class ApprovalRequested(_Fact, frozen=True, tag="approval_requested"):
    """A step waits for a person. What they approve is the step's input."""

    step: Hash
    approval_id: Name
    question: bool = False
    """An answer is wanted, not only a yes or no."""
    prompt: Pointer | None = None
    asked_before: Count = 0
    """How often the step has been asked about before, over work that was then done anew."""
    replaces: Hash | None = None
    """The step that this one would have been, had an edit not changed its arguments."""
    set_aside: Pointer | None = None
    """The ids, in brief, of earlier results that the code had not used on its way here."""
    expires_ms: UnixMs | None = None
    """From then on it can no longer be approved."""
    shapes: Pointer | None = None
    """What each argument may be edited to, so that an edit is checked without the code."""
    about: Name | None = None
    """For a question in a loop, marks of the code and of the items that it was asked for."""


class ApprovalDecided(_Fact, frozen=True, tag="approval_decided"):
    """A person approved or rejected a step, or answered its question."""

    step: Hash
    approval_id: Name
    approved: bool
    by: Name = ""
    comment: Pointer | None = None
    answer: Pointer | None = None
    edits: Pointer | None = None
    """Arguments, by name, that the step gets in place of those in its input."""
    expired: bool = False
    """Nobody decided in time, which counts as a rejection."""


class WaitStarted(_Fact, frozen=True, tag="wait_started"):
    """A step waits. Its `Committed` or `Failed` says how that came out."""

    step: Hash
    kind: WaitKind
    subject: Name | None = None
    """The topic, or the child's id."""
    until_ms: UnixMs | None = None
    """The deadline. It is kept, so that neither a resume nor an edit starts the wait again."""


class MessageReceived(_Fact, frozen=True, tag="message_received"):
    """A step took the message with this number out of the mailbox."""

    step: Hash
    number: Count


class WriteProposed(_Fact, frozen=True, tag="write_proposed"):
    """A write that was recorded in place of being made."""

    step: Hash | None
    operation: Name
    arguments: Pointer | None = None
    kind: Name = "effect"
    target: Name | None = None
    """Only in format 1, where it cannot be erased."""
    via: Name | None = None
    """The sub-agent that proposed it."""
    addressed_to: Pointer | None = None
    """The target, as text."""


class Noted(_Fact, frozen=True, tag="noted"):
    """Anything else. `kortecx.facts.notes` lists the kinds that the views understand."""

    kind: Name
    step: Hash | None = None
    ref: Pointer | None = None


class Own(_Fact, frozen=True, tag="own"):
    """A fact of the host's own, as it is stored. `kortecx.fact` declares its class."""

    kind: OwnKind
    """The tag that its class was declared with."""
    fields: Pointer | None = None
    version: Count = 1
    step: Hash | None = None
    """The step that appended it, if one did."""
    from_outside: bool = False
    """`store.append` added it, and not the run's own code."""
    places: tuple[Name, ...] = ()
    """Hashes of where the run's code appended it, by which a resume knows that append again."""


class Unknown(Struct, frozen=True, gc=False):
    """A fact from a later release, kept byte for byte."""

    tag: str
    data: bytes
    at_ms: int = 0


StepFact: TypeAlias = (
    Proposed
    | Committed
    | Reused
    | Failed
    | Abandoned
    | CancelReceived
    | Skipped
    | EffectStaged
    | EffectSettled
    | ApprovalRequested
    | ApprovalDecided
    | WaitStarted
    | MessageReceived
)
"""A fact about the life of one step."""
RunFact: TypeAlias = (
    RunRegistered
    | RunResumed
    | RunPaused
    | RunInterrupted
    | CancelRequested
    | RunEnded
    | Erased
    | QuotesErased
    | RunRetried
    | MessageSent
    | ChildSpawned
    | ChildEnded
    | EndAnnounced
)
"""A fact about the life of a run as a whole."""
Remark: TypeAlias = (
    ModelUsed
    | ToolUsed
    | TurnTaken
    | Reranked
    | KickedBack
    | WriteProposed
    | Noted
    | Own
    | TimerFired
    | Overtaken
    | Served
)
"""A fact that adds detail to a run or a step without changing its state."""
KnownFact: TypeAlias = StepFact | RunFact | Remark
Fact: TypeAlias = KnownFact | Unknown
"""Any fact."""

RESERVED_KINDS = frozenset({"gap", *(cls.__struct_config__.tag for cls in get_args(KnownFact))})
"""No own fact may pass for one of these. A gap is the notice that a tail gives after a prune."""


class Blob(Struct, frozen=True, gc=False):
    """A value's bytes on their way to the content store."""

    pointer: Pointer
    data: bytes
