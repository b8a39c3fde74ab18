"""Letting workers have the runs that a restore or a failover has held."""

from kortecx.storage.engine import restores
from kortecx.storage.protocols import Backend
from kortecx.storage.sidecars.files import built_in


def release(backend: Backend, *, dry_run: bool = False) -> list[str]:
    """Release every held run, and return their ids. With `dry_run`, only return them.

    A step that the store has forgotten then executes again, even an effect.
    """
    db = built_in(backend, "Releasing runs").db
    return restores.held_runs(db) if dry_run else db.write(restores.release)
