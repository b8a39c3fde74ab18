"""An event as one line."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kortecx.views import words
from kortecx.views.content import ERASED, as_text
from kortecx_cli.render.graph import REF_DIGITS
from kortecx_cli.terminal import Part, clip, dim, short, status

if TYPE_CHECKING:
    from kortecx.client import Event

_KIND_WIDTH = len("approval_requested")
_FIELDS_WIDTH = 200
# What tells a person most about each kind. `--json` has every field.
_SHOWN = {
    "run_registered": ("mode", "source_run", "queued"),
    "run_paused": ("reason",),
    "run_ended": ("status", "error_type", "result_ref"),
    "proposed": ("nd_class", "why"),
    "committed": ("result_ref", "edit"),
    "reused": ("from_run",),
    "failed": ("error_type", "reason_class", "will_retry", "in_doubt"),
    "effect_staged": ("idempotent",),
    "effect_settled": ("happened", "by"),
    "model_used": ("model", "input_tokens", "output_tokens", "withdrawn"),
    "tool_used": ("tool", "failed"),
    "turn_taken": ("turn", "branch", "tools"),
    "reranked": ("outcome", "candidate_count"),
    "kicked_back": ("sender", "to", "count"),
    "approval_requested": ("approval_id",),
    "approval_decided": ("approved", "by"),
    "write_proposed": ("operation", "via"),
    "noted": ("kind",),
    "cancel_requested": ("by",),
    "erased": ("by",),
    "run_retried": ("by",),
    "wait_started": ("kind", "subject"),
    "message_sent": ("topic", "by"),
    "child_spawned": ("child",),
    "child_ended": ("child", "status"),
}
_SAID_WHEN_FALSE = ("approved", "happened")


def event_line(event: Event, *, with_run: bool) -> list[Part]:
    at = words.iso_time(event.at_unix_ms)[11:23] if event.at_unix_ms else " " * 12
    run = f"{short(event.instance_id)}  " if with_run else ""
    details = [_detail(field, event.data.get(field)) for field in _SHOWN.get(event.kind, ())]
    if "fields" in event.data:
        details.append(clip(as_text(event.data["fields"]) or ERASED, _FIELDS_WIDTH))
    return [
        f"{event.seq:>6}  ",
        dim(f"{at}  {run}"),
        status(event.data.get("status", event.kind), event.kind.ljust(_KIND_WIDTH)),
        f"  {clip(event.name, 48)}  " if event.name else "  ",
        dim(" ".join(filter(None, details))),
    ]


def _detail(field: str, value: Any) -> str | None:
    if value is False and field in _SAID_WHEN_FALSE:
        return f"not {field}"
    if value is None or value is False or value == []:
        return None
    if value is True:
        return field
    if field.endswith(("_ref", "_run", "_id")):
        return f"{field.removesuffix('_ref')}={value[:REF_DIGITS]}"
    return f"{field}={clip(','.join(value) if isinstance(value, list) else str(value), 60)}"
