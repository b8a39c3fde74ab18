"""Folds for people. Each view is a pure function of entries, and returns strict-JSON Structs.

`load` reads the value behind a pointer (`store.load` fits) and raises `Gone` once it is erased.
`live` says whether a process owns the run; None means that nobody knows.
"""

from kortecx.views._attention import Alert, Approval, Effect, alert, approvals, effects
from kortecx.views._content import Load, Preview, outline
from kortecx.views._diff import Diff, DiffRun, DiffSide, StepDiff, diff, text_diff
from kortecx.views._events import Event, event
from kortecx.views._markdown import render_record
from kortecx.views._projection import Edge, Mote, Projection, projection
from kortecx.views._reasoning import ReactTurn, RerankTurn, Score, react_turns, rerank_turns, score
from kortecx.views._receipt import Receipt, receipt
from kortecx.views._record import Record, RecordStep, StepRun, summarize_record
from kortecx.views._remarks import (
    ChainLink,
    Check,
    Guardrail,
    Kickback,
    ProposedWrite,
    Source,
    chain_links,
    proposed_writes,
)
from kortecx.views._span_detail import SpanDetail, span_detail
from kortecx.views._status import DisplayState, DisplayStatus, display_status
from kortecx.views._trace import Span, Trace, trace
from kortecx.views._trace_lines import TraceFeed, TraceLine, trace_lines
from kortecx.views._tree import walk_tree
from kortecx.views._usage import ModelUsage, UsageTotals, usage_by_model

__all__ = [
    "Alert",
    "Approval",
    "ChainLink",
    "Check",
    "Diff",
    "DiffRun",
    "DiffSide",
    "DisplayState",
    "DisplayStatus",
    "Edge",
    "Effect",
    "Event",
    "Guardrail",
    "Kickback",
    "Load",
    "ModelUsage",
    "Mote",
    "Preview",
    "Projection",
    "ProposedWrite",
    "ReactTurn",
    "Receipt",
    "Record",
    "RecordStep",
    "RerankTurn",
    "Score",
    "Source",
    "Span",
    "SpanDetail",
    "StepDiff",
    "StepRun",
    "Trace",
    "TraceFeed",
    "TraceLine",
    "UsageTotals",
    "alert",
    "approvals",
    "chain_links",
    "diff",
    "display_status",
    "effects",
    "event",
    "outline",
    "projection",
    "proposed_writes",
    "react_turns",
    "receipt",
    "render_record",
    "rerank_turns",
    "score",
    "span_detail",
    "summarize_record",
    "text_diff",
    "trace",
    "trace_lines",
    "usage_by_model",
    "walk_tree",
]
