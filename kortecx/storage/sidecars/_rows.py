"""What the sidecars answer with. Attribute names are the JSON keys. None means unknown."""

from typing import Literal, TypeAlias

from msgspec import Struct

Rating: TypeAlias = Literal["up", "down"]


class TelemetryRow(Struct, frozen=True, gc=False):
    """One model call or, with a `tool_id`, one tool call."""

    seq: int
    instance_id: str
    mote_id: str | None
    at_ms: int
    model_id: str | None
    tool_id: str | None
    provider: str | None
    role: str | None
    wall_clock_ms: int | None
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    cache_write_tokens: int | None
    cost_usd: float | None
    failed: bool


class TelemetryPage(Struct, frozen=True):
    rows: list[TelemetryRow]
    has_more: bool
    complete: bool
    """False when the index lacks earlier calls that a rebuild would bring back."""


class ModelTotals(Struct, frozen=True):
    """Sums over the calls that reported each figure; None when none did."""

    model_id: str | None
    provider: str | None
    """When every call that names one names the same. Likewise `role`."""
    role: str | None
    providers: list[str]
    roles: list[str]
    count: int
    total_input_tokens: int | None
    total_output_tokens: int | None
    total_cached_tokens: int | None
    total_cache_write_tokens: int | None
    total_wall_clock_ms: int | None
    total_cost_usd: float | None
    unknown_usage_count: int
    """Calls that lack a count of tokens in or out. Above 0, the totals are lower bounds."""
    unknown_cost_count: int


class TelemetrySummary(Struct, frozen=True):
    rows: list[ModelTotals]
    """One for each model, the most called first."""
    complete: bool


class Rebuilt(Struct, frozen=True):
    row_count: int
    seq: int
    """The place in the journal that the index has reached."""


class Window(Struct, frozen=True):
    """The most recent model calls."""

    count: int
    wall_p50_ms: int | None
    wall_p95_ms: int | None
    output_tokens: int | None


class FeedbackRow(Struct, frozen=True, gc=False):
    seq: int
    """Its place among all feedback, for paging. It is not a place in the journal."""
    message_id: str
    rating: Rating
    comment: str
    instance_id: str | None
    submitted_by: str
    submitted_unix_ms: int


class FeedbackPage(Struct, frozen=True):
    rows: list[FeedbackRow]
    has_more: bool
