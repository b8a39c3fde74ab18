"""The driver's errors: which are worth another try, and one sentence for the rest."""

import psycopg
from psycopg import errors

from kortecx.errors import Corrupt, StorageError

_PASSING = (
    errors.AdminShutdown,
    errors.CrashShutdown,
    errors.CannotConnectNow,
    errors.DeadlockDetected,
    errors.SerializationFailure,
    errors.IdleInTransactionSessionTimeout,
    errors.IdleSessionTimeout,
    errors.TooManyConnections,
)


def is_passing(error: psycopg.Error) -> bool:
    return isinstance(error, _PASSING) or _is_disconnection(error)


def translate(error: psycopg.Error, location: str) -> StorageError:
    store = f"The store at {location}"
    cause = error.diag.message_primary or str(error).partition("\n")[0]
    cause = " ".join(cause.rpartition("failed: ")[2].split())
    if isinstance(error, errors.DiskFull):
        return StorageError(f"{store} is on a full disk; free some space and try again.")
    if isinstance(error, errors.ReadOnlySqlTransaction):
        return read_only(location)
    if isinstance(error, errors.InsufficientPrivilege):
        return StorageError(f"{store} refused this role ({cause}); grant it that right.")
    if isinstance(error, errors.DataCorrupted | errors.IndexCorrupted):
        return Corrupt(f"{store} is damaged ({cause}); restore it from a backup.")
    if isinstance(error, errors.DuplicateTable):
        return StorageError(f"{store} cannot be made ({cause}); give it a schema of its own.")
    if is_passing(error):
        return StorageError(f"{store} cannot be reached ({cause}); check the server and the URL.")
    return StorageError(f"{store} cannot be used ({cause}); check the server's log.")


def read_only(location: str) -> StorageError:
    """For a write to a standby, or in a session that may not write."""
    return StorageError(
        f"The store at {location} is read-only; connect to the primary, as a role that writes."
    )


def pooled(location: str) -> StorageError:
    """For a pooler that would hand this store's settings and locks to its other clients."""
    return StorageError(
        f"The store at {location} is behind a pooler in transaction mode, and kortecx needs "
        "sessions of its own; connect directly, or through a pool in session mode."
    )


def _is_disconnection(error: psycopg.Error) -> bool:
    return isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08").startswith("08")
