"""Folds for people. Each view is a pure function of entries, and returns strict-JSON Structs.

`load` reads the value behind a pointer (`store.load` fits) and raises `Gone` once it is erased.
`live` says whether a process owns the run; None means that nobody knows.

A view is imported on first use, so that a short command does not pay for all of them.
"""

from typing import TYPE_CHECKING

from kortecx import lazy_exports

if TYPE_CHECKING:
    from kortecx.views._attention import Alert, Approval, Effect, alert, approvals, effects
    from kortecx.views._diff import Diff, DiffRun, DiffSide, StepDiff, diff
    from kortecx.views._diff import text_diff as text_diff
    from kortecx.views._events import Event, event
    from kortecx.views._fresh_usage import FreshUsage, fresh_usage
    from kortecx.views._markdown import render_record
    from kortecx.views._projection import Edge, Mote, Projection, projection
    from kortecx.views._reasoning import (
        ReactTurn,
        RerankTurn,
        Score,
        react_turns,
        rerank_turns,
        score,
    )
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
    from kortecx.views._status import DisplayState, DisplayStatus
    from kortecx.views._status import display_status as display_status
    from kortecx.views._trace import Span, Trace, trace
    from kortecx.views._trace_lines import TraceFeed, TraceLine, trace_lines
    from kortecx.views._tree import walk_tree as walk_tree
    from kortecx.views._usage import ModelUsage, UsageTotals, usage_by_model
    from kortecx.views.content import Load, Preview
    from kortecx.views.content import outline as outline

# A name that is imported `as` itself is for kortecx's other packages, and is not public.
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
    "FreshUsage",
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
    "effects",
    "event",
    "fresh_usage",
    "projection",
    "proposed_writes",
    "react_turns",
    "receipt",
    "render_record",
    "rerank_turns",
    "score",
    "span_detail",
    "summarize_record",
    "trace",
    "trace_lines",
    "usage_by_model",
]

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_exports(
        globals(),
        {
            "kortecx.views._attention": [
                "Alert",
                "Approval",
                "Effect",
                "alert",
                "approvals",
                "effects",
            ],
            "kortecx.views.content": ["Load", "Preview", "outline"],
            "kortecx.views._diff": ["Diff", "DiffRun", "DiffSide", "StepDiff", "diff", "text_diff"],
            "kortecx.views._events": ["Event", "event"],
            "kortecx.views._markdown": ["render_record"],
            "kortecx.views._projection": ["Edge", "Mote", "Projection", "projection"],
            "kortecx.views._reasoning": [
                "ReactTurn",
                "RerankTurn",
                "Score",
                "react_turns",
                "rerank_turns",
                "score",
            ],
            "kortecx.views._receipt": ["Receipt", "receipt"],
            "kortecx.views._record": ["Record", "RecordStep", "StepRun", "summarize_record"],
            "kortecx.views._remarks": [
                "ChainLink",
                "Check",
                "Guardrail",
                "Kickback",
                "ProposedWrite",
                "Source",
                "chain_links",
                "proposed_writes",
            ],
            "kortecx.views._span_detail": ["SpanDetail", "span_detail"],
            "kortecx.views._status": ["DisplayState", "DisplayStatus", "display_status"],
            "kortecx.views._trace": ["Span", "Trace", "trace"],
            "kortecx.views._trace_lines": ["TraceFeed", "TraceLine", "trace_lines"],
            "kortecx.views._tree": ["walk_tree"],
            "kortecx.views._fresh_usage": ["FreshUsage", "fresh_usage"],
            "kortecx.views._usage": ["ModelUsage", "UsageTotals", "usage_by_model"],
        },
    )
