"""A store in one schema of a PostgreSQL database, shared by many hosts."""

from kortecx.errors import MissingExtra

try:
    import psycopg  # noqa: F401
    import psycopg_pool  # noqa: F401
except ImportError as error:
    raise MissingExtra.named("postgres", "A postgresql:// store") from error

from kortecx.storage.postgres._backend import PostgresBackend

__all__ = ["PostgresBackend"]
