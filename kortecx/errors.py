"""Every error that kortecx raises on purpose.

A message names its subject, what was found and what to do. `code` is stable: the gateway sends
it and the clients turn it back into the same class.
"""

from typing import ClassVar

__all__ = [
    "Busy",
    "Conflict",
    "Corrupt",
    "Denied",
    "Gone",
    "InvalidInput",
    "KortecxError",
    "LeaseLost",
    "MissingExtra",
    "NoLongerFits",
    "NotApplied",
    "NotFound",
    "ProjectionFailed",
    "Rejected",
    "ReplayDiverged",
    "RunHeld",
    "RunNotFinished",
    "StepFailed",
    "StorageError",
    "TooLarge",
    "Unencodable",
    "Unreachable",
    "WorkflowError",
]

NEEDS_A_RESULT = "has happened, but needs a result that fits."
"""Said of an effect. A client knows by these words that it must not offer to fire it again."""


class KortecxError(Exception):
    """The base of all kortecx errors."""

    code: ClassVar[str] = "error"


class InvalidInput(KortecxError):
    """An argument, name or file that cannot be accepted."""

    code = "invalid_input"


class Unencodable(InvalidInput):
    """A value that would not come back from the store as it went in."""

    code = "unencodable"


class NoLongerFits(InvalidInput):
    """A stored value that today's code cannot rebuild, as when its class has gained a field."""

    code = "no_longer_fits"


class TooLarge(InvalidInput):
    """Input past a stated limit of size or nesting."""

    code = "too_large"


class NotFound(KortecxError):
    """No such store, run, step, workflow, approval or content."""

    code = "not_found"


class Gone(NotFound):
    """It existed, and was erased or pruned."""

    code = "gone"


class Conflict(KortecxError):
    """The request contradicts what is already recorded."""

    code = "conflict"


class RunHeld(Conflict):
    """Another live process owns the run."""

    code = "run_held"


class LeaseLost(Conflict):
    """This process no longer owns the run, and nothing more that it writes is accepted."""

    code = "lease_lost"


class StorageError(KortecxError):
    """The store cannot be opened, read or written."""

    code = "storage"


class Corrupt(StorageError):
    """Stored bytes are not what was written."""

    code = "corrupt"


class Unreachable(KortecxError):
    """The gateway or collector did not answer."""

    code = "unreachable"


class Denied(KortecxError):
    """The caller has no token, a wrong one, or one that may not do this."""

    code = "denied"


class Busy(KortecxError):
    """The gateway is at one of its limits. Try again shortly."""

    code = "busy"


class MissingExtra(KortecxError, ImportError):
    """An optional part of kortecx is not installed."""

    code = "missing_extra"

    @classmethod
    def named(cls, extra: str, needed_for: str) -> "MissingExtra":
        return cls(
            f"{needed_for} needs the `{extra}` extra. "
            f'In a checkout of kortecx, run: pip install ".[{extra}]"'
        )


class WorkflowError(KortecxError):
    """Workflow code broke one of the rules that make it durable."""

    code = "workflow"


class RunNotFinished(KortecxError):
    """A result was asked of a run that has none: it is paused, failed, cancelled or unended."""

    code = "run_not_finished"


class ReplayDiverged(KortecxError):
    """The code no longer does what the record says."""

    code = "replay_diverged"


class ProjectionFailed(KortecxError):
    """A reducer raised. The message names the entry, and the cause is the reducer's own error."""

    code = "projection_failed"


class StepFailed(KortecxError):
    """What the caller of a failed step gets, the same on the first execution and on a resume."""

    code = "step_failed"

    def __init__(self, type_name: str, message: str = "") -> None:
        super().__init__(type_name, message)
        self.type_name = type_name
        self.message = message

    def __str__(self) -> str:
        return f"{self.type_name}: {self.message}" if self.message else self.type_name


class Rejected(KortecxError):
    """A person refused the step. Workflow code may catch this and carry on."""

    code = "rejected"

    def __init__(self, message: str, by: str = "", comment: str = "") -> None:
        super().__init__(message)
        self.by = by
        self.comment = comment


class NotApplied(KortecxError):
    """Raise this from an effect that certainly changed nothing, so it is not left in doubt."""

    code = "not_applied"
