"""What a fold returns."""

from functools import cached_property
from typing import Literal, TypeAlias

from blake3 import blake3
from msgspec import Struct

from kortecx import facts
from kortecx.fold._layers import Layers
from kortecx.fold._snapshot import decode_state, encode_state

RunStatus: TypeAlias = Literal["running", "paused", "finished", "failed", "cancelled"]
"""A run's status by its facts alone. One whose process has died is still running."""
StepStatus: TypeAlias = Literal["running", "waiting", "in_doubt", "committed", "failed", "skipped"]
"""A step's state by its facts alone."""


class Usage(Struct, frozen=True, gc=False):
    """Sums over model calls. They are lower bounds where some calls reported nothing."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost_nano_usd: int = 0
    calls_without_tokens: int = 0
    calls_without_cost: int = 0

    @property
    def cost_usd(self) -> float | None:
        """None when there were calls and none of them has a known cost."""
        unknown = self.calls and self.calls == self.calls_without_cost
        return None if unknown else self.cost_nano_usd / 1e9

    def plus(self, call: facts.ModelUsed, times: int = 1) -> "Usage":
        """These sums with `call` added, or with `times=-1` taken away."""
        if call.withdrawn:
            return self
        unmeasured = call.input_tokens is None and call.output_tokens is None
        return Usage(
            self.calls + times,
            self.input_tokens + times * (call.input_tokens or 0),
            self.output_tokens + times * (call.output_tokens or 0),
            self.cached_tokens + times * (call.cached_tokens or 0),
            self.cost_nano_usd + times * round((call.cost_usd or 0) * 1e9),
            self.calls_without_tokens + times * unmeasured,
            self.calls_without_cost + times * (call.cost_usd is None),
        )


class StepState(Struct, frozen=True, gc=False):
    """Where one step stands, with the facts of its latest attempt."""

    proposed: facts.Proposed
    """The start of the latest attempt."""
    proposed_seq: int
    """Where the first attempt started."""
    state: StepStatus = "running"
    result: facts.Pointer | None = None
    committed_seq: int | None = None
    ended_ms: int | None = None
    reused_from: str | None = None
    failure: facts.Failed | None = None
    """How the latest attempt failed."""
    retries: int = 0
    """Failures since the step last gave up."""
    failed_seq: int = 0
    """The latest failure of any attempt, cancellations aside."""
    staged: facts.EffectStaged | None = None
    """Set from the moment an effect may have fired until it is known not to have."""
    request: facts.ApprovalRequested | None = None
    decision: facts.ApprovalDecided | None = None
    requested_seq: int = 0
    """Where `request` was made."""
    abandoned_seq: int = 0
    """Where its caller stopped waiting for it, unless it has had an attempt or outcome since."""
    wait: facts.WaitStarted | None = None
    """What its latest attempt waits or waited for, other than a person."""
    message: int | None = None
    """The number of the message that it received."""
    edit: str | None = None
    """Its result is not the code's own: a fork was given it, under this label."""
    cut_short: bool = False
    """Its code was cancelled and went on, so its outcome may be a partial one."""

    @property
    def id(self) -> str:
        return self.proposed.step

    @property
    def name(self) -> str:
        return self.proposed.name

    @property
    def nd_class(self) -> facts.NdClass:
        return self.proposed.nd_class

    @property
    def parent(self) -> str | None:
        return self.proposed.parent

    @property
    def result_ref(self) -> str | None:
        return self.result.ref if self.result else None


class RunState(Struct, frozen=True, dict=True):
    """All that a run's facts say about it, up to `seq`. `fold` makes one."""

    run_id: str | None = None
    seq: int = 0
    """The last entry folded."""
    status: RunStatus = "running"
    steps: Layers[StepState] = Layers()
    """By id, in the order they first started."""
    registered: facts.RunRegistered | None = None
    paused: facts.RunPaused | None = None
    ended: facts.RunEnded | None = None
    queued: bool = False
    cancel_requested: bool = False
    erased: bool = False
    crashes: int = 0
    """Resumes from a dead owner since a step last committed."""
    owned: bool = False
    """The last owner has not said that it let go. Whether it lives, a fold cannot know."""
    limits: facts.Limits = facts.Limits()
    usage: Usage = Usage()
    keyed_usage: Layers[facts.ModelUsed] = Layers()
    unknown_kinds: tuple[str, ...] = ()
    erased_quotes: tuple[str, ...] = ()
    """The refs of values that went because they quoted an erased turn."""
    failed_seq: int = 0
    """Where it was last retried. A step's failure from before then is tried again."""

    @property
    def name(self) -> str:
        return self.registered.name if self.registered else ""

    @property
    def family(self) -> str | None:
        return (self.registered and self.registered.family) or self.run_id

    def encode(self) -> bytes:
        """A snapshot to keep. Like a fact, it holds names, numbers and pointers, and no content."""
        return encode_state(self)

    @classmethod
    def decode(cls, data: bytes) -> "RunState":
        """The state in a snapshot, for `fold(onto=...)`.

        Raises `InvalidInput` for one that is damaged, or that a release with another fold wrote.
        """
        state: RunState = decode_state(data, cls)
        return state

    @cached_property
    def digest(self) -> str:
        """Covers the ids and results of committed steps, in no order, and nothing else."""
        lines = sorted(
            f"{step.id} {step.result.encoding} {step.result.ref}" if step.result else step.id
            for step in self.steps.values()
            if step.state == "committed"
        )
        return blake3("\n".join(["digest 1", *lines]).encode()).hexdigest()
