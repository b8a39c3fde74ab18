"""What the upkeep functions answer with. Attribute names are the JSON keys."""

from typing import Literal, TypeAlias

from msgspec import Struct


class Problem(Struct, frozen=True):
    """One fault that `verify` found, with its run and fact where it has them."""

    kind: Literal["chain", "content", "index", "head", "database"]
    message: str
    instance_id: str | None = None
    seq: int | None = None
    """Of the first bad fact."""


class VerifyReport(Struct, frozen=True):
    """What `verify` checked, and the problems that it found."""

    ok: bool
    runs: int
    facts: int
    values: int
    head: str
    """To keep elsewhere and pass as `expect_head` later: the run's, or the whole store's."""
    facts_after_head: int | None
    """Appended since `expect_head` was taken, so that head does not vouch for them."""
    problems: list[Problem]
    """The earliest first."""
    more_problems: bool


class Remaining(Struct, frozen=True):
    """A value of an erased run that is still stored, because something else holds it."""

    content_ref: str
    held_by: list[str]
    """Up to five other runs."""
    uploaded: bool


class EraseReport(Struct, frozen=True):
    """What an erasure removed, or would in a dry run, and what is still stored."""

    dry_run: bool
    runs: list[str]
    values_removed: int
    comments_removed: int
    traces_removed: list[str]
    """The paths of trace files."""
    values_remaining: int
    remaining: list[Remaining]
    """The first hundred."""
    sharing_runs: list[str]
    """Up to a hundred runs with a large value that has a passage of a removed one in it."""
    warnings: list[str]
    quoting_runs: list[str]
    """Later turns that lost the values in which `history()` had put the erased text."""
    names_kept: dict[str, list[str]]
    """The text that is in the facts, and stays: up to a hundred names under each heading."""


class PruneReport(Struct, frozen=True):
    """What a prune removed, or would in a dry run."""

    dry_run: bool
    families: int
    runs: int
    facts: int
    families_kept: int
    """With an old run in them, but also one that is recent or has not ended."""
    bytes_returned: int | None
    """How much smaller the files became. None in a dry run and where the server decides."""
    families_unread: int = 0
    """Old enough, but kept because a subscription has not been given all of their facts."""


class BackupReport(Struct, frozen=True):
    """Where a backup was written, and the `seq` up to which it holds the store."""

    destination: str
    seq: int
    runs: int
    size_bytes: int
    runs_parked: int
    """Unended runs. In the backup, no worker takes one until a person has resumed it."""


CopyPhase: TypeAlias = Literal["content", "facts", "runs", "feedback", "checking"]


class CopyProgress(Struct, frozen=True):
    """How far a copy is through its present phase."""

    phase: CopyPhase
    done: int
    total: int | None


class CopyReport(Struct, frozen=True):
    """What a copy carried over. `resumed` is true if it went on from an earlier one."""

    source: str
    destination: str
    runs: int
    facts: int
    """Copied by this call. The other counts are of what the destination now has."""
    uploads: int
    feedback: int
    seq: int
    resumed: bool
    warnings: list[str]
