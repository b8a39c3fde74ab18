"""The columns of the run index, by where their values come from."""

FROM_FACTS = (
    *("run_id", "name", "mode", "registered_ms", "family", "source_run", "parent_run", "session"),
    *("tags", "status", "queued", "erased", "ended_seq", "ended_ms", "barred", "answered"),
    *("staged_effects", "claimable", "due_ms", "wake_ms", "awaited", "arrivals", "under_way"),
    *("has_parent", "has_children", "unannounced"),
)
"""Verifying works these out again."""

KEPT = ("parked", "epoch")
"""No fact says what these should be, and a copy takes them along."""

OF_OWNER = ("owner", "owner_name", "grant_ticket", "expires_ms")
"""These describe a live process, and a copy leaves them behind."""
