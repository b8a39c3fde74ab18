"""Stores on a PostgreSQL server that the tests share, each in a schema of its own."""

import secrets
from contextlib import contextmanager

import psycopg


@contextmanager
def fresh_schema(server_url):
    """The URL of a store that does not exist yet. Its schema is dropped afterwards."""
    schema = f"test_{secrets.token_hex(8)}"
    try:
        yield f"{server_url}{'&' if '?' in server_url else '?'}schema={schema}"
    finally:
        with psycopg.connect(server_url, autocommit=True) as connection:
            connection.execute("SET synchronous_commit = off")
            connection.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")


def connect(location):
    """A plain connection to the schema of a store from `fresh_schema`."""
    url, _, schema = location.rpartition("schema=")
    return psycopg.connect(url[:-1], autocommit=True, options=f"-c search_path={schema}")
